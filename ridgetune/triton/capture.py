"""Captures a program's autotuned launches as problem files."""

from __future__ import annotations

import csv
import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import Any

from ..errors import InputError
from . import problems, recorder
from .records import Launch

TABLES = "tables"
KEYS = "keys.json"
_MOST_LAUNCHES = 500
"""In one problem, each of which is a file."""
_SITECUSTOMIZE = """
import importlib.util, os, sys
from ridgetune.triton.recorder import Hook
sys.meta_path.insert(0, Hook())
# The program's own sitecustomize, if it has one, still runs.
sys.path.remove(os.path.dirname(__file__))
ours = sys.modules.pop("sitecustomize")
if importlib.util.find_spec("sitecustomize"):
    import sitecustomize
sys.modules.setdefault("sitecustomize", ours)
sys.path.append(os.path.dirname(__file__))
"""


def capture(command: Sequence[str], into: Path, *, output: Any = None) -> dict[str, Any]:
    """Runs the command, with its standard output sent to `output`, and writes a folder for each kernel."""
    try:
        into.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{into}: {error.strerror}") from None
    counts: Counter[str] = Counter()
    found: dict[str, Any] = {}
    with tempfile.TemporaryDirectory(prefix="ridgetune-capture-") as scratch:
        status = _run(command, Path(scratch), output)
        for count in sorted(Path(scratch).glob("*.count")):
            digest = count.name.partition(".")[0]
            counts[digest] += int.from_bytes(count.read_bytes(), sys.byteorder)
            found[digest] = pickle.loads(count.with_suffix(".launch").read_bytes())
    families: dict[str, list[tuple[Launch, int]]] = defaultdict(list)
    for digest, launches in counts.most_common():
        if isinstance(launch := found[digest], Launch):
            families[launch.family].append((launch, launches))
    kernels, taken = [], Counter[str]()
    for members in families.values():
        for start in range(0, len(members), _MOST_LAUNCHES):
            taken[name := members[0][0].identity.kernel] += 1
            folder = into / (name if taken[name] == 1 and name != TABLES else f"{name}-{taken[name]}")
            kernels.append(_write(folder, members[start : start + _MOST_LAUNCHES]))
    skipped = sorted(each for each in found.values() if isinstance(each, str))
    return {"exit_status": status, "kernels": kernels, "skipped": skipped}


def _run(command: Sequence[str], scratch: Path, output: Any) -> int:
    # The program's environment need not have Ridgetune, and must not get the rest of ours.
    (site := scratch / "site").mkdir()
    for package in "ridgetune", "cloudpickle":
        (site / package).symlink_to(Path(str(import_module(package).__file__)).parent)
    (site / "sitecustomize.py").write_text(_SITECUSTOMIZE)
    path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONPATH": path, recorder.FOLDER: str(scratch)}
    try:
        program = subprocess.Popen(command, env=environment, stdout=output)
    except OSError as error:
        raise InputError(f"{command[0]}: {error.strerror}") from None
    while True:
        try:
            return program.wait()
        except KeyboardInterrupt:  # That is how a long program is stopped, and its launches still count.
            if os.getpgrp() != _foreground():
                program.send_signal(signal.SIGINT)


def _foreground() -> int:
    """The process group that a terminal's Ctrl-C reaches."""
    return next((os.tcgetpgrp(each) for each in range(3) if os.isatty(each)), 0)


def _write(folder: Path, members: Sequence[tuple[Launch, int]]) -> dict[str, Any]:
    if (folder / KEYS).exists():
        shutil.rmtree(folder)
    while folder.exists():  # It is not ours.
        folder = folder.with_name(f"{folder.name}_")
    draft = problems.draft_of([launch for launch, _ in members])
    for name, content in {**draft.files, "problem.toml": (draft.text,)}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b"".join(content))
    rows = [launch.sizes(number) | {"weight": count} for number, (launch, count) in enumerate(members)]
    with open(folder / "shapes.csv", "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    keys = [{**asdict(launch.identity), "sizes": launch.sizes(at)} for at, (launch, _) in enumerate(members)]
    (folder / KEYS).write_text(json.dumps(keys, indent=1) + "\n", encoding="utf-8")
    shapes = [
        {"key": each.identity.key, "dtypes": each.identity.dtypes, "count": count} for each, count in members
    ]
    files = {"problem": str(folder / "problem.toml"), "shapes_file": str(folder / "shapes.csv")}
    return {"name": members[0][0].identity.kernel, **files, "shapes": shapes}

"""Recorded launches of one kernel, as a problem for the `triton` back end."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import TuningError
from ..handles import Sweep
from ..problems import onhost as call_runner
from ..problems.draft import Draft
from ..problems.space import Space
from ..study import Study
from ..transfers import read
from . import onhost
from .records import Launch
from .tables import INTERPRETER, Identity, Table

_ENTRY = """from pathlib import Path
from ridgetune_triton import Launches
launch = Launches(Path(__file__).parent)
inputs = launch.inputs
"""


def draft_of(launches: Sequence[Launch]) -> Draft:
    """They are of one family. The problem's sizes are the first one's."""
    first = launches[0]
    arguments: list[dict[str, Any]] = [
        {"name": each.name, "type": f"{each.name}_type", "shape": [f"{each.name}_length"], "role": each.role}
        | ({} if each.role == "out" else {"fill": "entry.py:inputs"})
        for each in first.arrays
    ]
    keys = {
        "name": first.identity.kernel,
        "backend": "triton",
        "source": "entry.py",
        "entry": "launch",
        "files": ["ridgetune_call.py", "launches/"],
        "constraints": first.constraints,
        "sizes": first.sizes(0),
        "parameters": first.parameters,
        "baseline": first.baseline,
        "arguments": [*arguments, {"name": "which_launch", "type": "int64", "value": "launch"}],
    }
    files = {f"launches/{number}.pickle": (each.pickled,) for number, each in enumerate(launches)}
    draft = Draft(keys, Space(first.parameters), files={**files, "entry.py": (_ENTRY.encode(),)})
    draft.files["ridgetune_call.py"] = read(Path(call_runner.__file__))
    draft.files["ridgetune_triton.py"] = read(Path(onhost.__file__))
    if all(each.role == "in" for each in first.arrays):
        draft.keys["verify"] = {"enabled": False}
    if first.identity.device == INTERPRETER:
        draft.keys["limits"] = {"run_seconds": 600}
    return draft


def enter_winner(table: Table | None, identity: Identity, study: Study) -> dict[str, Any]:
    """The entry is for the device that measured it. Returns its configuration."""
    if study.status == "paused":
        raise KeyboardInterrupt
    if not (study.verdict and study.best):
        raise TuningError(f"the study of {identity} was {study.status}", study)
    facts = {"time_ms": study.best.time_ms, "verdict": study.verdict, "warnings": doubts(study)}
    return _enter(table, identity, study.document, study.best.config, facts)


def enter_variant(table: Table, identity: Identity, sweep: Sweep, row: Mapping[str, Any]) -> dict[str, Any]:
    """As `enter_winner`, for one of the `rows` of a sweep over shapes."""
    facts = {"time_ms": row["value"], "speedup": row["speedup"], "warnings": sweep.document["warnings"]}
    return _enter(table, identity, sweep.document["shapes"], row["config"], facts)


def _enter(
    table: Table | None,
    identity: Identity,
    work: Mapping[str, Any],
    labels: Mapping[str, Any],
    facts: dict[str, Any],
) -> dict[str, Any]:
    device = INTERPRETER if work["device"].startswith(INTERPRETER) else work["device"]
    config = {name: label for name, label in labels.items() if label != onhost.UNSET}
    # A host may have another version of Triton than the caller.
    version = work["provenance"].get("libraries", {}).get("triton", identity.triton)
    if table:
        entry = replace(identity, device=device, triton=version.partition("+")[0])
        table.add(entry, config, {"origin": "interpreted" if device == INTERPRETER else "measured", **facts})
    return config


def doubts(study: Study) -> list[str]:
    wrong = [trial for trial in study.trials if trial.outcome == "wrong_result"]
    if not wrong:
        return study.warnings
    count = f"{len(wrong)} of {len(study.trials)} configurations"
    return [*study.warnings, f"Wrong results came from {count}, such as {wrong[0].config}: {wrong[0].reason}"]

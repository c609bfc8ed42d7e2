"""Tunes what `capture` recorded into tables."""

from __future__ import annotations

import csv
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..connection import Connection
from ..errors import InputError, TuningError
from ..handles import Sweep
from . import problems
from .capture import KEYS, TABLES
from .tables import Identity, Table

FEWEST_TO_SWEEP = 5
"""Fewer launches of a kernel have little to learn from each other, and get a study each."""
_VARIANTS = 32
_Launches = list[tuple[Identity, dict[str, Any]]]


def tune_captured(
    server: Connection, folder: Path, device: str = "", **options: Any
) -> Iterator[dict[str, Any]]:
    """Tunes each captured launch that its table lacks, and says how each went."""
    for keys in _captured(folder):
        lacking = []
        for identity, sizes in _read_keys(keys):
            table, wanted = _table(folder, identity), (device or identity.device).casefold()
            entries = (each for each in table.entries() if wanted in each["device"].casefold())
            if entry := next(
                (each for each in entries if identity.matches(each | {"device": identity.device})), None
            ):
                yield _row(table, identity, config=entry["config"])
            else:
                lacking.append((identity, sizes))
        if len(lacking) >= FEWEST_TO_SWEEP:
            yield from _sweep(server, keys, lacking, device or lacking[0][0].device, options)
            continue
        for identity, sizes in lacking:
            table, wanted = _table(folder, identity), device or identity.device
            try:
                study = server.tune(keys.with_name("problem.toml"), sizes=sizes, device=wanted, **options)
                config = problems.enter_winner(table, identity, study)
                yield _row(table, identity, study=study.id, config=config, warnings=problems.doubts(study))
            except TuningError as error:
                yield _row(table, identity, error=str(error))


def enter_sweep(sweep: Sweep, folder: Path) -> Iterator[dict[str, Any]]:
    """Writes the answers of a sweep that was run on one of the captured problems."""
    if not (shapes := sweep.shapes):
        raise InputError(f"sweep {sweep.id} is not a sweep over a file of shapes")
    if not sweep.done:
        raise InputError(f"sweep {sweep.id} has not finished")
    for keys in _captured(folder):
        if _digests(keys.parent).items() <= shapes["files"].items():
            return _enter(sweep, folder, _read_keys(keys))
    raise InputError(f"{folder}: sweep {sweep.id} tuned none of these kernels as they are captured now")


def _sweep(
    server: Connection, keys: Path, launches: _Launches, device: str, options: dict[str, Any]
) -> Iterator[dict[str, Any]]:
    folder, weights = keys.parents[1], _weights(keys.with_name("shapes.csv"))
    shapes = [sizes | {"weight": weights.get(sizes["launch"], 1)} for _, sizes in launches]
    try:
        problem = keys.with_name("problem.toml")
        sweep = server.sweep(problem, devices=[device], shapes=shapes, variants=_VARIANTS, **options)
    except TuningError as error:
        yield from (_row(_table(folder, each), each, error=str(error)) for each, _ in launches)
        return
    yield from _enter(sweep, folder, launches)
    if sweep.status == "cancelled":
        raise KeyboardInterrupt


def _enter(sweep: Sweep, folder: Path, launches: _Launches) -> Iterator[dict[str, Any]]:
    answers = {row["sizes"].get("launch"): row for row in sweep.rows}
    warnings = sweep.document["warnings"]
    for identity, sizes in launches:
        table, answer = _table(folder, identity), answers.get(sizes["launch"])
        if not (answer and answer["config"] and answer["sizes"] == sizes):
            yield _row(
                table,
                identity,
                sweep=sweep.id,
                error=(answer and answer["why"]) or "the sweep did not have it",
            )
            continue
        config = problems.enter_variant(table, identity, sweep, answer)
        yield _row(table, identity, sweep=sweep.id, config=config, warnings=warnings)
        warnings = []  # They are the whole sweep's.


def _row(table: Table, identity: Identity, **known: Any) -> dict[str, Any]:
    blank: dict[str, Any] = {"study": None, "sweep": None, "config": None, "error": "", "warnings": []}
    return {"launch": str(identity), "table": str(table.path), **blank, **known}


def _table(folder: Path, identity: Identity) -> Table:
    return Table(folder / TABLES / f"{identity.kernel}.json")


def _captured(folder: Path) -> list[Path]:
    if not (listed := sorted(folder.glob(f"*/{KEYS}"))):
        raise InputError(f"{folder}: it holds nothing that `ridgetune capture` wrote")
    return listed


def _digests(folder: Path) -> dict[str, str]:
    launches = (each for each in folder.glob("launches/*.pickle"))
    return {f"launches/{each.name}": hashlib.sha256(each.read_bytes()).hexdigest() for each in launches}


def _weights(path: Path) -> dict[int, float]:
    try:
        with open(path, newline="", encoding="utf-8-sig") as file:
            return {int(row["launch"]): float(row["weight"]) for row in csv.DictReader(file)}
    except (OSError, ValueError, KeyError, TypeError, csv.Error) as error:
        raise InputError(f"{path}: this is not what `ridgetune capture` wrote ({error})") from None


def _read_keys(path: Path) -> list[tuple[Identity, dict[str, Any]]]:
    try:
        return [
            (
                Identity(**{name: value for name, value in each.items() if name != "sizes"}),
                dict(each["sizes"]),
            )
            for each in json.loads(path.read_bytes())
        ]
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: this is not what `ridgetune capture` wrote ({error})") from None

"""An explicit list of configurations: a JSON list of objects, or a table with a column per parameter."""

import json
from collections.abc import Sequence

import numpy as np

from tuner.errors import InputError
from tuner.files.table import read_table
from tuner.files.text import decode_text
from tuner.messages import quote, suggest
from tuner.space import Config, Point, Space, Value
from tuner.space.values import value_fault

MAX_CANDIDATES = 10_000
MAX_BYTES = 8 * 1024**2


def read_candidates(data: bytes, name: str) -> list[Config]:
    if len(data) > MAX_BYTES:
        raise InputError(f"{name}: a list of candidates is at most {MAX_BYTES >> 20} MiB")
    text = decode_text(data, name).strip()
    if text.startswith(("[", "{")):
        return _from_json(text, name)
    table = read_table(data, name, [])
    if not table.rows:
        raise InputError(f"{name}: there are no rows under the header")
    return [
        {column: row.value(column) for column in table.columns if column and row[column]}
        for row in table.rows
    ]


def complete_candidates(candidates: Sequence[Config], space: Space, baseline: Config) -> list[Config]:
    """In the space's own spelling. A parameter that a candidate leaves out has the baseline's value."""
    if len(candidates) > MAX_CANDIDATES:
        raise InputError(f"there are {len(candidates):,} candidates; the limit is {MAX_CANDIDATES:,}")
    names = {name.casefold(): name for name in space.names} | {name: name for name in space.names}
    points = []
    for number, candidate in enumerate(candidates, 1):
        config = dict(baseline)
        for given, value in candidate.items():
            if not (name := names.get(given) or names.get(given.casefold())):
                raise InputError(
                    f"candidate {number}: unknown parameter {quote(given)}{suggest(given, space.names)}"
                )
            spellings = (each for each in _spellings(value) if space.point({**config, name: each}))
            if (listed := next(spellings, None)) is None:
                raise InputError(f"candidate {number}: {quote(value)} is not among the values of {name}")
            config[name] = listed
        points.append(space.point(config) or ())
    rows = space.canonical(np.array(points).reshape(len(points), len(space.names)))
    if points and not (legal := space.legal(rows)).all():
        position = int(legal.argmin())
        raise InputError(f"candidate {position + 1} is ruled out{_by_what(space, tuple(rows[position]))}")
    return [space.config(point) for point in dict.fromkeys(map(tuple, rows.tolist()))]


def _by_what(space: Space, point: Point) -> str:
    names = {**space.constants, **space.config(point)}
    broken = next((each for each in space.constraints if not each.is_true(names)), None)
    return f" by the constraints: {broken.error('it is false', names)}" if broken else ": it was not recorded"


def _spellings(value: Value) -> list[Value]:
    """A table's cell does not say whether it is text, a number or a truth value."""
    truth = {"true": True, "false": False}.get(str(value).casefold())
    return [value, str(value), *([] if truth is None else [truth])]


def _from_json(text: str, name: str) -> list[Config]:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name}: this is not valid JSON: {error}") from None
    if not (isinstance(document, list) and document and all(isinstance(each, dict) for each in document)):
        raise InputError(f'{name}: expected a list of objects, such as [{{"TILE": 8}}]')
    for number, candidate in enumerate(document, 1):
        for value in candidate.values():
            if fault := value_fault(value):
                raise InputError(f"{name}, candidate {number}: {fault}")
    return document

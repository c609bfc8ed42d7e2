"""A file of shapes: a table with a column for each size that varies, and perhaps one named `weight`."""

import json
from dataclasses import dataclass

from tuner.errors import InputError
from tuner.files.table import Row, read_table
from tuner.files.text import decode_text
from tuner.messages import quote, suggest
from tuner.problem import ProblemFiles
from tuner.problem.keys import open_problem
from tuner.problem.parameters import Size, read_sizes

MAX_SHAPES = 5_000
MAX_ROWS = 20_000
"""A log of calls may repeat its shapes."""
MAX_BYTES = 4 * 1024**2
MAX_WEIGHT = 1e30
WEIGHT = "weight"


@dataclass(frozen=True)
class Shape:
    sizes: dict[str, Size]
    """Those that the file sets."""
    weight: float = 1
    place: str = ""
    """Where the file has it, for messages."""


def read_shapes(data: bytes, name: str, problem: ProblemFiles) -> list[Shape]:
    """CSV, or a JSON list of objects. The weights of a shape that is listed twice add up."""
    if len(data) > MAX_BYTES:
        raise InputError(f"{name}: a file of shapes is at most {MAX_BYTES >> 20} MiB")
    entry = open_problem(problem.text, problem.name)[0]["sizes"]
    if not (written := read_sizes(entry, {})):
        raise InputError(f"{problem.name}: it has no [sizes] for the shapes to set")
    is_json = not data.startswith(b"\x1f\x8b") and decode_text(data, name).lstrip().startswith(("[", "{"))
    rows = _json_rows(data, name) if is_json else _table_rows(data, name)
    columns = _columns(list(rows[0][1]), name, written)
    shapes: dict[tuple[Size, ...], Shape] = {}
    for place, cells in rows:
        shape = _shape(place, cells, columns, WEIGHT in written)
        key = tuple(shape.sizes.values())
        if earlier := shapes.get(key):
            shape = Shape(earlier.sizes, earlier.weight + shape.weight, earlier.place)
        shapes[key] = shape
        if len(shapes) > MAX_SHAPES:
            raise InputError(f"{name}: there are more than {MAX_SHAPES:,} shapes")
    if not any(shape.weight for shape in shapes.values()):
        raise InputError(f"{name}: every weight is 0")
    for shape in shapes.values():  # This is the slow part, so it comes after the count.
        try:
            read_sizes(entry, shape.sizes)
        except InputError as error:
            raise InputError(f"{shape.place}: {error}") from None
    return list(shapes.values())


_Rows = list[tuple[str, dict[str, object]]]


def _table_rows(data: bytes, name: str) -> _Rows:
    def cells(row: Row) -> dict[str, object]:
        return {column: row.value(column) for column in table.columns}

    table = read_table(data, name, [])
    _require_count(len(table.rows), name)
    return [(f"{name}, line {row.line}", cells(row)) for row in table.rows]


def _json_rows(data: bytes, name: str) -> _Rows:
    try:
        document = json.loads(decode_text(data, name))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name}: this is not valid JSON: {error}") from None
    if not (isinstance(document, list) and all(isinstance(each, dict) for each in document)):
        raise InputError(f'{name}: expected a list of objects, such as [{{"n": 512, "weight": 3}}]')
    _require_count(len(document), name)
    names = dict.fromkeys(key for each in document for key in each)
    if len(names) > 256:
        raise InputError(f"{name}: the shapes have more than 256 different keys")
    blank = dict.fromkeys(names, "")
    return [(f"{name}, shape {number}", blank | each) for number, each in enumerate(document, 1)]


def _require_count(count: int, name: str) -> None:
    if not count:
        raise InputError(f"{name}: it lists no shapes")
    if count > MAX_ROWS:
        raise InputError(f"{name}: there are {count:,} rows; the limit is {MAX_SHAPES:,} different shapes")


def _columns(headings: list[str], name: str, written: dict[str, Size]) -> dict[str, str]:
    """By heading, the size that it sets, or `WEIGHT`.

    They are in the problem's order, which exported functions follow, so moving a column breaks no caller.
    """
    known = [WEIGHT, *written]
    spellings = {each.casefold(): each for each in known} | {each: each for each in known}
    columns: dict[str, str] = {}
    for heading in headings:
        if not (meant := spellings.get(heading) or spellings.get(heading.casefold())):
            raise InputError(f"{name}: the problem has no size {quote(heading)}{suggest(heading, known)}")
        if meant in columns.values():
            raise InputError(f"{name}: two columns stand for {quote(meant)}")
        columns[heading] = meant
    if not written.keys() & columns.values():
        raise InputError(f"{name}: no column is a size of the problem, such as {quote(next(iter(written)))}")
    return dict(sorted(columns.items(), key=lambda each: [*written, WEIGHT].index(each[1])))


def _shape(place: str, cells: dict[str, object], columns: dict[str, str], weight_is_size: bool) -> Shape:
    sizes: dict[str, Size] = {}
    weight: float = 1
    for heading, meant in columns.items():
        value, where = cells[heading], f"{place}, column {quote(heading)}"
        if meant == WEIGHT and not weight_is_size:
            value = 1 if value == "" else value
            if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= MAX_WEIGHT:
                raise InputError(f"{where}: a weight is a number from 0 to 1e30, not {quote(value)}")
            weight = value
        elif value == "" or not isinstance(value, int | float | str):
            raise InputError(f"{where}: expected a size, not {quote(value)}")
        else:
            # pandas writes 512.0 once a column has held a blank.
            whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
            sizes[meant] = int(value) if whole else value
    return Shape(sizes, weight, place)

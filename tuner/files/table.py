"""The one CSV reader. It takes a table as a script, a spreadsheet or a person saved it."""

import csv
import itertools
import math
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from tuner.errors import InputError
from tuner.files.packing import unpack
from tuner.files.text import decode_text
from tuner.messages import quote, suggest

MAX_TABLE_BYTES = 128 * 1024**2
MAX_CELLS = 32 * 1024**2
MAX_ROWS = 1_000_000
MAX_COLUMNS = 256

# Blank lines and cells are skipped, but a small gzip can hold enough of them to take minutes.
_MAX_LINES = 3 * MAX_ROWS
_HEADER_LINES = 100
_DELIMITERS = ",;\t|"
_MISSING = {"", "-", "–", "—", "na", "n/a", "#n/a", "nan", "null", "none"}
_SHARED_CELLS = 100_000
_LINE = re.compile(r".*\n?")
_DECIMAL = re.compile(r"-?[0-9]{1,20}\.(?![0-9]{3}\Z)[0-9]{1,40}")
_INTEGER = re.compile(r"[+-]?[0-9]{1,40}")
_PLAIN_DIGITS = str.maketrans("−－＋．，０１２３４５６７８９", "--+.,0123456789")
# Keyed by the decimal mark. The other mark, a space or an apostrophe may set off thousands.
_NUMBERS = {
    mark: re.compile(
        rf"[+-]?(?=\{mark}?[0-9])(?:[1-9][0-9]{{0,2}}(?:[{other} \xa0\u202f'’][0-9]{{3}})+|[0-9]*)"
        rf"(?:\{mark}[0-9]*)?(?:[eE][+-]?[0-9]+)?"
    )
    for mark, other in (".,", ",.")
}


@lru_cache(maxsize=1024)
def fold(column: str) -> str:
    return re.sub(r"[\s_-]+", "_", column.strip().casefold())


@dataclass(frozen=True, slots=True)
class Row:
    """Columns are named in any letter case. One that the table lacks reads as blank."""

    table: "Table" = field(repr=False)
    line: int
    cells: list[str]

    def __getitem__(self, column: str) -> str:
        position = self.table.position(column)
        return "" if position is None else self.cells[position]

    def number(self, column: str) -> int | float | None:
        """None for a blank, or for a word such as N/A."""
        if self[column].casefold() in _MISSING:
            return None
        value = self.value(column)
        if isinstance(value, str):
            raise self.error(column, f"{quote(value)} is not a number")
        return value

    def value(self, column: str) -> int | float | str:
        """A number if the cell holds one, and otherwise its text."""
        text = self[column]
        if _INTEGER.fullmatch(text):
            return int(text)
        if _DECIMAL.fullmatch(text):
            return float(text)
        readings = _readings(text)
        if not readings:
            return text
        if len(set(readings.values())) == 1:
            number = next(iter(readings.values()))
        elif mark := self.table.decimal_mark(text):
            number = readings[mark]
        else:
            small, large = sorted(readings.values(), key=abs)
            raise self.error(
                column, f"{quote(text)} could be {small} or {large}; write it as {large}, or as {text}0"
            )
        if not math.isfinite(number):
            raise self.error(column, f"{quote(text)} is too large")
        return number

    def error(self, column: str, cause: str) -> InputError:
        heading = self.table.headings.get(column, column)
        return InputError(f"{self.table.name}, line {self.line}, column {quote(heading)}: {cause}")


class Table:
    def __init__(self, name: str, columns: list[str], delimiter: str) -> None:
        self.name = name
        self.columns = tuple(columns)
        """As the file spells them, but for the required ones, which are spelt as they were asked for."""
        self.rows: list[Row] = []
        self._delimiter = delimiter
        self._exact = {column: position for position, column in enumerate(columns)}
        self._folded = {fold(column): position for position, column in enumerate(columns)}
        self.headings: dict[str, str] = {}
        """For a column that the file has under a synonym, its heading."""

    def read_as(self, heading: str, column: str) -> None:
        if self.position(column) is None:
            self._exact[column], self.headings[column] = self._exact[heading], heading

    def position(self, column: str) -> int | None:
        position = self._exact.get(column)
        return self._folded.get(fold(column)) if position is None else position

    def decimal_mark(self, ambiguous: str) -> str | None:
        """How to read a number such as 1,234, if the rest of the table tells."""
        if len(self._marks) == 1:
            return next(iter(self._marks))
        return "." if "." in ambiguous and self._delimiter != ";" else None

    @cached_property
    def _marks(self) -> set[str]:
        cells = {cell for row in self.rows for cell in row.cells if "," in cell or "." in cell}
        others = [cell for cell in cells if not _DECIMAL.fullmatch(cell)]
        marks = {mark for readings in map(_readings, others) if len(readings) == 1 for mark in readings}
        return marks | {"."} if len(others) < len(cells) else marks


def is_number(text: str) -> bool:
    return bool(_readings(text))


def _readings(text: str) -> dict[str, int | float]:
    """The number that the text is, under each decimal mark that makes it one."""
    readings: dict[str, int | float] = {}
    if len(text) > 100:
        return readings
    text = text.translate(_PLAIN_DIGITS)
    for mark, pattern in _NUMBERS.items():
        if pattern.fullmatch(text):
            plain = re.sub(rf"[^0-9eE+\-{mark}]", "", text).replace(",", ".")
            readings[mark] = int(plain) if _INTEGER.fullmatch(plain) else float(plain)
    return readings


def read_table(
    data: bytes,
    name: str,
    required: Collection[str],
    instead: Collection[str] = (),
    meaning: Callable[[str], str | None] = lambda heading: None,
) -> Table:
    """The header is the first line that names every required column. Cells are stripped of padding.

    Any column of `instead` will do in place of the first required one. `meaning` gives the column that a
    heading is a synonym of.
    """
    text = decode_text(unpack(data, name, MAX_TABLE_BYTES), name)
    skipped, delimiter = _find_header(text, name, required, instead, meaning)
    if text.count("\n") > _MAX_LINES or text.count(delimiter) > MAX_CELLS:
        raise InputError(
            f"{name}: there are more than {_MAX_LINES:,} lines or {MAX_CELLS:,} cells, blank ones included"
        )
    records = _records(text, delimiter, skipped, name)
    header_line, header = next(records)
    spelling = {fold(column): column for column in required}
    named = [position for position, cell in enumerate(header) if cell]
    columns = [spelling.get(fold(header[position]), header[position]) for position in named]
    if len(columns) > MAX_COLUMNS:
        raise InputError(f"{name}, line {header_line}: there are more than {MAX_COLUMNS} columns")
    if repeated := [column for column in columns if columns.count(column) > 1]:
        raise InputError(f"{name}, line {header_line}: column {quote(repeated[0])} appears twice")
    table = Table(name, columns, delimiter)
    for heading in columns:
        table.read_as(heading, meaning(heading) or heading)
    # A long table repeats a few values, and one copy of each takes a fraction of the memory.
    shared: dict[str, str] = {}
    for line, cells in records:
        if cells == header:
            continue
        cells = list(map(shared.setdefault if len(shared) < _SHARED_CELLS else shared.get, cells, cells))
        kept = [cells[position] if position < len(cells) else "" for position in named]
        # An unnamed first column is a row number, as pandas and R write it.
        rest = cells[named[0] :]
        if len(rest) - rest.count("") > len(kept) - kept.count(""):
            stray = next(cell for at, cell in enumerate(rest, named[0]) if cell and at not in named)
            raise InputError(
                f"{name}, line {line}: {quote(stray)} is under no column heading; "
                f"a cell that holds {quote(delimiter)} needs quotes"
            )
        table.rows.append(Row(table, line, kept))
        if len(table.rows) > MAX_ROWS or len(table.rows) * len(columns) > MAX_CELLS:
            raise InputError(f"{name}: there are more than {MAX_ROWS:,} rows or {MAX_CELLS:,} cells")
    return table


def _find_header(
    text: str,
    name: str,
    required: Collection[str],
    instead: Collection[str],
    meaning: Callable[[str], str | None],
) -> tuple[int, str]:
    """How many lines come before the header, and its delimiter."""
    wanted = {fold(column) for column in required}
    stand_ins = {fold(other): fold(first) for first in list(required)[:1] for other in instead}
    candidates = []
    for skipped, line in enumerate(itertools.islice(_lines(text), _HEADER_LINES)):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line[:65_536]], delimiter=delimiter, skipinitialspace=True), [])
            if cells := [cell.strip() for cell in cells if cell.strip()]:
                folded = (meaning(cell) or fold(cell) for cell in cells[: 2 * MAX_COLUMNS])
                found = len(wanted.intersection(stand_ins.get(cell, cell) for cell in folded))
                words = sum(not is_number(cell) for cell in cells[: 2 * MAX_COLUMNS])
                candidates.append((found, words, skipped, delimiter, cells))
    if not candidates:
        raise InputError(f"{name}: the file is empty, or begins with {_HEADER_LINES} empty lines")
    # Only words count: under an unnamed column of row numbers, each row has more cells than the header.
    found, _, skipped, delimiter, cells = max(
        candidates, key=lambda each: (*each[:2], -each[2], len(each[4]))
    )
    if found < len(wanted):
        present = {meaning(cell) or fold(cell) for cell in cells[: 2 * MAX_COLUMNS]}
        absent = [column for column in required if fold(column) not in present]
        others = [cell for cell in cells[:MAX_COLUMNS] if fold(cell) not in wanted]
        near = suggest(absent[0], others)
        raise InputError(
            f"{name}, line {skipped + 1}: the header has no column {', '.join(map(quote, absent))}"
            + (near if near.endswith("?") else f"; it reads {quote(delimiter.join(cells))}")
        )
    return skipped, delimiter


def _lines(text: str) -> Iterator[str]:
    return (found[0] for found in _LINE.finditer(text))


def _records(text: str, delimiter: str, skipped: int, name: str) -> Iterator[tuple[int, list[str]]]:
    """Each record that is not blank, and the line on which it starts."""
    # The added record goes missing if a quote is left open, which strict mode would catch only by
    # also refusing padding after a closing quote.
    lines = itertools.chain(itertools.islice(_lines(text), skipped, None), ["\n", "\0"])
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = skipped + 1
    try:
        for record in reader:
            if record and record[-1].endswith("\n\0"):
                raise InputError(f"{name}, line {line}: a quote is never closed")
            if record != ["\0"] and any(cells := [cell.strip() for cell in record]):
                yield line, cells
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{name}, line {line}: a quote is never closed, or a cell is too long") from error

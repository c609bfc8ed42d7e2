"""Progress on standard error, and tables on standard output. Users' text is never read as markup."""

import contextlib
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

_LOG_LINE_SECONDS = 5
_STANDING_SECONDS = 1.5
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def plain(text: object) -> str:
    """A kernel's output could otherwise move the cursor or retitle the window."""
    return _CONTROL.sub("\ufffd", str(text))


class Reporter:
    """A bar on a terminal, and a line every few seconds in a log."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._bar = Progress(
            BarColumn(bar_width=30),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
            console=self._console,
            transient=True,
            auto_refresh=False,
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task("", total=None)
        self._said = ""
        self._standing = ("", 0.0)
        self._logged = ("", 0.0)

    @contextlib.contextmanager
    def showing(self) -> Iterator[None]:
        with self._bar if self._console.is_terminal else contextlib.nullcontext():
            yield

    def say(self, text: str) -> None:
        if text and text != self._said:
            self._console.print(plain(text))
        self._said = text

    def say_if_lasting(self, text: str) -> None:
        """For why work waits. A reason that is soon gone, such as an agent that is starting, is no news."""
        if text != self._standing[0]:
            self._standing = text, time.monotonic()
        elif time.monotonic() - self._standing[1] > _STANDING_SECONDS:
            self.say(text)

    def progress(self, done: int, total: int, text: str) -> None:
        line = f"{done}/{total} {plain(text)}"
        if line == self._logged[0]:
            return
        if self._console.is_terminal:
            self._bar.update(self._task, completed=done, total=total, description=plain(text), refresh=True)
        elif time.monotonic() - self._logged[1] > _LOG_LINE_SECONDS:
            self._console.print(line)
            self._logged = line, time.monotonic()


def print_table(output: IO[str] | Any, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*header, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(plain(cell)) for cell in row))
    console = Console(width=None if output.isatty() else 240, color_system=None)
    with console.capture() as captured:
        console.print(table)
    output.write("\n".join(line.rstrip() for line in captured.get().splitlines()) + "\n")

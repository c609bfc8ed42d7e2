"""Handles on work that a server has: what all kinds share, and the kinds other than studies."""

from __future__ import annotations

import contextlib
import io
import os
import re
import sys
import time
import zipfile
from pathlib import Path
from typing import Any, TypeVar

from tqdm import tqdm

from .client import Document, Work
from .errors import InputError, TuningError

Self = TypeVar("Self", bound="Handle")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_BAR = "{desc} {bar:20} {n}/{total} [{elapsed}{postfix}]"


def plain(text: object) -> str:
    """A kernel's output could otherwise move the cursor or retitle the window."""
    return _CONTROL.sub("\ufffd", str(text))


def say(text: str) -> None:
    tqdm.write(plain(text), sys.stderr)


class Handle:
    """Work on a server. Until it has ended, every attribute is asked for anew."""

    _pauses = False

    def __init__(self, work: Work) -> None:
        self._work = work
        self._ended: Document | None = None

    @property
    def id(self) -> int:
        """Its number, for the commands and for the `Connection`."""
        return self._work.id

    @property
    def url(self) -> str:
        """Its page in the dashboard."""
        return self._work.url

    @property
    def document(self) -> Document:
        """All that the server says of it: the command's `--json`, without the long lists."""
        document = self._ended or self._work.get()
        if document["status"] not in self._work.kind.active:
            self._ended = document
        return document

    @property
    def status(self) -> str:
        """Such as `running`, `paused`, `finished`, `failed` or `cancelled`."""
        return str(self.document["status"])

    @property
    def done(self) -> bool:
        """Whether it has ended, in whatever way."""
        return self.status not in self._work.kind.active

    def wait(self: Self, timeout: float | None = None, *, progress: bool = True) -> Self:
        """Waits until it ends or is paused, and returns it. Raises `TuningError` if it could not be done.

        After `timeout` seconds it raises `TimeoutError`, and the work goes on. Ctrl-C pauses a study and
        cancels other work; what is known by then is returned.
        """
        try:
            self._follow(timeout, progress)
        except KeyboardInterrupt:
            self._stop()
        if self.status == "failed":
            self._raise_failure()
        return self

    def cancel(self) -> None:
        """Stops it for good. Its results so far are kept."""
        self._work.cancel()

    def __repr__(self) -> str:
        return plain(f"<{type(self).__name__} {self.id}, {self.document['name']}: {self.status}>")

    def _follow(self, timeout: float | None, progress: bool) -> None:
        began, said = time.monotonic(), ""
        # A log gets a line now and then, where a terminal or a notebook gets a moving bar.
        moving = sys.stderr.isatty() or "ipykernel" in sys.modules
        interval, line = (0.1, _BAR) if moving else (5, f"{_BAR}\n")
        options: dict[str, Any] = {"leave": False, "bar_format": line, "miniters": 0, "disable": not progress}
        with tqdm(total=1, mininterval=interval, delay=interval, **options) as bar:
            for state in self._work.follow():
                waited = time.monotonic() - began
                if state["status"] == "paused":
                    return
                if timeout is not None and waited > timeout:
                    raise TimeoutError(f"{self._work.kind.id_key} {self.id} is still {state['status']}")
                # The first message may date from before a host had connected.
                if waited > 1.5 and (message := state.get("message", "")) != said and (said := message):
                    say(message)
                done, bar.total, note = self._progress(state)
                bar.set_description_str(plain(state["name"]), refresh=False)
                bar.set_postfix_str(plain(note), refresh=False)
                bar.update(done - bar.n)

    def _progress(self, state: Document) -> tuple[int, int, str]:
        """How many steps are done, of how many, and a note."""
        return 0, 1, state["status"]

    def _stop(self) -> None:
        with contextlib.suppress(InputError):  # It has just ended.
            if self._pauses:
                self._work.pause()
                say(f"Paused. To carry on: ridgetune.connect().study({self.id}).resume()")
            else:
                self.cancel()

    def _raise_failure(self) -> None:
        raise TuningError(plain(self.document["message"]), self)

    def _download(self, route: str, path: str | os.PathLike[str] | None, **query: object) -> str:
        content = self._work.download(route, **query)
        if path is not None:
            Path(path).write_bytes(content)
        return content.decode(errors="replace")


class Sweep(Handle):
    """One problem, tuned for several sizes and device models, or for a file of shapes."""

    @property
    def status(self) -> str:
        """`tuning`, `comparing` or `finished`. A sweep over shapes may also be `failed` or `cancelled`."""
        document = self.document
        ended_early = document.get("shapes") and document["state"] in ("failed", "cancelled")
        return str(document["state" if ended_early else "status"])

    @property
    def rows(self) -> list[Document]:
        """For each size and device: its `study` number, `sizes`, `device`, `verdict` and `best`.

        In a sweep over shapes, for each shape: its `sizes`, `variant`, `config`, `value` and `speedup`.
        """
        return self._work.get_all("/shapes") if self.shapes else list(self.document["studies"])

    @property
    def shapes(self) -> Document | None:
        """Of an ended sweep over shapes: its `variants`, `tree`, `speedup` and `held_out_loss`."""
        return self.document.get("shapes")

    @property
    def all_rounder(self) -> Document | None:
        """The one `config` that loses least everywhere, with its `worst_loss`."""
        return self.document["all_rounder"]

    def export(self, format: str = "json", path: str | os.PathLike[str] | None = None) -> str:
        """The dispatch table, as `ridgetune export` writes it. With a `path` it is also saved."""
        return self._download("/export", path, format=format)

    def export_into(self, folder: str | os.PathLike[str], format: str = "cmake") -> list[Path]:
        """Writes a library's files (`cmake`), or tables under the names that `vllm` looks for."""
        if format not in ("cmake", "vllm", "vllm-zip"):
            raise InputError(f"only the formats cmake and vllm fill a folder, not {format!r}")
        archive = self._work.download("/export", format="cmake" if format == "cmake" else "vllm-zip")
        try:
            with zipfile.ZipFile(io.BytesIO(archive)) as files:
                return [Path(files.extract(each, folder)) for each in files.namelist()]
        except OSError as error:
            raise InputError(f"{error.filename or folder}: {error.strerror}") from None

    def _progress(self, state: Document) -> tuple[int, int, str]:
        if shapes := state.get("shapes"):
            return shapes["done"], shapes["total"], shapes["stage"]
        done, budget = (sum(study[name] for study in state["studies"]) for name in ("done", "budget"))
        return done, budget, state["status"]

    def _raise_failure(self) -> None:
        reasons = (row["message"] for row in self.document["studies"] if row["status"] == "failed")
        raise TuningError(plain(next(reasons, self.document.get("message") or "the sweep failed")), self)


class SuiteRun(Handle):
    """One run of a distributed test suite. Failing tests are a result, and raise nothing."""

    @property
    def passed(self) -> bool:
        """Whether the whole suite passed."""
        return self.status == "passed"

    @property
    def tests(self) -> list[Document]:
        """Each test's `file`, `name`, `outcome`, `message` and `details`."""
        return self._work.get_all("/tests")

    def junit(self, path: str | os.PathLike[str] | None = None) -> str:
        """The results as JUnit XML. With a `path` they are also saved."""
        return self._download("/junit.xml", path)

    def _progress(self, state: Document) -> tuple[int, int, str]:
        return state["parts_done"], state["parts"], f"{state['passed']} passed, {state['failed']} failed"

    def _raise_failure(self) -> None:
        pass


class LayoutStudy(Handle):
    """A search for the fastest parallel layout of a training command."""

    @property
    def best(self) -> Document | None:
        """The fastest launch so far, with its `layout` and `value`."""
        return self.document["best"]

    @property
    def trials(self) -> list[Document]:
        """Every launch."""
        return list(self.document["trials"])

    def _progress(self, state: Document) -> tuple[int, int, str]:
        return state["launches"], state["launch_limit"], state["status"]


class DryRun(Handle):
    """A few launches of the baseline, which show what it writes and returns."""

    def report(self, progress: bool) -> bytes:
        try:
            self._follow(None, progress)
        except KeyboardInterrupt:  # Nothing is known yet that could be returned.
            self._stop()
            raise
        if self.status != "finished":
            run = self.document
            how = f"failed ({run['outcome']})" if run["outcome"] else "could not be run"
            reason = run["message"] or "it was cancelled"
            if "FileNotFoundError" in reason:
                reason += ". A server's hosts get only the data files that `files=` names"
            raise TuningError(plain(f"The baseline {how}: {reason}"), self, plain(run["log"]))
        return self._work.download("/report")

    def _progress(self, state: Document) -> tuple[int, int, str]:
        return 0, 1, "looking at what the baseline writes"

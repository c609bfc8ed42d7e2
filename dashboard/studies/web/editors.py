"""The files of the New study form. Text is shown in editors, and what they show is what runs."""

import posixpath
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from django.http import QueryDict

from tuner.errors import InputError
from tuner.files.paths import read_path
from tuner.files.text import decode_text
from tuner.problem import ProblemFiles, prepare_files
from tuner.problem.files import is_problem, is_recording, problem_text
from tuner.problem.kernel.building import source_entries
from tuner.problem.keys import open_problem

PASTED_NAME = "problem.toml"
PREFIX = "file:"
"""Of an editor's field, before the file's path."""
MAX_EDITED_BYTES = 256 * 1024
MAX_EDITED_BYTES_IN_ALL = 2 * 1024**2
_DATA_SUFFIXES = (".npy", ".npz", ".bin", ".raw", ".gz", ".csv", ".tsv")


@dataclass
class Editors:
    problem_name: str = ""
    problem: str = ""
    texts: dict[str, str] = field(default_factory=dict)
    """By path. Text that was pasted has none, and becomes the file that the problem's `source` names."""
    attached: dict[str, bytes] = field(default_factory=dict)
    """Data, and what is too large for an editor."""
    inherited: dict[str, bytes] = field(default_factory=dict)
    """The same, from the example or the study that the form was filled from."""

    @classmethod
    def of(cls, origin: ProblemFiles) -> "Editors":
        editors = cls(origin.name, origin.text)
        for path, content in origin.files.items():
            text = editors._as_text(path, content)
            # Only what comes back from an editor unchanged, so that an unedited clone is the same study.
            if text is not None and text.encode() == content:
                editors.texts[path] = text
            else:
                editors.inherited[path] = content
        return editors

    @classmethod
    def sent(cls, data: QueryDict, origin: ProblemFiles | None) -> "Editors":
        editors = cls.of(origin) if origin else cls()
        editors.problem_name = data.get("problem_name") or editors.problem_name
        editors.problem = _typed(data.get("problem", ""))
        editors.texts |= {
            key.removeprefix(PREFIX): _typed(data.get(key, "")) for key in data if key.startswith(PREFIX)
        }
        path, source = data.get("source_name", ""), _typed(data.get("source", ""))
        if path or source.strip():
            editors.texts[path] = source
        return editors

    @property
    def source_name(self) -> str:
        """The file for the editor beside the problem's."""
        named = self._known(self._source_path(), self.texts)
        return "" if "" in self.texts else named if named in self.texts else next(iter(self.texts), "")

    @property
    def source(self) -> str:
        return self.texts.get(self.source_name, "")

    @property
    def others(self) -> list[tuple[str, str]]:
        shown = self.source_name
        return [(path, text) for path, text in self.texts.items() if path != shown]

    def open(self, uploads: Mapping[str, bytes]) -> None:
        """A file takes the place of the one of its name."""
        problems = [name for name, content in uploads.items() if is_problem(name, content)]
        if len(problems) > 1:
            raise InputError(f"upload one problem file, not {' and '.join(problems)}")
        for name in problems:
            self.problem_name, self.problem = name, problem_text(uploads[name], name)
        for name in (name for name in uploads if name not in problems):
            path = self._known(name, self.texts | self.inherited)
            if posixpath.basename(self._source_path()) == name:
                self.texts.pop("", None)
            self.inherited.pop(path, None)
            self.texts.pop(path, None)
            if (text := self._as_text(name, uploads[name])) is None:
                self.attached[name] = uploads[name]
            else:
                self.texts[path] = text

    def files(self) -> ProblemFiles:
        files = self.inherited | {path: text.encode() for path, text in self.texts.items()} | self.attached
        if (pasted := files.pop("", None)) is not None:
            files[self._source_path()] = pasted
        if self.problem.strip():
            return prepare_files(self.problem_name or PASTED_NAME, self.problem.encode(), files)
        recordings = [name for name in files if name and (len(files) == 1 or is_recording(name, files[name]))]
        if len(recordings) > 1:
            raise InputError(f"upload one problem file, not {' and '.join(recordings)}")
        if not recordings:
            raise InputError("upload a problem file, or paste one")
        return prepare_files(recordings[0], files[recordings[0]], {})

    def unused(self, used: ProblemFiles) -> list[str]:
        names = {posixpath.basename(path) for path in (*used.files, used.name)}
        given = (*self.texts, *self.attached, *self.inherited)
        return [path for path in given if path and posixpath.basename(path) not in names]

    def _source_path(self) -> str:
        with suppress(InputError):  # The check shows what is wrong with it.
            source = source_entries(open_problem(self.problem, self.problem_name or PASTED_NAME)[0])[0]
            return read_path(source) if source.present else ""
        return ""

    def _known(self, name: str, paths: Mapping[str, object]) -> str:
        """Browsers send files without their folders."""
        alike = [path for path in paths if path and posixpath.basename(path) == posixpath.basename(name)]
        return alike[0] if len(alike) == 1 else name

    def _as_text(self, name: str, content: bytes) -> str | None:
        room = min(MAX_EDITED_BYTES, MAX_EDITED_BYTES_IN_ALL - sum(map(len, self.texts.values())))
        if len(content) > room or name.lower().endswith(_DATA_SUFFIXES):
            return None
        with suppress(InputError):
            if not is_recording(name, content):
                text = decode_text(content, name)
                return text if text.translate(dict.fromkeys(b"\n\t\f")).isprintable() else None
        return None


def _typed(text: str) -> str:
    """Browsers send CRLF, which would make an unchanged source a new one with no known results."""
    return text.replace("\r\n", "\n").encode(errors="replace").decode()

"""Finds the versions that a user names for a comparison, and sends their files."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from . import git, transfers
from .client import Client, Document, Kind, Work
from .errors import InputError

COMPARISON = Kind("comparisons", "comparison", ("running",), "/progress")
MAX_VERSIONS = 500
SOURCE_SUFFIXES = (".c", ".cc", ".cl", ".cpp", ".cu", ".cxx", ".hip", ".py", ".sh")
_PROBLEMS = (".json", ".toml")
_HEADERS = (".cuh", ".h", ".hh", ".hpp", ".inc", ".inl")


@dataclass(frozen=True)
class Wanted:
    """A problem file, and what to set against it."""

    problem: Path
    others: Sequence[Path] = ()
    """Problem files, sources, or folders of either."""
    base: str = ""
    new: Sequence[str] = ()
    """Git revisions."""
    compilers: Sequence[str] = ()
    options: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not (self.others or self.base or self.new or self.compilers or self.options):
            raise InputError(
                "there is nothing to compare: add a file, a folder, a git revision, a compiler or options"
            )
        for path in self.others:
            if not path.exists():
                raise InputError(f"{path}: No such file or directory")

    @property
    def ranks_one_folder(self) -> bool:
        return len(self.others) == 1 and self.others[0].is_dir()


@dataclass
class _Sender:
    client: Client
    pool: str
    folder: Path
    """Files in it are labelled without it."""
    notes: list[str] = field(default_factory=list)
    _sent: dict[Path, str] = field(default_factory=dict)

    def versions(self, wanted: Wanted, ranking: bool) -> Iterator[Document]:
        problem = wanted.problem
        plain = [self.at_revision(problem, wanted.base) if wanted.base else self.in_work_tree(problem)]
        plain += [self.at_revision(problem, revision) for revision in wanted.new]
        for path in _listed(wanted):
            # A lone folder's name would only repeat itself.
            label = os.path.relpath(path, wanted.others[0]) if wanted.ranks_one_folder else self._label(path)
            try:
                plain.append({**self.other(path), "label": label})
            except InputError as error:
                if not ranking:
                    raise
                plain.append({"label": label, "error": str(error)})
        if wanted.base and len(plain) == 1:
            plain.append({**self.in_work_tree(problem), "label": "work tree"})
        # A lone compiler or set of options meets the problem's own. Of several, the first is the base.
        compilers, options = ([""] * (len(each) < 2) + [*each] for each in (wanted.compilers, wanted.options))
        for version in plain:
            for compiler in dict.fromkeys(compilers):
                for text in dict.fromkeys(options):
                    build = f"{compiler} {text}".strip()
                    label = f"{version['label']} {build}".strip() if plain[1:] or not build else build
                    yield {**version, "label": label, "compiler": compiler, "options": text}

    def other(self, path: Path) -> Document:
        if path.suffix.lower() in _PROBLEMS:
            return self.in_work_tree(path)
        headers = [each for each in path.parent.iterdir() if each.suffix in _HEADERS and each.is_file()]
        files = {each.name: self._send(each) for each in headers}
        return {"source": path.name, "digest": self._send(path), "files": files}

    def in_work_tree(self, problem: Path) -> Document:
        version, paths = self._gather(problem)
        return {**version, "label": self._label(problem), "provenance": git.provenance(problem.parent, paths)}

    def at_revision(self, problem: Path, revision: str) -> Document:
        folder = problem.parent
        with git.checked_out(folder, revision) as copy:
            borrowed = self._borrow(problem, copy)
            try:
                version, paths = self._gather(copy / problem.name)
            except InputError as error:
                raise InputError(f"at {revision}: {error}".replace(str(copy), str(folder))) from None
        if borrowed := borrowed & paths:
            if borrowed == paths:
                raise InputError(f"{problem}: git has none of its files at {revision}")
            self.notes.append(
                f"{revision} has no {', '.join(sorted(borrowed))}, so the work tree's was used."
            )
        origin = git.provenance(folder, revision=revision)
        label = revision[:10] if origin["commit"].startswith(revision) else revision
        return {**version, "label": label, "provenance": origin}

    def _borrow(self, problem: Path, copy: Path) -> set[str]:
        """Copies what an old revision lacks and its code does not depend on: data, and the problem file."""
        needed: set[str] = set()
        with suppress(InputError):  # The work tree's version may be broken, or not among those compared.
            needed = self._gather(problem)[1]
        ours = (needed - git.tracked(problem.parent, needed)) | (needed & {problem.name})
        lacking = {path for path in ours if not os.path.lexists(copy / path)}
        for path in lacking:
            (copy / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(problem.parent / path, copy / path)
        return lacking

    def _gather(self, problem: Path) -> tuple[Document, set[str]]:
        """Sends it with the files that it needs. Also returns all their paths, as seen from its folder."""
        question = {"kind": "problem", "pool": self.pool, "name": problem.name}
        content = b"".join(transfers.read(problem))
        root, files = transfers.gather(self.client, question, content, problem.parent)
        paths = {problem.name, *(os.path.relpath(root / path, problem.parent) for path in files)}
        return {"problem": problem.name, "digest": hashlib.sha256(content).hexdigest(), "files": files}, paths

    def _label(self, path: Path) -> str:
        return os.path.relpath(path, self.folder)

    def _send(self, path: Path) -> str:
        if path not in self._sent:
            self._sent[path] = transfers.send(self.client, self.pool, transfers.read(path))
        return self._sent[path]


def submit(client: Client, wanted: Wanted, pool: str = "", **fields: Any) -> Work:
    """`fields` are the rest of the API's form. A folder makes it a ranking."""
    fields["ranking"] = fields.get("ranking") or any(path.is_dir() for path in wanted.others)
    named = (wanted.problem.parent, *wanted.others)
    sender = _Sender(client, pool, Path(os.path.commonpath(list(map(os.path.abspath, named)))))
    versions = json.dumps(list(sender.versions(wanted, fields["ranking"])), ensure_ascii=False)
    return client.submit(
        COMPARISON, {**fields, "pool": pool, "versions": versions, "notes": sender.notes}, ()
    )


def slowdown(share: float | str) -> float:
    """From `5%` or `0.05`. A bare 5 could mean 5% or five times, so it is refused."""
    text = str(share)
    with suppress(ValueError):
        value = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
        if 0 <= value < (1_000 if text.endswith("%") else 1):
            return value
    raise InputError(f"{share!r} is not a share such as 5% or 0.05")


def _listed(wanted: Wanted) -> list[Path]:
    """A folder gives its problem files or, if it has none, its sources."""
    found = []
    for path in wanted.others:
        if not path.is_dir():
            found.append(path)
            continue
        inside = [
            each for each in sorted(_walk(path), key=_by_number) if each.resolve() != wanted.problem.resolve()
        ]
        files = [each for each in inside if each.suffix == ".toml"]
        if not any(map(_names_a_backend, files)):  # A generator may have left its settings there.
            files = [each for each in inside if each.suffix in SOURCE_SUFFIXES]
        if not files:
            raise InputError(f"{path}: the folder holds no problem file and no source")
        found += files
    if len(found) > MAX_VERSIONS:
        raise InputError(f"there are {len(found):,} versions; the limit is {MAX_VERSIONS}")
    return found


def _names_a_backend(path: Path) -> bool:
    """In UTF-16 too. The `build-backend` of a pyproject.toml does not count."""
    return bool(re.search(rb"(?<![\w-])backend\W", b"".join(transfers.read(path)).replace(b"\0", b"")))


def _by_number(path: Path) -> str:
    """So that v2 comes before v10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))


def _walk(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (Path(parent, name) for name in names if not name.startswith("."))

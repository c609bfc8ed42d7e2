"""Keeps a parameter's macro away from code that uses the same name for something else.

Where that is needed, the kernel is built from a copy of its files, in which #undef and #define lines surround
such code. NVRTC has no `push_macro`, so each of these parameters has a second macro to be restored from.
"""

from __future__ import annotations

import posixpath
import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from msgspec.structs import replace

from ...protocol.jobs import Build
from ..base import Binary, KernelFailure
from .compiler import read_source
from .declarations import Token, declarations, members, split

_VALUE, _IS_ZERO = "ridgetune_value_", "ridgetune_is_zero_"
_MOST_SOURCE_BYTES = 16 * 1024**2
_INCLUDE = re.compile(r'\s*#\s*include\s*[<"]([^>"]+)')
_CONDITION = re.compile(r"\s*#\s*(if|ifdef|ifndef|elif)\b")
_BRANCH_END = re.compile(r"\s*#\s*(else|elif|endif)\b")
_UNROLL = re.compile(r"\s*#\s*pragma\s+(GCC\s+)?unroll[\s(]+(\w+)")
# A diagnostic's file, and its text with the line of source that follows it.
_DIAGNOSTIC = re.compile(r"^([^\s:(<][^:(\n]*)[:(]\d+\S*: (.*\n?.*)", re.MULTILINE)
# GCC gives an error inside a system header's own macro no place but the parameter's #define line.
_UNPLACED = re.compile(r"^<parameter (\w+)>:\S+ error: .*$(?!\n.*note: in expansion of)", re.MULTILINE)
_DELIBERATE = re.compile(r"#\s*error|static.assert|warning", re.IGNORECASE)
_A_SETTING = re.compile(r"ridgetune_header_defines_(\w+)")


@dataclass(frozen=True)
class _Sources:
    folder: Path
    files: tuple[tuple[str, str], ...]
    main: tuple[str, ...]
    names: frozenset[str]
    numbers: frozenset[str]
    """The names whose values are numbers, and so cannot stand for a member's name."""

    def owns(self, header: str) -> bool:
        tail = "/" + re.sub(r"^(\.\./)+", "", posixpath.normpath(header))
        return any(f"/{path}".endswith(tail) for path, _ in self.files)


_Clashes = frozenset[tuple[str, str]]
"""Pairs of a file and a name to hide in all of it. An empty file stands for the host's headers."""
_known_clashes: dict[_Sources, _Clashes] = {}


def build_with_scoped_macros(job: Build, folder: Path, build: Callable[[Build, Path], Binary]) -> Binary:
    """A parameter may be a header's setting, so it is hidden from a header only after it has broken one."""
    kernel = job.kernel
    files = {**dict.fromkeys(kernel.all_sources, ""), **kernel.files}
    numbers = frozenset(name for name, value in job.config.items() if not isinstance(value, str))
    sources = _Sources(folder, tuple(files.items()), kernel.all_sources, frozenset(job.config), numbers)
    clashes, settings = _known_clashes.get(sources, frozenset()), set()
    first_failure = None
    while True:
        copy, names = _copy(sources, clashes)
        helpers = {_VALUE + name: job.config[name] for name in names}
        helpers |= {_IS_ZERO + name: job.config[name] in (0, "0") for name in names}
        try:
            binary = build(replace(job, config=job.config | helpers), Path(copy.name) if copy else folder)
        except KernelFailure as failure:
            first_failure = first_failure or failure
            defined = {("", name) for name in _A_SETTING.findall(failure.log)}
            settings |= defined
            tried, clashes = clashes, (clashes | set(_blamed(sources, failure.log))) - settings
            if clashes == tried:
                raise (first_failure if defined else failure) from None
        else:
            if clashes:
                _known_clashes[sources] = clashes
            return binary


def _blamed(sources: _Sources, log: str) -> Iterator[tuple[str, str]]:
    yield from (("", name) for name in sources.names.intersection(_UNPLACED.findall(log)))
    own = dict(sources.files)
    for file, text in _DIAGNOSTIC.findall(log):
        path = posixpath.normpath(file)
        if _DELIBERATE.search(text) or file.startswith("In file included"):
            continue
        for name in sources.names.intersection(re.findall(r"\w+", text)):
            if path not in own:
                yield "", name
            elif name in _variables(sources, path):
                yield path, name


def _variables(sources: _Sources, path: str) -> set[str]:
    """The parameters' names that a header uses for variables or members, and never tests as macros."""
    code, directives = split(_read(sources.folder / path))
    found = list(declarations(code, sources.names))
    tested = {
        word for each in directives if _CONDITION.match(each.text) for word in re.findall(r"\w+", each.text)
    }
    variables = {each.name for each in found if each.end is None} - tested
    # In a kernel's own source, `int TILE = 8` is more likely a leftover, which the compiler should report.
    return variables & {each.name for each in found if each.end} if path in sources.main else variables


@lru_cache(maxsize=8)
def _copy(sources: _Sources, clashes: _Clashes) -> tuple[tempfile.TemporaryDirectory[str] | None, list[str]]:
    """The folder to build in, if any file has to change, and the parameters that the changes are about."""
    changed, names = {}, set()
    for path, _ in sources.files:
        if sources.names and (text := _read(sources.folder / path)):
            rewriter = _Rewriter(text, sources, {name for file, name in clashes if file == path})
            if new := rewriter.rewrite({name for file, name in clashes if not file}):
                changed[path] = new
                names |= rewriter.names
    if not changed:
        return None, []
    copy = tempfile.TemporaryDirectory()
    for path, _ in sources.files:
        (target := Path(copy.name, path)).parent.mkdir(parents=True, exist_ok=True)
        if path in changed:
            target.write_bytes(changed[path].encode("latin-1"))
        else:
            target.symlink_to(sources.folder.absolute() / path)
    return copy, sorted(names)


def _read(path: Path) -> str:
    """Byte for byte. Empty for what cannot be C."""
    if path.suffix in (".npy", ".py") or not path.is_file() or path.stat().st_size > _MOST_SOURCE_BYTES:
        return ""
    return "" if b"\0" in (content := read_source(path)) else content.decode("latin-1")


class _Rewriter:
    def __init__(self, text: str, sources: _Sources, everywhere: Collection[str]) -> None:
        self._text, self._sources, self._everywhere = text, sources, everywhere
        self._inserted: dict[int, list[str]] = defaultdict(list)
        self._replaced: dict[int, tuple[int, str]] = {}
        self.names: set[str] = set()

    def rewrite(self, hidden_from_host: set[str]) -> str | None:
        """None if nothing has to change."""
        text = self._text
        mentioned = self._sources.names.intersection(re.findall(r"\w+", text))
        if not (mentioned or hidden_from_host):
            return None
        code, directives = split(text)
        scopes = [(name, 0, len(text)) for name in sorted(self._everywhere)]
        found = [*declarations(code, mentioned), *members(code, mentioned & self._sources.numbers)]
        for name, start, end in sorted(found, key=lambda each: each[1]):
            if end and not any(name == other and start < stop for other, _, stop in scopes):
                scopes.append((name, start, end))
        for name, start, end in scopes:
            self._hide(name, start)
            self._restore(name, end)
        for directive in directives:
            hidden = {name for name, start, end in scopes if start <= directive.start < end}
            self._adapt(directive, hidden, hidden_from_host)
        if not self.names:
            return None
        # A #line in a branch that is not taken has no effect, so each branch gets its own.
        for directive in directives:
            if _BRANCH_END.match(directive.text):
                self._inserted[directive.end] += []
        return self._result()

    def _adapt(self, directive: Token, hidden: set[str], hidden_from_host: set[str]) -> None:
        text, start, end = directive
        if include := _INCLUDE.match(text):
            for name in [] if self._sources.owns(include[1]) else sorted(hidden_from_host - hidden):
                self._hide(name, start)
                self._inserted[end] += [f"#ifdef {name}", f"#error ridgetune_header_defines_{name}", "#endif"]
                self._restore(name, end)
            for name in sorted(hidden):  # One of our own headers may have restored it.
                self._hide(name, end)
        elif _CONDITION.match(text) and hidden:
            # The preprocessor cannot see a template's parameter, so this one is meant.
            self._replaced[start] = end, re.sub(r"\w+", lambda m: _VALUE * (m[0] in hidden) + m[0], text)
        elif (unroll := _UNROLL.match(text)) and (name := unroll[2]) in self._sources.names - hidden:
            self.names.add(name)
            if unroll[1]:  # GCC expands no macro in a pragma.
                self._inserted[start] += [
                    "#define ridgetune_pragma(text) _Pragma(#text)",
                    "#define ridgetune_expanded(text) ridgetune_pragma(text)",
                ]
                self._replaced[start] = end, f"ridgetune_expanded({text[text.index('GCC') :].split('//')[0]})"
            else:  # As in Kernel Tuner, 0 leaves the choice to the compiler. Clang would refuse it.
                self._inserted[start] += [f"#if !{_IS_ZERO}{name}"]
                self._inserted[end] += ["#endif"]

    def _hide(self, name: str, position: int) -> None:
        self.names.add(name)
        self._inserted[position] += [f"#undef {name}"]

    def _restore(self, name: str, position: int) -> None:
        self._inserted[position] += [f"#undef {name}", f"#define {name} {_VALUE}{name}"]

    def _result(self) -> str:
        text, parts, done, line, counted = self._text, [], 0, 1, 0
        for position in sorted({*self._inserted, *self._replaced}):
            line, counted = line + text.count("\n", counted, position), position
            parts.append(text[done:position])
            if position in self._inserted:
                parts.append("\n".join(["", *self._inserted[position], f"#line {line}", ""]))
            done, new = self._replaced.get(position, (position, ""))
            parts.append(new)
        return "".join([*parts, text[done:]])

"""The other files that a source names: C headers and Python modules. Nothing is compiled or imported."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence

from tuner.errors import InputError
from tuner.files.paths import tidy
from tuner.files.sources import Source
from tuner.messages import quote

# Comments and strings are matched too, so that an #include inside one is passed over.
_INCLUDE = re.compile(
    r"""^[ \t]*+\#[ \t]*+include[ \t]*+(?:"([^"\n]++)"|<([^>\n]++)>)"""
    r"""|/\*.*?(?:\*/|\Z)|//[^\n]*+|"(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)'""",
    re.MULTILINE | re.DOTALL,
)
_IMPORT = re.compile(
    r"(?:^|[;:])[ \t]*+(?:from[ \t]++(?P<dots>\.*+)(?P<module>[\w.]*+)[ \t]*+import\b[ \t]*+"
    r"(?P<names>\((?:[\w,\s]|#[^\n]*+)*+|(?:[\w, \t]|\\\n)*+)"
    r"|import[ \t]++(?P<modules>(?:[\w., \t]|\\\n)++))",
    re.MULTILINE,
)
_SEARCH_OPTION = re.compile(r"-I|--include-path=?|-isystem|-iquote|-idirafter")
_FORCED_OPTION = re.compile(r"-include\b|--pre-include=?")


def include_folders(options: Sequence[str]) -> list[str]:
    return _values_of(_SEARCH_OPTION, options)


def forced_includes(options: Sequence[str]) -> list[str]:
    return _values_of(_FORCED_OPTION, options)


def headers_of(path: str, text: str, folders: Sequence[str], source: Source) -> Iterator[list[str]]:
    """For each #include, the paths that it may mean, in the order of the search."""
    for found in _INCLUDE.finditer(text):
        quoted, angled = found.groups()
        if not (header := quoted or angled):
            continue
        search = [posixpath.dirname(path), *folders, ""] if quoted else folders
        paths = [tidy(posixpath.join(folder, header)) for folder in search]
        if quoted and all(each.startswith("../") for each in paths):
            line = text.count("\n", 0, found.start()) + 1
            raise InputError(
                f"{path}, line {line}: {quote(header)} is outside the problem file's folder; "
                "set `root` to a folder that holds both"
            )
        # Compilers look in the problem's folder last. A name with no suffix, such as <random>, is C++'s.
        beside = [tidy(header)] if angled and "." in posixpath.basename(header) else []
        yield paths + [each for each in beside if not each.startswith(("/", "..")) and source.has(each)]


def mentions(name: str, texts: Iterable[bytes]) -> bool:
    word = re.compile(rb"\b%s\b" % re.escape(name.encode()))
    return any(map(word.search, texts))


def only_unrolls(name: str, sources: Iterable[bytes]) -> bool:
    """Whether code uses a macro in `#pragma unroll NAME`, and nowhere else."""
    word = re.escape(name.encode())
    pattern = rb"//[^\n]*+|/\*.*?(?:\*/|\Z)|(#[ \t]*+pragma[ \t]++unroll[ \t]++)?\b(%s)\b" % word
    uses = [pragma for text in sources for pragma, found in re.findall(pattern, text, re.DOTALL) if found]
    return bool(uses) and all(uses)


def modules_of(path: str, text: str, folders: Sequence[str], source: Source) -> Iterator[list[str]]:
    """For each module that an import runs, the paths that it may have."""
    here = posixpath.dirname(path)
    for found in _IMPORT.finditer(text):
        if found["modules"]:
            dotted = _names(found["modules"])
        else:
            # `from package import name` may name a module.
            dotted = [found["module"], *(f"{found['module']}.{name}" for name in _names(found["names"]))]
        if found["dots"]:
            yield from ([posixpath.join(each, "__init__.py")] for each in packages_around(path, source))
            bases = [tidy(posixpath.join(here, "../" * (len(found["dots"]) - 1)))]
        else:
            bases = list(dict.fromkeys([here, *folders]))
        for name in dotted:
            yield from _chain([part for part in name.split(".") if part], bases, source)


def packages_around(path: str, source: Source) -> Iterator[str]:
    """The folders of the packages that hold a module, from the innermost."""
    while (path := posixpath.dirname(path)) and source.has(f"{path}/__init__.py"):
        yield path


def _chain(parts: list[str], bases: list[str], source: Source) -> Iterator[list[str]]:
    bases = [base for base in map(tidy, bases) if not base.startswith("..")]
    for part in parts:
        stems = [tidy(posixpath.join(base, part)) for base in bases]
        bases = [stem for stem in stems if source.entries(stem)]
        packages = [file for base in bases if source.has(file := f"{base}/__init__.py")]
        yield [*packages, *(f"{stem}.py" for stem in stems)]
        if not bases:
            return


def _names(clauses: str) -> list[str]:
    """Of `a as b, c`."""
    plain = re.sub(r"#[^\n]*|[(\\]", " ", clauses)
    return [word for clause in plain.split(",") for word in clause.split()[:1]]


def _values_of(option: re.Pattern[str], words: Sequence[str]) -> list[str]:
    pairs = zip(words, [*words[1:], ""], strict=False)
    return [word[found.end() :].strip() or after for word, after in pairs if (found := option.match(word))]

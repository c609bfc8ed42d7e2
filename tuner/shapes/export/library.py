"""A CMake project that builds a C or CUDA kernel's variants, and one function that dispatches among them.

Each variant is a shared library with hidden symbols, as it was when it was measured. So a source's own
functions and globals never meet those of another variant.
"""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from tuner.errors import InputError
from tuner.expressions import Expression
from tuner.formats.code import c_string
from tuner.formats.conditions import Conditions
from tuner.messages import quote
from tuner.problem import Problem, ProblemFiles, parse_problem
from tuner.problem.datatypes import typed
from tuner.problem.kernel.building import CPP_SUFFIXES
from tuner.problem.keys import open_problem
from tuner.problem.model import Argument
from tuner.problem.placeholders import names_in
from tuner.space import Config

from ..dispatch import Dispatch
from . import lookups
from . import templates as text

MAX_BUILDS = 256
_C_TYPES = {
    **{f"{sign}int{bits}": f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    "bool": "uint8_t",
    "float32": "float",
    "float64": "double",
}
_LIBRARY = re.compile(r"-l[\w.+-]+", re.ASCII)
_UNROLL = re.compile(
    rb"^[ \t]*#[ \t]*pragma[ \t]+((GCC[ \t]+)?unroll[ \t(]+(\w+)[^/\r\n]*)(?=/[/*]|\r?$)", re.MULTILINE
)
_FOLDER = re.compile(r"(-I|-L|-iquote|-isystem|-include)(.*)", re.DOTALL)


@dataclass(frozen=True)
class _Build:
    """Variants of several groups share one where nothing in their compilation differs."""

    entry: str
    compiler: str
    macros: tuple[tuple[str, str], ...]
    options: tuple[str, ...]
    scalar_types: tuple[str | None, ...]


def as_library(dispatch: Dispatch, files: ProblemFiles, target: str = "") -> dict[str, bytes]:
    """By path, the project's files. `target` is a CUDA device's, such as `sm_90`."""
    first = parse_problem(files, dispatch.answer.rows[0].shape.sizes)
    if first.backend not in ("c", "cuda"):
        raise InputError(f"a library is built from C or CUDA, and this problem's back end is {first.backend}")
    exact = _compiled_in(first, files, dispatch)
    dispatch = Dispatch(
        dispatch.name, dispatch.device, dispatch.answer, files.text, files.name, dispatch.notes, exact
    )
    if sum(len(group.variants) for group in dispatch.groups.values()) > MAX_BUILDS:
        raise InputError(
            f"each value of {', '.join(dispatch.exact)} needs its own build, and that makes more than "
            f"{MAX_BUILDS}; pass sizes to the kernel as arguments"
        )
    written = _Project(
        dispatch, [parse_problem(files, each.first) for each in dispatch.groups.values()]
    ).files(target)
    sources = {
        f"src/{path}": _with_unroll_counts(data, dispatch.answer.variants)
        for path, data in files.files.items()
        if not path.endswith((".npy", ".py"))
    }
    return {path: each.encode() for path, each in written.items()} | sources


def _with_unroll_counts(source: bytes, variants: Sequence[Config]) -> bytes:
    """As on a builder: GCC expands no macro in a pragma, and `#pragma unroll 0` means no pragma."""

    def rewritten(found: re.Match[bytes]) -> bytes:
        counts = [each[name] for each in variants if (name := found[3].decode()) in each]
        if counts and found[2]:
            return b"ridgetune_expanded(%s)" % found[1]
        if 0 in counts:
            return b"#if %s\n%s\n#endif " % (found[3], found[0])
        return found[0]

    return _UNROLL.sub(rewritten, source)


def _compiled_in(problem: Problem, files: ProblemFiles, dispatch: Dispatch) -> list[str]:
    """The shapes' sizes that reach the compiler. A build serves only the value that it was made with."""
    root = open_problem(files.text, files.name)[0]
    templates = [str(root["entry"].value), *problem.compiler_options, *problem.macros.values()]
    used = {name for each in templates for name in (names_in(each) if isinstance(each, str) else each.names)}
    derived = next(iter(dispatch.groups.values())).rules.derived
    for name in reversed(list(derived)):
        used |= derived[name].names if name in used else set()
    return [name for name in dispatch.sizes if name in used]


class _Project:
    def __init__(self, dispatch: Dispatch, problems: Sequence[Problem]) -> None:
        self._dispatch, self._problems, self._problem = dispatch, problems, problems[0]
        self._names = lookups.CNames(dispatch)
        self._cuda = self._problem.backend == "cuda"
        self._builds: dict[_Build, int] = {}
        for argument in (each for problem in problems for each in problem.arguments):
            plain = argument.shape is not None or argument.type in _C_TYPES
            if argument.extents or argument.memory == "constant" or not plain:
                raise InputError(
                    f"the library cannot pass the argument {quote(argument.name)}: it takes arrays and real "
                    "scalars, but no constant memory or scratch array that is sized by parameters. "
                    "Use the C header's look-up in your own launch code"
                )

    def files(self, target: str) -> dict[str, str]:
        prefix, count = self._names.prefix, len(self._dispatch.answer.variants)
        cases = "".join(
            text.CASE.format(number=number * count + variant, body=self._case(problem, writer, variant))
            for number, (problem, group) in enumerate(
                zip(self._problems, self._dispatch.groups.values(), strict=True)
            )
            for writer in [Conditions(group.rules, self._names.numbers)]
            for variant in sorted(group.variants)
        )
        symbol = "const void *{}(void);\n" if self._cuda else "void {}(void **);\n"
        shared = {
            "name": prefix,
            "title": "\n   ".join(c_string(line)[1:-1] for line in lookups.title(self._dispatch)),
            "parameters": ", ".join([*self._parameters, *["void *stream"] * self._cuda]),
            "sizes": self._names.arguments,
            "count": count,
        }
        files = {
            f"{prefix}_dispatch.h": lookups.as_c(self._dispatch),
            f"{prefix}_run.h": text.HEADER.format(**shared, more=text.CUDA_NOTE * self._cuda),
            f"{prefix}_run.c": text.RUN.format(
                **shared,
                cases=cases,
                symbols="".join(symbol.format(f"{prefix}_build_{each}") for each in self._builds.values()),
                launch=text.CUDA_LAUNCH * self._cuda,
            ),
            "example.c": self._example(),
        }
        targets = "".join(self._add_build(build, number, files) for build, number in self._builds.items())
        if self._problem.compiler:
            files["with_compiler.sh"] = text.WITH_COMPILER
        languages = {_suffix(each, self._cuda) for each in self._sources}
        files["CMakeLists.txt"] = text.CMAKE.format(
            name=prefix,
            languages="C"
            + " CXX" * (".cpp" in languages)
            + " ASM" * (".S" in languages)
            + " CUDA" * self._cuda,
            compiler=text.OWN_COMPILER * bool(self._problem.compiler),
            architecture=text.CUDA_ARCHITECTURE.format(_architecture(target, self._builds)) * self._cuda,
            setup=text.CUDA_SETUP if self._cuda else text.C_SETUP,
            flags="--options-file;" if self._cuda else "@",
            link_flags="" if self._cuda else text.LINK_FLAGS,
            targets=targets,
        )
        return files

    @property
    def _sources(self) -> tuple[str, ...]:
        return self._problem.sources or (self._problem.source,)

    @cached_property
    def _passed(self) -> list[int]:
        """The arguments that the caller gives: arrays, and scalars that follow from no size or parameter."""
        return [
            at for at, each in enumerate(self._problem.arguments) if not (each.value and each.value.names)
        ]

    @property
    def _parameters(self) -> list[str]:
        names = self._names
        declared = [f"{'int64_t ' if self._is_whole(size) else 'double '}{name}" if size in names.numbers
                    else f"const char *{name}" for size, name in names.of.items()]  # fmt: skip
        for at in self._passed:
            argument, types = (
                self._problem.arguments[at],
                {each.arguments[at].type for each in self._problems},
            )
            kind = _C_TYPES.get(argument.type) if len(types) == 1 else None
            if argument.shape is None:
                declared.append(f"{kind or 'double'} {_name(argument)}")
            else:
                declared.append(f"{'const ' * (argument.role == 'in')}{kind or 'void'} *{_name(argument)}")
        return declared

    def _is_whole(self, size: str) -> bool:
        return all(isinstance(row.shape.sizes[size], int) for row in self._dispatch.answer.rows)

    def _case(self, problem: Problem, writer: Conditions, variant: int) -> str:
        config, prefix = self._dispatch.answer.variants[variant], self._names.prefix

        def number(expression: Expression) -> str:
            return writer.number(expression, config).replace("@", prefix)

        lines, values = [], []
        for at, argument in enumerate(problem.arguments):
            if argument.value:
                kind, given = _C_TYPES[argument.type], at in self._passed
                lines.append(
                    f"{kind} value_{at} = ({kind}){_name(argument) if given else number(argument.value)};"
                )
                values.append(f"&value_{at}")
            else:
                values.append(f"(void *){'&' * self._cuda}{_name(argument)}")
        lines.append(f"void *values[] = {{{', '.join(values)}}};")
        symbol = f"{prefix}_build_{self._builds.setdefault(_build_of(problem, config), len(self._builds))}"
        if launch := problem.launch:
            extents = [
                each for part in (launch.grid, launch.block) for each in [*map(number, part), "1", "1"][:3]
            ]
            shared = number(launch.shared_bytes) if launch.shared_bytes else "0"
            lines.append(f"const double extents[] = {{{', '.join([*extents, shared])}}};")
            lines.append(f"return !valid ? -1 : launch({symbol}(), extents, values, stream) ? -2 : variant;")
        else:
            lines += ["if (!valid) return -1;", f"{symbol}(values);", "return variant;"]
        return "".join(f"        {line}\n" for line in lines)

    def _add_build(self, build: _Build, number: int, files: dict[str, str]) -> str:
        """Adds its files, and returns its line of CMake."""
        symbol, source = f"{self._names.prefix}_build_{number}", self._problem.source
        defines = text.PRAGMAS + "".join(f"#define {name} {value}\n" for name, value in build.macros)
        if self._cuda:  # NVRTC compiled all sources as one.
            includes = "".join(f'#include "../src/{each}"\n' for each in self._sources)
            units = {".cu": defines + includes + text.CUDA_ENTRY.format(symbol=symbol, entry=build.entry)}
        else:
            others = [each for each in self._sources if each != source]
            units = {
                f"_{at}{_suffix(each)}": f'{defines}#include "../src/{each}"\n'
                for at, each in enumerate(others)
            }
            units[_suffix(source)] = f'{defines}#include "../src/{source}"\n{_c_entry(symbol, build, source)}'
        paths = []
        for ending, content in units.items():
            paths.append(path := f"variants/{number}{ending}")
            # The files are units of one build, but C and C++ each take only their own -std.
            options = (
                each
                for each in build.options
                if not each.startswith("-std=") or ("++" in each) != ending.endswith((".c", ".S"))
            )
            files[path], files[f"{path}.flags"] = content, _flags(options, self._sources)
        libraries = [each for each in build.options if _LIBRARY.fullmatch(each) and each != "-lineinfo"]
        if build.compiler and any(each.endswith(".cpp") for each in paths):
            libraries.append("stdc++")  # `gcc` and `clang` compile C++, but do not link its library.
        words = [symbol, f'"{build.compiler}"', f'"{";".join(paths)}"', *libraries]
        return f"add_variant({' '.join(words)})\n"

    def _example(self) -> str:
        problem, prefix = self._problem, self._names.prefix
        sizes = next(iter(self._dispatch.groups.values())).first
        words = [c_string(each) if isinstance(each, str) else repr(each) for each in sizes.values()]
        for argument in map(problem.arguments.__getitem__, self._passed):
            words.append(
                repr(typed(argument.value, {}, argument.type) + 0)
                if argument.value
                else f"zeros({_bytes(argument)})"
            )
        return text.EXAMPLE.format(
            name=prefix,
            zeros=text.CUDA_ZEROS if self._cuda else text.C_ZEROS,
            arguments=", ".join([*words, *["NULL"] * self._cuda]),
            finish=text.CUDA_FINISH * self._cuda,
        )


def _architecture(target: str, builds: Iterable[_Build]) -> str:
    """CMake adds none if the options name their own."""
    named = any(
        re.match(r"-arch|--gpu-arch|-gencode|--generate-code", each)
        for build in builds
        for each in build.options
    )
    return "OFF" if named else target[3:] if re.fullmatch(r"sm_\d+[af]?", target) else "native"


def _bytes(argument: Argument) -> int:
    if argument.strides and argument.shape:
        last = sum(
            (extent - 1) * stride for extent, stride in zip(argument.shape, argument.strides, strict=True)
        )
        return (last + 1) * argument.element_bytes
    return argument.size_bytes


def _name(argument: Argument) -> str:
    return "arg_" + re.sub(r"\W", "_", argument.name, flags=re.ASCII)


def _build_of(problem: Problem, config: Config) -> _Build:
    call = problem.call(config)
    macros: Mapping[str, object] = config | call.macros
    return _Build(
        problem.entry,
        call.compiler,
        tuple((name, str(int(each) if isinstance(each, bool) else each)) for name, each in macros.items()),
        call.compiler_options,
        tuple(_C_TYPES[each.type] if each.value else None for each in problem.arguments),
    )


def _suffix(source: str, cuda: bool = False) -> str:
    if cuda:
        return ".cu"
    return ".cpp" if source.endswith(CPP_SUFFIXES) else ".S" if source.endswith((".s", ".S")) else ".c"


def _c_entry(symbol: str, build: _Build, source: str) -> str:
    cpp = source.endswith(CPP_SUFFIXES)
    pointer = "ridgetune_pointer{{ridgetune_values[{}]}}" if cpp else "ridgetune_values[{}]"
    # The compiler's own names for the types, since a parameter's macro might break a header.
    arguments = (
        f"*({re.sub(r'(.+)_t$', lambda found: f'__{found[1].upper()}_TYPE__', kind)} *)ridgetune_values[{at}]"
        if kind
        else pointer.format(at)
        for at, kind in enumerate(build.scalar_types)
    )
    template = text.CPP_ENTRY if cpp else text.C_ENTRY
    return template.format(symbol=symbol, entry=build.entry, arguments=", ".join(arguments))


def _flags(options: Iterable[str], sources: Sequence[str]) -> str:
    """A response file. CMake puts the sources' folder for @SOURCES@."""
    words, takes_path = [], False
    for option in [
        *options,
        *(f"-I{each.rpartition('/')[0]}" for each in sources if "/" in each and each.endswith(".cu")),
    ]:
        found = _FOLDER.fullmatch(option)
        flag, path = ("", option) if takes_path else (found[1], found[2]) if found else (option, "")
        takes_path = bool(found and not path)
        if path and not path.startswith("/"):
            words.append(f'{flag}"@SOURCES@/{path}"')
        elif not _LIBRARY.fullmatch(option) or option == "-lineinfo":
            words.append(shlex.quote(option))
    return "\n".join(words) + "\n"

"""How a kernel is built: its sources, entry point, compiler, options and macros."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace

from tuner.expressions import Expression, Value
from tuner.files.paths import present_path
from tuner.files.toml_document import Entry
from tuner.messages import quote
from tuner.problem import placeholders
from tuner.problem.backends import BACKENDS, Traits
from tuner.problem.command import read_environment
from tuner.problem.kernel.references import mentions
from tuner.problem.keys import MISPLACED
from tuner.problem.model import Problem
from tuner.problem.parameters import BREAKS_DEFINE, IDENTIFIER, IDENTIFIER_RULE

MAX_OPTIONS = 256
MAX_SOURCES = 64
MAX_MACROS = 256
CPP_SUFFIXES = (".cc", ".cpp", ".cxx", ".c++", ".C", ".hpp")

_C_NAME = r"[A-Za-z_]\w*+"
_CPP_NAME = rf"(::)?{_C_NAME}(::{_C_NAME})*+( ?<[\w :,<>*+\-/%()&.]*>)?"
_TOOL_NAME = re.compile(r"[A-Za-z0-9][\w.+-]{0,59}", re.ASCII)
_STANDARD_CONSTANT = re.compile(r"NULL|nullptr|true|false|NAN|INFINITY|M_\w+|[A-Z\d]+_(MIN|MAX|EPSILON)")
_COMMENT = re.compile(rb"//[^\n]*+|/\*.*?(?:\*/|\Z)", re.DOTALL)
_AGENTS_VARIABLE = re.compile(r"RIDGETUNE_.*|(CUDA|HIP|ROCR)_VISIBLE_DEVICES|CUDA_DEVICE_ORDER|TMPDIR")


def source_entries(root: Entry) -> list[Entry]:
    """`source`, or the items of `sources`."""
    if not root["sources"].present:
        if isinstance(root["source"].value, list):
            raise root["source"].error("this is one file; `sources` takes a list, in C, CUDA and OpenCL")
        return [root["source"]]
    if root["source"].present:
        raise root["sources"].error("give either source or sources")
    if not (entries := root["sources"].items(MAX_SOURCES)):
        raise root["sources"].expected("a list of source files")
    return entries


def with_build(problem: Problem, root: Entry, files: Mapping[str, bytes]) -> Problem:
    sizes, parameters = problem.sizes, problem.space.names
    entry = _entry_point(root["entry"], BACKENDS[problem.backend], sizes, parameters)
    sources = tuple(dict.fromkeys(present_path(each, files) for each in source_entries(root)))
    source = _holder(entry, sources, files)
    if "compiler" in BACKENDS[problem.backend].keys and not (
        entry.isidentifier() or source.endswith(CPP_SUFFIXES)
    ):
        raise root["entry"].error(f"only C++ has such names, and {quote(source)} does not end in .cpp or .cc")
    return replace(
        problem,
        entry=entry,
        source=source,
        sources=sources if len(sources) > 1 else (),
        compiler_options=_options(root["compiler_options"], problem, files),
        compiler=_compiler(root["compiler"], problem),
        macros=_macros(root["macros"], problem),
        interpreter=_tool(root["interpreter"], "interpreter") if root["interpreter"].present else "",
        process_environment=_environment(root["environment"], sizes, parameters),
    )


def _entry_point(
    entry: Entry, traits: Traits, sizes: Mapping[str, Value], parameters: Collection[str]
) -> str:
    # A parameter is a macro, so its name stands for its value.
    names = {**sizes, **{name: name for name in parameters if traits.templates}}
    entry.text(limit=1_000)
    name = placeholders.substitute(placeholders.read_template(entry, names), names).strip()
    if traits.templates:
        if not re.fullmatch(_CPP_NAME, name, re.ASCII):
            raise entry.expected("a function's name, or a template instance such as ns::k<float, TILE>")
    elif not (name.isidentifier() if traits.language == "python" else re.fullmatch(_C_NAME, name, re.ASCII)):
        raise entry.expected("a function's name")
    return name


def _holder(entry: str, sources: tuple[str, ...], files: Mapping[str, bytes]) -> str:
    """The source that defines the entry point, which may be `static`; else the first that mentions it."""
    if len(sources) == 1:
        return sources[0]
    name = re.escape(entry.partition("<")[0].rpartition("::")[2].strip()).encode()
    texts = {path: _COMMENT.sub(b" ", files[path]) for path in sources}
    for pattern in (rb"\b%s\s*+\([^;{}]{0,4000}\)[\w\s]{0,200}+\{" % name, rb"\b%s\b" % name):
        if found := next((path for path, text in texts.items() if re.search(pattern, text)), None):
            return found
    return sources[0]


def _options(listing: Entry, problem: Problem, files: Mapping[str, bytes]) -> tuple[str, ...]:
    values = dict(zip(problem.space.names, problem.space.values, strict=True))
    known = [*values, *problem.sizes]
    entries = listing.items(MAX_OPTIONS)
    code = [text for path, text in files.items() if not path.endswith(".npy")]
    code += [each.text().partition("{")[0].replace("-D", " ", 1).encode() for each in entries]
    options: list[str] = []
    for entry in entries:
        # In a macro's text, braces may be C's own, as in -DSTART={ZERO} or -DNONE={NULL}.
        defines = placeholders.is_definition(entry.text(), options)
        in_c = [
            name
            for name in placeholders.names_in(entry.text())
            if defines and (_STANDARD_CONSTANT.fullmatch(name) or mentions(name, code))
        ]
        options.append(option := placeholders.read_template(entry, [*known, *in_c]))
        for name in placeholders.names_in(option):
            for value in values.get(name) or [problem.sizes.get(name, "")]:
                try:
                    placeholders.options_from([option], {name: value})
                except ValueError:
                    raise entry.error(f"{name} = {quote(value)} has a quote that is not closed") from None
    return tuple(options)


def _compiler(entry: Entry, problem: Problem) -> str:
    if not entry.present:
        return ""
    entry.text()
    template = placeholders.read_template(entry, [*problem.space.names, *problem.sizes])
    if len(set(placeholders.names_in(template)).intersection(problem.space.names)) > 1:
        raise entry.error("at most one parameter can choose the compiler")
    for name in replace(problem, compiler=template).compilers:
        _tool(replace(entry, value=name), "compiler")
    return template


def _tool(entry: Entry, what: str) -> str:
    if not _TOOL_NAME.fullmatch(name := entry.text()):
        raise entry.error(
            f"{quote(name)} is not a name under which a host could offer its {what}; give no path"
        )
    return name


def _macros(table: Entry, problem: Problem) -> dict[str, str | Expression]:
    macros: dict[str, str | Expression] = {}
    known = [*problem.space.names, *problem.sizes]
    for name, entry in table.members(MAX_MACROS):
        if name in MISPLACED and isinstance(entry.value, list):
            raise entry.error(MISPLACED[name])
        if not IDENTIFIER.fullmatch(name):
            raise entry.error(f"a macro's name is {IDENTIFIER_RULE}")
        if isinstance(entry.value, dict):
            entry.allow(["value"])
            macros[name] = entry["value"].expression(known)
        elif isinstance(entry.value, bool):
            macros[name] = str(int(entry.value))
        elif not BREAKS_DEFINE.search(text := placeholders.read_template(entry, known)):
            macros[name] = text
        else:
            raise entry.error(
                "this goes on a #define line, so it cannot hold a line break or end in a backslash"
            )
    return macros


def _environment(table: Entry, sizes: Mapping[str, Value], parameters: Collection[str]) -> dict[str, str]:
    environment = {}
    for name, template in read_environment(table, [*parameters, *sizes]).items():
        if name == "CC":
            raise table[name].error("choose the compiler with the key `compiler`")
        if _AGENTS_VARIABLE.fullmatch(name):
            raise table[name].error("the agent sets this variable itself")
        if used := set(placeholders.names_in(template)).intersection(parameters):
            raise table[name].error(
                "all candidates run in one process, so this cannot depend on the parameter "
                f"{quote(min(used))}; set it from the kernel, or use the command back end"
            )
        environment[name] = placeholders.substitute(template, sizes)
    return environment

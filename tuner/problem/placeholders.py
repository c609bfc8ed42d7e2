"""`{NAME}` in a command, an environment or compiler options. `{{NAME}}` stands for the text `{NAME}`."""

import re
import shlex
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from tuner.expressions import Value
from tuner.files.toml_document import Entry
from tuner.messages import quote, suggest

NAME = r"[^\W\d][\w.-]*+"
_PLACEHOLDER = re.compile(rf"\{{(?P<escaped>\{{{NAME}\}})\}}|\{{(?P<name>{NAME})\}}")


def read_template(entry: Entry, known: Collection[str]) -> str:
    if isinstance(entry.value, int | float):
        return as_text(entry.value if isinstance(entry.value, bool) else entry.number())
    text = entry.text()
    if name := unknown_placeholder(text, known):
        raise entry.error(
            f"{quote(text)}: {quote(name)} is not a parameter or a size "
            f"(double the braces to keep them){suggest(name, known)}"
        )
    return text


def read_word(entry: Entry, sizes: Mapping[str, Value], parameters: Collection[str]) -> Entry:
    """A word such as a type. A size that is text can give it, as `{dtype}` or as plain `dtype`."""
    if not isinstance(entry.value, str):
        return entry
    if isinstance(size := sizes.get(entry.value), str):
        return replace(entry, value=size)
    text = read_template(entry, [*sizes, *parameters])
    if used := set(names_in(text)).intersection(parameters):
        raise entry.error(f"this may depend on sizes only, and {quote(min(used))} is a parameter")
    return replace(entry, value=substitute(text, sizes))


def names_in(text: str) -> list[str]:
    return [found["name"] for found in _PLACEHOLDER.finditer(text) if found["name"]]


def unknown_placeholder(text: str, known: Collection[str]) -> str | None:
    for found in _PLACEHOLDER.finditer(text):
        # ${HOME} is meant for a shell that the user's command starts.
        if found["name"] and found["name"] not in known and not text.endswith("$", 0, found.start()):
            return found["name"]
    return None


def substitute(text: str, names: Mapping[str, Value]) -> str:
    """In one pass, so that a value is never searched for placeholders itself."""

    def replacement(found: re.Match[str]) -> str:
        if found["name"] in names:
            return as_text(names[found["name"]])
        return found["escaped"] or found[0]

    return _PLACEHOLDER.sub(replacement, text)


def options_from(templates: Iterable[str], names: Mapping[str, Value]) -> tuple[str, ...]:
    """Compiler options. One that is only a placeholder may stand for several, or for none."""
    options: list[str] = []
    for template in templates:
        option = substitute(template, as_in_c(names) if is_definition(template, options) else names)
        options += (
            shlex.split(option)
            if template == f"{{{template[1:-1]}}}" and template[1:-1] in names
            else [option]
        )
    return tuple(option for option in options if option.strip())


def is_definition(option: str, before: list[str]) -> bool:
    return option.startswith("-D") or before[-1:] == ["-D"]


def as_in_c(names: Mapping[str, Value]) -> dict[str, Value]:
    """In C, `true` is an unknown name, which #if takes for 0."""
    return {name: int(value) if isinstance(value, bool) else value for name, value in names.items()}


def as_text(value: Value) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)

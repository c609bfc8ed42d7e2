"""Finds where C source declares a name for itself, without preprocessing it."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

_TOKEN = re.compile(
    r"""(?P<directive>^[ \t]*\#(?:\\\r?\n|/\*.*?\*/|[^\n])*)"""
    r"""|(?P<comment>//(?:\\\r?\n|[^\n])*|/\*.*?(?:\*/|\Z))"""
    r"""|R"(?P<mark>[^\s()\\]{0,16})\(.*?\)(?P=mark)"|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'"""
    r"""|\d[\w.']*|\w+|\.\.\.|->|[<>=!]=|\S""",
    re.MULTILINE | re.DOTALL,
)
# A name after one of these is used, not declared. After a qualifier it may be a type.
_NOT_TYPES = frozenset(
    """return case else do goto sizeof throw new delete operator and or not xor const volatile restrict
    static struct enum union signed unsigned long _Complex namespace global local constant private
    __global __local __constant __private""".split()  # noqa: SIM905
)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


class Token(NamedTuple):
    text: str
    start: int
    end: int


class Declaration(NamedTuple):
    name: str
    start: int
    end: int | None
    """Where the scope of a template's, a function's or a loop's parameter ends. None for a variable."""


def split(text: str) -> tuple[list[Token], list[Token]]:
    """The code's tokens, and the directives as one token each."""
    code: list[Token] = []
    directives: list[Token] = []
    for found in _TOKEN.finditer(text):
        if not found["comment"]:
            (directives if found["directive"] else code).append(Token(found[0], *found.span()))
    return code, directives


def declarations(code: Sequence[Token], names: Collection[str]) -> Iterator[Declaration]:
    opened: list[str] = []
    words = ["", "", *(token.text for token in code), ""]
    for position, token in enumerate(code):
        before, word, after = words[position + 1 : position + 4]
        if word in _CLOSERS or (word == "<" and (before == "template" or opened[-1:] == ["<"])):
            opened.append(word)
        elif word in _CLOSERS.values():
            # What looked like a nested template was a comparison.
            while opened and opened.pop() == "<":
                pass
        elif word == ">" and opened[-1:] == ["<"]:
            opened.pop()
        elif word in names and after in (",", ")", "=", ">", "[", ";", ":"):
            in_template = opened[-1:] == ["<"]
            if _is_type(before) or (in_template and before in ("...", "unsigned", "long")):
                if in_template or opened[-1:] == ["("]:
                    yield Declaration(word, token.start, _scope_end(code, position, in_template))
                else:
                    yield Declaration(word, token.start, None)


def members(code: Sequence[Token], names: Collection[str]) -> Iterator[Token]:
    """Where one of the names follows `.`, `->` or `::`."""
    for first, before, token in zip(code, code[1:], code[2:], strict=False):
        if token.text in names and (before.text in (".", "->") or first.text == before.text == ":"):
            yield token


def _is_type(word: str) -> bool:
    return word.isidentifier() and word not in _NOT_TYPES


def _scope_end(code: Sequence[Token], start: int, in_template: bool) -> int:
    """The end of the declaration or the statement that a list of parameters belongs to."""
    depth = 0 if in_template else 1
    for position in range(start, len(code)):
        word = code[position].text
        depth += (word in _CLOSERS) - (word in _CLOSERS.values())
        following = code[position + 1].text if position + 1 < len(code) else ""
        # After a closing brace, a constructor's initialisers or an `if` may go on.
        if depth < 0 or (depth == 0 and word in ("}", ";") and following not in (",", "{", "else")):
            return code[position].end
    return code[-1].end

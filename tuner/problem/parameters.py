"""Sizes, parameters, constraints and the baseline."""

import keyword
import re
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from tuner.errors import InputError
from tuner.expressions import Expression
from tuner.files.toml_document import Entry
from tuner.formats.recording import Recording
from tuner.messages import quote, suggest
from tuner.problem import placeholders
from tuner.problem.backends import COMPILED
from tuner.problem.keys import MISPLACED
from tuner.space import MAX_CONSTRAINTS, MAX_PARAMETERS, Config, Space, Value
from tuner.space.values import name_fault, value_fault, value_key, values_fault

Size = int | float | str

MAX_SIZES = 64
TEXT_SIZE = re.compile(r"[A-Za-z_][\w.+-]{0,59}", re.ASCII)
_TEXT_RULE = "a word of up to 60 letters, digits and _ . + - that starts with a letter"
IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,99}")
IDENTIFIER_RULE = "up to 100 letters, digits and underscores, not starting with a digit"
BREAKS_DEFINE = re.compile(r"[\n\r]|(\\|\?\?/)\s*\Z")


def read_sizes(entry: Entry, overrides: Mapping[str, Size]) -> dict[str, Size]:
    """A size may be an expression of those above it, and then follows their overrides."""
    written = dict(entry.members(MAX_SIZES))
    for name in overrides:
        if name not in written:
            raise entry.error(f"there is no size {quote(name)} to set{suggest(name, written)}")
    sizes: dict[str, Size] = {}
    for name, size in written.items():
        if not IDENTIFIER.fullmatch(name) or keyword.iskeyword(name):
            raise size.error(f"a size's name is {IDENTIFIER_RULE}, and not a Python keyword")
        if name in MISPLACED and isinstance(size.value, str | list):
            raise size.error(MISPLACED[name])
        sizes[name] = _size(size, sizes, written)
        if name in overrides:
            sizes[name] = _overridden(f"{entry.document.name}: size {name}", sizes[name], overrides[name])
    return sizes


def _size(entry: Entry, above: Mapping[str, Size], names: Collection[str]) -> Size:
    """A word that names no size is text."""
    value = entry.value
    if isinstance(value, str) and (value in names or not re.fullmatch(r"[A-Za-z_]\w*", value, re.ASCII)):
        value = entry.expression(above).evaluate(above)
    if not isinstance(value, str):
        return replace(entry, value=value).number()
    if not TEXT_SIZE.fullmatch(value):
        raise entry.error(f"{quote(value)} is neither a number nor {_TEXT_RULE}")
    return value


def _overridden(place: str, written: Size, value: Size) -> Size:
    if isinstance(written, str):
        if not (isinstance(value, str) and TEXT_SIZE.fullmatch(value)):
            raise InputError(f"{place} must be set to {_TEXT_RULE}, not {quote(value)}")
    elif isinstance(value, bool) or not isinstance(value, int | float) or value_fault(value):
        raise InputError(f"{place} must be set to a finite number of at most 64 bits, not {quote(value)}")
    return value


def read_ruled_space(root: Entry, backend: str, sizes: Mapping[str, Size]) -> Space:
    parameters: dict[str, list[Value]] = {}
    conditions = {}
    written = dict(root["parameters"].members(MAX_PARAMETERS))
    for name, entry in written.items():
        if isinstance(entry.value, dict) and name not in MISPLACED:
            entry.allow(("values", "when"))
            conditions[name] = _read_condition(name, entry["when"], parameters, [*written, *sizes], sizes)
            entry = entry["values"]
        parameters[name] = _read_values(name, entry, backend, sizes)
    if not parameters:
        raise root["parameters"].error("there is nothing to tune; list a parameter, as in TILE = [8, 16]")
    known = [*parameters, *sizes]
    constraints = [entry.expression(known) for entry in root["constraints"].items(MAX_CONSTRAINTS)]
    space = Space(parameters, constraints, sizes, conditions)
    space.check_constraints()
    return space


def _read_condition(
    name: str, entry: Entry, above: Collection[str], known: Collection[str], sizes: Collection[str]
) -> Expression:
    if not isinstance(entry.value, str):
        raise entry.expected('an expression in quotes, such as "PREFETCH == 1"')
    if not IDENTIFIER.fullmatch(name) or keyword.iskeyword(name):
        raise entry.error(f"with a condition, a name is {IDENTIFIER_RULE}, and not a Python keyword")
    when = entry.expression(known)
    if name in when.names:
        raise when.error(f"the condition of {name} cannot use {name} itself")
    if later := when.names.difference(above, sizes):
        raise when.error(f"list {quote(min(later))} above {name}; a condition uses only what is above it")
    return when


def _read_values(name: str, entry: Entry, backend: str, sizes: Mapping[str, Size]) -> list[Value]:
    if name in ("constraints", "compiler_options", "files"):
        raise entry.error(MISPLACED[name])
    if backend in COMPILED and not IDENTIFIER.fullmatch(name):
        raise entry.error(f"{quote(name)} becomes a macro, so it must be {IDENTIFIER_RULE}")
    if name_fault(name) or not re.fullmatch(placeholders.NAME, name):
        raise entry.error("a name is up to 100 letters, digits and _ . - and starts with a letter or _")
    if name in sizes:
        raise entry.error(f"{quote(name)} is both a size and a parameter")
    values = entry.value
    if isinstance(values, str) and name not in ("flops", "bytes"):
        values = entry.expression(sizes).evaluate(sizes)
    if fault := values_fault(values):
        raise entry.error(MISPLACED[name] if name in MISPLACED and not isinstance(values, list) else fault)
    for value in values:
        if backend in COMPILED and isinstance(value, str) and BREAKS_DEFINE.search(value):
            raise entry.error(
                f"{quote(value)} goes on a #define line, so it cannot hold a line break or end in a backslash"
            )
    return values


def read_baseline(entry: Entry, space: Space) -> Config:
    given = _given_values(entry, space)
    point = space.point(space.config((0,) * len(space.names)) | given)
    config = space.config(space.canonical(np.array([point]))[0])
    names = {**space.constants, **config}
    for constraint in space.constraints:
        if not constraint.is_true(names):
            space.check_not_empty()
            if not given:
                point = space.first()
                assert point is not None
                return space.config(point)
            rest = "; a parameter that it leaves out takes its first value" * bool(
                constraint.names.difference(given, space.constants)
            )
            raise constraint.error(f"the baseline breaks this constraint{rest}", names)
    return config


def read_recorded_baseline(entry: Entry, recording: Recording) -> Config:
    """The first row that did not fail and that agrees with whatever the file says."""
    space = recording.space
    given = {name: value_key(value) for name, value in _given_values(entry, space).items()}
    for point, result in recording.results.items():
        if result.outcome == "ok":
            config = space.config(point)
            if all(value_key(config[name]) == key for name, key in given.items()):
                return config
    if given:
        raise entry.error(f"the recording has no successful row with {quote(entry.value)}")
    raise entry.error("every row of the recording failed, so none can be the baseline")


def _given_values(entry: Entry, space: Space) -> Config:
    entry.allow(space.names, MISPLACED)
    given = {}
    for name, chosen in entry.members(MAX_PARAMETERS):
        values = space.values[space.names.index(name)]
        matches = [value for value in values if value_key(value) == value_key(chosen.value)]
        if not matches:
            if chosen.value in map(placeholders.as_text, values):
                raise chosen.error(f"{quote(chosen.value)} is a string; write it without quotes")
            listed = ", ".join(map(quote, values[:20])) + ", ..." * (len(values) > 20)
            raise chosen.error(f"{quote(chosen.value)} is not among the values of {name}: {listed}")
        given[name] = matches[0]
    return given

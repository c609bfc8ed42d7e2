"""Changing a problem file as its author would, with its comments and its layout kept."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from tuner.errors import InputError
from tuner.problem.files import ProblemFiles
from tuner.problem.reader import parse_problem
from tuner.problem.t1 import is_t1
from tuner.space import Value

_FLAGS = {"objectives": "--objectives", "bounds": "--bound"}


def with_values(
    files: ProblemFiles, sizes: Mapping[str, Any], name: str, added: Sequence[Value]
) -> ProblemFiles:
    """The same problem, with more numbers in one parameter's list."""
    before, document = parse_problem(files, sizes), _document(files)
    values: list[Any] = list(dict.fromkeys([*before.space.values[before.space.names.index(name)], *added]))
    # The first value is the default baseline, which must stay.
    for order in sorted(values), values:
        if name in before.space.conditions:
            document["parameters"][name]["values"] = order
        else:
            document["parameters"][name] = order
        edited = replace(files, text=tomlkit.dumps(document))
        if parse_problem(edited, sizes).baseline == before.baseline:
            break
    return edited


def with_goal(files: ProblemFiles, objectives: Sequence[str], bounds: Sequence[str]) -> ProblemFiles:
    """Each replaces the file's own, unless it is empty."""
    if not (objectives or bounds):
        return files
    document = _document(files)
    given = {key: list(each) for key, each in (("objectives", objectives), ("bounds", bounds)) if each}
    document.update(given)
    edited = replace(files, text=tomlkit.dumps(document))
    try:
        parse_problem(edited)
    except InputError as error:
        # The file has no such line. Its own mistakes are reported when it is submitted with its sizes.
        if mistake := re.search(rf"line \d+: ({'|'.join(given)}): (.*)", str(error), re.S):
            raise InputError(f"{_FLAGS[mistake[1]]}: {mistake[2]}") from None
    return edited


def _document(files: ProblemFiles) -> Any:
    if is_t1(files.text, files.name):
        raise InputError(f"{files.name}: only a TOML problem file can be changed this way, not a T1 file")
    try:
        return tomlkit.parse(files.text)
    except TOMLKitError as error:
        raise InputError(f"{files.name}: it cannot be edited: {error}") from None

"""What a problem file says of sizes that it was not tuned for."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from tuner.errors import InputError
from tuner.expressions import Expression
from tuner.files.toml_document import Entry
from tuner.problem.kernel.arguments import MAX_ARGUMENTS
from tuner.problem.keys import open_problem
from tuner.problem.parameters import MAX_SIZES
from tuner.space import MAX_CONSTRAINTS, MAX_PARAMETERS
from tuner.space.size_rules import Size, SizeRules


def read_exact_sizes(root: Entry, sizes: Mapping[str, Size]) -> tuple[str, ...]:
    return tuple(entry.choice(sizes) for entry in root["exact_sizes"].items(MAX_SIZES))


def read_size_rules(text: str, file_name: str, sizes: Mapping[str, Size]) -> SizeRules:
    """Of a problem that has been accepted with these sizes. None of its other files is needed."""
    root, _ = open_problem(text, file_name)
    parameters = {
        name: entry["values"] if isinstance(entry.value, dict) else entry
        for name, entry in root["parameters"].members(MAX_PARAMETERS)
    }
    known = [*parameters, *sizes]
    derived = {}
    for name, entry in root["sizes"].members(MAX_SIZES):
        # Text is no expression, and a size that was set to another value no longer follows its own.
        with suppress(InputError):
            expression = entry.expression(sizes)
            if expression.names and expression.evaluate(sizes) == sizes[name]:
                derived[name] = expression
    lists = {name: each.expression(sizes) for name, each in parameters.items() if isinstance(each.value, str)}
    constraints = [entry.expression(known) for entry in root["constraints"].items(MAX_CONSTRAINTS)]
    parts = (part for each in (*constraints, *_launchable(root, known)) for part in each.conjuncts())
    return SizeRules(
        sizes,
        read_exact_sizes(root, sizes),
        derived,
        tuple(part for part in parts if not part.names.isdisjoint(sizes)),
        {name: each for name, each in lists.items() if each.names},
    )


def _launchable(root: Entry, known: list[str]) -> Iterator[Expression]:
    """A grid of `n / TILE` is a constraint too. Only what can fail for positive sizes is listed."""
    extents = []
    for part in root["launch"]["grid"], root["launch"]["block"]:
        extents += part.items(3) if isinstance(part.value, list) else [part]
    arguments = root["arguments"].items(MAX_ARGUMENTS)
    integers = [each["value"] for each in arguments if re.fullmatch(r"u?int\d+", str(each["type"].value))]
    for entry in *extents, *integers:
        text = entry.expression(known).text if isinstance(entry.value, str) else ""
        if "/" in text.replace("//", ""):
            yield Expression(f"({text}\n) % 1 == 0")
        if entry in extents and re.search(r"[-/%>]", text):
            yield Expression(f"({text}\n) >= 1")

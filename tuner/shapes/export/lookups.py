"""The tree as a C header and as a Python module, and the shapes as JSON and CSV."""

import ast
import csv
import io
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict
from typing import Any

from tuner.formats.code import c_names, c_string, python_comment
from tuner.formats.conditions import C_HELPERS, Conditions
from tuner.formats.dispatch import C_WORDS, c_type, c_value
from tuner.formats.results.rows import guarded
from tuner.problem.parameters import Size

from ..answer import Answer, Row
from ..dispatch import Dispatch
from ..tree import AT_MOST, FILLS, MULTIPLE, Node, Test

_PYTHON = '''\
{title}
import math

DEVICE = {device!a}
SIZES = {sizes!a}
VARIANTS = [
{variants}]
# By the values of {exact!a}: the variants that were checked for them, and where each is legal.
LEGAL = {{
{legal}}}
# Listed shapes that the tree does not decide. None: no variant was checked there.
EXCEPTIONS = {{{exceptions}}}


def _ranked(sizes):
{tree}

def variant(**sizes):
    """The position in VARIANTS of the one for these sizes, or None if none is legal."""
    if sizes.keys() != set(SIZES):
        raise TypeError(f"the sizes are {{SIZES}}, not {{list(sizes)}}")
    shape = tuple(sizes[name] for name in SIZES)
    if shape in EXCEPTIONS:
        return EXCEPTIONS[shape]
    legal = LEGAL.get(tuple(sizes[name] for name in {exact!a}), {{}})
    for number in _ranked(sizes):
        try:
            if number in legal and legal[number](sizes):
                return number
        except (ArithmeticError, TypeError, ValueError):
            pass
    return None


def lookup(device=None, **sizes):
    """The configuration for these sizes on this device model, or None if none is legal."""
    number = variant(**sizes)
    return None if number is None or device not in (None, DEVICE) else dict(VARIANTS[number])
'''

_C = """\
/* {title} */
#ifndef {name}_DISPATCH_H
#define {name}_DISPATCH_H
#include <string.h>

struct {name}_config {{
{members}}};

static const struct {name}_config {name}_variants[] = {{
{variants}}};

{helpers}
/* Shapes with the same texts and exact sizes form a group. -1 if the sweep had no such shape. */
static inline int {name}_group({parameters}) {{
    {unused}
{groups}    return -1;
}}

/* Whether a variant was checked in a group, and is legal for these sizes. */
static inline int {name}_legal(int group, int variant, int *ok, {parameters}) {{
    (void)ok; {unused}
    switch (group * {count} + variant) {{
{legal}    default: return 0;
    }}
}}

/* The position in {name}_variants of the one for these sizes, or -1 if none is legal. */
static inline int {name}_variant({parameters}) {{
    static const signed char ranked[][{count}] = {{
{orders}    }};
    int leaf, group = {name}_group({arguments});
    if (group < 0) return -1;
{exceptions}{tree}    for (int rank = 0; rank < {count}; rank++) {{
        int ok = 1;
        if ({name}_legal(group, ranked[leaf][rank], &ok, {arguments}) && ok) return ranked[leaf][rank];
    }}
    return -1;
}}

/* The configuration for these sizes on this device model (NULL for any), or NULL if none is legal. */
static inline const struct {name}_config *{name}_lookup(const char *device, {parameters}) {{
    int variant = {name}_variant({arguments});
    return variant < 0 || (device && strcmp(device, {device})) ? NULL : &{name}_variants[variant];
}}
#endif
"""


class CNames:
    """How generated C spells a sweep's name and sizes."""

    def __init__(self, dispatch: Dispatch) -> None:
        self.prefix = c_names([dispatch.name])[0]
        self.of = {size: f"size_{size}" for size in dispatch.sizes}
        self.numbers = {size: name for size, name in self.of.items() if size not in dispatch.texts}
        self.arguments = ", ".join(self.of.values())
        self.parameters = ", ".join(
            f"{'double ' if size in self.numbers else 'const char *'}{name}" for size, name in self.of.items()
        )

    def test(self, test: Test) -> str:
        name = self.of[test.size]
        if isinstance(test.value, str):
            return f"!strcmp({name}, {c_string(test.value)})"
        if test.kind == FILLS:
            return (
                f"({test.value} - (long long){name} % {test.value}) % {test.value} * {test.parts} <= {name}"
            )
        if test.kind == MULTIPLE:
            return f"(long long){name} % {test.value} == 0"
        return f"{name} {'<=' if test.kind == AT_MOST else '=='} {test.value!r}"

    def equal(self, names: list[str], values: tuple[Size, ...]) -> str:
        return " && ".join(self.test(Test(name, "", each)) for name, each in zip(names, values, strict=True))


def as_python(dispatch: Dispatch) -> str:
    legal, exceptions = _conditions(dispatch, None)

    def test(each: Test) -> str:
        if each.kind == FILLS:
            return f"-sizes[{each.size!a}] % {each.value} * {each.parts} <= sizes[{each.size!a}]"
        if each.kind == MULTIPLE:
            return f"sizes[{each.size!a}] % {each.value} == 0"
        return f"sizes[{each.size!a}] {'<=' if each.kind == AT_MOST else '=='} {each.value!a}"

    def group(conditions: Mapping[int, list[str]]) -> str:
        tests = {number: " and ".join(each) or "True" for number, each in conditions.items()}
        return "".join(f"        {number}: lambda sizes: {text},\n" for number, text in tests.items())

    tree = _branches(
        dispatch.answer.tree, lambda each: f"if {test(each)}:", lambda leaf: f"return {leaf.order}"
    )
    return _PYTHON.format(
        title="\n".join(map(python_comment, title(dispatch))),
        device=dispatch.device,
        sizes=dispatch.sizes,
        exact=dispatch.exact,
        variants="".join(f"    {each!a},\n" for each in dispatch.answer.variants),
        legal="".join(
            f"    {key!a}: {{\n{group(each)}    }},\n"
            for key, each in zip(dispatch.groups, legal, strict=True)
        ),
        exceptions="".join(f"\n    {sizes!a}: {number}," for sizes, number in exceptions.items()),
        tree="".join(tree),
    )


def as_c(dispatch: Dispatch) -> str:
    names, variants = CNames(dispatch), dispatch.answer.variants
    legal, exceptions = _conditions(dispatch, names.numbers)
    types = {name: c_type([each[name] for each in variants]) for name in variants[0]}
    leaves = [leaf for _, leaf in dispatch.answer.tree.leaves()]
    numbers = {id(leaf): number for number, leaf in enumerate(leaves)}
    cases = [
        f"    case {group * len(variants) + variant}: return {' && '.join(tests) or 1};\n"
        for group, conditions in enumerate(legal)
        for variant, tests in conditions.items()
    ]
    tree = _branches(
        dispatch.answer.tree,
        lambda test: f"if ({names.test(test)})",
        lambda leaf: f"leaf = {numbers[id(leaf)]};",
        "else",
    )
    return _C.format(
        title="\n   ".join(c_string(line)[1:-1] for line in title(dispatch)),
        name=names.prefix,
        device=c_string(dispatch.device),
        count=len(variants),
        parameters=names.parameters,
        arguments=names.arguments,
        unused=" ".join(f"(void){each};" for each in names.of.values()),
        members="".join(
            f"    {kind}{member};\n"
            for kind, member in zip(types.values(), c_names(types, C_WORDS), strict=True)
        ),
        variants="".join(
            f"    {{{', '.join(c_value(each[name], kind) for name, kind in types.items())}}},\n"
            for each in variants
        ),
        helpers=C_HELPERS.replace("@", names.prefix),
        groups="".join(
            f"    if ({names.equal(dispatch.exact, key) or 1}) return {number};\n"
            for number, key in enumerate(dispatch.groups)
        ),
        legal="".join(cases).replace("@", names.prefix),
        orders="".join(f"        {{{', '.join(map(str, leaf.order))}}},\n" for leaf in leaves),
        exceptions="".join(
            f"    if ({names.equal(dispatch.sizes, sizes)}) return {-1 if number is None else number};\n"
            for sizes, number in exceptions.items()
        ),
        tree="".join(tree),
    )


def as_json(dispatch: Dispatch) -> str:
    answer, loss = dispatch.answer, dispatch.answer.held_out_loss()
    groups = [
        {
            "sizes": dict(zip(dispatch.exact, key, strict=True)),
            "variants": {
                number: [ast.unparse(each.tree) for each in group.rules.conditions(answer.variants[number])]
                for number in sorted(group.variants)
            },
        }
        for key, group in dispatch.groups.items()
    ]
    rows = [row_document(answer, row) | {"device": dispatch.device} for row in answer.rows]
    document = {
        "name": dispatch.name,
        "warnings": list(dispatch.notes),
        "held_out_loss": loss and asdict(loss),
        "variants": answer.variants,
        "tree": tree_document(answer.tree),
        "groups": groups,
        "cases": [row for row in rows if row["config"]],
        "missing": [{name: row[name] for name in ("device", "sizes", "why")} for row in rows if row["why"]],
    }
    return json.dumps(document, indent=1) + "\n"


def as_csv(dispatch: Dispatch) -> str:
    parameters = list(dispatch.answer.variants[0])
    figures = ["value", "weight", "variant", "speedup", "held_out", "loss", "why"]
    table: list[list[Any]] = [["device", *dispatch.sizes, *parameters, *figures]]
    for row in (row_document(dispatch.answer, each) for each in dispatch.answer.rows):
        config = row["config"] or {}
        table.append(
            [dispatch.device, *row["sizes"].values(), *map(config.get, parameters), *map(row.get, figures)]
        )
    cells = ([guarded(cell) if isinstance(cell, str) else cell for cell in row] for row in table)
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(cells)
    return text.getvalue()


def row_document(answer: Answer, row: Row) -> dict[str, Any]:
    checked = row.checked
    return {
        "sizes": row.shape.sizes,
        "weight": row.shape.weight,
        "held_out": row.held_out,
        "variant": checked and checked.variant,
        "config": checked and answer.variants[checked.variant],
        "value": checked and checked.value,
        "speedup": checked and answer.speedup(checked),
        "loss": checked and answer.loss(checked),
        "best_found": checked and checked.best,
        "why": row.why,
    }


def tree_document(node: Node) -> dict[str, Any]:
    if not (node.test and node.yes and node.no):
        return {"variants": node.order}
    sides = {"yes": tree_document(node.yes), "no": tree_document(node.no)}
    parts = {"parts": node.test.parts} if node.test.parts else {}
    return {"size": node.test.size, node.test.kind: node.test.value, **parts, **sides}


def title(dispatch: Dispatch) -> list[str]:
    loss = dispatch.answer.held_out_loss()
    return [
        f"The variants of {dispatch.name} for {dispatch.device}, from a sweep by Ridgetune.",
        *(
            [f"On {loss.shapes} held-out shapes they lost {loss.estimate:.1%} to the best found."]
            if loss
            else []
        ),
        *(f"Warning: {each}" for each in dispatch.notes),
    ]


def _conditions(
    dispatch: Dispatch, c_arguments: Mapping[str, str] | None
) -> tuple[list[dict[int, list[str]]], Mapping[tuple[Size, ...], int | None]]:
    """By group and variant. If one cannot be written as code, every listed shape is named instead."""
    writers = [Conditions(group.rules, c_arguments) for group in dispatch.groups.values()]
    legal = [
        {number: writer.of(dispatch.answer.variants[number]) for number in sorted(group.variants)}
        for writer, group in zip(writers, dispatch.groups.values(), strict=True)
    ]
    return legal, dispatch.exceptions if all(each.complete for each in writers) else dispatch.listed


def _branches(
    node: Node,
    test: Callable[[Test], str],
    leaf: Callable[[Node], str],
    otherwise: str = "else:",
    depth: int = 1,
) -> Iterator[str]:
    indent = "    " * depth
    if node.test and node.yes and node.no:
        for line, side in (test(node.test), node.yes), (otherwise, node.no):
            yield f"{indent}{line}\n"
            yield from _branches(side, test, leaf, otherwise, depth + 1)
    else:
        yield f"{indent}{leaf(node)}\n"

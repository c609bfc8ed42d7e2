"""A sweep's winners as a table that a program picks from, by device and nearest size."""

import ast
import csv
import io
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace

from tuner.formats.code import c_names, c_string, python_comment
from tuner.formats.conditions import C_HELPERS, Conditions
from tuner.formats.results.rows import guarded
from tuner.space import Config, Value
from tuner.space.size_rules import SizeRules

MOST_RUNNERS_UP = 32

C_WORDS = frozenset(
    """alignas alignof and asm auto bitand bitor bool break case catch char class compl concept const
    consteval constexpr constinit continue decltype default delete do double else enum explicit export extern
    false float for friend goto if inline int linux long mutable namespace new noexcept not nullptr operator
    or private protected public register requires restrict return short signed sizeof static struct switch
    template this throw true try typedef typeid typename typeof union unix unsigned using virtual void
    volatile while xor NULL""".split()  # noqa: SIM905
)

_PYTHON = '''\
{title}
import math

SIZES = {sizes!a}
TABLE = [
{rows}]
# By row, for which sizes its configuration is legal. After the winners come runners-up, for other sizes.
LEGAL = {{{conditions}}}


def _legal(number, sizes):
    try:
        return number not in LEGAL or LEGAL[number](sizes)
    except (ArithmeticError, TypeError, ValueError):
        return False


def lookup(device=None, **sizes):
    """The best legal configuration on this device model from the nearest sizes, or None if there is none."""
    if unknown := sorted(sizes.keys() - SIZES):
        raise TypeError(f"unknown sizes: {{unknown}}")

    texts = {{name: size for name, size in sizes.items() if isinstance(TABLE[0][1][name], str)}}

    def doublings(row):
        pairs = [(row[1][name], size) for name, size in sizes.items() if name not in texts]
        return sum(abs(math.log2(a / b)) if min(a, b) > 0 else 10 * (a != b) for a, b in pairs)

    rows = [row for number, row in enumerate(TABLE) if _legal(number, sizes)]
    rows = [row for row in rows if device in (None, row[0]) and texts.items() <= row[1].items()]
    return dict(min(rows, key=doublings)[2]) if rows else None
'''

_C = """\
/* {title} */
#ifndef {name}_DISPATCH_H
#define {name}_DISPATCH_H
#include <string.h>

struct {name}_config {{
{members}}};

static const struct {{
    const char *device;
    double sizes[{slots}]; /* {size_names} */
{text_members}    struct {name}_config config;
}} {name}_table[] = {{
{rows}}};

{legal}/* The best legal configuration on this device model (NULL for any) from the nearest sizes, or NULL. */
static inline const struct {name}_config *{name}_lookup(const char *device{arguments}) {{
    const double wanted[] = {{{wanted}}};
    const struct {name}_config *best = NULL;
    double least = 0;
    for (size_t row = 0; row < sizeof {name}_table / sizeof *{name}_table; row++) {{
        double ratio = 1;
        if (device && strcmp(device, {name}_table[row].device)) continue;
{tests}        for (int axis = 0; axis < {slots}; axis++) {{
            double ours = {name}_table[row].sizes[axis], theirs = wanted[axis];
            if (ours > 0 && theirs > 0) ratio *= ours > theirs ? ours / theirs : theirs / ours;
            else if (ours != theirs) ratio *= 1024;
        }}
        if (!best || ratio < least) {{
            best = &{name}_table[row].config;
            least = ratio;
        }}
    }}
    return best;
}}
#endif
"""

_C_LEGAL = """\
{helpers}
/* For which sizes a row's configuration is legal. After the winners come runners-up, for other sizes. */
static inline int @_legal(size_t row, int *ok{arguments}) {{
    {unused}
    switch (row) {{
{cases}    default: return 1;
    }}
}}

"""


@dataclass(frozen=True)
class Case:
    device: str
    sizes: Mapping[str, int | float | str]
    config: Config
    value: float | None
    warnings: Sequence[str] = ()
    unmeasured: int = 0
    rules: SizeRules | None = None
    runners_up: Iterable[Config] = ()
    """Best first. A table has those that may be legal for sizes for which the better ones are not."""


@dataclass(frozen=True)
class Missing:
    """A case of the sweep that has no winner."""

    device: str
    sizes: Mapping[str, int | float]
    why: str


def as_json(name: str, cases: Sequence[Case], missing: Sequence[Missing] = ()) -> str:
    lacking = {"missing": list(map(asdict, missing))} if missing else {}
    return json.dumps({"name": name, "cases": list(map(_document, cases)), **lacking}, indent=1) + "\n"


def _document(case: Case) -> dict[str, object]:
    document = {name: value for name, value in vars(case).items() if name not in ("rules", "runners_up")}
    if case.rules and (conditions := case.rules.conditions(case.config)):
        document["conditions"] = [ast.unparse(each.tree) for each in conditions]
    if case.rules and case.rules.exact:
        document["exact_sizes"] = case.rules.exact
    return document


def _rows(
    cases: Sequence[Case], c_arguments: Mapping[str, str] | None = None
) -> list[tuple[Case, list[str]]]:
    """Each with its conditions. Among equally near rows, the first is the best."""
    winners, others = [], []
    for case in cases:
        conditions = Conditions(case.rules or SizeRules(case.sizes), c_arguments)
        kept = [(case, conditions.of(case.config))]
        for config in case.runners_up:
            if not kept[-1][1] or len(kept) > MOST_RUNNERS_UP:
                break
            needed = conditions.of(config)
            if not any({*earlier} <= {*needed} for _, earlier in kept):
                kept.append((replace(case, config=config), needed))
        winners.append(kept[0])
        others += kept[1:]
    return winners + others


def as_csv(name: str, cases: Sequence[Case], missing: Sequence[Missing] = ()) -> str:
    sizes, parameters = list(cases[0].sizes), list(cases[0].config)
    cases = [
        *cases,
        *(Case(each.device, each.sizes, {}, None, [f"No winner: {each.why}."]) for each in missing),
    ]
    rows: list[list[Value | None]] = [["device", *sizes, *parameters, "value"]]
    for case in cases:
        rows.append([case.device, *map(case.sizes.get, sizes), *map(case.config.get, parameters), case.value])
    if any(case.warnings for case in cases):
        rows[0] += ["unmeasured", "warnings"]
        for row, case in zip(rows[1:], cases, strict=True):
            row += [case.unmeasured, " ".join(case.warnings)]
    text = io.StringIO()
    cells = ([guarded(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    csv.writer(text, lineterminator="\n").writerows(cells)
    return text.getvalue()


def as_python(name: str, cases: Sequence[Case], missing: Sequence[Missing] = ()) -> str:
    table = _rows(cases)
    rows = "".join(f"    {(case.device, dict(case.sizes), case.config)!a},\n" for case, _ in table)
    conditions = "".join(
        f"\n    {number}: lambda sizes: {' and '.join(needed)},"
        for number, (_, needed) in enumerate(table)
        if needed
    )
    title = "\n".join(map(python_comment, _title(name, cases, missing)))
    return _PYTHON.format(
        title=title, sizes=list(cases[0].sizes), rows=rows, conditions=conditions and f"{conditions}\n"
    )


def as_c(name: str, cases: Sequence[Case], missing: Sequence[Missing] = ()) -> str:
    """Its function takes only the sizes that differ between the cases, and those that are declared exact."""
    exact = cases[0].rules.exact if cases[0].rules else ()
    varying = [
        size for size in cases[0].sizes if size in exact or len({case.sizes[size] for case in cases}) > 1
    ]
    arguments = {size: f"size_{each}" for size, each in zip(varying, c_names(varying), strict=True)}
    texts = [size for size in varying if isinstance(cases[0].sizes[size], str)]
    sizes = [size for size in varying if size not in texts]
    prefix = c_names([name])[0]
    numeric = {size: arguments[size] for size in sizes}
    table = _rows(cases, numeric)
    tests = [
        f"if (strcmp({arguments[size]}, {prefix}_table[row].{arguments[size]})) continue;" for size in texts
    ]
    if legal := _c_legal([needed for _, needed in table], list(numeric.values())).replace("@", prefix):
        tests += [
            "int ok = 1;",
            f"if (!{prefix}_legal({', '.join(['row, &ok', *numeric.values()])}) || !ok) continue;",
        ]
    types = {name: c_type([case.config[name] for case, _ in table]) for name in cases[0].config}
    members = zip(types.values(), c_names(types, C_WORDS), strict=True)
    rows = []
    for case, _ in table:
        numbers = ", ".join(repr(float(case.sizes[size])) for size in sizes) or 0
        values = ", ".join(c_value(case.config[name], kind) for name, kind in types.items())
        words = "".join(f"{c_string(str(case.sizes[size]))}, " for size in texts)
        rows.append(f"    {{{c_string(case.device)}, {{{numbers}}}, {words}{{{values}}}}},\n")
    return _C.format(
        title="\n   ".join(c_string(line)[1:-1] for line in _title(name, cases, missing)),
        name=prefix,
        legal=legal,
        members="".join(f"    {kind}{member};\n" for kind, member in members),
        slots=len(sizes) or 1,
        size_names=", ".join(c_names(sizes)) or "unused",
        rows="".join(rows),
        text_members="".join(f"    const char *{arguments[size]};\n" for size in texts),
        tests="".join(f"        {line}\n" for line in tests),
        arguments="".join(
            f", {'const char *' if size in texts else 'double '}{each}" for size, each in arguments.items()
        ),
        wanted=", ".join(arguments[size] for size in sizes) or 0,
    )


def _c_legal(conditions: list[list[str]], arguments: list[str]) -> str:
    cases = [f"    case {row}: return {' && '.join(each)};\n" for row, each in enumerate(conditions) if each]
    if not cases:
        return ""
    return _C_LEGAL.format(
        helpers=C_HELPERS,
        arguments="".join(f", double {each}" for each in arguments),
        unused=" ".join(f"(void){each};" for each in ("ok", *arguments)),
        cases="".join(cases),
    )


def _title(name: str, cases: Sequence[Case], missing: Sequence[Missing]) -> list[str]:
    return [
        f"The winners of a sweep of {name}, written by Ridgetune.",
        *(
            f"Missing ({_where(each)}): {each.why}, so this case has no winner of its own."
            for each in missing
        ),
        *(f"Warning ({_where(case)}): {text}" for case in cases for text in case.warnings),
    ]


def _where(case: Case | Missing) -> str:
    return ", ".join(filter(None, [case.device, *(f"{size}={value}" for size, value in case.sizes.items())]))


def c_type(values: Sequence[Value]) -> str:
    if any(isinstance(value, str) or (isinstance(value, int) and abs(value) >= 2**63) for value in values):
        return "const char *"
    return "double " if any(isinstance(value, float) for value in values) else "long long "


def c_value(value: Value, kind: str) -> str:
    if kind == "const char *":
        return c_string(str(value))
    return repr(float(value) if kind == "double " else int(value))

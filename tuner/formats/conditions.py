"""A configuration's conditions on the sizes, as C or Python for an exported table.

Whatever does not depend on the caller's sizes is worked out here. A condition that cannot be written in both
languages is taken to hold only for the sizes that were tuned.
"""

import ast
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import reduce

from tuner.expressions import Expression, Result, scalar
from tuner.expressions.operations import OutOfSteps, Steps, Undefined
from tuner.expressions.syntax import free_names
from tuner.space import Config
from tuner.space.size_rules import SizeRules

_MOST_CHARACTERS = 20_000
_TRUE, _FALSE = "1", "0"
_COMPARISONS = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
# As Python, and as C, in which @ is the table's name. No argument is written twice.
_FORMS: dict[object, tuple[str, str]] = {
    ast.Add: ("({} + {})", "({} + {})"),
    ast.Sub: ("({} - {})", "({} - {})"),
    ast.Mult: ("({} * {})", "({} * {})"),
    ast.Div: ("({} / {})", "@_div({}, {}, ok)"),
    ast.FloorDiv: ("({} // {})", "@_floor(@_div({}, {}, ok))"),
    ast.Mod: ("({} % {})", "@_mod({}, {}, ok)"),
    ast.Pow: ("({} ** {})", "@_pow({}, {}, ok)"),
    ast.LShift: ("({} << {})", "({} * @_pow(2, {}, ok))"),
    ast.RShift: ("({} >> {})", "@_floor({} / @_pow(2, {}, ok))"),
    ast.BitAnd: ("({} & {})", "(double)((long long){} & (long long){})"),
    ast.BitOr: ("({} | {})", "(double)((long long){} | (long long){})"),
    ast.USub: ("(-{})", "(-{})"),
    ast.UAdd: ("{}", "{}"),
    ast.Invert: ("(~{})", "(-1 - {})"),
    "abs": ("abs({})", "@_abs({})"),
    "ceil": ("math.ceil({})", "(-@_floor(-{}))"),
    "ceil_div": ("(-(-{} // {}))", "(-@_floor(@_div(-{}, {}, ok)))"),
    "float": ("float({})", "{}"),
    "floor": ("math.floor({})", "@_floor({})"),
    "gcd": ("math.gcd({}, {})", "@_gcd({}, {}, ok)"),
    "int": ("int({})", "(double)(long long){}"),
    "max": ("max({}, {})", "(-@_min(-{}, -{}))"),
    "min": ("min({}, {})", "@_min({}, {})"),
    "next_power_of_2": ("(1 << max(math.ceil({}) - 1, 0).bit_length())", "@_next_power_of_2({})"),
    "pow": ("({} ** {})", "@_pow({}, {}, ok)"),
}

C_HELPERS = """\
/* Python's arithmetic, with no need of libm. What has no value clears *ok. */
static inline double @_abs(double a) { return a < 0 ? -a : a; }
static inline double @_min(double a, double b) { return a < b ? a : b; }
static inline double @_floor(double a) {
    double whole = @_abs(a) < 9e18 ? (double)(long long)a : a;
    return whole > a ? whole - 1 : whole;
}
static inline double @_div(double a, double b, int *ok) { return b != 0 ? a / b : (*ok = 0); }
static inline double @_mod(double a, double b, int *ok) {
    if (b != 0 && a == @_floor(a) && b == @_floor(b) && @_abs(a) + @_abs(b) < 9e18) {
        double rest = (double)((long long)a % (long long)b);
        return rest * b < 0 ? rest + b : rest;
    }
    return a - b * @_floor(@_div(a, b, ok));
}
static inline double @_pow(double a, double b, int *ok) {
    double power = 1;
    if (b != @_floor(b) || @_abs(b) > 256) return *ok = 0;
    for (int times = 0; times < @_abs(b); times++) power *= a;
    return b < 0 ? @_div(1, power, ok) : power;
}
static inline double @_gcd(double a, double b, int *ok) {
    if (a != @_floor(a) || b != @_floor(b) || @_abs(a) + @_abs(b) >= 9e18) return *ok = 0;
    return b != 0 ? @_gcd(b, @_mod(a, b, ok), ok) : @_abs(a);
}
static inline double @_next_power_of_2(double a) {
    double power = 1;
    while (power < a) power *= 2;
    return power;
}
"""

Scope = Mapping[str, Result]


class _Unwritable(Exception):
    pass


class Conditions:
    def __init__(self, rules: SizeRules, c_arguments: Mapping[str, str] | None = None) -> None:
        """For C, given the names of its arguments. In Python, `sizes` holds whichever the caller gave."""
        self._rules, self._arguments = rules, c_arguments
        self._c = c_arguments is not None
        self.complete = True
        """False once a condition could not be written."""
        self._fixed: dict[str, Result] = {}
        for name, value in rules.tuned.items():
            follows = name in rules.derived and not rules.derived[name].names <= self._fixed.keys()
            if isinstance(value, str) or not (follows or c_arguments is None or name in c_arguments):
                self._fixed[name] = value

    def of(self, config: Config) -> list[str]:
        """All must be true. Empty if the configuration is legal for any sizes."""
        scope = {**self._fixed, **config}
        exact = [name for name in self._rules.exact if name not in self._fixed]
        pins = [Expression(f"{name} == {self._rules.tuned[name]!r}") for name in exact]
        found = []
        for condition in *pins, *self._rules.conditions(config):
            try:
                found.append(self._truth(condition.tree, scope))
            except _Unwritable:
                self.complete = False
                found += (
                    f"{self._given(name)} == {self._tuned(name)}" for name in self._sources(condition.names)
                )
        return [each for each in dict.fromkeys(found) if each != _TRUE]

    def number(self, expression: Expression, config: Config) -> str:
        """Its value for the caller's sizes."""
        try:
            return self._number(expression.tree, {**self._fixed, **config})
        except _Unwritable:
            raise expression.error("it cannot be written as C") from None

    def _sources(self, names: Collection[str]) -> Iterator[str]:
        for name in sorted(self._rules.tuned.keys() - self._fixed.keys()):
            if name in names:
                yield name
                if name in self._rules.derived:
                    yield from self._sources(self._rules.derived[name].names)

    def _tuned(self, name: str) -> str:
        return self._literal(self._rules.tuned[name])

    def _given(self, name: str, otherwise: str = "") -> str:
        if self._arguments is not None:
            return self._arguments.get(name) or otherwise or self._tuned(name)
        if otherwise:
            return f"(sizes[{name!a}] if {name!a} in sizes else {otherwise})"
        return f"sizes.get({name!a}, {self._tuned(name)})"

    def _literal(self, value: Result) -> str:
        if not isinstance(value, int | float):
            raise _Unwritable
        text = repr(float(value) if self._c else value + 0)
        return f"({text})" if text.startswith("-") else text

    def _truth(self, node: ast.expr, scope: Scope) -> str:
        if (value := _constant(node, scope)) is not None:
            return _TRUE if value else _FALSE
        match node:
            case ast.BoolOp(op, operands):
                return self._join(isinstance(op, ast.And), (self._truth(each, scope) for each in operands))
            case ast.UnaryOp(ast.Not(), operand):
                return self._not(self._truth(operand, scope))
            case ast.IfExp(test, body, otherwise):
                return self._choose(test, body, otherwise, scope, as_truth=True)
            case ast.Compare(first, operators, others):
                steps = zip([first, *others], operators, others, strict=False)
                return self._join(True, (self._compare(*step, scope) for step in steps))
            case ast.Call(ast.Name("bool"), [operand]):
                return self._truth(operand, scope)
            case ast.Call(ast.Name("all" | "any" as name), [items]):
                every = name == "all"
                tests = (
                    self._join(not every, [self._not(kept) if every else kept, self._truth(item, inner)])
                    for item, inner, kept in self._items(items, scope)
                )
                return self._join(every, tests)
        return f"({self._number(node, scope)} != 0)"

    def _number(self, node: ast.expr, scope: Scope) -> str:
        if (value := _constant(node, scope)) is not None:
            return self._literal(value)
        match node:
            case ast.Name(name):
                formula = None if name in (self._arguments or ()) else self._rules.derived.get(name)
                return _short(self._given(name, self._number(formula.tree, self._fixed) if formula else ""))
            case ast.IfExp(test, body, otherwise):
                return self._choose(test, body, otherwise, scope, as_truth=False)
            case ast.Compare() | ast.UnaryOp(ast.Not()) | ast.Call(ast.Name("all" | "any" | "bool")):
                return f"{'(double)' * self._c}({self._truth(node, scope)})"
            case ast.BinOp(left, op, right):
                return self._form(type(op), self._number(left, scope), self._number(right, scope))
            case ast.UnaryOp(sign, operand):
                return self._form(type(sign), self._number(operand, scope))
            case ast.Call(ast.Name("min" | "max" | "sum" as name), operands):
                items = list(self._items(operands[0] if len(operands) == 1 else ast.List(operands), scope))
                if items and all(kept == _TRUE for _, _, kept in items):
                    numbers = (self._number(item, inner) for item, inner, _ in items)
                    return reduce(lambda a, b: self._form(ast.Add if name == "sum" else name, a, b), numbers)
            case ast.Call(ast.Name(name), operands):
                return self._form(name, *(self._number(each, scope) for each in operands))
        raise _Unwritable

    def _compare(self, left: ast.expr, op: ast.cmpop, right: ast.expr, scope: Scope) -> str:
        if (value := _constant(ast.Compare(left, [op], [right]), scope)) is not None:
            return _TRUE if value else _FALSE
        if type(op) in _COMPARISONS:
            return f"({self._number(left, scope)} {_COMPARISONS[type(op)]} {self._number(right, scope)})"
        found = self._member(left, right, scope)
        return found if isinstance(op, ast.In) else self._not(found)

    def _member(self, item: ast.expr, items: ast.expr, scope: Scope) -> str:
        match items:
            case ast.Call(ast.Name("list" | "sorted"), [inner]):
                return self._member(item, inner, scope)
            case ast.BinOp(left, ast.Add(), right):
                return self._join(False, (self._member(item, each, scope) for each in (left, right)))
            case ast.Call(ast.Name("range"), bounds):
                padded: list[ast.expr] = [*[ast.Constant(0)] * (len(bounds) == 1), *bounds, ast.Constant(1)]
                start, stop, step = padded[:3]
                if isinstance(stride := _constant(step, scope), int) and stride > 0:
                    rest = ast.BinOp(ast.BinOp(item, ast.Sub(), start), ast.Mod(), step)
                    inside = ast.Compare(start, [ast.LtE(), ast.Lt()], [item, stop])
                    return self._truth(ast.BoolOp(ast.And(), [inside, ast.UnaryOp(ast.Not(), rest)]), scope)
            case ast.ListComp(ast.Name(name), [ast.comprehension(ast.Name(target), source, tests)]) if (
                name == target and (value := _constant(item, scope)) is not None
            ):
                # A filter, such as the divisors of a size, is asked about this value alone.
                passes = (self._truth(test, {**scope, name: value}) for test in tests)
                return self._join(True, [self._member(item, source, scope), *passes])
        number = self._number(item, scope)
        equal = (
            self._join(True, [kept, f"({number} == {self._number(each, inner)})"])
            for each, inner, kept in self._items(items, scope)
        )
        return self._join(False, equal)

    def _items(self, node: ast.expr, scope: Scope) -> Iterator[tuple[ast.expr, Scope, str]]:
        """Each item that a list may have, with its names and the condition on which it is there."""
        match node:
            case ast.List(items) | ast.Tuple(items):
                yield from ((item, scope, _TRUE) for item in items)
            case ast.ListComp(item, [loop]) | ast.GeneratorExp(item, [loop]) if isinstance(
                values := _constant(loop.iter, scope), list
            ):
                assert isinstance(loop.target, ast.Name)
                for value in values:
                    inner = {**scope, loop.target.id: value}
                    kept = self._join(True, (self._truth(test, inner) for test in loop.ifs))
                    if kept != _FALSE:
                        yield item, inner, kept
            case _ if isinstance(values := _constant(node, scope), list):
                yield from ((ast.Constant(value), scope, _TRUE) for value in values)
            case _:
                raise _Unwritable

    def _choose(
        self, test: ast.expr, body: ast.expr, otherwise: ast.expr, scope: Scope, as_truth: bool
    ) -> str:
        write, chosen = self._truth if as_truth else self._number, self._truth(test, scope)
        if chosen in (_TRUE, _FALSE):
            return write(body if chosen == _TRUE else otherwise, scope)
        form = "({} ? {} : {})" if self._c else "({1} if {0} else {2})"
        return _short(form.format(chosen, write(body, scope), write(otherwise, scope)))

    def _form(self, operation: object, *operands: str) -> str:
        if operation not in _FORMS:
            raise _Unwritable
        return _short(_FORMS[operation][self._c].format(*operands))

    def _not(self, text: str) -> str:
        return {_TRUE: _FALSE, _FALSE: _TRUE}.get(text) or (f"(!{text})" if self._c else f"(not {text})")

    def _join(self, every: bool, texts: Iterable[str]) -> str:
        neutral, deciding = (_TRUE, _FALSE) if every else (_FALSE, _TRUE)
        word = ((" or ", " and "), (" || ", " && "))[self._c][every]
        kept: list[str] = []
        for text in texts:
            if text != neutral:
                kept.append(text)
                _short(word.join(kept))
            if text == deciding:
                break
        return f"({word.join(kept)})" if len(kept) > 1 else kept[0] if kept else neutral


def _constant(node: ast.expr, scope: Scope) -> Result | None:
    """None if it depends on a size that the caller gives."""
    if not free_names(node) <= scope.keys():
        return None
    try:
        return scalar.evaluate(node, scope, Steps())
    except (Undefined, OutOfSteps):
        raise _Unwritable from None


def _short(text: str) -> str:
    if len(text) > _MOST_CHARACTERS:
        raise _Unwritable
    return text

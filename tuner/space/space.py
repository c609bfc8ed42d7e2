import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from tuner.errors import InputError
from tuner.expressions import Expression, Value, Vector
from tuner.messages import quote
from tuner.space.groups import Group, ListedGroup, RuledGroup, fits
from tuner.space.rows import INDEX, distinct_rows, sorted_rows
from tuner.space.rules import Rule, independent_sets
from tuner.space.values import value_key

Config = dict[str, Value]
Point = tuple[int, ...]
"""For each parameter, a position among its values."""

MAX_PARAMETERS = 64
MAX_CONSTRAINTS = 256
_SAMPLING_ROUNDS = 8
_POINTS_FOR_DOUBTS = 2_048


class Space:
    """A configuration is legal where every constraint is true. One that cannot be evaluated is not true."""

    def __init__(
        self,
        parameters: Mapping[str, Sequence[Value]],
        constraints: Sequence[Expression] = (),
        constants: Mapping[str, Value] | None = None,
        conditions: Mapping[str, Expression] | None = None,
    ) -> None:
        """`conditions` says when a parameter matters. Otherwise it has its first value."""
        self.names = tuple(parameters)
        self.values = tuple(tuple(values) for values in parameters.values())
        self.conditions = dict(conditions or {})
        self.constraints = (
            *constraints,
            *(
                Expression(f"({when.text}) or {name} == {parameters[name][0]!r}", when.place)
                for name, when in self.conditions.items()
            ),
        )
        self.constants = dict(constants or {})
        self._sizes = [len(values) for values in self.values]
        self.total = math.prod(self._sizes)
        if not 1 <= len(self.names) <= MAX_PARAMETERS:
            raise InputError(f"a space has 1 to {MAX_PARAMETERS} parameters, not {len(self.names)}")
        self._positions = [_positions(name, values) for name, values in parameters.items()]
        for constraint in self.constraints:
            constraint.check_names([*self.names, *self.constants])

    @classmethod
    def from_configs(cls, names: Sequence[str], rows: Iterable[Sequence[Value]]) -> "Space":
        """The space whose legal configurations are exactly these rows of values."""
        columns = list(zip(*rows, strict=True))
        if not columns:
            raise InputError("a space needs at least one configuration")
        space = cls({name: _sorted_values(column) for name, column in zip(names, columns, strict=True)})
        points = [
            [positions[value_key(value)] for value in column]
            for positions, column in zip(space._positions, columns, strict=True)
        ]
        space._groups = [ListedGroup(np.array(points, INDEX).T)]
        return space

    @cached_property
    def points(self) -> np.ndarray | None:
        """All legal points in lexicographic order, read-only, or None if they are too many."""
        tables = self._tables()
        if tables is None or not fits(count := math.prod(map(len, tables)), len(self.names)):
            return None
        points = self._combine(tables, np.arange(count))
        if (axes := [axis for group in self._groups for axis in group.axes]) != sorted(axes):
            points = sorted_rows(points)
        points.setflags(write=False)
        return points

    def count(self) -> int | None:
        """How many points are legal, or None if finding out would take too long."""
        counts = [group.count for group in self._groups]
        if 0 in counts:
            return 0
        return None if None in counts else math.prod(count for count in counts if count)

    def estimate(self) -> int:
        """About how many points are legal, quickly. Exact whenever `points` is not None."""
        return math.prod(group.estimate for group in self._groups)

    def legal(self, points: np.ndarray) -> np.ndarray:
        points = np.asarray(points, np.int64).reshape(-1, len(self.names))
        inside = np.asarray(((points >= 0) & (points < self._sizes)).all(axis=1))
        points = points if inside.all() else np.where(inside[:, None], points, 0)
        for group in self._groups:
            inside &= group.legal(points)
        return inside

    def canonical(self, points: np.ndarray) -> np.ndarray:
        """The same points, with each parameter that does not matter there at its first value."""
        if not self.conditions:
            return points
        points = points.copy()
        # A position that is out of range is left for `legal` to refuse.
        limits = np.array(self._sizes) - 1
        for axis, rule in self._condition_rules:
            matters = rule.test(lambda other: points[:, other].clip(0, limits[other]), len(points))[0]
            points[~matters, axis] = 0
        return points

    @cached_property
    def switches(self) -> list[int]:
        """The axes on which a condition depends."""
        return sorted({axis for _, rule in self._condition_rules for axis in rule.varying})

    def sample(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Distinct legal points in random order; fewer than `count` if they are few or very hard to find."""
        tables = self._tables()
        if tables is not None and (legal := math.prod(map(len, tables))) < 2**62:
            return self._combine(tables, rng.choice(legal, min(count, legal), replace=False))
        points = np.zeros((0, len(self.names)), INDEX)
        for _ in range(_SAMPLING_ROUNDS):
            if len(points) >= count:
                break
            drawn = np.empty((count, len(self.names)), INDEX)
            for group in self._groups:
                if not len(rows := group.draw(rng, count)):
                    return points
                drawn[:, group.axes] = rows
            points = distinct_rows(np.concatenate([points, drawn]))
        return points[:count]

    def neighbours(self, point: Point) -> np.ndarray:
        """The legal points that differ from this one in exactly one parameter."""
        axes = np.repeat(np.arange(len(self.names)), self._sizes)
        positions = np.concatenate([np.arange(size) for size in self._sizes])
        origin = np.array(point, INDEX)
        moved = positions != origin[axes]
        points = np.tile(origin, (int(moved.sum()), 1))
        points[np.arange(len(points)), axes[moved]] = positions[moved]
        return points[self.legal(points)]

    def first(self) -> Point | None:
        """The first legal point, or in a huge, tight space some legal point. None if none is found."""
        return self._first_of(self._groups)

    def config(self, point: Point) -> Config:
        return {name: values[i] for name, values, i in zip(self.names, self.values, point, strict=True)}

    def point(self, config: Mapping[str, Value]) -> Point | None:
        """None if a parameter is missing or has a value that is not listed. The point may be illegal."""
        try:
            return tuple(
                positions[value_key(config[name])]
                for name, positions in zip(self.names, self._positions, strict=True)
            )
        except (KeyError, TypeError):
            return None

    def check_constraints(self) -> None:
        """Refuse a constraint that cannot be evaluated for a configuration which no other rules out."""
        lenient = [replace(self._rule(each), tolerates_failure=True) for each in self.constraints]
        for rule in lenient:
            failing = replace(rule, seeks_failure=True)
            sizes = {axis: self._sizes[axis] for axis in sorted(rule.varying) or [0]}
            if RuledGroup(sizes, [failing]).glimpse() and (
                point := self._first_of(self._grouped([*lenient, failing]))
            ):
                rule.expression.evaluate({**self.constants, **self.config(point)})

    def doubts(self) -> list[str]:
        """Where a condition probably does not do what its author meant."""
        if not self.conditions:
            return []
        found = [
            when.error(f"this is never true, so {name} is not tuned")
            for name, when in self.conditions.items()
            if when.names.isdisjoint(self.constants)
            and self._first_of(self._grouped(self._rules([when]))) is None
        ]
        drawn = np.random.default_rng(0).integers(self._sizes, size=(_POINTS_FOR_DOUBTS, len(self.names)))
        pinned = self.canonical(drawn)
        for constraint in self.constraints[: -len(self.conditions)]:
            if constraint.names.isdisjoint(self.conditions):
                continue
            rule = self._rule(constraint)
            held, holds = (rule.test(each.T.__getitem__, len(each))[0] for each in (drawn, pinned))
            if len(lost := np.flatnonzero(held & ~holds)):
                axis = next(each for each in rule.varying if drawn[lost[0], each] != pinned[lost[0], each])
                name, first = self.names[axis], quote(self.values[axis][0])
                advice = f'To lift it there, start it with "not ({self.conditions[name].text}) or"'
                cause = f"this also rules out configurations in which {name} is off, and so is {first}"
                found.append(constraint.error(f"{cause}. {advice}"))
        return [f"{each}." for each in found]

    def check_not_empty(self) -> None:
        """Refuse constraints that leave nothing, naming the first at which nothing is left."""
        if self.first() is not None:
            return
        allowed, emptied = 0, len(self.constraints)
        while emptied - allowed > 1:
            middle = (allowed + emptied) // 2
            if self._first_of(self._grouped(self._rules(self.constraints[:middle]))) is None:
                emptied = middle
            else:
                allowed = middle
        cause = (
            "leaves no configuration" if self.count() == 0 else "leaves no configuration that can be found"
        )
        together = ", together with the constraints before it" if allowed else ""
        raise self.constraints[emptied - 1].error(f"this constraint {cause}{together}")

    @cached_property
    def _groups(self) -> Sequence[Group]:
        return self._grouped(self._rules(self.constraints))

    @cached_property
    def _condition_rules(self) -> list[tuple[int, Rule]]:
        return [(self.names.index(name), self._rule(when)) for name, when in self.conditions.items()]

    @cached_property
    def _vectors(self) -> list[Vector]:
        return [Vector.of(values) for values in self.values]

    def _rules(self, constraints: Sequence[Expression]) -> list[Rule]:
        return [self._rule(part) for constraint in constraints for part in constraint.conjuncts()]

    def _rule(self, expression: Expression) -> Rule:
        fixed = {name: Vector.of([self.constants[name]]) for name in expression.names - set(self.names)}
        varying = {}
        for axis, name in enumerate(self.names):
            if name in expression.names and self._sizes[axis] > 1:
                varying[axis] = name, self._vectors[axis]
            elif name in expression.names:
                fixed[name] = self._vectors[axis]
        return Rule(expression, varying, fixed)

    def _grouped(self, rules: Sequence[Rule]) -> list[RuledGroup]:
        return [
            RuledGroup(
                {axis: self._sizes[axis] for axis in axes},
                [rule for rule in rules if min(rule.varying, default=0) in axes],
            )
            for axes in independent_sets(len(self.names), rules)
        ]

    def _first_of(self, groups: Sequence[Group]) -> Point | None:
        point = np.zeros(len(self.names), INDEX)
        for group in groups:
            if (row := group.first()) is None:
                return None
            point[group.axes] = row
        return tuple(point.tolist())

    def _tables(self) -> list[np.ndarray] | None:
        tables = [group.table for group in self._groups]
        if any(table is not None and not len(table) for table in tables):
            return [np.zeros((0, len(group.axes)), INDEX) for group in self._groups]
        known = [table for table in tables if table is not None]
        return known if len(known) == len(tables) else None

    def _combine(self, tables: list[np.ndarray], numbers: np.ndarray) -> np.ndarray:
        """Read each number in mixed radix, with one digit for the row of each group's table."""
        points = np.empty((len(numbers), len(self.names)), INDEX)
        for group, table in zip(reversed(self._groups), reversed(tables), strict=True):
            numbers, rows = np.divmod(numbers, len(table))
            points[:, group.axes] = table[rows]
        return points


def _positions(name: str, values: Sequence[Value]) -> dict[tuple[bool, object], int]:
    if not values:
        raise InputError(f"parameter {quote(name)} has no values")
    positions: dict[tuple[bool, object], int] = {}
    for position, value in enumerate(values):
        if positions.setdefault(value_key(value), position) != position:
            raise InputError(f"parameter {quote(name)} lists {quote(value)} twice")
    return positions


def _sorted_values(column: Sequence[Value]) -> list[Value]:
    distinct = {value_key(value): value for value in column}.values()
    return sorted(distinct, key=lambda value: (isinstance(value, str), value, isinstance(value, bool)))

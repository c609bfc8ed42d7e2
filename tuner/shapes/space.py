"""A problem's configurations over all of its shapes, and for which shapes each is legal."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tuner.expressions import Expression, Vector
from tuner.problem.keys import open_problem
from tuner.problem.other_sizes import read_size_rules
from tuner.problem.parameters import Size, read_baseline, read_ruled_space, read_sizes
from tuner.space import Config, Point, Space, Value
from tuner.space.values import value_key, values_fault

from .file import Shape


def are_counts(values: np.ndarray) -> bool:
    return values.dtype.kind == "i" and values.min() >= 1


class ShapeSpace:
    def __init__(self, text: str, file_name: str, shapes: Sequence[Shape], first: Space, baseline: Config):
        """`first` and `baseline` are those of the problem at the first shape."""
        self._root, self._backend = open_problem(text, file_name)
        self.shapes = shapes
        self.names = list(shapes[0].sizes)
        """The sizes that the file of shapes sets."""
        self.sizes = [read_sizes(self._root["sizes"], each.sizes) for each in shapes]
        """For each shape, all of the problem's."""
        self.weights = np.array([each.weight for each in shapes], float)
        self.rules = read_size_rules(text, file_name, self.sizes[0])
        self._lists = {name: self._listed(each) for name, each in self.rules.lists.items()}
        parameters = dict(zip(first.names, first.values, strict=True))
        for name, (lists, _) in self._lists.items():
            parameters[name] = tuple({value_key(each): each for values in lists for each in values}.values())
        parts = [part for each in first.constraints for part in each.conjuncts()]
        self.space = first
        """Every value that some shape allows, under the constraints that read no size."""
        shared = [each for each in parts if each.names.isdisjoint(self.sizes[0])]
        if self._lists or len(shared) < len(parts):
            self.space = Space(parameters, shared)
        self._first_baseline = self.point(baseline)
        # Where the first values are not legal, the default baseline is whatever is found first.
        found = any(self._first_baseline) and not self._root["baseline"].value and len(shared) < len(parts)
        switched = any(not when.names.isdisjoint(self.sizes[0]) for when in first.conditions.values())
        self._baseline_varies = bool(self._lists or found or switched)
        self._baselines: dict[int, Point] = {}
        self._legal: dict[Point, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self.shapes)

    def point(self, config: Config) -> Point:
        point = self.space.point(config)
        assert point is not None
        return point

    def baseline(self, shape: int) -> Point:
        """Raises `InputError` if the problem names one that is not legal here, or if nothing is legal."""
        if not self._baseline_varies and self.legal([self._first_baseline])[shape, 0]:
            return self._first_baseline
        if shape not in self._baselines:
            own = read_ruled_space(self._root, self._backend, self.sizes[shape])
            self._baselines[shape] = self.point(read_baseline(self._root["baseline"], own))
        return self._baselines[shape]

    def legal(self, points: Sequence[Point]) -> np.ndarray:
        """A row for each shape, and a column for each point."""
        if not (self._lists or self.rules.constraints):
            return np.ones((len(self), len(points)), bool)
        if new := [each for each in dict.fromkeys(points) if each not in self._legal]:
            self._legal |= zip(new, self._test(np.array(new)).T.copy(), strict=True)
        return np.array([self._legal[each] for each in points], bool).reshape(len(points), len(self)).T

    def group(self, shape: int) -> tuple[Size, ...]:
        """Its values of `exact`. What was checked in one group says nothing about another."""
        return tuple(self.sizes[shape][name] for name in self.exact)

    @cached_property
    def exact(self) -> list[str]:
        """The texts, such as dtypes, and the sizes that the problem declares exact."""
        return [name for name in self.names if self.rules.is_exact(name)]

    @cached_property
    def varying(self) -> dict[str, np.ndarray]:
        """By name, the sizes that tell shapes apart. A column that only numbers the rows is left out."""
        columns = {name: [each[name] for each in self.sizes] for name in self.names}
        columns = {name: values for name, values in columns.items() if len(set(values)) > 1}
        sizes = {name: values for name, values in columns.items() if values != list(range(len(self)))}
        return {name: np.array(values) for name, values in (sizes or columns).items()}

    @cached_property
    def free_sizes(self) -> list[str]:
        """The varying sizes that are positive whole numbers, and that no parameter's list follows."""
        read = {name for each in self.rules.lists.values() for name in each.names}
        counts = (name for name, values in self.varying.items() if are_counts(values))
        return [
            name
            for name in counts
            if name not in (*read, *self.exact) and read.isdisjoint(self.rules.derived)
        ]

    def allows_the_same(self, shape: int, changed: Mapping[str, Size], points: Sequence[Point]) -> bool:
        """Whether each constraint says the same of these points with some of the shape's sizes changed."""
        if not (other := self.rules.resolve({**self.shapes[shape].sizes, **changed})):
            return False
        columns = self._columns(np.array(points)) if self.rules.constraints else {}
        return all(
            (
                _holds(each, columns, len(points), self.sizes[shape])
                == _holds(each, columns, len(points), other)
            ).all()
            for each in self.rules.constraints
        )

    def _distinct(self, expression: Expression) -> tuple[list[dict[str, Size]], np.ndarray]:
        """The different values of the sizes that it reads, and which of them each shape has."""
        names = [name for name in self.sizes[0] if name in expression.names]
        numbers: dict[tuple[Size, ...], int] = {}
        which = [numbers.setdefault(tuple(each[name] for name in names), len(numbers)) for each in self.sizes]
        return [dict(zip(names, key, strict=True)) for key in numbers], np.array(which)

    def _listed(self, expression: Expression) -> tuple[list[list[Value]], np.ndarray]:
        cases, which = self._distinct(expression)
        lists = []
        for sizes in cases:
            if fault := values_fault(values := expression.evaluate(sizes)):
                raise expression.error(fault, sizes)
            assert isinstance(values, list)
            lists.append(values)
        return lists, which

    @cached_property
    def _constraints(self) -> list[tuple[Expression, list[dict[str, Size]], np.ndarray]]:
        return [(each, *self._distinct(each)) for each in self.rules.constraints]

    @cached_property
    def _allowed(self) -> list[tuple[int, np.ndarray, np.ndarray]]:
        """For each parameter whose list depends on sizes: its axis, and which values each list has."""
        found = []
        for name, (lists, which) in self._lists.items():
            axis = self.space.names.index(name)
            positions = {value_key(each): at for at, each in enumerate(self.space.values[axis])}
            table = np.zeros((len(lists), len(positions)), bool)
            for row, values in zip(table, lists, strict=True):
                row[[positions[value_key(each)] for each in values]] = True
            found.append((axis, table, which))
        return found

    def _columns(self, points: np.ndarray) -> dict[str, Vector]:
        return {
            name: Vector.of(values).take(points[:, axis])
            for axis, (name, values) in enumerate(zip(self.space.names, self.space.values, strict=True))
        }

    def _test(self, points: np.ndarray) -> np.ndarray:
        legal, columns = np.ones((len(self), len(points)), bool), self._columns(points)
        for constraint, cases, which in self._constraints:
            legal &= np.array([_holds(constraint, columns, len(points), each) for each in cases])[which]
        for axis, table, which in self._allowed:
            legal &= table[:, points[:, axis]][which]
        return legal


def _holds(
    constraint: Expression, columns: dict[str, Vector], count: int, sizes: Mapping[str, Any]
) -> np.ndarray:
    fixed = {name: Vector.of([sizes[name]]) for name in constraint.names if name in sizes}
    return constraint.test(columns | fixed, count).holds

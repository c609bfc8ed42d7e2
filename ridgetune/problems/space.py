"""A space of Python values, and the user's callables over it as expressions that a server can read.

The server runs no code of the user's. So a callable is run here, on every combination of the parameters
that it reads, and what it returns is written down as a decision tree.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError

Config = dict[str, Any]
Label = bool | int | float | str

MAX_VALUES = 10_000
MAX_CALLS = 1_000_000
_MAX_CHARACTERS = 9_000
_MAX_CONSTRAINTS = 100


class Branch(NamedTuple):
    name: str
    cases: tuple[tuple[tuple[int, ...], Any], ...]
    """Positions among the parameter's values, each with a `Branch` or a result."""


class Raised(NamedTuple):
    reason: str


class Space:
    def __init__(self, parameters: Mapping[str, Any]) -> None:
        if not isinstance(parameters, Mapping) or not parameters:
            raise InputError('space: give each parameter its values, as in {"tile": [8, 16, 32]}')
        self._when = {
            name: each["when"]
            for name, each in parameters.items()
            if isinstance(each, Mapping) and each.keys() == {"values", "when"}
        }
        self.values = {
            name: _values(name, each["values"] if name in self._when else each)
            for name, each in parameters.items()
        }
        self.labels = {name: _labels(values) for name, values in self.values.items()}
        """What the server knows each value as."""
        self.notes: list[str] = []

    @property
    def table(self) -> dict[str, Any]:
        """A problem file's `[parameters]`."""
        table: dict[str, Any] = dict(self.labels)
        for name, when in self._when.items():
            if not isinstance(when, str):
                raise InputError(f'space[{name!r}]: "when" is an expression, such as "prefetch == 1"')
            table[name] = {"values": table[name], "when": when}
        return table

    @cached_property
    def objects(self) -> dict[str, dict[Any, Any]]:
        """By parameter and label, the values that are no number or string."""
        pairs = {name: zip(self.labels[name], values, strict=True) for name, values in self.values.items()}
        return {name: {a: b for a, b in each if a is not b} for name, each in pairs.items()}

    def labelled(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """What is not in the space is passed on, for the server to name."""
        return {name: self.label(name, value, _plain(value)) for name, value in config.items()}

    def unlabelled(self, labels: Mapping[str, Any]) -> Config:
        return {name: self.objects[name].get(label, label) for name, label in labels.items()}

    def label(self, name: str, value: Any, otherwise: Any = None) -> Any:
        pairs = zip(self.labels.get(name, ()), self.values.get(name, ()), strict=True)
        return next((label for label, each in pairs if _same(each, _plain(value))), otherwise)

    def constraints(self, rules: Any, what: str = "constraints") -> list[str]:
        rules = [rules] if isinstance(rules, str) or callable(rules) else list(rules or ())
        texts = []
        for position, rule in enumerate(rules, 1):  # As the server counts them.
            if isinstance(rule, str):
                texts.append(rule)
            elif callable(rule):
                texts += self._allowing(rule, f"{what}[{position}]")
            else:
                raise InputError(f"{what}[{position}]: expected an expression or a callable, not {rule!r}")
        return texts

    def expression(self, function: Callable[..., Any], what: str, *, whole: bool = False) -> str:
        """For a callable that gives a number. Where it raises, the expression has no value either.

        With `whole`, it takes the whole configuration, whatever its parameter is called.
        """
        call = function if whole else self._on_configs(function, what)
        text = self._number(self.tree(lambda config: _number(call(config)), what))
        if len(text) > _MAX_CHARACTERS:
            raise InputError(
                f"{what}: this callable has too many different results; write it as an expression"
            )
        return text

    def tree(self, function: Callable[[Config], Hashable], what: str) -> Any:
        first = {name: values[0] for name, values in self.values.items()}
        calls = successes = 0
        failures: list[tuple[Exception, Config]] = []

        def explore(fixed: Config) -> Any:
            nonlocal calls, successes
            if (calls := calls + 1) > MAX_CALLS:
                raise InputError(
                    f"{what}: this callable reads more than {MAX_CALLS:,} combinations of parameters; "
                    "split it into several, or write it as an expression"
                )
            config, error = _Watched(first | fixed), None
            try:
                result = function(config)
            except Exception as raised:
                error = raised
            if (name := next((each for each in config.read if each not in fixed), None)) is None:
                if error is None:
                    successes += 1
                    return result
                failures[1:] = [(error, fixed)]
                return Raised(f"{type(error).__name__}: {error}")
            cases: dict[Any, list[int]] = {}
            for position, value in enumerate(self.values[name]):
                cases.setdefault(explore({**fixed, name: value}), []).append(position)
            if len(cases) == 1:
                return next(iter(cases))
            return Branch(name, tuple((tuple(positions), then) for then, positions in cases.items()))

        tree = explore({})
        if failures:
            error, config = failures[0]
            place = ", ".join(f"{name}={value!r}" for name, value in config.items())
            reason = f"{what} raised {type(error).__name__}: {error}" + (place and f" (for {place})")
            if not successes:
                raise InputError(reason) from error
            self.notes.append(f"{reason}. Configurations for which it raises are not run.")
        return tree

    def position(self, name: str) -> str:
        """An expression for where a parameter's value lies in its list."""
        return self._number(Branch(name, tuple(((each,), each) for each in range(len(self.values[name])))))

    def _allowing(self, rule: Callable[..., Any], what: str) -> list[str]:
        call = self._on_configs(rule, what)
        tree = self.tree(lambda config: bool(call(config)), what)
        if not isinstance(tree, Branch) and tree is not True:
            raise InputError(f"{what}: this callable allows no configuration")
        if len(texts := list(islice(self._conditions(tree, ""), _MAX_CONSTRAINTS + 1))) > _MAX_CONSTRAINTS:
            raise InputError(f"{what}: this callable is too irregular to send; write it as an expression")
        return texts

    def _conditions(self, tree: Any, unless: str) -> Iterator[str]:
        """One expression if it is short enough, or else some for each case."""
        if tree is True:
            return
        if len(text := unless + self._condition(tree)) <= _MAX_CHARACTERS or not isinstance(tree, Branch):
            yield text
            return
        middle = len(tree.cases) // 2
        for cases in tree.cases[:middle], tree.cases[middle:]:
            test = self._test(tree.name, [each for positions, _ in cases for each in positions])
            then = cases[0][1] if len(cases) == 1 else Branch(tree.name, cases)
            yield from self._conditions(then, f"{unless}not {test} or ")

    def _condition(self, tree: Any) -> str:
        if not isinstance(tree, Branch):
            return str(tree is True)
        return " or ".join(
            self._test(tree.name, positions) + ("" if then is True else f" and ({self._condition(then)})")
            for positions, then in tree.cases
            if then is True or isinstance(then, Branch)
        ) or "False"  # fmt: skip

    def _number(self, tree: Any) -> str:
        if not isinstance(tree, Branch):
            return "1 // 0" if isinstance(tree, Raised) else repr(tree)
        if len(tree.cases) == 1:
            return self._number(tree.cases[0][1])
        # Halved, because expressions may not nest deeply.
        left, right = tree.cases[: len(tree.cases) // 2], tree.cases[len(tree.cases) // 2 :]
        test = self._test(tree.name, [each for positions, _ in left for each in positions])
        then, otherwise = (self._number(Branch(tree.name, cases)) for cases in (left, right))
        return f"({then} if {test} else {otherwise})"

    def _test(self, name: str, positions: Sequence[int]) -> str:
        labels = [self.labels[name][each] for each in positions]
        return f"{name} == {labels[0]!r}" if len(labels) == 1 else f"{name} in {labels!r}"

    def _on_configs(self, function: Callable[..., Any], what: str) -> Callable[[Config], Any]:
        """A callable takes parameters by name, or one dictionary, or all the parameters in order."""
        taken = inspect.signature(function).parameters.values()
        named = [each for each in taken if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        needed = [each.name for each in named if each.default is each.empty]
        if set(needed) <= set(self.values):
            if any(each.kind is each.VAR_KEYWORD for each in taken):
                return lambda config: function(**config)
            if names := [each.name for each in named if each.name in self.values]:
                return lambda config: function(**{name: config[name] for name in names})
        if len(needed) == 1:
            return function
        if len(needed) in (0, len(self.values)):
            return lambda config: function(*config.values())
        unknown = next(name for name in needed if name not in self.values)
        raise InputError(f"{what}: it takes {unknown!r}, and the parameters are {', '.join(self.values)}")


class _Watched(Config):
    """Notes which keys are read, in order."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.read: dict[str, None] = {}

    def __getitem__(self, name: str) -> Any:
        value = super().__getitem__(name)
        self.read[name] = None
        return value

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"there is no parameter {name!r}")
        return self[name]

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def __iter__(self) -> Iterator[str]:
        # Overridden, so that `**config` and `dict(config)` go through `__getitem__`.
        return super().__iter__()

    def _reading_all(method: Any) -> Any:
        def read_all(self: _Watched, *arguments: Any) -> Any:
            self.read |= dict.fromkeys(self.keys())
            return method(self, *arguments)

        return read_all

    items, values = _reading_all(dict.items), _reading_all(dict.values)
    copy, pop = _reading_all(dict.copy), _reading_all(dict.pop)
    __eq__, __ne__ = _reading_all(dict.__eq__), _reading_all(dict.__ne__)
    __repr__ = _reading_all(dict.__repr__)


def _values(name: str, values: Any) -> list[Any]:
    if not isinstance(name, str) or isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise InputError(f"space[{name!r}]: expected a list of values, not {values!r}")
    listed = list(map(_plain, islice(values, MAX_VALUES + 1)))
    if not 0 < len(listed) <= MAX_VALUES:
        raise InputError(f"space[{name!r}]: a parameter has from 1 to {MAX_VALUES:,} values")
    return (
        sorted(listed, key=lambda each: (str(type(each)), str(each).zfill(20)))
        if isinstance(values, set)
        else listed
    )


def _labels(values: list[Any]) -> list[Label]:
    labels: list[Label] = []
    for value in values:
        if type(value) in (bool, int, float, str):
            labels.append(value)
            continue
        label = " ".join(str(getattr(value, "__name__", None) or repr(value)).split())[:100]
        if " at 0x" in label:
            label = type(value).__name__
        taken = label in labels or any(type(each) is str and each == label for each in values)
        labels.append(f"{label} #{len(labels) + 1}" if taken else label)
    return labels


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _same(one: Any, other: Any) -> bool:
    return one is other or (isinstance(one, bool) == isinstance(other, bool) and (one == other) is True)


def _number(value: Any) -> int | float:
    if not isinstance(value := _plain(value), int | float):
        raise TypeError(f"expected a number, not {value!r}")
    return value

"""What a sweep over shapes hands out, from its checks. A shape that was not checked gets nothing."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tuner.objective import Objective
from tuner.space import Config

from .file import Shape
from .tree import Node

BOOTSTRAPS = 2_000


@dataclass(frozen=True)
class Checked:
    """One shape's figures, all from one run."""

    variant: int
    value: float
    baseline_value: float
    best: Config | None = None
    """On a held-out shape, the best configuration that was found."""
    best_value: float | None = None


@dataclass(frozen=True)
class Row:
    shape: Shape
    held_out: bool
    checked: Checked | None
    why: str = ""
    """Why it has no variant."""


@dataclass(frozen=True)
class Loss:
    """0.03 is 3% behind."""

    shapes: int
    estimate: float
    low: float
    high: float
    worst: float


@dataclass(frozen=True)
class Answer:
    objective: Objective
    variants: list[Config]
    tree: Node
    rows: list[Row]

    @classmethod
    def of(cls, objective: Objective, variants: Sequence[Config], tree: Node, rows: list[Row]) -> "Answer":
        """Keeps the variants that some shape uses, and numbers them by the weight that they serve."""
        served: dict[int, float] = {}
        for row in rows:
            if row.checked:
                served[row.checked.variant] = served.get(row.checked.variant, 0) + row.shape.weight
        numbers = {old: new for new, old in enumerate(sorted(served, key=lambda each: -served[each]))}
        rows = [
            replace(row, checked=row.checked and replace(row.checked, variant=numbers[row.checked.variant]))
            for row in rows
        ]
        return cls(objective, [variants[each] for each in numbers], _renumbered(tree, numbers), rows)

    def speedup(self, checked: Checked) -> float:
        return self.objective.cost_ratio(checked.baseline_value, checked.value)

    def loss(self, checked: Checked) -> float | None:
        """It is negative where fresh samples put the variant ahead."""
        return checked.best_value and self.objective.cost_ratio(checked.value, checked.best_value) - 1

    def mean_speedup(self, variant: int | None = None) -> float | None:
        """Over the baseline, as a weighted geometric mean."""
        pairs = [
            (math.log(self.speedup(row.checked)), row.shape.weight)
            for row in self.rows
            if row.checked and variant in (None, row.checked.variant)
        ]
        total = sum(weight for _, weight in pairs)
        return math.exp(sum(value * weight for value, weight in pairs) / total) if total else None

    def held_out_loss(self) -> Loss | None:
        """The weighted geometric mean, with a 95% bootstrap interval over the shapes."""
        pairs = [
            (math.log1p(loss), row.shape.weight)
            for row in self.rows
            if row.checked and (loss := self.loss(row.checked)) is not None
        ]
        if len(pairs) < 2:
            return None
        logs, weights = np.array(pairs).T
        draws = np.random.default_rng(0).integers(len(logs), size=(BOOTSTRAPS, len(logs)))
        low, high = np.quantile(np.average(logs[draws], axis=1, weights=weights[draws]), [0.025, 0.975])
        figures = np.expm1([np.average(logs, weights=weights), low, high, logs.max()])
        return Loss(len(logs), *figures.tolist())


def _renumbered(node: Node, numbers: Mapping[int, int]) -> Node:
    yes, no = (each and _renumbered(each, numbers) for each in (node.yes, node.no))
    return Node([numbers[each] for each in node.order if each in numbers], node.test, yes, no)

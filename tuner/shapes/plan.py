"""From a finished search to the variants and the tree, and the runs that check them on every shape."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from tuner.errors import InputError
from tuner.space import Point

from .model import Model
from .runs import CHECK, REFERENCE, SEARCH, Run, unsafe
from .search import Search
from .tree import Node, grow_tree
from .variants import choose_variants

DEFAULT_VARIANTS = 8
MAX_VARIANTS = 64
LEAVES_PER_VARIANT = 3
DOUBT = 0.03
"""Added to the loss of a configuration that one run measured, and less for more runs: the best of many
uncertain predictions is too hopeful."""


@dataclass(frozen=True)
class Plan:
    variants: list[Point]
    tree: Node


def choose_plan(search: Search, runs: Sequence[Run]) -> Plan | None:
    """Times come from the search alone. Later runs only rule out what was wrong, which may leave None."""
    shapes, rows = search.shapes, search.tuned
    seen, wrong = [run for run in runs if run.stage == SEARCH], unsafe(runs)
    timed = [point for run in seen for point in run.costs if point not in wrong]
    if not timed:
        return None
    points = list(dict.fromkeys(timed))
    for shape in np.flatnonzero(~search.usable(points, seen).any(axis=1))[:256].tolist():
        with suppress(InputError):
            points += {shapes.baseline(shape)}.difference(points, wrong)
    usable = search.usable(points, seen)
    losses = Model(search.features, seen).losses(points, usable)
    losses += DOUBT / np.array([max(timed.count(each), 0.25) for each in points])
    # A held-out shape has no say in what is fast, but it too needs a variant that is legal for it.
    weights = np.where(np.isin(np.arange(len(shapes)), rows), shapes.weights, 0)
    chosen = choose_variants(losses, weights, search.variants)
    sizes = {name: values[rows] for name, values in shapes.varying.items()}
    tree = grow_tree(sizes, losses[rows][:, chosen], weights[rows], LEAVES_PER_VARIANT * len(chosen))
    return Plan([points[each] for each in chosen], tree)


def assign(search: Search, plan: Plan, runs: Sequence[Run]) -> list[int | None]:
    """For each shape, the first variant of its leaf that is legal and not known to fail there."""
    usable = search.usable(plan.variants, runs)
    orders = (plan.tree.leaf(sizes).order for sizes in search.shapes.sizes)
    return [
        next((each for each in order if row[each]), None) for order, row in zip(orders, usable, strict=True)
    ]


def checks(search: Search, plan: Plan, runs: Sequence[Run]) -> list[Run]:
    """For each shape whose variant has not been checked there, a run with its baseline. The heaviest first.

    On a held-out shape the run also has the best that was found for it. Fresh samples of both give the loss.
    """
    done = {(run.shape, point) for run in runs if run.stage == CHECK for point in run.points}
    rivals = {
        run.shape: min(run.costs, key=run.costs.__getitem__)
        for run in runs
        if run.stage == REFERENCE and run.costs
    }
    assigned, new = assign(search, plan, runs), []
    for shape in np.argsort(-search.shapes.weights, kind="stable").tolist():
        if (variant := assigned[shape]) is not None and (shape, plan.variants[variant]) not in done:
            run = Run(CHECK, shape, [plan.variants[variant], *filter(None, [rivals.get(shape)])])
            with suppress(InputError):  # The run then fails, and says why.
                run = replace(run, points=list(dict.fromkeys([search.shapes.baseline(shape), *run.points])))
            new.append(run)
    return new

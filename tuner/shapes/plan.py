"""From a finished search to the variants and the tree, and the runs that check them on every shape."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from tuner.errors import InputError
from tuner.space import Point

from .model import Features, Model
from .nearby import with_nearby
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
    shapes = search.shapes
    seen, wrong = [run for run in runs if run.stage == SEARCH], unsafe(runs)
    timed = [point for run in seen for point in run.costs if point not in wrong]
    if not timed:
        return None
    points = list(dict.fromkeys(timed))
    for shape in np.flatnonzero(~search.usable(points, seen).any(axis=1))[:256].tolist():
        with suppress(InputError):
            points += {shapes.baseline(shape)}.difference(points, wrong)
    # A held-out shape has no say in what is fast, but it too needs a variant that is legal for it.
    near = with_nearby(shapes, search.tuned, points, np.random.default_rng(search.seed))
    model = Model(Features(shapes.space, near.sizes, len(near.origins)), seen)
    losses = model.losses(points, search.usable(points, seen)[near.origins])
    losses += DOUBT / np.array([max(timed.count(each), 0.25) for each in points])
    chosen = choose_variants(losses, near.weights, search.variants)
    variants, rows = [points[each] for each in chosen], np.isin(near.origins, search.tuned)
    sizes = {name: values[rows] for name, values in near.sizes.items()}
    leaves = LEAVES_PER_VARIANT * len(chosen)
    tree = grow_tree(sizes, losses[rows][:, chosen], near.weights[rows], leaves, model.tiles(variants))
    return Plan(variants, tree)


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

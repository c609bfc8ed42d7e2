"""Which shapes to measure next, and which configurations on them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tuner.errors import InputError
from tuner.space import Point

from .model import Features, Model
from .runs import REFERENCE, SEARCH, Run, unsafe
from .space import ShapeSpace
from .variants import choose_variants

RUN_SIZE = 7
MOST_RUN_SIZE = 16
"""What one comparison on an agent takes."""
ROUNDS = 20
EXPLORING = 0.7
"""This share of the search may try new configurations. The rest compares the likely variants."""
POOL = 800
CONTENDERS = 120
FEWEST_TO_HOLD_OUT = 10
MOST_HELD_OUT = 40


@dataclass
class Search:
    """Its proposals depend on the runs and the seed alone, so any worker can continue it."""

    shapes: ShapeSpace
    budget: int
    """What a study of one shape would get."""
    variants: int
    seed: int = 0
    hints: Mapping[int, Sequence[Point]] = field(default_factory=dict)
    """By shape, configurations that are tried there whatever the model expects."""

    @cached_property
    def features(self) -> Features:
        return Features(self.shapes.space, self.shapes.varying, len(self.shapes))

    @cached_property
    def held_out(self) -> list[int]:
        """A random fifth of the shapes, but no heavy one, and no group's heaviest."""
        shapes, weights = self.shapes, self.shapes.weights
        if len(shapes) < FEWEST_TO_HOLD_OUT:
            return []
        rng = np.random.default_rng(self.seed)
        order = rng.permutation(len(shapes))
        heaviest = {shapes.group(each): each for each in order[np.argsort(weights[order], kind="stable")]}
        kept = set(heaviest.values())
        light = (weights > 0) & (weights <= max(3 * weights.mean(), weights.sum() / 50))
        free = [int(each) for each in order if light[each] and each not in kept]
        return sorted(free[: min(len(shapes) // 5, MOST_HELD_OUT)])

    @cached_property
    def tuned(self) -> np.ndarray:
        return np.setdiff1d(np.arange(len(self.shapes)), self.held_out)

    @property
    def measurements(self) -> int:
        """How many the search may take: a little more than one study, and 15% of one for each shape."""
        count = len(self.tuned)
        return round(self.budget * min(count, 1.2 + 0.15 * min(count, 150)))

    @property
    def reference_size(self) -> int:
        """The measurements that look for a held-out shape's best configuration."""
        return int(np.clip(self.budget // 8, 3, 2 * MOST_RUN_SIZE))

    def propose(self, runs: Sequence[Run], devices: int = 1) -> list[Run]:
        """The next round, given all earlier ones. Empty once the search is over."""
        runs = [run for run in runs if run.stage == SEARCH]
        if hinted := self._hinted(runs):
            return hinted
        left = self.measurements - sum(len(run.points) for run in runs)
        if left < 2 and runs and (any(run.costs for run in runs) or len(runs) >= 8):
            return []
        rng = np.random.default_rng([self.seed, len(runs)])
        progress = 1 - left / self.measurements
        model = Model(self.features, runs) if any(run.costs for run in runs) else None
        pool, usable = self._pool(runs, model, rng, exploring=progress < EXPLORING)
        mean = model.mean(pool) if model else None
        count = max(1, round(self.measurements / ROUNDS / RUN_SIZE), min(devices, left // (4 * RUN_SIZE)))
        proposed = []
        for shape in self._next_shapes(runs, pool, usable, count, rng):
            earlier = [run for run in runs if run.shape == shape]
            size = min(RUN_SIZE, max(left, 2), self.budget)
            points = self._contenders(shape, earlier, size, pool, usable[shape], model, mean, rng)
            proposed.append(Run(SEARCH, shape, points))
            if (left := left - len(points)) < 2:
                break
        return proposed

    def references(self, runs: Sequence[Run]) -> list[Run]:
        """The next round of a short search on each held-out shape, to have a rival for its variant."""
        runs = [run for run in runs if run.stage in (SEARCH, REFERENCE)]
        earlier = {shape: [run for run in runs if run.shape == shape] for shape in self.held_out}
        rounds = 1 if self.reference_size < 10 else 2
        due = [
            shape for shape, own in earlier.items() if len(own) < rounds and all(each.costs for each in own)
        ]
        if not due:
            return []
        rng = np.random.default_rng([self.seed, len(runs)])
        model = Model(self.features, runs)
        pool, usable = self._pool(runs, model, rng, exploring=True)
        mean, size = model.mean(pool), self.reference_size // rounds
        proposed = []
        for shape in due:
            points = self._contenders(shape, earlier[shape], size, pool, usable[shape], model, mean, rng)
            hints = () if earlier[shape] else self.hints.get(shape, ())
            proposed.append(Run(REFERENCE, shape, list(dict.fromkeys([*points, *hints]))[:MOST_RUN_SIZE]))
        return proposed

    def usable(self, points: Sequence[Point], runs: Sequence[Run]) -> np.ndarray:
        """By shape and point: legal, and not known to fail."""
        usable, column = self.shapes.legal(points).copy(), {point: at for at, point in enumerate(points)}
        worked = {point for run in runs for point in run.costs}
        failures = Counter(point for run in runs if not run.broken for point in run.failures)
        hopeless = {point for point, count in failures.items() if count > 1 and point not in worked}
        usable[:, [column[each] for each in unsafe(runs) | hopeless if each in column]] = False
        for run in runs:
            usable[run.shape, [column[each] for each in run.failures if each in column]] = False
            usable[run.shape] &= not run.broken
        return usable

    def _hinted(self, runs: Sequence[Run]) -> list[Run]:
        if runs:
            return []
        hints: dict[int, list[Point]] = {}
        x, step = self.features.shapes, MOST_RUN_SIZE - 1
        for shape, points in self.hints.items():
            for point in points:  # That of a held-out shape is tried on the nearest other.
                able = self.tuned[self.shapes.legal([point])[self.tuned, 0]]
                for nearest in able[
                    np.argsort(((x[able] - x[shape]) ** 2).sum(axis=1) - (able == shape))[:1]
                ]:
                    hints.setdefault(int(nearest), []).append(point)
        return [
            Run(
                SEARCH,
                shape,
                list(dict.fromkeys([self.shapes.baseline(shape), *points[start : start + step]])),
            )
            for shape, points in hints.items()
            for start in range(0, len(points), step)
        ]

    def _pool(
        self, runs: Sequence[Run], model: Model | None, rng: np.random.Generator, *, exploring: bool
    ) -> tuple[list[Point], np.ndarray]:
        """The configurations that this round chooses from, and where each is usable."""
        space = self.shapes.space
        pool = list(dict.fromkeys(point for run in runs for point in run.costs))
        if exploring or not model:
            # The same sample every time, so that its legality is worked out once.
            drawn = [space.sample(np.random.default_rng(self.seed), POOL), space.sample(rng, POOL // 4)]
            if model:
                losses = model.losses(pool, self.usable(pool, runs))[self.tuned]
                leaders = choose_variants(losses, self.shapes.weights[self.tuned], self.variants + 4)
                drawn += [rng.permutation(space.neighbours(pool[each]))[:64] for each in leaders]
            pool = list(dict.fromkeys([*pool, *map(tuple, np.concatenate(drawn).tolist())]))
        usable = self.usable(pool, runs)
        # Under tight constraints a sample may have nothing for a shape, but its baseline is always legal.
        for shape in rng.permutation(np.flatnonzero(~usable.any(axis=1)))[:32].tolist():
            with suppress(InputError):
                pool += {self.shapes.baseline(shape)}.difference(pool)
        return pool, usable if len(pool) == usable.shape[1] else self.usable(pool, runs)

    def _next_shapes(
        self, runs: Sequence[Run], pool: list[Point], usable: np.ndarray, count: int, rng: np.random.Generator
    ) -> list[int]:
        """Those that stand for the most weight that has had the least attention."""
        tried: dict[int, set[Point]] = {}
        for run in runs:
            tried.setdefault(run.shape, set()).update(run.points)
        # A small space is soon used up. Two looks at everything are enough.
        visits = Counter(run.shape for run in runs)
        choices = usable.sum(axis=1)
        most = np.minimum(self.budget, 2 * choices * (choices > 1) + (choices == 1))
        open_ = np.array(
            [each for each in self.tuned if visits[each] * min(RUN_SIZE, choices[each]) < most[each]], int
        )
        if not len(open_):
            return []
        weights = self.shapes.weights[open_] + 1e-6 * self.shapes.weights.mean()
        rows = (
            open_ if len(open_) <= 500 else rng.choice(open_, 500, replace=False, p=weights / weights.sum())
        )
        x = self.features.shapes

        def likeness(a: Sequence[int] | np.ndarray, b: np.ndarray) -> np.ndarray:
            a = np.array(a, int)
            distances = (x[a] ** 2).sum(axis=1)[:, None] + (x[b] ** 2).sum(axis=1) - 2 * x[a] @ x[b].T
            return np.exp(-distances) + np.equal.outer(a, b)

        attention, reach = likeness([run.shape for run in runs], open_).sum(axis=0), likeness(rows, open_)
        chosen: list[int] = []
        for _ in range(min(count, len(rows))):
            gain = (weights / (0.5 + attention) - weights / (0.5 + attention + reach)).sum(axis=1)
            best = int(np.where(np.isin(rows, chosen), -1, gain).argmax())
            chosen.append(int(rows[best]))
            attention += reach[best]
        return chosen

    def _contenders(
        self,
        shape: int,
        earlier: Sequence[Run],
        size: int,
        pool: list[Point],
        usable: np.ndarray,
        model: Model | None,
        mean: np.ndarray | None,
        rng: np.random.Generator,
    ) -> list[Point]:
        """The baseline if it is new here, the predicted best, and then by Thompson sampling."""
        timed = [run for run in earlier if run.costs]
        points = [min(timed[-1].costs, key=timed[-1].costs.__getitem__)] if timed else []
        with suppress(InputError):  # The run then fails, and says why.
            points = points or [self.shapes.baseline(shape)]
        columns = np.array([each for each in np.flatnonzero(usable) if pool[each] not in points], int)
        if model is None or mean is None or not len(columns):
            return points + [pool[each] for each in rng.permutation(columns)[: size - len(points)]]
        columns = columns[np.argsort(mean[shape, columns], kind="stable")]
        columns = np.concatenate(
            [columns[:CONTENDERS], rng.permutation(columns[CONTENDERS:])[: CONTENDERS // 2]]
        )
        variances, axes = np.linalg.eigh(model.covariance(shape, [pool[each] for each in columns]))
        spread = axes * np.sqrt(np.maximum(variances, 0))
        taken = np.zeros(len(columns))
        for draw in range(min(size - len(points), len(columns))):
            sample = mean[shape, columns] + bool(draw) * spread @ rng.standard_normal(len(columns))
            taken[best := int((sample + taken).argmin())] = np.inf
            points.append(pool[columns[best]])
        return points

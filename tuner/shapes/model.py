"""One Gaussian process over pairs of a shape and a configuration.

It predicts how far a configuration is behind the others on a shape, and never a time: each run has a free
offset, which takes up both the shape's amount of work and the device's drift. The kernel is a similarity of
configurations times a similarity of shapes, plus a linear term for the padding that a tile leaves.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import cho_factor, cho_solve, solve_triangular

from tuner.space import Point
from tuner.surrogate.features import SAMPLE, Encoding

from .runs import Run
from .space import ShapeSpace

MOST_RESULTS = 1_600
FIT_RESULTS = 400
FIT_STEPS = 12
KNEE = 0.4
"""Log ratios past this are compressed, since it matters little how bad a bad configuration is."""
OFFSET = 4.0
MOST_PADDINGS = 48
# Typical variances. What all shapes share, what alike shapes share and what a shape has alone; the first two
# again for a linear trend; the padding; the noise.
_VARIANCES = np.array([0.02, 0.015, 0.001, 0.02, 0.015, 0.02, 0.001])
_SHAPE_RELEVANCE = 0.15


class Features:
    def __init__(self, shapes: ShapeSpace) -> None:
        space = shapes.space
        self.configs = Encoding(space.values, space.sample(np.random.default_rng(0), SAMPLE))
        priors, widths = self.configs.priors, self.configs.widths
        self.group = np.repeat(np.arange(len(priors)), widths)
        self.relevance = np.array([each.relevance for each in priors])
        self.trend = np.array([each.trend for each in priors])[self.group]
        self.shapes = _shape_features(shapes)
        """A row for each shape."""
        sizes = [each for each in shapes.varying.values() if _are_counts(each)]
        tiles = [(axis, each) for axis, each in enumerate(map(np.array, space.values)) if _are_counts(each)]
        self._paddings = [
            (axis, np.log(np.ceil(size[:, None] / tile) * tile / size[:, None]).astype(np.float32))
            for size in sizes
            for axis, tile in tiles
            if len(tile) > 1
        ][:MOST_PADDINGS]

    def paddings(self, shapes: np.ndarray, points: np.ndarray) -> np.ndarray:
        """For each size and each whole-numbered parameter: the log of the work that rounding up adds."""
        columns = [_compress(table[shapes, points[:, axis]]) for axis, table in self._paddings]
        return np.array(columns).reshape(len(columns), len(points)).T

    def padding_effect(self, weights: np.ndarray, points: np.ndarray) -> np.ndarray:
        by_axis: dict[int, np.ndarray] = {}
        for weight, (axis, table) in zip(weights, self._paddings, strict=True):
            by_axis[axis] = by_axis.get(axis, 0) + weight * _compress(table)
        zero = np.zeros((len(self.shapes), len(points)), np.float32)
        return sum((table[:, points[:, axis]] for axis, table in by_axis.items()), zero)


class _Pairs:
    def __init__(self, features: Features, shapes: Sequence[int], points: Sequence[Point]) -> None:
        self.shape, rows = np.array(shapes, int), np.array(points, np.int32)
        self.x, self.s = features.configs(rows).astype(float), features.shapes[self.shape]
        self.padding = features.paddings(self.shape, rows)


class Model:
    def __init__(self, features: Features, runs: Sequence[Run]) -> None:
        """Some run has to have a cost."""
        self._features = features
        results = [(number, run.shape, *each) for number, run in enumerate(runs) for each in _targets(run)]
        self._typical = np.concatenate(
            [_VARIANCES, features.relevance, np.full(features.shapes.shape[1], _SHAPE_RELEVANCE)]
        )
        self._fit(results)
        self._pairs, y, same_run = self._unpack(results[-MOST_RESULTS:])
        self._factor = cho_factor(
            self._covariance(self._terms(self._pairs, self._pairs), same_run), lower=True
        )
        self._weights = cho_solve(self._factor, y)

    def losses(self, points: Sequence[Point], usable: np.ndarray) -> np.ndarray:
        """By shape and point, the predicted log ratio to the best usable one. Infinite if unusable."""
        mean = np.where(usable, self.mean(points), np.inf)
        least = mean.min(axis=1, keepdims=True)
        return KNEE * np.expm1((mean - np.where(np.isfinite(least), least, 0)) / KNEE)

    def mean(self, points: Sequence[Point]) -> np.ndarray:
        """A row for each shape, up to a constant for that row."""
        features, pairs, rows = self._features, self._pairs, np.array(points, np.int32)
        shared, alike, own, trend, alike_trend, padding, _ = self._variances
        x = features.configs(rows).astype(float)
        seen, which = np.unique(pairs.shape, return_inverse=True)
        by_shape = (which == np.arange(len(seen))[:, None]) * self._weights
        near = by_shape @ _similarity(pairs.x, x, self._config_relevance)
        linear = by_shape @ (pairs.x * features.trend) @ x.T
        similar = _similarity(features.shapes, features.shapes[seen], self._shape_relevance)
        mean = similar @ (alike * near + alike_trend * linear) + (shared * near + trend * linear).sum(axis=0)
        mean[seen] += own * near
        return mean + features.padding_effect(padding * self._weights @ pairs.padding, rows)

    def covariance(self, shape: int, points: Sequence[Point]) -> np.ndarray:
        asked = _Pairs(self._features, [shape] * len(points), points)
        explained = solve_triangular(self._factor[0], sum(self._terms(self._pairs, asked)), lower=True)
        return sum(self._terms(asked, asked)) - explained.T @ explained

    def _unpack(self, results: list[tuple[int, int, Point, float]]) -> tuple[_Pairs, np.ndarray, np.ndarray]:
        numbers, shapes, points, y = zip(*results, strict=True)
        return _Pairs(self._features, shapes, points), np.array(y), np.equal.outer(numbers, numbers)

    def _set(self, z: np.ndarray) -> None:
        scales = self._typical * np.exp(np.clip(z, -8, 5))
        self._variances, by_group, self._shape_relevance = np.split(
            scales, [len(_VARIANCES), len(_VARIANCES) + len(self._features.relevance)]
        )
        self._config_relevance = by_group[self._features.group]

    def _terms(self, a: _Pairs, b: _Pairs) -> list[np.ndarray]:
        near, linear = _similarity(a.x, b.x, self._config_relevance), (a.x * self._features.trend) @ b.x.T
        similar = _similarity(a.s, b.s, self._shape_relevance)
        same = np.equal.outer(a.shape, b.shape)
        terms = near, near * similar, near * same, linear, linear * similar, a.padding @ b.padding.T
        return [variance * term for variance, term in zip(self._variances, terms, strict=False)]

    def _covariance(self, terms: list[np.ndarray], same_run: np.ndarray) -> np.ndarray:
        return sum(terms) + OFFSET * same_run + (self._variances[-1] + 1e-4) * np.eye(len(same_run))

    def _fit(self, results: list[tuple[int, int, Point, float]]) -> None:
        """The scales' maximum a posteriori under log-normal priors, by resilient propagation."""
        stride = -(-len(results) // FIT_RESULTS)
        pairs, y, same_run = self._unpack(
            [each for each in results if each[0] % stride == results[0][0] % stride]
        )
        z = previous = np.zeros(len(self._typical))
        step = np.full(len(z), 0.5)
        for _ in range(FIT_STEPS):
            self._set(z)
            terms = self._terms(pairs, pairs)
            precision = np.linalg.inv(self._covariance(terms, same_run))
            outer = precision - np.outer(weights := precision @ y, weights)
            pulls = [outer * term for term in terms]
            by_config = _by_relevance(pairs.x, pulls[0] + pulls[1] + pulls[2]) * self._config_relevance
            gradient = z / 1.5**2 + np.concatenate(
                [
                    [*(pull.sum() / 2 for pull in pulls), self._variances[-1] * outer.trace() / 2],
                    np.bincount(self._features.group, by_config, len(self._features.relevance)),
                    _by_relevance(pairs.s, pulls[1] + pulls[4]) * self._shape_relevance,
                ]
            )
            step = step * np.where(gradient * previous < 0, 0.5, 1.1)
            z, previous = z - step * np.clip(gradient, -1, 1), gradient
        self._set(z)


def _targets(run: Run) -> list[tuple[Point, float]]:
    """A failure counts as a little worse than the run's worst, which steers the search away from it."""
    if not run.costs:
        return []
    behind = _compress(np.log(list(run.costs.values())) - np.log(min(run.costs.values())))
    failed = max(behind.max(), KNEE) + 0.1
    return [*zip(run.costs, behind.tolist(), strict=True), *((point, failed) for point in run.failures)]


def _compress(log_ratios: np.ndarray) -> np.ndarray:
    return KNEE * np.log1p(log_ratios / KNEE)


def _similarity(a: np.ndarray, b: np.ndarray, relevance: np.ndarray) -> np.ndarray:
    return np.exp(2 * (a * relevance) @ b.T - ((a * a) @ relevance)[:, None] - (b * b) @ relevance)


def _by_relevance(x: np.ndarray, pull: np.ndarray) -> np.ndarray:
    return (x * (pull @ x)).sum(axis=0) - pull.sum(axis=1) @ (x * x)


def _are_counts(values: np.ndarray) -> bool:
    return values.dtype.kind == "i" and values.min() >= 1


def _shape_features(shapes: ShapeSpace) -> np.ndarray:
    """Each size's magnitude, smallness and alignment, and a code for each text. Repeats are left out."""
    columns = []
    for values in shapes.varying.values():
        if values.dtype.kind == "U":
            texts, counts = np.unique(values, return_counts=True)
            columns += [1.5 * (values == each) for each in texts[np.argsort(-counts)[:8]]]
            continue
        logs = np.arcsinh(values.astype(float))
        logs = (logs - logs.mean()) / (logs.std() or 1)
        small = np.exp(logs.min() - logs)
        columns += [logs, 2 * small]
        if _are_counts(values):
            columns.append(np.minimum(np.log2(values & -values), 6) / 6)
    distinct = {(each - each.mean()).round(6).tobytes(): each for each in columns if np.ptp(each) > 0}
    return np.array(list(distinct.values()), float).reshape(len(distinct), len(shapes)).T

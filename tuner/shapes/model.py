"""One Gaussian process over pairs of a shape and a configuration.

It predicts how far a configuration is behind the others on a shape, and never a time: each run has a free
offset, which takes up both the shape's amount of work and the device's drift. The kernel is a similarity of
configurations times a similarity of shapes, plus a linear term for the padding that a tile leaves.
"""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

from tuner.space import Point, Space
from tuner.surrogate.features import SAMPLE, Encoding

from .runs import Run
from .space import are_counts

MOST_RESULTS = 1_600
FIT_RESULTS = 400
FIT_STEPS = 12
KNEE = 1.0
"""Log ratios past this are compressed, since it matters little how bad a bad configuration is."""
OFFSET = 4.0
MOST_TILINGS = 96
LEAST_PADDING_SLOPE = 0.15
"""Where the time follows a tiling's padding less than this, the tree does not ask about it."""
# Typical variances. What all shapes share, what alike shapes share and what a shape has alone; the first two
# again for a linear trend; the padding; the noise.
_VARIANCES = np.array([0.02, 0.015, 0.001, 0.02, 0.015, 0.02, 0.001])
_SHAPE_RELEVANCE = 0.15
# Of the logarithm of each scale. Few tilings are real, so theirs may lie far apart.
_SPREAD, _TILING_SPREAD = 1.5, 2.5


class Features:
    def __init__(self, space: Space, sizes: Mapping[str, np.ndarray], count: int) -> None:
        """`sizes` holds those that differ among `count` shapes."""
        self.configs = Encoding(space.values, space.sample(np.random.default_rng(0), SAMPLE))
        priors, widths = self.configs.priors, self.configs.widths
        self.group = np.repeat(np.arange(len(priors)), widths)
        self.relevance = np.array([each.relevance for each in priors])
        self.trend = np.array([each.trend for each in priors])[self.group]
        self.shapes = _shape_features(sizes, count)
        """A row for each shape."""
        self._sizes = {name: values for name, values in sizes.items() if are_counts(values)}
        self._values = [np.array(each) for each in space.values]
        axes = [axis for axis, values in enumerate(self._values) if len(values) > 1 and are_counts(values)]
        tiles = [*combinations(axes, 1), *combinations(axes, 2)]
        self.tilings = [(size, tile) for tile in tiles for size in self._sizes][:MOST_TILINGS]
        """A size, and what it may be cut by: a parameter, or a product such as vectors times their width."""

    def extents(self, tile: tuple[int, ...], points: np.ndarray) -> np.ndarray:
        return np.prod([self._values[axis][points[:, axis]] for axis in tile], axis=0, dtype=float)

    def paddings(self, shapes: np.ndarray, points: np.ndarray) -> np.ndarray:
        """For each tiling, the log of the work that rounding up adds."""
        columns = [
            _padding(self._sizes[size][shapes], self.extents(tile, points)) for size, tile in self.tilings
        ]
        return np.array(columns).reshape(len(columns), len(points)).T

    def padding_effect(self, weights: np.ndarray, points: np.ndarray) -> np.ndarray:
        effect = np.zeros((len(self.shapes), len(points)), np.float32)
        for tile in dict.fromkeys(tile for _, tile in self.tilings):
            extents, which = np.unique(self.extents(tile, points), return_inverse=True)
            table = np.zeros((len(self.shapes), len(extents)), np.float32)
            for weight, (size, its_tile) in zip(weights, self.tilings, strict=True):
                if its_tile == tile:
                    table += weight * _padding(self._sizes[size][:, None], extents)
            effect += table[:, which]
        return effect


def _padding(sizes: np.ndarray, extents: np.ndarray) -> np.ndarray:
    return _compress(np.log(np.ceil(sizes / extents) * extents / sizes))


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
            [
                _VARIANCES,
                features.relevance,
                np.full(features.shapes.shape[1], _SHAPE_RELEVANCE),
                np.ones(len(features.tilings)),
            ]
        )
        self._fit(results)
        from scipy.linalg import cho_factor, cho_solve  # Late, since every command imports this module.

        self._pairs, y, same_run = self._unpack(results[-MOST_RESULTS:])
        self._factor = cho_factor(
            self._covariance(self._terms(self._pairs, self._pairs), same_run), lower=True
        )
        self._weights = cho_solve(self._factor, y)
        self._padding_slopes = self._padding_variances * (self._weights @ self._pairs.padding)

    def tiles(self, points: Sequence[Point]) -> dict[str, set[int]]:
        """By size, the extents of these configurations' tiles, where rounding up to them costs time."""
        found: dict[str, set[int]] = {}
        for slope, (size, tile) in zip(self._padding_slopes, self._features.tilings, strict=True):
            if slope > LEAST_PADDING_SLOPE:
                found.setdefault(size, set()).update(map(int, self._features.extents(tile, np.array(points))))
        return found

    def losses(self, points: Sequence[Point], usable: np.ndarray) -> np.ndarray:
        """By shape and point, the predicted log ratio to the best usable one. Infinite if unusable."""
        mean = np.where(usable, self.mean(points), np.inf)
        least = mean.min(axis=1, keepdims=True)
        return KNEE * np.expm1((mean - np.where(np.isfinite(least), least, 0)) / KNEE)

    def mean(self, points: Sequence[Point]) -> np.ndarray:
        """A row for each shape, up to a constant for that row."""
        features, pairs, rows = self._features, self._pairs, np.array(points, np.int32)
        shared, alike, own, trend, alike_trend, _, _ = self._variances
        x = features.configs(rows).astype(float)
        seen, which = np.unique(pairs.shape, return_inverse=True)
        by_shape = (which == np.arange(len(seen))[:, None]) * self._weights
        near = by_shape @ _similarity(pairs.x, x, self._config_relevance)
        linear = by_shape @ (pairs.x * features.trend) @ x.T
        similar = _similarity(features.shapes, features.shapes[seen], self._shape_relevance)
        mean = similar @ (alike * near + alike_trend * linear) + (shared * near + trend * linear).sum(axis=0)
        mean[seen] += own * near
        return mean + features.padding_effect(self._padding_slopes, rows)

    def covariance(self, shape: int, points: Sequence[Point]) -> np.ndarray:
        from scipy.linalg import solve_triangular

        asked = _Pairs(self._features, [shape] * len(points), points)
        explained = solve_triangular(self._factor[0], sum(self._terms(self._pairs, asked)), lower=True)
        return sum(self._terms(asked, asked)) - explained.T @ explained

    def _unpack(self, results: list[tuple[int, int, Point, float]]) -> tuple[_Pairs, np.ndarray, np.ndarray]:
        numbers, shapes, points, y = zip(*results, strict=True)
        return _Pairs(self._features, shapes, points), np.array(y), np.equal.outer(numbers, numbers)

    def _set(self, z: np.ndarray) -> None:
        scales = self._typical * np.exp(np.clip(z, -8, 5))
        counts = len(_VARIANCES), len(self._features.relevance), self._features.shapes.shape[1]
        self._variances, by_group, self._shape_relevance, self._by_tiling = np.split(
            scales, np.cumsum(counts)
        )
        self._padding_variances = self._variances[-2] * self._by_tiling
        self._config_relevance = by_group[self._features.group]

    def _terms(self, a: _Pairs, b: _Pairs) -> list[np.ndarray]:
        near, linear = _similarity(a.x, b.x, self._config_relevance), (a.x * self._features.trend) @ b.x.T
        similar = _similarity(a.s, b.s, self._shape_relevance)
        same = np.equal.outer(a.shape, b.shape)
        terms = (
            near,
            near * similar,
            near * same,
            linear,
            linear * similar,
            (a.padding * self._by_tiling) @ b.padding.T,
        )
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
        step, spread = np.full(len(z), 0.5), np.full(len(z), _SPREAD)
        spread[len(z) - len(self._features.tilings) :] = _TILING_SPREAD
        for _ in range(FIT_STEPS):
            self._set(z)
            terms = self._terms(pairs, pairs)
            precision = np.linalg.inv(self._covariance(terms, same_run))
            outer = precision - np.outer(weights := precision @ y, weights)
            pulls = [outer * term for term in terms]
            by_config = _by_relevance(pairs.x, pulls[0] + pulls[1] + pulls[2]) * self._config_relevance
            gradient = z / spread**2 + np.concatenate(
                [
                    [*(pull.sum() / 2 for pull in pulls), self._variances[-1] * outer.trace() / 2],
                    np.bincount(self._features.group, by_config, len(self._features.relevance)),
                    _by_relevance(pairs.s, pulls[1] + pulls[4]) * self._shape_relevance,
                    (pairs.padding * (outer @ pairs.padding)).sum(axis=0) * self._padding_variances / 2,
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
    failed = max(behind.max(), 0.4) + 0.1
    return [*zip(run.costs, behind.tolist(), strict=True), *((point, failed) for point in run.failures)]


def _compress(log_ratios: np.ndarray) -> np.ndarray:
    return KNEE * np.log1p(log_ratios / KNEE)


def _similarity(a: np.ndarray, b: np.ndarray, relevance: np.ndarray) -> np.ndarray:
    return np.exp(2 * (a * relevance) @ b.T - ((a * a) @ relevance)[:, None] - (b * b) @ relevance)


def _by_relevance(x: np.ndarray, pull: np.ndarray) -> np.ndarray:
    return (x * (pull @ x)).sum(axis=0) - pull.sum(axis=1) @ (x * x)


def _shape_features(sizes: Mapping[str, np.ndarray], count: int) -> np.ndarray:
    """Each size's magnitude, smallness and alignment, and a code for each text. Repeats are left out."""
    columns = []
    for values in sizes.values():
        if values.dtype.kind == "U":
            texts, counts = np.unique(values, return_counts=True)
            columns += [1.5 * (values == each) for each in texts[np.argsort(-counts)[:8]]]
            continue
        logs = np.arcsinh(values.astype(float))
        logs = (logs - logs.mean()) / (logs.std() or 1)
        small = np.exp(logs.min() - logs)
        columns += [logs, 2 * small]
        if are_counts(values):
            columns.append(np.minimum(np.log2(values & -values), 6) / 6)
    distinct = {(each - each.mean()).round(6).tobytes(): each for each in columns if np.ptp(each) > 0}
    return np.array(list(distinct.values()), float).reshape(len(distinct), count).T

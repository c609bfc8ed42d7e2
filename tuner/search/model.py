"""The cost model of one study at one moment."""

import numpy as np
from scipy.special import ndtr

from tuner.search.base import SearchState
from tuner.search.priors import features_of
from tuner.space import Point
from tuner.surrogate.duration import DurationModel
from tuner.surrogate.gaussian_process import Forecast, Posterior, fit_kernel
from tuner.surrogate.output_transform import OutputTransform, representatives

MAX_SUCCESSES = 256
MAX_FAILURES = 96
MAX_RECENT = 64
"""Kept beside the representative results, so that the search does not return to where it just was."""
MAX_PENDING = 128
FEWEST_TIMED = 3
THRIFT = 1.0
"""The expected improvement is divided by this power of the predicted duration."""
MARGIN, PATIENCE = 0.4, 40
"""Improvement must exceed a margin, which grows to MARGIN over PATIENCE results with no new best.

This moves the search off a plateau.
"""
OPTIMISM = 1.3
"""Widens the model's deviation, which is too small because the model chose its own training points."""


def margin_after(stale: int) -> float:
    return MARGIN * min(stale / PATIENCE, 1) ** 2


def deviation_of(forecast: Forecast) -> np.ndarray:
    return OPTIMISM * np.sqrt(np.maximum(forecast.variance, 1e-6), dtype=float)


def expected_improvement(lead: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    z = lead / deviation
    return deviation * (z * ndtr(z) + np.exp(-z * z / 2) / np.sqrt(2 * np.pi))


class GaussianCostModel:
    def __init__(self, state: SearchState) -> None:
        self.features = features_of(state.space, state.related)
        successes = [seen for seen in state.history if seen.cost is not None]
        costs = np.array([seen.cost for seen in successes], dtype=float)
        self.transform = OutputTransform(costs)
        stale = len(costs) - 1 - int(costs.argmin()) if len(costs) else 0
        self._margin = margin_after(stale)
        kept = np.union1d(representatives(costs, MAX_SUCCESSES), np.arange(len(costs))[-MAX_RECENT:])
        kept = kept[np.argsort(costs[kept], kind="stable")]
        failures = [seen.point for seen in state.history if seen.cost is None][-MAX_FAILURES:]
        points: list[Point] = [successes[index].point for index in kept]
        points += [*failures, *sorted(state.pending)[:MAX_PENDING]]
        rows = np.array(points, np.int32).reshape(len(points), len(state.space.names))
        self.ranked = rows[: len(kept)]
        """The points that ran, the fastest first."""

        x, y = self.features(rows), self.transform.values[kept]
        kernel = fit_kernel(x[: len(y)], y, self.features.priors, self.features.widths)
        # A failure has no time. Like a pending trial, it only lowers the variance around its point.
        self.posterior = Posterior(kernel, x, y)
        self.incumbent = float(self.posterior.denoised().max()) if len(y) else self.features.first_incumbent
        if pending := len(x) - len(y) - len(failures):
            self.incumbent = max(self.incumbent, float(self.posterior.mean(x[-pending:]).max()))

        # A second regression predicts failure. It shares the kernel, and so the Cholesky factor.
        failed = np.arange(len(y) + len(failures)) >= len(y)
        self._failure_rate = len(failures) / (len(failed) + 1)
        finished = self.posterior.whiten[: len(failed), : len(failed)]
        self._failure_weights = finished @ (failed - self._failure_rate).astype(np.float32)

        self._duration = None
        if len(state.seconds) >= FEWEST_TIMED:
            where = self.features(np.array(list(state.seconds), np.int32))
            seconds = np.array(list(state.seconds.values()))
            self._duration = DurationModel(where, seconds, self.features.priors, self.features.widths)

    def forecast(self, points: np.ndarray) -> Forecast:
        return Forecast(self.posterior, self.features(points))

    def chance_of_running(self, forecast: Forecast) -> np.ndarray:
        failing = self._failure_rate + self._failure_weights @ forecast.basis[: len(self._failure_weights)]
        return ndtr((0.4 - failing.astype(float)) / 0.15)

    def acquisition(self, forecast: Forecast, incumbent: float) -> np.ndarray:
        """The expected improvement on the incumbent, where a failure improves nothing."""
        improvement = expected_improvement(forecast.mean - incumbent - self._margin, deviation_of(forecast))
        if self._duration:
            improvement /= self._duration(forecast.x) ** THRIFT
        return improvement * self.chance_of_running(forecast)

    # The released names.
    promise = acquisition
    outlook = property(lambda self: self.features)
    target = property(lambda self: self.transform)

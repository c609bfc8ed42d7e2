"""Predicts how long a trial will take to build and measure, so that cheap information comes first."""

from collections.abc import Sequence

import numpy as np

from tuner.surrogate.features import Prior

NOISE = 0.05
"""Variance of the logarithm of a duration, around the model."""
_WIDEST = 2.0
"""A prediction stays within this of the mean, in natural logarithms. Few results can give steep slopes."""


class DurationModel:
    """Bayesian linear regression of the logarithm. A compiler's work grows with a product of sizes."""

    def __init__(
        self, x: np.ndarray, seconds: np.ndarray, priors: Sequence[Prior], widths: Sequence[int]
    ) -> None:
        variance = np.repeat([prior.trend for prior in priors], widths)
        x, logs = x.astype(float), np.log(seconds)
        self._centre = x.mean(axis=0)
        x = x - self._centre
        weights = np.linalg.solve((x * variance) @ x.T + NOISE * np.eye(len(x)), logs - logs.mean())
        self._slope = variance * (weights @ x)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """As a multiple of the usual trial's."""
        return np.exp(np.clip((x - self._centre) @ self._slope, -_WIDEST, _WIDEST))

"""Gaussian-process regression: a squared-exponential kernel plus a linear one, scaled per column group.

Whatever is factorised is in double precision. Forecasts, which are the bulk of the work, are in single.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from tuner.surrogate.features import Prior

AMPLITUDE = 1.0
NOISE = 0.01
JITTER = 1e-3
SPREAD = 1.0
"""Standard deviation of the prior on the logarithm of each scale."""
SHARED_SPREAD = 1.2
"""The same for a further factor on all scales of one parameter."""
FIT_STEPS = 8
FIT_POINTS = 128
_FARTHEST = 40
"""Beyond this squared distance, single precision would go subnormal, which is many times slower."""


@dataclass(frozen=True)
class Kernel:
    relevance: np.ndarray
    trend: np.ndarray
    slope: np.ndarray
    amplitude: float
    noise: float

    def __call__(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Quickest when `a` is the shorter."""
        return self.nonlinear(a, b) + self.linear(a, b)

    def nonlinear(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        relevance = self.relevance.astype(a.dtype)
        exponent = (a * (2 * relevance)) @ b.T
        exponent -= ((a * a) @ relevance)[:, None]
        exponent -= (b * b) @ relevance
        return self.amplitude * np.exp(np.clip(exponent, -_FARTHEST, 0, out=exponent), out=exponent)

    def linear(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return (a * self.trend.astype(a.dtype)) @ b.T + 1

    def variance(self, x: np.ndarray) -> np.ndarray:
        return self.amplitude + (x * x) @ self.trend.astype(x.dtype) + 1

    def mean(self, x: np.ndarray) -> np.ndarray:
        return x @ self.slope.astype(x.dtype)


class Evidence:
    """The negative log posterior of the kernel's scales, under log-normal priors."""

    def __init__(self, x: np.ndarray, y: np.ndarray, priors: Sequence[Prior], widths: Sequence[int]) -> None:
        self._groups = len(priors)
        self._group = np.repeat(np.arange(self._groups), widths)
        self._typical = np.array(
            [*(p.relevance for p in priors), *(p.trend for p in priors), AMPLITUDE, NOISE]
        )
        axes = sorted({p.axis for p in priors if p.axis is not None})
        shared = np.array([[p.axis == axis for axis in axes] for p in priors], float).reshape(
            len(priors), len(axes)
        )
        shared = np.vstack([shared, shared, np.zeros((2, len(axes)))])
        self._mixing = np.hstack([SPREAD * np.eye(len(shared)), SHARED_SPREAD * shared])
        self.unknowns = self._mixing.shape[1]
        self._slope = np.array([p.slope for p in priors])[self._group]
        self._x = x.astype(float)
        self._residual = y - self._x @ self._slope

    def kernel(self, z: np.ndarray) -> Kernel:
        """`z` holds the unknowns, each of which has a standard normal prior."""
        scales = self._typical * np.exp(np.clip(self._mixing @ z, -12, 8))
        relevance, trend = scales[self._group], scales[self._groups + self._group]
        return Kernel(relevance, trend, self._slope, float(scales[-2]), float(scales[-1]))

    def loss(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        """The negative log posterior, and its gradient."""
        kernel, x = self.kernel(z), self._x
        nonlinear = kernel.nonlinear(x, x)
        whiten = _whitener(nonlinear + kernel.linear(x, x), kernel.noise)
        precision = whiten.T @ whiten
        weights = precision @ self._residual
        outer = precision - np.outer(weights, weights)
        pull = outer * nonlinear
        by_relevance = kernel.relevance * ((x * (pull @ x)).sum(axis=0) - pull.sum(axis=1) @ (x * x))
        by_trend = kernel.trend * (x * (outer @ x)).sum(axis=0) / 2
        gradient = np.concatenate(
            [
                np.bincount(self._group, by_relevance, self._groups),
                np.bincount(self._group, by_trend, self._groups),
                [pull.sum() / 2, kernel.noise * outer.trace() / 2],
            ]
        )
        return (self._residual @ weights + z @ z) / 2 - np.log(
            whiten.diagonal()
        ).sum(), gradient @ self._mixing + z


def fit_kernel(x: np.ndarray, y: np.ndarray, priors: Sequence[Prior], widths: Sequence[int]) -> Kernel:
    """An approximate maximum a posteriori fit of the kernel's scales.

    A few steps of resilient propagation are accurate enough for the search. scipy's optimisers take longer
    to import than a whole short study spends in this function.
    """
    rows = np.linspace(0, len(y) - 1, min(len(y), FIT_POINTS)).astype(int)
    evidence = Evidence(x[rows], y[rows], priors, widths)
    z = best = previous = np.zeros(evidence.unknowns)
    step, lowest = np.full(len(z), 0.5), np.inf
    for _ in range(FIT_STEPS if len(y) >= 4 else 0):
        loss, gradient = evidence.loss(z)
        if loss < lowest:
            best, lowest = z, loss
        step = step * np.where(gradient * previous < 0, 0.5, 1.2)
        z, previous = z - step * np.clip(gradient, -1, 1), gradient
    return evidence.kernel(best)


class Posterior:
    def __init__(self, kernel: Kernel, x: np.ndarray, y: np.ndarray) -> None:
        """Rows of `x` past the length of `y` count as measured, and as having come out as predicted."""
        self.kernel, self.x = kernel, x
        exact = x.astype(float)
        whiten = _whitener(kernel(exact, exact), kernel.noise)
        self._known = whiten[: len(y), : len(y)]
        self._y = y
        whitened = self._known @ (y - kernel.mean(exact[: len(y)]))
        self._weights = self._known.T @ whitened
        self.whiten = whiten.astype(np.float32)
        self.whitened = np.concatenate([whitened, np.zeros(len(x) - len(y))], dtype=np.float32)

    def mean(self, x: np.ndarray) -> np.ndarray:
        known, weights = self.x[: len(self._y)], self._weights.astype(np.float32)
        slope = self.kernel.slope + self.kernel.trend * (self._weights @ known)
        return weights @ self.kernel.nonlinear(known, x) + x @ slope.astype(np.float32) + weights.sum()

    def denoised(self) -> np.ndarray:
        """The mean at the measured points."""
        return self._y - (self.kernel.noise + JITTER) * self._weights

    def held_out(self) -> np.ndarray:
        """The leave-one-out prediction of each measurement."""
        return self._y - self._weights / (self._known**2).sum(axis=0)


class Forecast:
    """A posterior at fixed points, which can be told that some of them are going to be measured."""

    def __init__(self, posterior: Posterior, x: np.ndarray) -> None:
        self._kernel, self.x = posterior.kernel, x
        self.basis = posterior.whiten @ self._kernel(posterior.x, x)
        self.mean = self._kernel.mean(x) + posterior.whitened @ self.basis
        self.variance = self._kernel.variance(x) - np.einsum("ij,ij->j", self.basis, self.basis)

    def assume_measured(self, index: int) -> None:
        covariance = self._kernel(self.x[[index]], self.x)[0] - self.basis[:, index] @ self.basis
        row = covariance / (max(float(self.variance[index]), 0) + self._kernel.noise + JITTER) ** 0.5
        self.basis = np.vstack([self.basis, row])
        self.variance = self.variance - row * row

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """`count` samples from the posterior, one in each row."""
        x, basis = self.x.astype(float), self.basis.astype(float)
        variances, axes = np.linalg.eigh(self._kernel(x, x) - basis.T @ basis)
        return self.mean + rng.standard_normal((count, len(x))) @ (axes * np.sqrt(np.maximum(variances, 0))).T


def _whitener(covariance: np.ndarray, noise: float) -> np.ndarray:
    """The inverse of the Cholesky factor."""
    if not len(covariance):
        return covariance
    covariance.flat[:: len(covariance) + 1] += noise + JITTER
    return lapack.dtrtri(np.linalg.cholesky(covariance), lower=1)[0]

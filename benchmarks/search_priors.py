"""The search's priors, chosen again from neutral values on some kernels, so that another can judge them."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from unittest import mock

import numpy as np

from tuner.formats.recording import Recording
from tuner.surrogate import features
from tuner.surrogate.features import SAMPLE, Encoding, Prior, SizePriors
from tuner.surrogate.gaussian_process import Evidence
from tuner.surrogate.output_transform import OutputTransform

SINGLE = [name for name, value in vars(features).items() if isinstance(value, Prior)]
TRIPLE = [name for name, value in vars(features).items() if isinstance(value, SizePriors)]
COUNT = len(SINGLE) + 3 * len(TRIPLE)
NEUTRAL = np.tile([np.log(0.1), np.log(0.05), 0.0], (COUNT, 1))
"""A row for each prior: the logarithms of its relevance and its trend, and its slope."""
SPREAD = np.array([1.0, 1.0, 0.25])
"""How far a prior is expected to lie from neutral."""
DRAWS, POINTS, STEPS = 8, 64, 60
TILT = 0.6
"""A result is drawn with a chance that falls as this power of its rank: a search measures mostly the fast."""


def using(rows: np.ndarray) -> AbstractContextManager:
    """A space keeps the features that it was first searched with, so use it on new spaces."""
    priors = (Prior(*np.exp(row[:2]).tolist(), float(row[2])) for row in rows)
    named = {name: next(priors) for name in SINGLE}
    named |= {name: SizePriors(next(priors), next(priors), next(priors)) for name in TRIPLE}
    return mock.patch.multiple(features, **named)


@dataclass
class Draw:
    """Some results of one recording."""

    x: np.ndarray
    y: np.ndarray
    kinds: list[int]
    """For each group of columns, the row of its prior."""
    widths: list[int]
    weight: float

    def gradient(self, rows: np.ndarray) -> np.ndarray:
        """Of the negative log likelihood."""
        priors = [Prior(*np.exp(rows[kind, :2]), rows[kind, 2]) for kind in self.kinds]
        evidence = Evidence(self.x, self.y, priors, self.widths)
        z = np.zeros(evidence.unknowns)
        kernel, by_scale = evidence.kernel(z), evidence.loss(z)[1][:-2].reshape(2, -1)
        covariance = kernel(self.x, self.x) + kernel.noise * np.eye(len(self.x))
        by_slope = -self.x.T @ np.linalg.solve(covariance, self.y - kernel.mean(self.x))
        sums = [np.bincount(self.kinds, each, COUNT) for each in by_scale]
        sums.append(np.bincount(np.repeat(self.kinds, self.widths), by_slope, COUNT))
        return self.weight * np.column_stack(sums)


def _draws(recording: Recording, weight: float, rng: np.random.Generator) -> Iterator[Draw]:
    # Each prior's slope is its row, which tells the groups apart.
    with using(np.column_stack([NEUTRAL[:, :2], np.arange(COUNT)])):
        encoding = Encoding(recording.space.values, recording.space.sample(rng, SAMPLE))
    kinds = [int(prior.slope) for prior in encoding.priors]
    ran = {point: result.time_ms for point, result in recording.results.items() if result.time_ms}
    points, times = np.array(list(ran)), np.array(list(ran.values()))
    chance = (np.argsort(np.argsort(times)) + 1.0) ** -TILT
    for _ in range(DRAWS):
        rows = rng.choice(len(points), min(POINTS, len(points)), replace=False, p=chance / chance.sum())
        x, y = encoding(points[rows]).astype(float), OutputTransform(times[rows]).values
        yield Draw(x, y, kinds, encoding.widths, weight / DRAWS)


def fit(recordings: Mapping[str, Recording]) -> np.ndarray:
    """Empirical Bayes, in which every kernel counts the same, on however many devices it was recorded."""
    rng, devices = np.random.default_rng(0), Counter(name.split("__")[0] for name in recordings)
    draws = [
        draw
        for name, recording in recordings.items()
        for draw in _draws(recording, 1 / devices[name.split("__")[0]], rng)
    ]
    rows, step, previous = NEUTRAL.copy(), 0.1 * SPREAD, 0 * NEUTRAL
    for _ in range(STEPS):
        gradient = sum(draw.gradient(rows) for draw in draws) + (rows - NEUTRAL) / SPREAD**2
        step = step * np.where(gradient * previous < 0, 0.5, 1.1)
        rows, previous = rows - step * np.sign(gradient), gradient
    return rows

"""Where a kernel's cost steps up or down, in a series over commits or dates."""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from .noise import DEVIATION_PER_MAD

LEAST_STEP = 0.03
DEVIATIONS = 4
ASSUMED_NOISE = 0.025
"""Between runs at different times, until a series is long enough to show its own."""
LONE_STEP = 1.5
"""A single point this far off is a step, if something changed there."""
_FEWEST_FOR_NOISE = 10
_LEAST_NOISE = 0.0125
_REMEMBERED = 5
_CONFIRMING = 2


class Reading(NamedTuple):
    cost: float
    changed: bool
    """Whether anything that could explain a step differs from the reading before."""
    noise: float | None = None
    """Its relative standard error, if it was timed in turns with its neighbours' base."""


class Step(NamedTuple):
    position: int
    """Of the first reading at the new level."""
    before: float
    after: float


def find_steps(readings: Sequence[Reading]) -> list[Step]:
    """A step leaves the recent level by more than the noise, and the readings after it stay there."""
    logs = [math.log(each.cost) for each in readings]
    usual = _noise([log for log, each in zip(logs, readings, strict=True) if each.noise is None])
    steps, start = [], 0
    for position in range(1, len(logs)):
        level = median(logs[max(start, position - _REMEMBERED) : position])
        pair = [usual if each.noise is None else each.noise for each in readings[position - 1 : position + 1]]
        limit = max(LEAST_STEP, DEVIATIONS * max(pair))
        ahead = logs[position : position + 1 + _CONFIRMING]
        direction, changed = math.copysign(1, ahead[0] - level), readings[position].changed
        stays = all((each - level) * direction > limit for each in ahead)
        lone = changed and abs(ahead[0] - level) > max(limit, math.log(LONE_STEP))
        if lone or (stays and (changed or len(ahead) > _CONFIRMING)):
            steps.append(Step(position, math.exp(level), readings[position].cost))
            start = position
    return steps


def _noise(logs: Sequence[float]) -> float:
    """From the median gap between neighbours, which a few steps do not move."""
    if len(logs) < _FEWEST_FOR_NOISE:
        return ASSUMED_NOISE
    return max(_LEAST_NOISE, DEVIATION_PER_MAD / math.sqrt(2) * median(abs(b - a) for a, b in pairwise(logs)))

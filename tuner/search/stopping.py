"""When more trials are unlikely to find anything better."""

from collections.abc import Sequence

from tuner.search.base import Observation

FEWEST_TRIALS_TO_STOP = 24
"""With fewer, a model that expects no gain has probably not found the good region yet."""
MOST_PATIENCE = 80
"""Trials in a row that must bring no gain, at a threshold of 1% or less. A higher one needs fewer."""


def settled(history: Sequence[Observation], expected_gain: float | None, threshold: float) -> bool:
    """The model cannot foresee an isolated optimum, so the latest results must bear it out."""
    if len(history) < FEWEST_TRIALS_TO_STOP or expected_gain is None or expected_gain >= threshold:
        return False
    patience = round(MOST_PATIENCE * min(0.01 / threshold, 1))
    costs = [seen.cost or float("inf") for seen in history]
    return len(costs) > patience and min(costs[: len(costs) - patience]) < (1 + threshold) * min(costs)

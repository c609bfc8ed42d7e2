"""How far one measurement can be trusted to rank a configuration. All spreads are of logarithms."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

FEWEST_SAMPLES = 5
DEVIATION_PER_MAD = 1.4826


def scatter(measurements: Iterable[Sequence[float]]) -> float:
    """The usual standard deviation among one measurement's samples. Outliers do not count."""
    logs = [np.log(samples) for samples in measurements if len(samples) >= FEWEST_SAMPLES]
    deviations = [np.median(np.abs(each - np.median(each))) for each in logs]
    return DEVIATION_PER_MAD * float(np.median(deviations)) if logs else 0.0


def disagreement(groups: Iterable[Sequence[tuple[float, float]]]) -> float:
    """The standard deviation between two timings of one thing. A group may be off by a common factor."""
    ratios = [np.log([first / second for first, second in pairs]) for pairs in groups if len(pairs) > 1]
    freedom = sum(len(each) - 1 for each in ratios)
    return float(np.sqrt(sum(len(each) * each.var() for each in ratios) / freedom)) if freedom else 0.0


def is_whole(rounds: Sequence[Sequence[float]], entrants: int) -> bool:
    """Whether each entrant has a row, and all rows have the same number of samples."""
    return len(rounds) == entrants and len({len(each) for each in rounds}) == 1 and bool(rounds[0])


def levelled(rounds: Sequence[Sequence[float]]) -> list[float]:
    """Each row's median, once the columns are at a common level. A slow moment then counts against nobody."""
    logs = np.log(rounds)
    levels = np.median(logs - np.median(logs, axis=1, keepdims=True), axis=0)
    return np.median(np.exp(logs - levels), axis=1).tolist()


def pooled(comparisons: Sequence[Mapping[int, float]]) -> dict[int, float]:
    """Each entrant's time at a usual moment, from all the comparisons that it was in.

    A comparison may be off by a common factor, which least squares finds from the entrants that it shares.
    Give only a few: if entrants are shared for having done well, their luck adds up along the chain.
    """
    logs: dict[int, dict[int, float]] = {}
    for position, times in enumerate(comparisons):
        for entrant, time in times.items():
            logs.setdefault(entrant, {})[position] = np.log(time)
    # The small diagonal leaves a comparison that shares no entrant as it is.
    normal, right = 1e-9 * np.eye(len(comparisons)), np.zeros(len(comparisons))
    for each in logs.values():
        positions, values = list(each), np.array(list(each.values()))
        normal[np.ix_(positions, positions)] += np.eye(len(each)) - 1 / len(each)
        right[positions] += values - values.mean()
    levels = np.linalg.solve(normal, right)
    levels -= np.median(levels)
    return {
        entrant: float(np.exp(np.mean([value - levels[position] for position, value in each.items()])))
        for entrant, each in logs.items()
    }

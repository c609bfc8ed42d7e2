"""Whether a version of a kernel is faster or slower than the base. `docs/comparing.md` gives the rules."""

from collections.abc import Sequence
from dataclasses import astuple
from statistics import geometric_mean
from typing import NamedTuple

CONFIDENCE = 0.99
MARGIN = 0.02
"""Two builds of equal code can differ by this much, through the placement of their instructions alone."""
LOOKS = 3
"""How often a case may be sampled, each time afresh and for longer, until it is settled."""
FAR_BEHIND = 3
"""In a ranking, a version that takes this many times as long as the base is not timed again."""
FAR_BEHIND_IF_BRIEF = 10
"""The same for a launch below `BRIEF_MS`. A busy host can triple a few of those, and more cost little."""
BRIEF_MS = 3.0


class Interval(NamedTuple):
    """A speed-up: the base's cost over the version's."""

    estimate: float
    low: float
    high: float


def speedup(base: Sequence[float], version: Sequence[float], cases: int) -> Interval:
    """From costs taken in the same rounds. The intervals of all `cases` hold together, over all looks."""
    # Imported here: it needs scipy, which the web process and the commands can do without.
    from .verdict import paired_speedup

    return Interval(*astuple(paired_speedup(base, version, (1 - CONFIDENCE) / (cases * LOOKS))))


def verdict(interval: Interval, threshold: float | None = None) -> str:
    """`faster` or `slower` only if the whole interval lies beyond the margin. Noise alone gives a `tie`."""
    if slower_by(interval, _margin(threshold)):
        return "slower"
    return "faster" if interval.low > 1 + MARGIN else "tie"


def slower_by(interval: Interval, share: float) -> bool:
    """Whether it certainly takes more than `1 + share` times as long."""
    return interval.high < 1 / (1 + share)


def settled(interval: Interval, threshold: float | None = None) -> bool:
    """Whether more samples could change neither the verdict nor the side of the threshold."""
    limits = [1 + MARGIN, 1 / (1 + _margin(threshold)), 1 / (1 + (threshold or MARGIN))]
    return not any(interval.low <= limit <= interval.high for limit in limits)


def may_hide_slowdown(interval: Interval, threshold: float | None = None) -> bool:
    """Whether it neither shows nor rules out a slowdown that matters: the threshold, or else 5%."""
    share = 0.05 if threshold is None else max(threshold, _margin(threshold))
    shown = verdict(interval) == "slower" if threshold is None else slower_by(interval, share)
    return not shown and interval.low < 1 / (1 + share)


def far_behind(ratio: float, time_ms: float | None) -> bool:
    """Whether a few launches, at `ratio` times the base's cost, rule a version out of a ranking."""
    return ratio > (FAR_BEHIND_IF_BRIEF if time_ms and time_ms < BRIEF_MS else FAR_BEHIND)


def overall(sizes: Sequence[Interval], threshold: float | None = None) -> Interval:
    """One figure for several sizes: the worst that is slower, or else their geometric mean.

    A gain at one size therefore never hides a loss at another.
    """
    if slower := [each for each in sizes if verdict(each, threshold) == "slower"]:
        return min(slower, key=lambda each: each.high)
    return Interval(*map(geometric_mean, zip(*sizes, strict=True))) if len(sizes) > 1 else sizes[0]


def _margin(threshold: float | None) -> float:
    return min(MARGIN, threshold or MARGIN)

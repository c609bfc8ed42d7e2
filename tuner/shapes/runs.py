"""A run: a few configurations, checked and timed in turns on one shape."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from tuner.space import Point

SEARCH, REFERENCE, CHECK = "search", "reference", "check"
"""The stages. Only `SEARCH` decides the variants and the tree, and it never sees a held-out shape."""

UNSAFE = ("wrong_result", "crashed")


@dataclass(frozen=True)
class Run:
    stage: str
    shape: int
    points: list[Point]
    costs: dict[Point, float] = field(default_factory=dict)
    """Of those that ran correctly. Only costs from one run can be compared: a device's speed drifts."""
    failures: dict[Point, str] = field(default_factory=dict)
    """By point, its outcome."""
    broken: bool = False
    """The shape cannot be run at all, as when its baseline fails."""


def unsafe(runs: Iterable[Run]) -> set[Point]:
    """What was wrong or crashed on one shape may do so on shapes that nobody has listed."""
    return {point for run in runs if not run.broken for point, why in run.failures.items() if why in UNSAFE}

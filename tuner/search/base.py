"""What every search strategy is given, and what it answers."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from tuner.goal import Costs, Goal
from tuner.space import Point, Space, Value


@dataclass(frozen=True)
class Observation:
    point: Point
    cost: float | None
    """Positive, and lower is better. None if the kernel failed."""
    costs: Costs = ()
    """Under a goal, the cost of each of its metrics. `cost` is then `Goal.overall`."""

    @classmethod
    def of(cls, point: Point, goal: Goal, costs: Costs | None) -> "Observation":
        return cls(point, goal.overall(costs), costs) if costs else cls(point, None)


@dataclass(frozen=True)
class RelatedStudy:
    """Results from another device, size or version of the problem. Its parameters may differ from ours."""

    configs: Sequence[Mapping[str, Value]]
    costs: Sequence[float | None]


@dataclass(frozen=True)
class SearchState:
    space: Space
    history: Sequence[Observation] = ()
    """In the order in which the results arrived."""
    pending: Collection[Point] = ()
    seed: int = 0
    related: Sequence[RelatedStudy] = ()
    excluded: Collection[Point] = ()
    """Points that the infrastructure could not measure. They are neither proposed nor learnt from."""
    goal: Goal | None = None
    """Given where there is more to seek than the lowest `cost`."""
    seconds: Mapping[Point, float] = field(default_factory=dict)
    """What recent trials took of the fleet's time: the build over the build slots, plus the measurement
    over the devices."""


@dataclass(frozen=True)
class Proposal:
    point: Point
    predicted_cost: float | None = None


@dataclass(frozen=True)
class Insight:
    """The cost model's summary of a study."""

    importance: dict[str, float] = field(default_factory=dict)
    """Each parameter's share of the predicted variation. The shares add up to 1."""
    expected_gain: float | None = None
    """How much faster than the best so far the best configuration is expected to be; 0.03 is 3%."""


class Strategy(Protocol):
    def propose(self, state: SearchState, count: int) -> list[Proposal]:
        """Distinct, legal, untried points; fewer than `count` only when the space has run out.

        The answer depends on the arguments alone, so any worker can continue any study.
        """

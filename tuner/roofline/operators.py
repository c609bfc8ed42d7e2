"""A whole program on one roofline: which of its operators is worth the work."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from tuner.errors import InputError

from .position import Position, place
from .roof import Roof
from .tensor import with_peak


@dataclass(frozen=True)
class Operator:
    name: str
    flops: float
    bytes: float
    seconds: float
    """FLOPs, bytes and seconds are those of one call."""
    precision: str = "float32"
    calls: int = 1
    roof: Roof | None = None
    """Its own, if it is known on how many threads it ran."""
    cached_bytes: float | None = None
    """Its working set, if it was timed with its data in the caches."""

    @property
    def total_seconds(self) -> float:
        return self.seconds * self.calls


@dataclass(frozen=True)
class RankedOperator:
    operator: Operator
    position: Position
    saving_seconds: float
    """Over all its calls, if it ran at the roof."""
    saving_share: float
    """The saving as a share of the whole program's time."""


def rank_operators(operators: Iterable[Operator], roof: Roof) -> list[RankedOperator]:
    """Largest saving first. Bytes count as DRAM traffic by default: operators evict each other's data."""
    operators = list(operators)
    total_seconds = sum(operator.total_seconds for operator in operators)
    ranked = []
    for operator in operators:
        own, derived = with_peak(operator.roof or roof, operator.precision)
        if derived:
            operator = replace(operator, roof=own)
        try:
            position = place(
                flops=operator.flops,
                bytes=operator.bytes,
                working_set_bytes=operator.cached_bytes or operator.bytes,
                seconds=operator.seconds,
                precision=operator.precision,
                roof=own,
                cold=not operator.cached_bytes,
            )
        except InputError as error:
            raise InputError(f"operator {operator.name!r}: {error}") from None
        saving = max(0.0, operator.seconds - position.attainable_seconds) * operator.calls
        ranked.append(RankedOperator(operator, position, saving, saving / total_seconds))
    return sorted(ranked, key=lambda entry: entry.saving_seconds, reverse=True)

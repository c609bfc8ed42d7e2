"""Which cases are timed next and for how long, and what their samples say."""

from collections.abc import Iterator, Sequence
from statistics import median

from tuner.errors import InputError
from tuner.statistics import comparison as statistics

from .. import verdicts
from ..models import Batch, Case, Comparison

MOST_IN_A_BATCH = 15
"""Beside the base. The protocol allows no more."""
SECONDS_EACH = (0.25, 0.7, 2.0)
"""By look, for each version in a batch."""
RANKING_SECONDS_EACH = (0.06, 0.2, 0.5)
FEWEST_ROUNDS = (10, 20, 40)
MOST_ROUNDS = (200, 500, 1_000)
SLOW_ROUND_SECONDS = 5.0
"""If a round takes longer, later looks need no more rounds than the first."""


def due(comparison: Comparison, base: Case, others: Sequence[Case]) -> Iterator[list[Case]]:
    """The next batches at one size. `others` are the cases that have not failed."""
    if not comparison.ranking:
        wanted = [case for case in others if _unsettled(comparison, case)]
    else:
        others = _within_reach(comparison, base, others)
        wanted = [case for case in others if not case.looks] or _contenders(comparison, others)
    for look in sorted({case.looks for case in wanted}):
        same = [case for case in wanted if case.looks == look]
        yield from (same[start : start + MOST_IN_A_BATCH] for start in range(0, len(same), MOST_IN_A_BATCH))


def effort(comparison: Comparison, batch: Sequence[Case]) -> tuple[range, float]:
    """The rounds and the seconds for these cases' next look."""
    look = batch[0].looks
    slow = look and sum(case.seconds / case.rounds for case in batch) > SLOW_ROUND_SECONDS
    seconds = (RANKING_SECONDS_EACH if comparison.ranking else SECONDS_EACH)[look] * (len(batch) + 1)
    return range(FEWEST_ROUNDS[0 if slow else look], MOST_ROUNDS[look]), seconds


def judge(comparison: Comparison, batch: Batch, family: int) -> None:
    """Each look replaces the last. `family` counts the cases whose intervals hold together."""
    samples, cost = batch.samples, comparison.objective.cost
    if len(samples) != len(batch.case_ids) or {*map(len, samples)} != {
        max(len(samples[0]), FEWEST_ROUNDS[0])
    }:
        raise InputError("a host sent too few samples")
    base_costs, found = list(map(cost, samples[0])), Case.objects.in_bulk(batch.case_ids)
    total = sum(cost(median(each)) for each in samples)
    for case_id, own in zip(batch.case_ids, samples, strict=True):
        case = found[case_id]
        case.value, case.base_value, case.rounds = median(own), median(samples[0]), len(own)
        case.disturbances, case.device_id = batch.disturbances, batch.device_id
        case.seconds += batch.seconds * cost(median(own)) / total
        if own is not samples[0]:
            case.speedup = tuple(statistics.speedup(base_costs, list(map(cost, own)), family))
            # On a busy host, two medians can disagree with the ratio within the rounds, which is the truth.
            case.value = comparison.objective.value(cost(case.base_value) / case.speedup[0])
            case.looks += 1
        case.save()
    comparison.warnings += [text for text in batch.warnings if text not in comparison.warnings]
    comparison.save(update_fields=["warnings"])
    batch.delete()


def _unsettled(comparison: Comparison, case: Case) -> bool:
    if not case.interval:
        return True
    return case.looks < statistics.LOOKS and not statistics.settled(case.interval, comparison.threshold)


def _within_reach(comparison: Comparison, base: Case, others: Sequence[Case]) -> list[Case]:
    """The best one always is, so that a ranking's answer has an interval."""
    ratios = [verdicts.far_behind_by(comparison, case, base) for case in others]
    return [case for case, ratio in zip(others, ratios, strict=True) if ratio == min(ratios) or case.looks]


def _contenders(comparison: Comparison, others: Sequence[Case]) -> list[Case]:
    """Of those that took the latest look, the ones that may still be the fastest. They share one batch."""
    latest = max((case.looks for case in others), default=statistics.LOOKS)
    if latest == statistics.LOOKS:
        return []
    left = sorted((case for case in others if case.looks == latest), key=lambda case: -case.speedup[0])
    contenders = [case for case in left if case.speedup[2] >= left[0].speedup[1]][:MOST_IN_A_BATCH]
    return contenders if contenders[1:] or _unsettled(comparison, contenders[0]) else []

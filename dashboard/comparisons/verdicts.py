"""Where each version stands, from its cases at all sizes."""

from collections import defaultdict
from dataclasses import dataclass

from tuner.statistics import comparison as statistics
from tuner.statistics.comparison import Interval

from .models import Case, Comparison, Version

FASTER, TIE, SLOWER, WRONG = "faster", "tie", "slower", "wrong"


@dataclass(frozen=True)
class Result:
    """A case beside the base's at the same size."""

    case: Case
    base: Case
    verdict: str
    """Empty until it is known."""
    speedup: float | None


@dataclass(frozen=True)
class Standing:
    version: Version
    results: list[Result]
    verdict: str
    speedup: float | None = None
    interval: Interval | None = None
    """None if it is wrong, or was too far behind to be worth timing beside the base."""
    fails: bool = False
    """It is wrong, or certainly slower than the threshold allows."""
    before: "Standing | None" = None
    """How it stood before it was retuned."""


def standings(comparison: Comparison) -> list[Standing]:
    """Of all versions but the base: best first in a ranking, and otherwise as they were given."""
    cases = list(comparison.cases.defer("template", "candidate"))
    bases = {(case.retuned, case.size): case for case in cases if case.version.is_base}
    results: dict[tuple[int, bool], list[Result]] = defaultdict(list)
    for case in cases:
        results[case.version_id, case.retuned].append(
            _result(comparison, case, bases[case.retuned, case.size])
        )
    found = []
    for version in comparison.versions.exclude(number=Version.BASE).defer("text"):
        standing = _standing(comparison, version, results[version.id, False])
        retuned = results[version.id, True]
        if any(each.verdict for each in retuned):
            standing = _standing(comparison, version, retuned, standing)
        found.append(standing)
    return sorted(found, key=_rank) if comparison.ranking else found


def deciding(comparison: Comparison, found: list[Standing]) -> Standing:
    """The version whose verdict is the comparison's: the best of a ranking, and otherwise the worst."""
    if comparison.ranking:
        return found[0]
    order = (WRONG, SLOWER, "", TIE, FASTER)
    return min(found, key=lambda each: (order.index(each.verdict), not each.fails, each.speedup or 0))


def far_behind_by(comparison: Comparison, case: Case, base: Case) -> float:
    """Its cost over the base's, if a ranking's first few launches rule it out. Otherwise 0."""
    if not (case.screened_value and base.screened_value):
        return 0
    objective = comparison.objective
    ratio = objective.cost_ratio(case.screened_value, base.screened_value)
    return ratio if statistics.far_behind(ratio, case.screened_value if objective.is_time else None) else 0


def _rank(standing: Standing) -> tuple[object, ...]:
    """Those that were retuned had another base to beat, and so are ranked among themselves."""
    return standing.verdict == WRONG, not standing.before, not standing.interval, -(standing.speedup or 0)


def _result(comparison: Comparison, case: Case, base: Case) -> Result:
    if case.outcome:
        return Result(case, base, WRONG, None)
    if interval := case.interval:
        return Result(case, base, statistics.verdict(interval, comparison.threshold), interval.estimate)
    if ratio := far_behind_by(comparison, case, base):
        return Result(case, base, SLOWER, 1 / ratio)
    return Result(case, base, "", None)


def _standing(
    comparison: Comparison, version: Version, results: list[Result], before: Standing | None = None
) -> Standing:
    threshold = comparison.threshold
    if version.refusal or any(each.verdict == WRONG for each in results):
        return Standing(version, results, WRONG, fails=True, before=before)
    if not all(each.verdict for each in results):
        return Standing(version, results, "", before=before)
    if behind := [each.speedup or 0 for each in results if not each.case.interval]:
        fails = threshold is not None and min(behind) < 1 / (1 + threshold)
        return Standing(version, results, SLOWER, min(behind), None, fails, before)
    intervals = [Interval(*each.case.speedup) for each in results]
    interval = statistics.overall(intervals, threshold)
    verdict = statistics.verdict(interval, threshold)
    fails = threshold is not None and verdict == SLOWER and statistics.slower_by(interval, threshold)
    return Standing(version, results, verdict, interval.estimate, interval, fails, before)

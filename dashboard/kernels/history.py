"""A kernel's best result on each device, over commits and dates, from its studies and comparisons."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import pairwise
from typing import Any

from django.db.models import Count, Max, QuerySet

from dashboard.accounts.models import User
from dashboard.common import units
from dashboard.comparisons.models import Case, Comparison, Version
from dashboard.fleet.models import Pool
from dashboard.studies.core import main_line, provenance
from dashboard.studies.core.provenance import Provenance
from dashboard.studies.models import BULKY, Study
from dashboard.work.kinds import State
from tuner.objective import Objective
from tuner.problem.backends import RECORDED
from tuner.statistics.steps import Reading, find_steps

MOST_ROWS = 5_000
"""Of studies, and of comparisons' cases. The newest count."""


@dataclass(frozen=True)
class Point:
    value: float
    config: dict[str, Any]
    provenance: Provenance
    measured_at: datetime
    origin: str
    """`study`, `comparison` or `watch`."""
    work: Study | Comparison
    sources: Study | Version
    noise: float | None = None

    @property
    def state(self) -> tuple[object, ...]:
        """Equal for the same code on the same software."""
        known = self.provenance
        return known.get("commit"), known.get("source_digest"), *sorted(provenance.software(known).items())

    @property
    def place(self) -> tuple[float, int, datetime]:
        """In the order of commits. What has none stands at its own date."""
        committed = self.provenance.get("committed_at") or self.measured_at.timestamp()
        return committed, self.provenance.get("depth", 0), self.measured_at


@dataclass(frozen=True)
class Step:
    before: Point
    after: Point
    speedup: float
    changes: list[str]

    @property
    def word(self) -> str:
        return "slower" if self.speedup < 1 else "faster"

    @property
    def factor(self) -> float:
        return max(self.speedup, 1 / self.speedup)

    @property
    def cause(self) -> str:
        return "; ".join(self.changes) or "nothing that is recorded changed"


@dataclass
class Series:
    device: str
    sizes: dict[str, Any]
    objective: Objective
    points: list[Point] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)


def measured_studies() -> QuerySet[Study]:
    found = Study.objects.included().not_imported().exclude(backend__in=RECORDED)
    return found.filter(winner__isnull=False, winner_value__isnull=False)


def kernels(user: User, only: str = "") -> list[dict[str, Any]]:
    """Each name with its counts, the most recently measured first."""
    pools = Pool.objects.visible_to(user)
    rows: dict[str, dict[str, Any]] = {}
    finished = Comparison.objects.filter(state=State.FINISHED)
    for noun, found in ("studies", measured_studies()), ("comparisons", finished):
        found = found.filter(pool__in=pools, **{"name": only} if only else {})
        for name, count, last in found.values_list("name").annotate(Count("id"), Max("created_at")):
            row = rows.setdefault(name, {"name": name, "studies": 0, "comparisons": 0, "measured_at": last})
            row |= {noun: count, "measured_at": max(last, row["measured_at"])}
    return sorted(rows.values(), key=lambda row: row["measured_at"], reverse=True)


def series_of(user: User, name: str) -> list[Series]:
    """One for each device model and size. Only the main line counts."""
    pools = Pool.objects.visible_to(user)
    found: dict[tuple[object, ...], Series] = {}

    def series(work: Study | Comparison, sizes: dict[str, Any]) -> Series:
        key = work.device_model, tuple(sorted(sizes.items())), work.objective
        return found.setdefault(key, Series(work.device_model, sizes, work.objective))

    studies = measured_studies().filter(name=name, pool__in=pools).select_related("winner")
    studies = studies.defer(*BULKY, "template", "winner__log", "winner__samples").order_by("-id")
    for study in main_line.of(studies[:MOST_ROWS]):
        assert study.winner and study.winner_value
        when = study.ended_at or study.created_at  # Its verdict stands while it is extended.
        point = Point(study.winner_value, study.winner.config, study.provenance, when, "study", study, study)
        series(study, study.sizes).points.append(point)
    for base, case in _pairs(name, pools):
        _add_comparison(series(base.version.comparison, base.sizes), base, case)
    for each in found.values():
        each.points = _best_of_each_state(each)
        each.steps = _steps(each)
    return sorted(
        found.values(),
        key=lambda each: (each.device, [(isinstance(size, str), size) for size in each.sizes.values()]),
    )


def _pairs(name: str, pools: QuerySet[Pool]) -> Iterator[tuple[Case, Case]]:
    """The base's case and another's, from watches and from comparisons of two main-line commits."""
    rows = Case.objects.filter(
        version__comparison__name=name,
        version__comparison__pool__in=pools,
        version__comparison__state=State.FINISHED,
        version__comparison__ranking=False,
        outcome="",
        value__isnull=False,
    )
    rows = rows.select_related("version__comparison").defer(
        "template", "log", "version__text", "version__diff"
    )
    bases: dict[object, Case] = {}
    for case in reversed(rows.order_by("-id")[:MOST_ROWS]):
        key = case.version.comparison_id, case.size, case.retuned
        if case.version.is_base:
            bases[key] = case
        elif (base := bases.get(key)) and (
            case.version.comparison.only_device_id or _two_commits(base.version, case.version)
        ):
            yield base, case


def _two_commits(base: Version, other: Version) -> bool:
    known = [each.provenance for each in (base, other)]
    clean = all(each["commit"] and each["main_line"] and not each["dirty"] for each in known)
    return clean and known[0]["commit"] != known[1]["commit"] and base.file_name == other.file_name


def _add_comparison(series: Series, base: Case, case: Case) -> None:
    comparison = case.version.comparison
    assert comparison.ended_at and case.value and case.base_value and case.interval

    def point(of: Case, value: float, origin: str, noise: float | None) -> Point:
        assert comparison.ended_at
        return Point(
            value,
            of.config,
            of.version.provenance,
            comparison.ended_at,
            origin,
            comparison,
            of.version,
            noise,
        )

    if comparison.only_device_id:
        if not case.disturbances:
            series.points.append(point(case, case.value, "watch", None))
        return
    # Only the ratio is free of the host's load. So the base keeps the value that it already has here.
    objective, interval = series.objective, case.interval
    anchor = point(base, case.base_value, "comparison", 0.0)
    # Where both ran one configuration, the ratio is the code's, and also applies to a better-tuned point.
    alike = case.config == base.config
    same = [
        each for each in series.points if each.state == anchor.state and (alike or each.config == base.config)
    ]
    known = min(same, key=lambda each: (each.origin == "watch", objective.cost(each.value)), default=anchor)
    if known is anchor:
        series.points.append(anchor)
    value = objective.value(objective.cost(known.value) / interval.estimate)
    new = point(case, value, "comparison", math.log(interval.high / interval.low) / 6)
    series.points.append(replace(new, config=known.config) if alike else new)


def _best_of_each_state(series: Series) -> list[Point]:
    """A watch's readings all stay: they show what changes while code and software do not."""
    groups = defaultdict(list)
    for point in sorted(series.points, key=lambda each: each.place):
        groups[id(point) if point.origin == "watch" else point.state].append(point)
    best = [
        replace(
            min(group, key=lambda each: series.objective.cost(each.value)), measured_at=group[0].measured_at
        )
        for group in groups.values()
    ]
    return sorted(best, key=lambda each: each.place)


def _steps(series: Series) -> list[Step]:
    points = series.points
    changes = [[], *(_changes(*pair) for pair in pairwise(points))]
    readings = [
        Reading(series.objective.cost(point.value), bool(changed), point.noise)
        for point, changed in zip(points, changes, strict=False)
    ]
    return [
        Step(points[at - 1], points[at], before / after, changes[at])
        for at, before, after in find_steps(readings)
    ]


def _changes(before: Point, after: Point) -> list[str]:
    found = provenance.changes(before.provenance, after.provenance)
    if before.config != after.config:
        found.append(
            f"configuration {units.settings_text(before.config)} → {units.settings_text(after.config)}"
        )
    return found

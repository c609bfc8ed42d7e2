"""A worker's copy of a study's history. It reads only what changed, and any worker can rebuild it."""

from collections import deque
from collections.abc import Container
from functools import cached_property
from itertools import compress
from statistics import fmean
from typing import Any

import numpy as np

from tuner.problem import Problem
from tuner.search import Observation, RelatedStudy, SearchState
from tuner.space import Point

from .. import queries
from ..core import goals
from ..core.problems import problem_of
from ..models import Study, Trial
from . import warm_start

_RECENT = 16
_MOST_TIMED = 128


class HistoryCache:
    def __init__(self, study: Study) -> None:
        self.problem: Problem = problem_of(study)
        self._study = study
        self.history: dict[int, Observation] = {}
        self.pending: dict[int, Point] = {}
        self.abandoned: dict[int, Point] = {}
        self.devices: set[int] = set()
        self.failed_on: set[int] = set()
        """The devices on which a trial has failed."""
        self.moved = False
        """Whether a trial had changed at the last `catch_up`."""
        self._abandoned_lately: set[int] = set()
        self.explained = 0
        """The number of results when the study's `insight` was last computed."""
        self.retiming_due = 0.0
        """In the study's elapsed seconds."""
        self._revision = -1
        self._passes = 0
        self._build_seconds: deque[float] = deque(maxlen=_RECENT)
        self._measure_seconds: deque[float] = deque(maxlen=_RECENT)
        self._timed: deque[tuple[Point, float, float]] = deque(maxlen=_MOST_TIMED)

    @cached_property
    def related(self) -> tuple[RelatedStudy, ...]:
        return warm_start.load(self._study)

    @property
    def spent(self) -> int:
        """A trial that will be tried again keeps its place in the budget until then."""
        return len(self.history) + len(self.pending) + self.awaiting_retry

    @property
    def awaiting_retry(self) -> int:
        study = self._study
        return sum(number > study.retried_through for number in self.abandoned) if study.repeatable else 0

    @property
    def abandoned_in_a_row(self) -> int:
        return len(self._abandoned_lately)

    @property
    def build_seconds(self) -> float:
        return fmean(self._build_seconds or [0])

    @property
    def measure_seconds(self) -> float:
        return fmean(self._measure_seconds or [0])

    def checks_due(self) -> bool:
        """Reading the baseline checks is slower with many devices, so it is then done less often."""
        self._passes += 1
        return self._passes % (1 + len(self.devices) // 8) == 0

    def search_state(self, study: Study, build_slots: int = 1, devices: int = 1) -> SearchState:
        return SearchState(
            self.problem.space,
            tuple(self.history.values()),
            frozenset(self.pending.values()),
            study.seed,
            self.related,
            frozenset(self.abandoned.values()),
            self.problem.scoring.goal if self.problem.scoring else None,
            {point: built / max(build_slots, 1) + ran / max(devices, 1) for point, built, ran in self._timed},
        )

    def still_requested(self, study: Study) -> list[Point]:
        """A sweep's requests come from other sizes, and may not be legal here."""
        if not study.requested:
            return []
        space = self.problem.space
        tried = {
            *self.pending.values(),
            *self.abandoned.values(),
            *(each.point for each in self.history.values()),
        }
        points = [
            point
            for point in dict.fromkeys(map(space.point, study.requested))
            if point and point not in tried
        ]
        return list(compress(points, space.legal(np.array(points))))

    def catch_up(self, study: Study) -> None:
        self._study, self.moved = study, False
        if study.revision == self._revision:
            return
        rows = sorted(queries.trials_changed_since(study.id, self._revision))
        self.moved = bool(rows)
        scoring, figures = self.problem.scoring, {}
        if scoring and rows:
            changed = study.trials.filter(revision__gt=self._revision)
            figures = dict(changed.values_list("number", "figures"))
        for _, number, state, config, value, device, build_seconds, measure_seconds in rows:
            point = self.problem.space.point(config)
            assert point is not None
            self.pending.pop(number, None)
            self.abandoned.pop(number, None)
            self._abandoned_lately.discard(number)
            if state != Trial.State.DONE:
                self.history.pop(number, None)
                (self.pending if state in Trial.OPEN else self.abandoned)[number] = point
                if state == Trial.State.ABANDONED:
                    self._abandoned_lately.add(number)
                continue
            self.history[number] = Observation(point, value and study.objective.cost(value))
            if scoring and len(scoring.goal.metrics) > 1:
                costs = scoring.goal.costs(goals.metrics_of(scoring, value, figures[number]))
                self.history[number] = Observation.of(point, scoring.goal, costs)
            self._abandoned_lately.clear()
            self._build_seconds.append(build_seconds)
            self._measure_seconds.append(measure_seconds)
            # A cached build and a reused result took no time, and the baseline's job also made the inputs.
            built = build_seconds or not study.build_need
            if built and measure_seconds and number != Trial.BASELINE and not study.traits.recorded:
                self._timed.append((point, build_seconds, measure_seconds))
            if device:
                self.devices.add(device)
                if value is None:
                    self.failed_on.add(device)
        self._revision = study.revision


_caches: dict[tuple[Any, ...], HistoryCache] = {}


def history_of(study: Study) -> HistoryCache:
    key = study.id, study.created_at, *study.related
    if key not in _caches:
        _caches[key] = HistoryCache(study)
    _caches[key].catch_up(study)
    return _caches[key]


def keep_only(study_ids: Container[int]) -> None:
    for key in [key for key in _caches if key[0] not in study_ids]:
        del _caches[key]

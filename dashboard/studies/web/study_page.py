"""The live page of one study. `panels.py` lists what it shows."""

import time
from functools import cached_property, partial
from typing import Any

import numpy as np
from django.db.models import Max
from django.http import QueryDict
from django.template.loader import render_to_string

from dashboard.accounts.models import User
from dashboard.common.live.consumer import POLL_SECONDS
from dashboard.common.live.pages import Figure, LivePage
from dashboard.fleet import access
from dashboard.rooflines.models import Calibration
from tuner.problem.t1 import t1_notes

from ..analysis import charts
from ..analysis.columns import TrialColumns, columns_of
from ..analysis.landscape import Landscape
from ..analysis.roofline import Placer
from ..analysis.selection import Selection
from ..core import warnings
from ..engine import control, hardware
from ..explaining.findings import Explainer
from ..kind import STUDIES
from ..models import Study, Trial
from .panels import PANELS, TABS, TOP, Pace

MOST_CAUSES = 8
_RECENT_TRIALS = 40


class StudyPage(LivePage):
    template = "studies/study.html"
    panel_templates = {name: f"studies/_{name}.html" for name in ("heading", "position", "trials")}

    def __init__(self, user: User, query: QueryDict, study_id: int) -> None:
        super().__init__(user, query)
        self.study: Study = access.visible(user, Study, study_id)
        self.group = self.study.group
        self.placer = Placer(self.study)

    @cached_property
    def columns(self) -> TrialColumns:
        return columns_of(self.study)

    @cached_property
    def landscape(self) -> Landscape:
        return Landscape(self.study, self.columns, self.query)

    @cached_property
    def explainer(self) -> Explainer:
        return Explainer(self.study, self.placer)

    def cursor(self) -> object:
        if self.study.status == Study.State.RUNNING:
            # Most changes are proposals and builds. Only a result is worth showing at once.
            return self._done(), int(time.monotonic() / POLL_SECONDS)
        calibrations = Calibration.objects.filter(model=self.study.device_model).exclude(roofs=[])
        return self.study.revision, calibrations.aggregate(Max("id"))

    def context(self) -> dict[str, Any]:
        study, counts = self.study, self.columns.counts()
        best, baseline = study.winner or study.leader, study.baseline
        best_value = study.winner_value or study.leader_value
        baseline_value = study.baseline_value or (baseline and baseline.value)
        done = self._done()
        selection, failures = Selection(study, self.columns, self.query), self._failures()
        return {
            "study": study,
            "reading_notes": partial(t1_notes, study.text, study.file_name),
            "may_control": study.controlled_by(self.user),
            "message": STUDIES.message(study),
            "can_reopen": control.can_reopen(study),
            "other_compiler": study.status == "waiting" and hardware.other_compiler(study),
            "done": done,
            "warnings": warnings.texts(study, counts.get(Trial.State.ABANDONED, 0)),
            "failed": done - counts.get("ok", 0),
            "seconds_left": self._seconds_left(study.planned - done),
            "seconds_taken": study.worked_seconds,
            "best": best,
            "best_value": best_value,
            "baseline": baseline,
            "baseline_value": baseline_value,
            "gain": baseline_value and best_value and study.objective.cost_ratio(baseline_value, best_value),
            "position": best and self.placer.place(best, study.winner_value),
            "no_position": self.placer.lack,
            "importance": sorted(study.insight.get("importance", {}).items(), key=lambda each: -each[1]),
            "finalists": self._finalists(),
            "failures": failures,
            "rarer_failures": len(self._failed_places) - sum(group["count"] for group in failures),
            "selection": selection,
            "outcomes": [
                (status, count, selection.link({"outcome": status, "cause": None}))
                for status, count in counts.items()
                if status not in Trial.OPEN
            ],
            "page": selection.page(),
            "parameters": list(self.columns.parameters),
        }

    def figures(self) -> dict[str, Figure | None]:
        return {
            "convergence": charts.convergence(self.study, self.columns),
            "roofline": charts.roofline(self.study, self.columns, self.placer),
        }

    def panels(self, context: dict[str, Any], csrf_token: str) -> dict[str, str]:
        live = self._render(Pace.LIVE, self.panel_context(context, csrf_token))
        return super().panels(context, csrf_token) | live

    def analyses(self, csrf_token: str = "") -> dict[str, str]:
        lines = render_to_string("studies/_lines.html", {"landscape": self.landscape})
        return {"lines": lines} | self._render(
            Pace.SLOW, self.panel_context({"study": self.study}, csrf_token)
        )

    def frame(self, context: dict[str, Any]) -> dict[str, Any]:
        rendered = context["panels"] | self._render(Pace.ONCE, context)
        filled = {
            tab: [(panel, rendered.get(panel.name, "")) for panel in PANELS if panel.tab == tab]
            for tab in (TOP, *TABS)
        }
        return {"top": filled[TOP], "tabs": [(tab, title, filled[tab]) for tab, title in TABS.items()]}

    def _render(self, pace: Pace, context: dict[str, Any]) -> dict[str, str]:
        return {
            panel.name: render_to_string(panel.template, context | panel.context(self))
            for panel in PANELS
            if panel.pace == pace
        }

    def _done(self) -> int:
        return sum(count for status, count in self.columns.counts().items() if status not in Trial.State)

    def _seconds_left(self, trials_left: int) -> float | None:
        """To the time limit, or at the latest trials' pace, which includes the waits for a shared fleet."""
        if self.study.status != Study.State.RUNNING or trials_left <= 0:
            return None
        if self.study.time_limit:
            return self.study.seconds_left
        latest = self.study.trials.order_by("-revision").values_list("finished_at", flat=True)
        times = sorted(filter(None, latest[:_RECENT_TRIALS]))
        if len(times) < 4:
            return None
        gaps = np.diff([each.timestamp() for each in times])
        # The longest gap may be a pause or a restart.
        return float(trials_left * (gaps.sum() - gaps.max()) / (len(gaps) - 1))

    def _finalists(self) -> list[tuple[Trial, list[float]]]:
        """Of the comparison that gave the verdict, or else of the one that is under way."""
        study = self.study
        if not study.speedup and study.state == Study.State.RUNNING:
            return []
        verdict = [study.speedup, study.speedup_low, study.speedup_high]
        newest_first = study.comparisons.defer("samples").order_by("-id")
        comparison = next(
            (each for each in newest_first if (verdict in each.speedups if study.speedup else each.current)),
            None,
        )
        if not (comparison and comparison.speedups):
            return []
        trials = {trial.number: trial for trial in self.study.trials.filter(number__in=comparison.numbers)}
        pairs = zip(comparison.numbers[1:], comparison.speedups, strict=True)
        return sorted(((trials[number], each) for number, each in pairs), key=lambda pair: -pair[1][0])

    @cached_property
    def _failed_places(self) -> np.ndarray:
        causes = self.columns.causes
        return np.flatnonzero((causes.codes >= 0) & ~causes.among([None]))

    def _failures(self) -> list[dict[str, Any]]:
        """The commonest causes, each with its first trial."""
        causes, places = self.columns.causes, self._failed_places
        _, firsts, counts = np.unique(causes.codes[places], return_index=True, return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[:MOST_CAUSES]
        counted = dict(zip((places[firsts[commonest]] + 1).tolist(), counts[commonest].tolist(), strict=True))
        trials = self.study.trials.filter(number__in=counted).defer("samples", "candidate")
        groups = [
            {"outcome": trial.outcome, "count": counted[trial.number], "examples": [trial]}
            for trial in trials
        ]
        return sorted(groups, key=lambda group: -group["count"])

"""The live pages of layout studies."""

from typing import Any

from django.core.paginator import Paginator
from django.http import QueryDict
from django.urls import reverse

from dashboard.accounts.models import User
from dashboard.common.live.pages import Figure, LivePage
from dashboard.common.web import charts
from dashboard.fleet import access
from dashboard.fleet.web import rank_logs
from tuner.layouts import Dropped
from tuner.layouts.study.search import hungrier_than

from .. import hardware, launch_files
from ..models import LayoutStudy, LayoutTrial
from ..planner import display
from . import serializers
from .kind import LAYOUT_STUDIES
from .setup import Setup, setup_of

PER_PAGE = 50


class LayoutListPage(LivePage):
    template = "layouts/studies/list.html"
    panel_templates = {"studies": "layouts/studies/_studies.html"}

    def context(self) -> dict[str, Any]:
        return {"page": Paginator(LAYOUT_STUDIES.rows(self.user), PER_PAGE).get_page(self.query.get("page"))}


class LayoutStudyPage(LivePage):
    template = "layouts/studies/study.html"
    panel_templates = {
        name: f"layouts/studies/_{name}.html" for name in ("heading", "launches", "logs", "untried")
    } | {"dropped": "layouts/_dropped.html"}

    def __init__(self, user: User, query: QueryDict, study_id: int) -> None:
        super().__init__(user, query)
        self.study = access.visible(user, LayoutStudy, study_id)
        self.group = self.study.group

    def cursor(self) -> object:
        return None if self.study.active else (self.study.state, self.study.changes)

    def context(self) -> dict[str, Any]:
        study, setup = self.study, setup_of(self.study)
        document, trials = serializers.study_document(study), serializers.trials_of(study)
        launched = [trial for trial in trials if not trial.imported]
        shown = next((each for each in launched if str(each.number) == self.query.get("launch")), None)
        shown = shown or (launched[-1] if launched else None)
        framework, *_ = *setup.definition.command.frameworks, setup.definition.profile.name
        return {
            "study": study,
            "document": document,
            "job": setup.job,
            "limits": setup.definition.limits,
            "figures": hardware.labelled(setup.job.cluster) if study.cluster else [],
            "assumptions": document["assumptions"],
            "device_seconds": sum(trial.seconds or 0 for trial in launched) or None,
            "over_limit": {trial.number for trial in trials if setup.over_limit(trial)},
            "command": document["winner"] and serializers.shell_line(document["winner"]),
            "settings": study.best and launch_files.settings_of(setup.job, study.best.layout, framework),
            "download": reverse("layout-study-launch-files", args=[study.id]),
            "shown": shown,
            "ranks": rank_logs.ranks(shown.job_id) if shown else [],
            **display.dropped([*_ruled_out(setup, trials), *setup.space.dropped], self.query),
        }

    def figures(self) -> dict[str, Figure | None]:
        timed = list(self.study.trials.filter(outcome=LayoutTrial.Outcome.OK).defer("result"))
        if not timed:
            return {"progress": None}
        forecast = [trial for trial in timed if trial.forecast.get("value")]
        ranges = [trial.forecast["value"] for trial in forecast]
        predicted = [(trial.number, trial.forecast["value"][0], str(trial)) for trial in forecast]
        reach = {
            "array": [high - value for value, _, high in ranges],
            "arrayminus": [value - low for value, low, _ in ranges],
        }
        traces = [
            charts.markers("Predicted before its launch", predicted, charts.MUTED, symbol="circle-open")
            | {"error_y": {**reach, "symmetric": False, "color": charts.MUTED, "thickness": 1}}
        ]
        for name, imported, colour in (
            ("Imported", True, charts.SERIES[1]),
            ("Measured", False, charts.SERIES[0]),
        ):
            points = [(each.number, each.value, str(each)) for each in timed if each.imported == imported]
            traces.append(charts.markers(name, points, colour, size=9))
        x = charts.axis("Launch", dtick=1 + timed[-1].number // 12, range=[0.5, timed[-1].number + 0.5])
        y = charts.axis(setup_of(self.study).definition.metric.name, rangemode="tozero")
        return {"progress": charts.figure(traces, x, y, showlegend=True)}


def _ruled_out(setup: Setup, trials: list[LayoutTrial]) -> list[Dropped]:
    too_large = [
        each for each in trials if each.outcome == LayoutTrial.Outcome.OUT_OF_MEMORY or setup.over_limit(each)
    ]
    tried = {trial.layout for trial in trials}
    untried = (layout for layout in setup.space.layouts if layout not in tried)
    reasons = hungrier_than([trial.layout for trial in too_large], untried)
    return [Dropped(layout.to_json(), reason) for layout, reason in reasons.items()]

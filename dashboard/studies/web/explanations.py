"""The Explanation tab of a study's page, and the page of two trials."""

from typing import Any

import numpy as np
from django.http import HttpRequest, QueryDict
from django.shortcuts import get_object_or_404

from dashboard.accounts.access import user_of
from dashboard.accounts.models import User
from dashboard.common import units
from dashboard.common.live.pages import LivePage
from dashboard.common.web import charts
from dashboard.common.web.actions import action, whole_number
from dashboard.fleet import access
from tuner.errors import InputError
from tuner.findings.facts import FACTS

from ..analysis.charts import link_to, shown_trials, value_axis
from ..analysis.figure_columns import figure_columns_of
from ..explaining import counted, findings, inspections, pairs
from ..explaining.findings import Explainer
from ..models import Inspection, Study

MOST_PROFILES = 6
_TITLES = {"hot_loop": "Hot loop", "assembly": "All of it", "sass": "SASS", "ptx": "PTX"}


def findings_panel(page: Any) -> dict[str, Any]:
    explainer = page.explainer
    return {
        "findings": explainer.of_study(),
        "best": explainer.best,
        "other": explainer.best and explainer.reference_for(explainer.best),
        "may_control": page.study.controlled_by(page.user),
    }


def figures_panel(page: Any) -> dict[str, Any]:
    """The result against one fact or metric."""
    study, columns = page.study, page.columns
    figures = figure_columns_of(study)
    varying = [name for name, each in figures.arrays.items() if np.nanmax(each) > np.nanmin(each)]
    names = [name for name in dict.fromkeys([*FACTS, *varying]) if name in varying and name != study.metric]
    if not (names and len(columns.measured())):
        return {}
    name = page.query["figure"] if page.query.get("figure") in names else names[0]
    values = figures.column(name, len(columns.values))
    shown = [number for number in shown_trials(study, columns) if not np.isnan(values[number - 1])]
    scale, y = value_axis(study, float(np.nanmedian(columns.values)), log=True)
    points = [
        (
            values[n - 1],
            columns.values[n - 1] * scale,
            f"Trial {n}: {units.measurement(columns.values[n - 1], study.unit)}",
        )
        for n in shown
    ]
    trace = charts.markers(
        "Trials", points, charts.SERIES[0], [link_to(study, n) for n in shown], opacity=0.6
    )
    return {
        "choices": [(each, FACTS.get(each, each)) for each in names],
        "chosen": name,
        "least": page.query.get(f"least.{name}", ""),
        "most": page.query.get(f"most.{name}", ""),
        "figure": charts.figure([trace], charts.axis(FACTS.get(name, name)), y),
    }


def profiles_panel(page: Any) -> dict[str, Any]:
    explainer, study = page.explainer, page.study
    newest = sorted(explainer.profiles.values(), key=lambda each: each.requested_at)[-MOST_PROFILES:]
    trials = sorted((each.trial for each in newest), key=lambda trial: trial != explainer.best)
    wanted = [each.number for each in (explainer.best, study.baseline) if each and each.value]
    return _profiles(explainer, trials, [pairs.side(explainer, trial) for trial in trials]) | {
        "to_profile": wanted if study.controlled_by(page.user) and inspections.can_profile(study) else []
    }


def _profiles(explainer: Explainer, trials: list[Any], sides: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        "sides": sides,
        "counters": pairs.rows(list(map(pairs.counters_of, sides))),
        "figure": counted.figure(explainer, trials),
    }


class PairPage(LivePage):
    template = "studies/pair.html"
    panel_templates = {name: f"studies/_{name}.html" for name in ("pair", "profiles", "listings")}

    def __init__(self, user: User, query: QueryDict, study_id: int, number: int) -> None:
        super().__init__(user, query)
        self.study = access.visible(user, Study, study_id)
        self.group, self.explainer = self.study.group, Explainer(self.study)
        self.trial = get_object_or_404(self.study.trials, number=number)
        wanted = query.get("against", "")[:9]
        named = self.study.trials.filter(number=int(wanted)).first() if wanted.isdecimal() else None
        self.missing = wanted if wanted and not named else ""
        other = named or self.explainer.reference_for(self.trial)
        self.trials = [self.trial, other] if other and other != self.trial else [self.trial]

    def cursor(self) -> object:
        states = Inspection.objects.filter(trial__in=self.trials).values_list("id", "state", "requested_at")
        return [each.revision for each in self.trials], list(states)

    def context(self) -> dict[str, Any]:
        study, trials = self.study, self.trials
        sides = [pairs.side(self.explainer, each, listings=True) for each in trials]
        may_control = study.controlled_by(self.user)
        texts: list[dict[str, str]] = [
            each["listings"]["content"] if each["listings"] else {} for each in sides
        ]
        names = list(dict.fromkeys(name for each in texts for name in each if each[name]))
        name = next((each for each in names if each == self.query.get("listing")), next(iter(names), ""))
        unlisted = [
            each.number for each, text in zip(trials, texts, strict=True) if each.artifact and not text
        ]
        return {
            "study": study,
            "trial": self.trial,
            "trials": trials,
            "missing": self.missing,
            "findings": self.explainer.of_trial(self.trial, trials[1] if trials[1:] else None),
            "parameters": pairs.rows([each.config for each in trials]),
            "figures": [
                row for row in pairs.rows([each.figures for each in trials]) if not _is_result(row, trials)
            ],
            **_profiles(self.explainer, trials, sides),
            "to_profile": [
                each.number
                for each in trials
                if each.value and may_control and inspections.can_profile(study)
            ],
            "may_import": may_control,
            "has_listings": inspections.has_listings(study),
            "to_list": unlisted if may_control else [],
            "listings": [(each, _TITLES.get(each, each)) for each in names],
            "listing": name,
            "lines": list(pairs.aligned(texts[0].get(name, ""), texts[1].get(name, "") if texts[1:] else "")),
        }


def _is_result(row: dict[str, Any], trials: list[Any]) -> bool:
    """The table's first row has it already."""
    return row["name"] == "time_ms" and row["values"] == [each.value for each in trials]


@action
def inspect(request: HttpRequest, study_id: int, kind: str) -> None:
    access.controlled(user_of(request), Study, study_id)
    inspections.request(
        study_id, [whole_number(each, "a trial") for each in request.POST.getlist("trials")[:16]], kind
    )


@action
def import_profile(request: HttpRequest, study_id: int, number: int) -> None:
    study = access.controlled(user_of(request), Study, study_id)
    if not (file := request.FILES.get("file")):
        raise InputError("choose the file that ncu --csv wrote")
    inspections.import_ncu(
        study, number, file.read(), file.name or "profile", request.POST.get("kernel", "").strip()
    )


@action
def widen(request: HttpRequest, study_id: int) -> str:
    user = user_of(request)
    study = access.controlled(user, Study, study_id)
    access.pool_for(user, study.pool.name)
    return findings.widen(user, study, request.POST.get("parameter", "")).get_absolute_url()

"""The live pages of suites."""

from typing import Any

from django.core.paginator import Paginator
from django.db.models import F, Max, OuterRef, Subquery
from django.http import QueryDict
from django.shortcuts import get_object_or_404

from dashboard.accounts.models import User
from dashboard.common.live.pages import LivePage
from dashboard.fleet import access
from dashboard.fleet.models import Pool
from dashboard.fleet.web import rank_logs
from dashboard.work.listing import STATUSES
from tuner.suites.model import Outcome

from .. import serializers
from ..kind import SUITES
from ..models import Part, Result, SuiteRun
from . import grid
from .history import history_of

PER_PAGE = 50
TESTS_PER_PAGE = 100
SHOWN = 20
MOST_SUITES = 200
CHANGES = {
    "newly_failing": "Newly failing",
    "newly_passing": "Newly passing",
    "slower": "Slower",
    "missing": "No longer there",
}


class SuiteListPage(LivePage):
    template = "suites/list.html"
    panel_templates = {"runs": "suites/_runs.html"}

    def context(self) -> dict[str, Any]:
        visible = SUITES.visible(self.user)
        runs = SUITES.rows(self.user).select_related("pool")
        if (series := self.query.get("suite", "")).isdecimal():
            runs = runs.filter(series=int(series[:18]))
        if statuses := STATUSES.get(self.query.get("status", "")):
            runs = runs.filter(shown_status__in=statuses)
        # A suite is named by its latest run. Its first file tells apart two of one name.
        latest = visible.order_by().values("series").annotate(latest=Max("id")).values("latest")
        first_part = Subquery(Part.objects.filter(run=OuterRef("pk")).values("name")[:1])
        suites = visible.filter(id__in=latest).values_list("series", "name", first_part)
        return {
            "page": Paginator(runs.annotate(first_part=first_part), PER_PAGE).get_page(
                self.query.get("page")
            ),
            "suites": suites[:MOST_SUITES],
            "statuses": STATUSES,
        }


class _RunPage(LivePage):
    def __init__(self, user: User, query: QueryDict, run_id: int) -> None:
        super().__init__(user, query)
        self.run = access.visible(user, SuiteRun, run_id)
        self.group = self.run.group

    def cursor(self) -> object:
        return None if self.run.active else self.run.state


class SuitePage(_RunPage):
    template = "suites/run.html"
    panel_templates = {name: f"suites/_{name}.html" for name in ("heading", "grid", "findings")}

    def context(self) -> dict[str, Any]:
        run = self.run
        page = Paginator(run.parts.all(), PER_PAGE).get_page(self.query.get("page"))
        results = Result.objects.filter(part__run=run).annotate(file=F("part__name"))
        return {
            "run": run,
            "progress": serializers.progress(run),
            "may_repeat": run.state in ("failed", "cancelled")
            and Pool.objects.open_to(self.user).filter(id=run.pool_id).exists(),
            "unfinished": []
            if run.active
            else list(run.parts.filter(complete=False).values_list("name", flat=True)),
            "carried": run.repeats_id and results.filter(carried=True).count(),
            "page": page,
            "rows": grid.rows(run, list(page)),
            "outcomes": [*(each.value for each in Outcome), "running", "pending"],
            "failures": results.filter(outcome=Outcome.FAILED)[:SHOWN],
            "flaky": results.filter(outcome=Outcome.FLAKY)[:SHOWN],
            "changes": [(title, run.changes[key]) for key, title in CHANGES.items() if run.changes.get(key)],
        }


class PartPage(_RunPage):
    template = "suites/part.html"
    panel_templates = {"tests": "suites/_tests.html", "logs": "suites/_logs.html"}

    def __init__(self, user: User, query: QueryDict, run_id: int, part_id: int) -> None:
        super().__init__(user, query, run_id)
        self.part = get_object_or_404(self.run.parts, id=part_id)

    def context(self) -> dict[str, Any]:
        results, test = self.part.results.all(), self.query.get("test", "")
        chosen = results.filter(position=int(test)).first() if test.isdecimal() and len(test) < 9 else None
        launches = Paginator(self.part.launches.all(), 1)
        launch = launches.get_page(self.query.get("launch", (chosen and chosen.launch) or launches.num_pages))
        return {
            "run": self.run,
            "part": self.part,
            "chosen": chosen,
            "history": chosen and history_of(chosen),
            "page": Paginator(results.defer("details"), TESTS_PER_PAGE).get_page(self.query.get("page")),
            "launch": launch,
            "ranks": rank_logs.ranks(launch[0].job_id) if launch else [],
        }

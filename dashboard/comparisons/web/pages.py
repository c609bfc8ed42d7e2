from typing import Any

from django.core.paginator import Paginator
from django.db.models import Count
from django.http import QueryDict

from dashboard.accounts.models import User
from dashboard.common import units
from dashboard.common.live.pages import Figure, LivePage
from dashboard.common.web import charts
from dashboard.studies.core import provenance

from .. import reports, serializers
from ..kind import COMPARISONS

MOST_PLOTTED = 15
"""More labels would overlap."""
_COLOURS = {"faster": charts.GOOD, "tie": charts.MUTED, "slower": charts.BAD}


class ListPage(LivePage):
    template = "comparisons/list.html"
    panel_templates = {"comparisons": "comparisons/_list.html"}

    def context(self) -> dict[str, Any]:
        rows = COMPARISONS.visible(self.user).select_related("owner").annotate(others=Count("versions") - 1)
        return {"page": Paginator(rows, 50).get_page(self.query.get("page"))}


class ComparisonPage(LivePage):
    template = "comparisons/comparison.html"
    panel_templates = {
        "heading": "work/_heading.html",
        "answer": "comparisons/_answer.html",
        "versions": "comparisons/_versions.html",
        "details": "comparisons/_details.html",
    }

    def __init__(self, user: User, query: QueryDict, comparison_id: int) -> None:
        super().__init__(user, query)
        self.comparison = COMPARISONS.find(user, comparison_id)
        self.group = self.comparison.group

    def cursor(self) -> object:
        return None if self.comparison.active else self.comparison.state

    def context(self) -> dict[str, Any]:
        work, document = self.comparison, serializers.document(self.comparison)
        versions = document["versions"]
        wanted = [each for each in versions if str(each["number"]) == self.query.get("version")]
        chosen = (wanted or [each for each in versions if each["label"] == document["version"]] or versions)[
            0
        ]
        return {
            "kind": COMPARISONS,
            "work": work,
            "message": document["message"],
            "document": document,
            "rows": [(each, row) for each in versions for row in reports.rows(document, each)],
            "most_plotted": MOST_PLOTTED,
            "chosen": chosen,
            "sides": provenance.side_by_side(document["base"]["provenance"], chosen["provenance"]),
        }

    def figures(self) -> dict[str, Figure | None]:
        versions = serializers.document(self.comparison)["versions"]
        points = [
            (
                f"{version['label'][-40:]} {units.settings_text(case['sizes']) * bool(version['cases'][1:])}",
                case,
            )
            for version in versions
            for case in version["cases"]
            if case["interval"]
        ][:MOST_PLOTTED]
        return {"speedups": _intervals(points) if points else None}


def _intervals(points: list[tuple[str, dict[str, Any]]]) -> Figure:
    traces = []
    for verdict, colour in _COLOURS.items():
        if own := [(place, case) for place, (_, case) in enumerate(points) if case["verdict"] == verdict]:
            marks = [(case["speedup"], place, reports.span(case["interval"])) for place, case in own]
            below = [case["speedup"] - case["interval"][0] for _, case in own]
            above = [case["interval"][1] - case["speedup"] for _, case in own]
            bars = {"type": "data", "array": above, "arrayminus": below, "color": colour}
            traces.append({**charts.markers(verdict, marks, colour), "error_x": bars})
    traces.append(charts.line("base", [1, 1], [-0.5, len(points) - 0.5], charts.MUTED, dash="dot", width=1))
    names: dict[str, Any] = {
        "tickvals": list(range(len(points))),
        "ticktext": [charts.label(name) for name, _ in points],
    }
    y = charts.axis("", autorange="reversed", **names)
    return charts.figure(traces, charts.axis("Speed-up over the base", log=True), y)

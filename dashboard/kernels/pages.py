from typing import Any, NamedTuple

from django.core.paginator import Paginator
from django.db.models import Count
from django.http import Http404, QueryDict

from dashboard.accounts.models import User
from dashboard.common import units
from dashboard.common.live.pages import Figure, LivePage
from dashboard.common.web import charts
from dashboard.fleet.models import Pool
from dashboard.studies.core import provenance

from . import history, watching
from .history import Point, Series, Step
from .kind import WATCHES
from .models import Slowdown, Watch, page_of

SERIES_PER_PAGE = 6
MOST_STEPS = 10
MOST_LABELS = 12


class Settings(NamedTuple):
    """A watch's, as the text of its form."""

    every_hours: str = ""
    threshold: str = ""
    retune: str = ""

    @classmethod
    def of(cls, watch: Watch) -> "Settings":
        return cls(f"{watch.every_hours:.12g}", f"{watch.threshold * 100:.12g}", str(watch.retune or ""))


class KernelListPage(LivePage):
    template = "kernels/list.html"
    panel_templates = {"kernels": "kernels/_list.html"}

    def context(self) -> dict[str, Any]:
        watched = set(WATCHES.running(self.user).values_list("name", flat=True))
        slow = dict(
            watching.open_slowdowns(self.user)
            .order_by()
            .values_list("target__watch__name")
            .annotate(Count("id"))
        )
        page = Paginator(history.kernels(self.user), 50).get_page(self.query.get("page"))
        for row in page:
            row |= {
                "link": page_of(row["name"]),
                "watched": row["name"] in watched,
                "slow": slow.get(row["name"]),
            }
        return {"page": page}


class KernelPage(LivePage):
    """The history is drawn once. What its watches find stays live."""

    template = "kernels/kernel.html"
    panel_templates = {"watches": "kernels/_watches.html"}

    def __init__(self, user: User, query: QueryDict) -> None:
        super().__init__(user, query)
        self.name = query.get("name", "").replace("\0", "")
        if not (self.name and history.kernels(user, self.name)):
            raise Http404

    def context(self) -> dict[str, Any]:
        watches = WATCHES.running(self.user).filter(name=self.name).select_related("pool")
        return {
            "name": self.name,
            "watches": watches,
            "slowdowns": _with_rights(
                self.user, watching.open_slowdowns(self.user).filter(target__watch__name=self.name)
            ),
        }

    def frame(self, context: dict[str, Any]) -> dict[str, Any]:
        by_date = self.query.get("by") == "date"
        page = Paginator(history.series_of(self.user, self.name), SERIES_PER_PAGE).get_page(
            self.query.get("page")
        )
        tuned_in = history.measured_studies().filter(name=self.name).values("pool")
        unwatched = (
            Pool.objects.open_to(self.user)
            .filter(id__in=tuned_in)
            .exclude(id__in=context["watches"].values("pool"))
        )
        shown = [
            (
                each,
                _chart(each, by_date),
                [(step, _diff(step)) for step in reversed(each.steps[-MOST_STEPS:])],
            )
            for each in page
        ]
        usual = Watch(every_hours=watching.DEFAULT_HOURS, threshold=watching.DEFAULT_THRESHOLD)
        form = {"pools": unwatched, "settings": Settings.of(usual), "saved": Settings()}
        return {"page": page, "series": shown, "by_date": by_date, **form}


class WatchPage(LivePage):
    template = "kernels/watch.html"
    panel_templates = {"heading": "work/_heading.html", "targets": "kernels/_targets.html"}

    def __init__(self, user: User, query: QueryDict, watch_id: int) -> None:
        super().__init__(user, query)
        self.watch = WATCHES.find(user, watch_id)
        self.group = self.watch.group

    def context(self) -> dict[str, Any]:
        watch = self.watch
        return {
            "kind": WATCHES,
            "work": watch,
            "message": WATCHES.message(watch),
            "may_change": watch.active and watch.controlled_by(self.user),
            "kernel": page_of(watch.name),
            "settings": Settings.of(watch),
            "targets": watch.targets.select_related("device__agent", "latest").order_by("id")[:200],
            "slowdowns": _with_rights(self.user, watching.slowdowns(self.user).filter(target__watch=watch)),
        }


def _with_rights(user: User, slowdowns: Any) -> list[tuple[Slowdown, bool]]:
    return [
        (each, not each.end and each.target.watch.active and each.target.watch.controlled_by(user))
        for each in slowdowns[:50]
    ]


def _diff(step: Step) -> list[str]:
    before, after = step.before, step.after
    if before.provenance.get("source_digest") == after.provenance.get("source_digest"):
        return []  # Without reading the two problem files.
    return provenance.source_diff(before.sources, after.sources, (before.work.pool_id, after.work.pool_id))


def _chart(series: Series, by_date: bool) -> Figure:
    points = sorted(series.points, key=lambda each: each.measured_at) if by_date else series.points
    x: dict[int, Any] = {
        id(each): each.measured_at.isoformat() if by_date else at for at, each in enumerate(points)
    }
    factor, unit = units.scale_for(points[-1].value, series.objective.unit)

    def marks(name: str, chosen: list[tuple[Point, str]], colour: str, **style: Any) -> dict[str, Any]:
        places = [
            (
                x[id(each)],
                each.value * factor,
                f"{units.measurement(each.value, series.objective.unit)}: {text}",
            )
            for each, text in chosen
        ]
        return charts.markers(
            name, places, colour, [each.work.get_absolute_url() for each, _ in chosen], **style
        )

    values = [each.value * factor for each in points]
    traces = [
        {
            **charts.line("", [x[id(each)] for each in points], values, charts.MUTED, shape="hv", width=1),
            "showlegend": False,
            "hoverinfo": "skip",
        }
    ]
    for origin, colour in zip(("study", "comparison", "watch"), charts.SERIES, strict=False):
        if own := [
            (each, f"{_tick(each)} {each.provenance.get('subject', '')}")
            for each in points
            if each.origin == origin
        ]:
            traces.append(marks(origin, own, colour))
    for word, colour in ("slower", charts.BAD), ("faster", charts.GOOD):
        if own := [(step.after, step.cause) for step in series.steps if step.word == word]:
            traces.append(marks(word, own, colour, symbol="diamond-open", size=16, line={"width": 2}))
    every = -(-len(points) // MOST_LABELS)
    ticks: dict[str, Any] = {
        "tickvals": list(range(0, len(points), every)),
        "ticktext": list(map(_tick, points[::every])),
    }
    order = "Commit" if any(each.provenance.get("commit") for each in points) else "Results, oldest first"
    across = charts.axis("Measured (UTC)", type="date") if by_date else charts.axis(order, **ticks)
    title = f"{series.objective.title} ({unit})" if unit else series.objective.title
    return charts.figure(traces, across, charts.axis(title, rangemode="tozero"))


def _tick(point: Point) -> str:
    return point.provenance.get("commit", "")[:7] or f"{point.measured_at:%b %d}"

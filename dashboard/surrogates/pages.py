from collections import defaultdict
from statistics import median
from typing import Any

from django.http import QueryDict
from django.shortcuts import get_object_or_404

from dashboard.accounts.models import User
from dashboard.common import units
from dashboard.common.live.pages import Figure, LivePage
from dashboard.common.web import charts
from dashboard.fleet.models import Pool
from dashboard.fleet.web import rank_logs
from dashboard.studies.options import parse_sizes
from tuner.errors import InputError

from . import predictions, sources
from .kind import TRAININGS
from .models import Surrogate

_SHOWN_CONFIGURATIONS = 5


def listed(user: User) -> list[Surrogate]:
    return list(Surrogate.objects.visible_to(user).brief().order_by("-latest_id")[:200])


def visible(user: User, model_id: int) -> Surrogate:
    return get_object_or_404(Surrogate.objects.visible_to(user).brief().exclude(latest=None), id=model_id)


class ModelListPage(LivePage):
    template = "surrogates/list.html"
    panel_templates = {"models": "surrogates/_models.html"}

    def context(self) -> dict[str, Any]:
        pools = Pool.objects.open_to(self.user)
        names = sources.timed_studies().filter(pool__in=pools).values_list("name", flat=True)
        return {"models": listed(self.user), "pools": pools, "problems": names.order_by("name").distinct()}


class ModelPage(LivePage):
    template = "surrogates/model.html"
    panel_templates = {
        "summary": "surrogates/_summary.html",
        "memory": "surrogates/_memory.html",
        "logs": "surrogates/_logs.html",
    }

    def __init__(self, user: User, query: QueryDict, model_id: int) -> None:
        super().__init__(user, query)
        self.model = visible(user, model_id)
        assert self.model.latest
        self.latest = self.model.latest
        self.shown = self.latest if self.latest.active else self.model.serving or self.latest
        self.group = self.model.group

    def cursor(self) -> object:
        return (
            self.latest.id,
            self.latest.revision,
            TRAININGS.message(self.latest),
            rank_logs.cursor(self.latest.job_id),
        )

    def context(self) -> dict[str, Any]:
        contexts = sources.contexts_of(self.shown)
        return {
            "model": self.model,
            "latest": self.latest,
            "message": TRAININGS.message(self.latest),
            "shown": self.shown,
            "devices": sorted({context.device for context in contexts}),
            "size_count": len({frozenset(context.sizes.items()) for context in contexts}),
            "some_sizes": contexts[-1].sizes,
            "fullest": max(self.shown.bytes_per_rank, default=0),
            "may_cancel": self.latest.active and self.latest.controlled_by(self.user),
            "may_train": Pool.objects.open_to(self.user).filter(id=self.model.pool_id).exists(),
            "ranks": rank_logs.ranks(self.latest.job_id),
            "asked": self.query,
            "ask": self._prediction,  # Only the frame calls it, so a push does not predict again.
        }

    def figures(self) -> dict[str, Figure | None]:
        report = self.shown.report or {}
        return {"curve": _curve(report.get("curve", [])), "held-out": _held_out(report.get("held_out", []))}

    def _prediction(self) -> dict[str, Any]:
        if "device" not in self.query:
            return {}
        device, sizes = str(self.query["device"]), self.query.getlist("sizes")
        try:
            return predictions.predict(self.model, device, parse_sizes(sizes), _SHOWN_CONFIGURATIONS)
        except InputError as error:
            return {"error": str(error)}


def _curve(points: list[dict[str, Any]]) -> Figure | None:
    if not points:
        return None
    seen = [point["rows_seen"] for point in points]
    lines = [
        charts.line(
            "Training rows", seen, [point["training_error"] for point in points], charts.MUTED, dash="dot"
        ),
        charts.line("Held-out rows", seen, [point["held_out_error"] for point in points], charts.ACCENT),
    ]
    return charts.figure(lines, charts.axis("Rows seen"), charts.axis("RMS error of log time", log=True))


def _held_out(rows: list[dict[str, Any]]) -> Figure | None:
    if not rows:
        return None
    factor, unit = units.scale_for(median(row["measured_ms"] for row in rows), units.MILLISECONDS)
    by_device = defaultdict(list)
    for row in rows:
        measured, predicted = row["measured_ms"], row["predicted_ms"]
        text = f"{row['device']}: {units.measurement(measured)}, predicted {units.measurement(predicted)}"
        by_device[row["device"]].append((measured * factor, predicted * factor, text))
    times = [row[key] * factor for row in rows for key in ("measured_ms", "predicted_ms")]
    ends = [min(times) / 1.2, max(times) * 1.2]
    traces = [charts.line("Exact", ends, ends, charts.MUTED, dash="dot", width=1)]
    traces += [
        charts.markers(device, by_device[device], charts.series(place)[0], size=5)
        for place, device in enumerate(sorted(by_device))
    ]
    axes = (charts.axis(f"{name} ({unit})", log=True) for name in ("Measured", "Predicted"))
    return charts.figure(traces, *axes)

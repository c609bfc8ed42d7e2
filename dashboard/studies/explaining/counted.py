"""Profiled trials on the hierarchical roofline: one point for each level of memory."""

from collections.abc import Sequence
from typing import Any

from dashboard.common import units
from dashboard.common.web import charts
from dashboard.rooflines import charts as roofline_charts
from tuner.roofline.position import peak_for

from ..analysis.roofline import Placer
from ..models import Trial
from .findings import Explainer

_SYMBOLS = {"l1": "circle", "l2": "square", "l3": "triangle-up", "dram": "diamond"}


def points(trial: Trial, profile: dict[str, Any]) -> list[dict[str, Any]]:
    """Where the counters have no FLOPs, those of the problem file stand in."""
    counters = profile.get("counters", {})
    flops, seconds = counters.get("flops") or trial.flops, counters.get("seconds")
    origin = "counted" if counters.get("flops") else "bytes counted, FLOPs stated"
    return [
        {
            "level": level,
            "bytes": moved,
            "intensity": flops / moved,
            "gflops": flops / seconds / 1e9,
            "origin": origin,
        }
        for level in _SYMBOLS
        if flops and seconds and (moved := counters.get(f"{level}_bytes"))
    ]


def figure(explainer: Explainer, trials: Sequence[Trial]) -> charts.Figure | None:
    placed = {trial: found for trial in trials if (found := points(trial, explainer.profile_of(trial)))}
    if not placed:
        return None
    traces = []
    for place, (trial, found) in enumerate(placed.items()):
        marks = [
            (
                each["intensity"],
                each["gflops"],
                f"{each['level'].upper()}: {units.metric(each['bytes'], 'B')}",
            )
            for each in found
        ]
        name = f"{explainer.name_of(trial).capitalize()} ({found[0]['origin']})"
        symbols = [_SYMBOLS[each["level"]] for each in found]
        labels = {
            "mode": "markers+text",
            "text": [each["level"].upper() for each in found],
            "textposition": "bottom center",
        }
        traces.append(charts.markers(name, marks, charts.series(place)[0], symbol=symbols, size=11) | labels)
    first = next(iter(placed))
    # A placer of its own, because looking for a roof changes what the page says is missing.
    placer = Placer(explainer.study)
    roof = placer.roof_of(first)
    peak = roof and peak_for(explainer.profile_of(first).get("precision") or placer.precision_of(first), roof)
    intensities = [each["intensity"] for found in placed.values() for each in found]
    roofs = roofline_charts.roof_traces(roof, peak, intensities) if roof and peak else []
    drawn = roofline_charts.roofline(roofs, traces)
    if "tickvals" not in (y := drawn["layout"]["yaxis"]):
        y["dtick"] = 1
    return drawn

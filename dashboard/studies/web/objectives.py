"""The panel of a study's objectives: its trials by two metrics, with the Pareto front."""

import re
from typing import Any

from dashboard.common import units
from dashboard.common.web import charts
from tuner.goal import TIME_MS, Goal
from tuner.objective import Objective
from tuner.scoring import Scoring

from ..analysis import front
from ..analysis.charts import MOST_POINTS, link_to
from ..analysis.figure_columns import figure_columns_of
from ..core import goals
from ..models import Study

_RATE = re.compile(r"/\s*[sWJ]$|per[_ ](sec|watt|joule)|throughput|bandwidth|g?flops$|occupancy", re.I)
"""An imported file does not say which way a figure is better. For names like these, it is higher."""


def front_panel(page: Any) -> dict[str, Any]:
    """With several objectives the front is the answer, so it is on the first screen."""
    return _context(page) if _has_several(page.study) else {}


def objectives_panel(page: Any) -> dict[str, Any]:
    return {} if _has_several(page.study) else _context(page)


def _has_several(study: Study) -> bool:
    return bool((scoring := goals.scoring_of(study)) and scoring.goal.objectives[1:])


def _context(page: Any) -> dict[str, Any]:
    study, asked = page.study, page.query.get("second")
    scoring = goals.scoring_of(study)
    if scoring:
        others = [
            each
            for each in dict.fromkeys([*scoring.goal.metrics, *scoring.metrics])
            if each.name != scoring.first.name
        ]
    else:
        names = figure_columns_of(study).arrays if study.imported else {}
        others = [Objective(name, "", maximise=bool(_RATE.search(name))) for name in names]
    choices = list({each.name: each for each in reversed(others)}.values())[::-1]
    likely = choices if scoring else [each for each in choices if "energy" in each.name]
    second = next((each for each in choices if each.name == asked), next(iter(likely), None))
    if second is None:
        return {"choices": choices}
    if not scoring:
        first = Objective(TIME_MS) if study.objective.is_time else study.objective
        scoring = Scoring(Goal((first, second)), (first, second))
    standing = front.standing_of(study, scoring)
    rows = front.rows(study, standing)
    return {
        "choices": choices,
        "second": second,
        "goal": scoring.goal,
        "metrics": scoring.metrics,
        "rows": [(row, _cells(scoring, row)) for row in rows],
        "figure": _figure(study, standing, scoring.first, second, [row["number"] for row in rows]),
    }


def _cells(scoring: Scoring, row: dict[str, Any]) -> list[tuple[str, float | None, float | None]]:
    return [
        (each.unit, row["metrics"].get(each.name), (row["fresh"] or {}).get(each.name))
        for each in scoring.metrics
    ]


def _figure(
    study: Study, standing: goals.Standing, x: Objective, y: Objective, best: list[int]
) -> charts.Figure | None:
    values = {
        n: (each[x.name], each[y.name])
        for n, each in standing.metrics.items()
        if x.name in each and y.name in each
    }
    if not values:
        return None
    scales = [
        units.scale_for(min(each), metric.unit)
        for each, metric in zip(zip(*values.values(), strict=True), (x, y), strict=True)
    ]

    # A logarithmic axis has no place for an error of zero, so that is drawn below all the others.
    floors = [min(filter(None, each), default=4) / 4 for each in zip(*values.values(), strict=True)]

    def trace(name: str, numbers: list[int], colour: str, **style: Any) -> dict[str, Any]:
        numbers = [n for n in numbers[:: 1 + len(numbers) // MOST_POINTS] if n in values]
        points = [
            (
                (values[n][0] or floors[0]) * scales[0][0],
                (values[n][1] or floors[1]) * scales[1][0],
                f"Trial {n}: " + ", ".join(map(units.measurement, values[n], (x.unit, y.unit))),
            )
            for n in numbers
        ]
        return charts.markers(name, points, colour, [link_to(study, n) for n in numbers], **style)

    allowed, goal = standing.allowed(), standing.goal
    chosen = trace("Pareto front" if goal.objectives[1:] else "Best", best, charts.GOOD, size=10)
    if goal.objectives == (x, y):
        chosen |= {"mode": "lines+markers", "line": {"color": charts.GOOD, "shape": "hv", "width": 1.5}}
    traces = [
        trace(f"Trials ({study.origin})", allowed, charts.SERIES[0], opacity=0.45, size=6),
        trace(
            "Outside the bounds",
            sorted(values.keys() - {*allowed}),
            charts.MUTED,
            opacity=0.4,
            symbol="x",
            size=6,
        ),
        chosen,
        trace("Baseline", [] if study.imported else [1], charts.SERIES[1], symbol="square", size=9),
    ]
    axes = [
        charts.axis(
            metric.name.removesuffix("_ms")
            + f" ({unit})" * bool(unit)
            + ", higher is better" * metric.maximise
            + f", with 0 drawn at {floors[at]:.1g}" * any(each[at] == 0 for each in values.values()),
            log=True,
            exponentformat="e",
        )
        for at, (metric, (_, unit)) in enumerate(zip((x, y), scales, strict=True))
    ]
    return charts.figure([each for each in traces if each["x"]], *axes)

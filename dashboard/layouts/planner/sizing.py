"""The same job on clusters of other sizes, as the planner page shows it."""

import functools
from typing import Any

from django.http import QueryDict
from django.urls import reverse

from dashboard.common.live.pages import changed_query
from dashboard.common.web import charts
from tuner.layouts import Job
from tuner.layouts.sizing import MAX_NODES, Sized, efficiencies, fewest_gpus, scaling

from .questions import Reading


def context(reading: Reading, query: QueryDict) -> dict[str, Any]:
    def address(job: Job) -> str:
        # The batch is named, as the usual one changes with the cluster.
        size = {"nodes": job.cluster.nodes, "gpus_per_node": job.cluster.gpus_per_node}
        unselected = dict.fromkeys(("layout", "reason", "page"))
        return reverse("planner") + changed_query(
            query, {**size, "global_batch": job.global_batch, **unselected}
        )

    (sizes, fewest), budget = _planned(reading), reading.budget
    shares = efficiencies(sizes)
    rows = [
        {
            "nodes": nodes,
            "sized": each,
            "efficiency": shares[nodes],
            "address": address(each.job),
            "bill": budget and budget.bill(each.found.tokens_per_s_per_gpu, each.job.cluster.gpus),
        }
        if each
        else {"nodes": nodes}
        for nodes, each in sizes.items()
    ]
    fitting = [row for row in rows if "sized" in row]
    return {
        "job": reading.job,
        "budget": budget,
        "rows": rows,
        "fewest": fewest,
        "fewest_address": fewest and address(fewest.job),
        "most_nodes": MAX_NODES,
        "chart": fitting and _chart(fitting),
    }


@functools.lru_cache(maxsize=16)
def _planned(reading: Reading) -> tuple[dict[int, Sized | None], Sized | None]:
    """The page asks again whenever a layout is opened, and this takes as long as ten plans."""
    return scaling(*reading.for_sizing), fewest_gpus(*reading.for_sizing)


def _chart(rows: list[dict[str, Any]]) -> charts.Figure:
    def trace(name: str, values: list[float], text: str, colour: str) -> dict[str, Any]:
        points = [
            (row["nodes"], value, f"{text.format(value)}: {row['sized'].found.layout}")
            for row, value in zip(rows, values, strict=True)
        ]
        return charts.markers(name, points, colour) | {"mode": "lines+markers", "line": {"color": colour}}

    speed = trace("Speed", [row["sized"].tokens_per_s for row in rows], "{:,.0f} tokens/s", charts.SERIES[0])
    efficiency = trace("Efficiency", [row["efficiency"] for row in rows], "{:.0%}", charts.SERIES[1])
    right: dict[str, Any] = {
        "overlaying": "y",
        "side": "right",
        "range": [0, 1.05],
        "tickformat": ".0%",
        "showgrid": False,
    }
    return charts.figure(
        [speed, efficiency | {"yaxis": "y2"}],
        charts.axis("Nodes", log=True, tickvals=[row["nodes"] for row in rows]),
        charts.axis("Tokens/s in all", rangemode="tozero"),
        yaxis2=charts.axis("Efficiency", tickmode="linear", dtick=0.25, automargin=True, **right),
    )

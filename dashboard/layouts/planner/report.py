"""A plan as text for a terminal. Each function gives the lines of one section."""

from collections.abc import Sequence

from dashboard.common import units
from tuner.layouts import Plan, Range, launch_settings
from tuner.layouts.planning import TOO_LARGE
from tuner.layouts.sizing import MAX_NODES, Budget, Sized, efficiencies

_BILL_HEADINGS = {"days": "days", "gpu_hours": "GPU-hours", "cost": "cost"}


def ranking(ranked: Plan, assumptions: list[str], budget: Budget | None) -> list[str]:
    job, cluster, model = ranked.job, ranked.job.cluster, ranked.model
    active = f", {job.model.active_parameters / 1e9:.3g}B active" * bool(job.model.experts)
    lines = [
        f"{job.model.name} ({job.model.parameters / 1e9:,.4g}B{active}) on {cluster.gpus:,} x {cluster.gpu}: "
        f"{job.global_batch:,} sequences of {job.seq:,} tokens a step",
        ", ".join(
            f"{name} {getattr(cluster, name):.4g} ({origin})" for name, origin in cluster.origins.items()
        ),
        *assumptions,
        f"{ranked.fitting:,} of {len(ranked.space.layouts):,} legal layouts fit, as predicted by the "
        f"{model.profile.name} profile" + f" calibrated on {model.runs:,} runs" * bool(model.runs) + ".",
    ]
    rows = [
        {
            "layout": str(found.layout),
            "tokens/s/GPU": f"{found.tokens_per_s_per_gpu.value:,.0f} (measured)"
            if found.ran
            else "{:,.0f} ({:,.0f} to {:,.0f})".format(*found.tokens_per_s_per_gpu),
            "step s": f"{sum(parts.seconds.values()):.3g}",
            "MFU": f"{parts.mfu:.0%}",
            "reserved GiB": "{:.1f} ({:.1f} to {:.1f})".format(*found.reserved_gib),
            "fits": f"{found.fit_chance:.0%}",
            **_bill(budget, found.tokens_per_s_per_gpu, cluster.gpus),
        }
        for found, parts in ranked.best
    ]
    if rows:
        lines += ["", *_table(rows)]
    elif ranked.frontier:
        leanest = ranked.frontier[0]
        lines.append(f"The leanest, {leanest.layout}, needs {leanest.reserved_gib:,.1f} GiB.")
    else:
        lines.append("No layout is legal. The reasons are below.")
    if rows and budget:
        bill = budget.bill(ranked.best[0][0].tokens_per_s_per_gpu, cluster.gpus)
        days, hours, *cost = (" to ".join(map(units.number, each[1:])) for each in bill.values())
        lines += [
            "",
            f"{budget.tokens:,.0f} tokens on the first layout: {days} days, {hours} GPU-hours"
            + "".join(f", costing {each}" for each in cost)
            + ". Restarts, checkpoints and evaluation come on top.",
        ]
    return lines


def fewest(sized: Sized | None) -> list[str]:
    if not sized:
        return [f"With this batch and these values to consider, nothing fits on up to {MAX_NODES:,} nodes."]
    cluster, found = sized.job.cluster, sized.found
    return [
        f"The fewest GPUs that it fits on: {cluster.gpus:,} (--nodes {cluster.nodes} --gpus-per-node "
        f"{cluster.gpus_per_node} --global-batch {sized.job.global_batch}), as {found.layout}, "
        f"which is {found.fit_chance:.0%} sure to fit."
    ]


def scaling(sizes: dict[int, Sized | None], budget: Budget | None) -> list[str]:
    shares = efficiencies(sizes)
    return _table(
        [
            {"nodes": f"{nodes:,}", "first layout": "nothing fits"}
            if each is None
            else {
                "nodes": f"{nodes:,}",
                "first layout": str(each.found.layout),
                "tokens/s": f"{each.tokens_per_s:,.0f}",
                "efficiency": f"{shares[nodes]:.0%}",
                "MFU": f"{each.parts.mfu:.0%}",
                "fits": f"{each.found.fit_chance:.0%}",
                **_bill(budget, each.found.tokens_per_s_per_gpu, each.job.cluster.gpus),
            }
            for nodes, each in sizes.items()
        ]
    )


def first_layout(ranked: Plan, framework: str) -> list[str]:
    if not ranked.best:
        return []
    found, parts = ranked.best[0]
    fullest = max(parts.stages, key=lambda items: sum(items.values()))
    settings = launch_settings(ranked.job, found.layout)[framework]
    lines = [
        f"The first layout's fullest stage, GiB: {_items(fullest)}",
        f"Its step, seconds: {_items(parts.seconds)}",
        "",
        f"For {framework}:",
        settings.text,
        *settings.notes,
    ]
    if not settings.refusal:
        variables = (f"{name}={value}" for name, value in settings.environment.items())
        lines += ["", "A short trial (--write FOLDER gives its files, and a Slurm script):"]
        lines += [" ".join([*variables, settings.command])]
    return lines


def dropped(ranked: Plan, every_one: bool) -> list[str]:
    if not every_one:
        return ["Dropped:", *(f"{count:>7,}  {reason}" for reason, count in ranked.reasons().items())]
    return [
        "Dropped:",
        *(
            f"  {' '.join(f'{key}={value}' for key, value in choices.items())}: {reason}"
            for choices, reason in ranked.space.dropped
        ),
        *(
            f"  {layout}: {TOO_LARGE} ({gib:,.1f} GiB)"
            for layout, gib in zip(ranked.too_large, ranked.too_large_gib, strict=True)
        ),
    ]


def _bill(budget: Budget | None, speed: Range, gpus: int) -> dict[str, str]:
    bill = budget.bill(speed, gpus) if budget else {}
    return {_BILL_HEADINGS[name]: units.number(each.value) for name, each in bill.items()}


def _table(rows: Sequence[dict[str, str]]) -> list[str]:
    headings = list(dict.fromkeys(heading for row in rows for heading in row))
    table = [headings, *([row.get(heading, "") for heading in headings] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]


def _items(items: dict[str, float]) -> str:
    return ", ".join(f"{name.replace('_', ' ')} {value:.3g}" for name, value in items.items() if value)

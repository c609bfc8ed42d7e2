"""Takes the next step of a sweep over shapes. It is safe to repeat, and to run on several workers at once."""

from collections.abc import Sequence
from typing import Any

import msgspec
from django.db import transaction

from dashboard.common.live import wakeups
from dashboard.work.states import State
from tuner.shapes import plan as planning
from tuner.shapes.runs import CHECK, REFERENCE, SEARCH, Run, unsafe
from tuner.shapes.tree import Node

from ..core import provenance
from ..engine import hardware
from ..kind import SWEEPS
from ..models import Sweep
from ..shape_models import ShapeRun, ShapeSearch
from . import answers, launching
from .stored import Setup, as_study, setup_of

MOST_PLANS = 4
"""A variant that proves wrong on some shape is dropped, and the variants are chosen again."""
MOST_EMPTY_RUNS = 8


def advance(sweep_id: int) -> None:
    rows = ShapeSearch.objects.select_related("sweep__queue").defer("shapes", "plan")
    if not (
        row := rows.filter(pk=sweep_id, sweep__state__in=Sweep.ACTIVE, sweep__queue__paused=False).first()
    ):
        return
    try:
        if not row.run_need:
            _start(row)
        devices = len(hardware.capacity(as_study(row)).runners)
    except hardware.Unavailable as lack:
        say(row, str(lack))
        return
    say(row, "")
    setup = setup_of(row)
    if _has_failed(row):
        return
    if not row.runs.filter(state__in=ShapeRun.OPEN).exists():
        _next_round(row, setup, devices)
    launching.launch(row, setup, devices)


def say(row: ShapeSearch, message: str) -> None:
    if row.message != message:
        ShapeSearch.objects.filter(pk=row.pk, ended_at=None).update(message=message)
        wakeups.watchers(row.sweep.group)


def _start(row: ShapeSearch) -> None:
    choice = hardware.choose(as_study(row), more_features=row.features)
    row.device_model, row.run_need = choice.run.model, choice.run.need
    row.build_need = choice.build.need if choice.build else ""
    devices = hardware.devices_for(as_study(row))
    row.provenance |= provenance.of_hosts(row.backend, row.build_need, devices)
    names = ["device_model", "run_need", "build_need", "provenance"]
    ShapeSearch.objects.filter(pk=row.pk, run_need="").update(**{each: getattr(row, each) for each in names})
    row.refresh_from_db(fields=names)


def _has_failed(row: ShapeSearch) -> bool:
    """A baseline that fails everywhere, or a fleet that keeps faulting, would use up the whole sweep."""
    done = row.runs.filter(state=ShapeRun.State.DONE)
    latest = list(done.order_by("-id").values_list("reason", "broken")[:MOST_EMPTY_RUNS])
    if len(latest) < MOST_EMPTY_RUNS or not all(reason for reason, _ in latest):
        return False
    if any(broken for _, broken in latest) and done.filter(reason="").exists():
        return False
    SWEEPS.finish(
        row.pk, State.FAILED, f"Nothing could be measured on {len(latest)} tries in a row: {latest[0][0]}"
    )
    return True


def _next_round(row: ShapeSearch, setup: Setup, devices: int) -> None:
    stored = list(row.runs.order_by("id"))
    if any(each.state in ShapeRun.OPEN for each in stored):
        return
    runs, search = setup.runs(stored), setup.search
    stage = runs[-1].stage if runs else SEARCH
    fields: dict[str, Any] = {"planned": search.measurements, "held_out": search.held_out}
    new = search.propose(runs, devices) if stage == SEARCH else []
    if not new and stage != CHECK and any(run.costs for run in runs):
        new = search.references(runs)
    if not new and (plan := _plan(row, setup, runs, fields)):
        new = planning.checks(search, plan, runs)
        fields["plan"] = msgspec.to_builtins(
            answers.StoredPlan(
                list(map(search.shapes.space.config, plan.variants)),
                plan.tree,
                planning.assign(search, plan, runs),
            )
        )
    _save(row, setup, len(stored), new, fields)


def _plan(
    row: ShapeSearch, setup: Setup, runs: Sequence[Run], fields: dict[str, Any]
) -> planning.Plan | None:
    plan = None
    if row.plan:
        tree = msgspec.convert(row.plan["tree"], Node)
        plan = planning.Plan(list(map(setup.search.shapes.point, row.plan["variants"])), tree)
        if row.plans >= MOST_PLANS or unsafe(runs).isdisjoint(plan.variants):
            return plan
    fields["plans"] = row.plans + 1
    return planning.choose_plan(setup.search, runs) or plan


@transaction.atomic
def _save(row: ShapeSearch, setup: Setup, known: int, new: Sequence[Run], fields: dict[str, Any]) -> None:
    sweep = Sweep.objects.select_for_update().get(id=row.pk)
    if not sweep.active or row.runs.count() != known:  # Another worker was first.
        return
    ShapeSearch.objects.filter(pk=row.pk).update(**fields)
    config = setup.search.shapes.space.config
    ShapeRun.objects.bulk_create(
        ShapeRun(
            search=row,
            stage=run.stage,
            shape=run.shape,
            configs=list(map(config, run.points)),
            results=[{}] * len(run.points),
        )
        for run in new
    )
    if new and new[0].stage in (REFERENCE, CHECK):
        Sweep.objects.filter(id=row.pk).update(state=Sweep.State.COMPARING)
    if not new:
        answer = answers.answer_of(answers.search_of(sweep))
        if answer.variants:
            ShapeSearch.objects.filter(pk=row.pk).update(outcome=answers.in_brief(answer))
            SWEEPS.end(sweep, State.FINISHED)
        else:
            reason = (
                row.runs.exclude(reason="").values_list("reason", flat=True).first() or answer.rows[0].why
            )
            SWEEPS.end(sweep, State.FAILED, f"No shape has a variant: {reason}")
    wakeups.watchers(sweep.group)

"""A sweep's answer, warnings and documents, from what is stored so far."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import msgspec
from django.db.models import Count, Q, Sum

from dashboard.common import units
from tuner.errors import InputError
from tuner.shapes.answer import Answer, Checked, Row
from tuner.shapes.dispatch import Dispatch
from tuner.shapes.export import lookups
from tuner.shapes.runs import CHECK, REFERENCE, SEARCH, UNSAFE
from tuner.shapes.search import FEWEST_TO_HOLD_OUT
from tuner.shapes.tree import Node
from tuner.space import Config

from ..core import job_specs
from ..kind import SWEEPS
from ..models import Sweep
from ..shape_models import ShapeRun, ShapeSearch
from .stored import as_study, setup_of

Document = dict[str, Any]
LEAST_SPEEDUP = 0.9
"""A shape's one comparison is too short to tell a smaller slowdown from noise."""
_STAGES = {SEARCH: "searching", REFERENCE: "measuring the held-out shapes", CHECK: "checking every shape"}


@dataclass(frozen=True)
class StoredPlan:
    variants: list[Config] = field(default_factory=list)
    tree: Node = field(default_factory=Node)
    assigned: list[int | None] = field(default_factory=list)
    """For each shape, its variant."""


def search_of(sweep: Sweep) -> ShapeSearch:
    return ShapeSearch.objects.select_related("sweep").defer("shapes", "plan").get(pk=sweep.id)


def answer_of(row: ShapeSearch, runs: Sequence[ShapeRun] | None = None) -> Answer:
    plan, held_out = msgspec.convert(row.plan, StoredPlan), set(row.held_out)
    runs = _done(row) if runs is None else runs
    wrong = {job_specs.key_of(config) for _, config, _ in _wrong(runs)}
    dropped = [job_specs.key_of(each) in wrong for each in plan.variants]
    by_shape: dict[int, list[ShapeRun]] = {}
    for run in runs:
        by_shape.setdefault(run.shape, []).append(run)
    rows = []
    for number, shape in enumerate(setup_of(row).shapes):
        variant, own = plan.assigned[number] if plan.assigned else None, by_shape.get(number, [])
        checked = (
            None
            if variant is None or dropped[variant]
            else _checked(row, own, variant, plan.variants[variant])
        )
        rows.append(Row(shape, number in held_out, checked, "" if checked else _why(row, own, plan, variant)))
    return Answer.of(row.objective, plan.variants, plan.tree, rows)


def _done(row: ShapeSearch) -> list[ShapeRun]:
    return list(row.runs.filter(state=ShapeRun.State.DONE).defer("artifacts").order_by("id"))


def _wrong(runs: Sequence[ShapeRun]) -> list[tuple[int, Config, str]]:
    return [
        (run.shape, config, result["reason"])
        for run in runs
        for config, result in zip(run.configs, run.results, strict=True)
        if result.get("outcome") in UNSAFE and not run.broken
    ]


def _checked(row: ShapeSearch, runs: Sequence[ShapeRun], variant: int, config: Config) -> Checked | None:
    for run in reversed(runs):
        values = [each.get("value") for each in run.results]
        if run.stage == CHECK and config in run.configs and (value := values[run.configs.index(config)]):
            rival = _rival(row, runs)
            if rival in run.configs and (rival_value := values[run.configs.index(rival)]):
                return Checked(variant, value, values[0], rival, rival_value)
            return Checked(variant, value, values[0])
    return None


def _rival(row: ShapeSearch, runs: Sequence[ShapeRun]) -> Config | None:
    """The best of the last reference run, which included the best of those before it."""
    for run in reversed(runs):
        costs = {
            at: row.objective.cost(each["value"]) for at, each in enumerate(run.results) if "value" in each
        }
        if run.stage == REFERENCE and costs:
            return run.configs[min(costs, key=costs.__getitem__)]
    return None


def _why(row: ShapeSearch, runs: Sequence[ShapeRun], plan: StoredPlan, variant: int | None) -> str:
    final = [run for run in runs if run.broken or run.stage == CHECK]
    if reason := next((run.reason for run in reversed(final) if run.reason), ""):
        return reason
    if failure := next(
        (each["reason"] for run in reversed(final) for each in run.results if "reason" in each), ""
    ):
        return f"its variant failed: {failure}"
    if plan.variants and variant is None:
        return f"none of the {len(plan.variants)} variants is legal for it"
    ending = {"cancelled": "the sweep was cancelled first", "failed": "the sweep failed first"}
    return ending.get(row.sweep.state, "it has not been checked yet")


def warnings_of(row: ShapeSearch, answer: Answer, runs: Sequence[ShapeRun]) -> list[str]:
    texts = []
    interpreter = as_study(row).traits.interpreted_as
    if interpreter and row.device_model.startswith(interpreter):
        texts.append(
            f"These times are the {interpreter}'s, and say nothing about a GPU. Only the checks carry over."
        )
    if not row.sweep.active and (missing := [each for each in answer.rows if not each.checked]):
        first = f"{units.settings_text(missing[0].shape.sizes)}: {missing[0].why.rstrip('.')}"
        texts.append(
            f"There is no variant for {len(missing):,} of {len(answer.rows):,} shapes, such as {first}."
        )
    speedups = ((answer.speedup(each.checked), each.shape.sizes) for each in answer.rows if each.checked)
    if slower := [each for each in speedups if each[0] < LEAST_SPEEDUP]:
        speedup, sizes = min(slower, key=lambda each: each[0])
        texts.append(
            f"On {_many(len(slower), 'shape')} the variant is clearly slower than the baseline. The worst is "
            f"{units.settings_text(sizes)}, at {speedup:.2f}× its speed. More weight on such shapes, or more "
            "variants, may help."
        )
    if wrong := _wrong(runs):
        shape, config, reason = wrong[0]
        count = len({job_specs.key_of(each) for _, each, _ in wrong})
        texts.append(
            f"{_many(count, 'configuration')} gave a wrong result or crashed, and went to no shape. "
            f"One is {units.settings_text(config)}, "
            f"at {units.settings_text(answer.rows[shape].shape.sizes)}: "
            f"{reason.rstrip('.')}. If they need certain sizes, say so in a constraint."
        )
    if lost := sum(_unmeasured(run) for run in runs):
        texts.append(
            f"The fleet could not take {_many(lost, 'measurement')}, which may include a better variant."
        )
    checks = [run for run in runs if run.stage == CHECK]
    if disturbed := sum(run.disturbed for run in checks):
        texts.append(f"Other work disturbed the final timing of {_many(disturbed, 'shape')}.")
    said = Counter(text for run in checks for text in run.warnings)
    texts += [f"On {_many(count, 'shape')}: {text}" for text, count in said.most_common(4)]
    return [*texts, *row.warnings.values()]


def _unmeasured(run: ShapeRun) -> int:
    return 0 if run.broken else len(run.configs) - run.measurements


def _many(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def in_brief(answer: Answer) -> str:
    checked, speedup = sum(bool(each.checked) for each in answer.rows), answer.mean_speedup()
    text = f"{_many(len(answer.variants), 'variant')} for {checked:,} of {_many(len(answer.rows), 'shape')}"
    return f"{text}, {speedup:.2f}× the baseline's speed" if speedup else text


def dispatch_of(sweep: Sweep) -> Dispatch:
    row = search_of(sweep)
    if sweep.active:
        raise InputError(f"sweep {sweep.id} has not finished")
    answer = answer_of(row, runs := _done(row))
    if not answer.variants:
        raise InputError(f"no shape of sweep {sweep.id} has a variant: {answer.rows[0].why}")
    return Dispatch(
        sweep.name, row.device_model, answer, row.text, row.file_name, warnings_of(row, answer, runs)
    )


def progress(row: ShapeSearch) -> Document:
    """Cheap enough to ask for several times a second."""
    finished = Count("id", filter=Q(state=ShapeRun.State.DONE))
    counts = (
        row.runs.values_list("stage")
        .annotate(taken=Sum("measurements"), done=finished, total=Count("id"))
        .order_by()
    )
    by_stage = {stage: figures for stage, *figures in counts}
    stage = next((each for each in reversed(_STAGES) if each in by_stage), SEARCH)
    measured, done, total = by_stage.get(stage, (0, 0, 0))
    if stage == SEARCH:
        done, total = measured, max(row.planned, measured, 1)
    return {
        "count": row.shape_count,
        "most_variants": row.most_variants,
        "device": row.device_model or row.wanted_device,
        "origin": as_study(row).origin,
        "metric": row.metric,
        "unit": row.unit,
        "stage": _STAGES[stage],
        "done": done,
        "total": total,
        "measurements": sum(each[0] for each in by_stage.values()),
        "provenance": row.provenance,
    }


def summary(row: ShapeSearch) -> tuple[Answer, Document]:
    answer = answer_of(row, runs := _done(row))
    loss, total = answer.held_out_loss(), sum(each.shape.weight for each in answer.rows)
    served: list[list[Row]] = [[] for _ in answer.variants]
    for each in answer.rows:
        if each.checked:
            served[each.checked.variant].append(each)
    variants = [
        {
            "config": config,
            "shapes": len(rows),
            "share": sum(each.shape.weight for each in rows) / total,
            "speedup": answer.mean_speedup(number),
        }
        for number, (config, rows) in enumerate(zip(answer.variants, served, strict=True))
    ]
    no_loss = "Too few held-out shapes were measured to state a loss."
    if row.shape_count < FEWEST_TO_HOLD_OUT:
        no_loss = (
            f"With fewer than {FEWEST_TO_HOLD_OUT} shapes none is held out, so the loss on others is unknown."
        )
    return answer, {
        "checked": sum(map(len, served)),
        "variants": variants,
        "tree": lookups.tree_document(answer.tree) if variants else None,
        "speedup": answer.mean_speedup(),
        "held_out_loss": loss and asdict(loss),
        "loss_note": "" if loss else no_loss,
        "warnings": warnings_of(row, answer, runs),
        "unmeasured": sum(map(_unmeasured, runs)),
    }


def document(sweep: Sweep) -> Document:
    """The keys that a sweep over shapes adds to a sweep's, or sets in its own way."""
    row = search_of(sweep)
    fields: Document = {"message": SWEEPS.message(sweep), "shapes": progress(row)}
    if not sweep.active:
        answer, figures = summary(row)
        fields["warnings"] = figures.pop("warnings")
        fields["shapes"] |= figures | {"files": row.files}
        fields["missing"] = [
            {"device": row.device_model, "sizes": each.shape.sizes, "why": each.why}
            for each in answer.rows
            if not each.checked
        ]
    return fields


def row_documents(sweep: Sweep, offset: int, limit: int) -> list[Document]:
    if not sweep.over_shapes:
        raise InputError(f"sweep {sweep.id} has no file of shapes; its cases are its studies")
    answer = answer_of(search_of(sweep))
    return [lookups.row_document(answer, each) for each in answer.rows[offset : offset + limit]]

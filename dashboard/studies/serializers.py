"""Studies, trials and sweeps as JSON, the same for the API and the terminal."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from django.db.models import Count

from dashboard.accounts.models import User
from tuner.goal import TIME_MS
from tuner.objective import TIME
from tuner.problem.t1 import t1_notes

from .analysis import front
from .analysis.roofline import Placer
from .core import warnings
from .engine import sweeps
from .kind import STUDIES, SWEEPS
from .models import Study, Sweep, Trial
from .shapes import answers

Document = dict[str, Any]


def progress(study: Study, done: int | None = None) -> Document:
    """Cheap enough to ask for several times a second."""
    if done is None:
        # Trials may have been added since `study` was read.
        done = study.trial_count - study.trials.filter(outcome="", number__lte=study.trial_count).count()
    return {
        "study": study.id,
        "name": study.name,
        "status": study.status,
        "message": STUDIES.message(study),
        "device": study.device_model,
        "sizes": study.sizes,
        "origin": study.origin,
        "metric": study.metric,
        "unit": study.unit,
        "budget": study.planned if study.time_limit else study.budget,
        "done": done,
        "seconds_left": study.seconds_left,
        "best_so_far": study.leader_value,
        "verdict": study.verdict or None,
    }


def study_document(study: Study, reader: User | None = None) -> Document:
    """With no `reader`, it names only what every member of the study's pool may see."""
    seen = Study.objects.visible_to(reader) if reader else Study.objects.filter(pool_id=study.pool_id)
    sources = set(seen.filter(id__in=study.related).values_list("id", flat=True))
    placer = Placer(study)
    outcomes = study.trials.done().values_list("outcome").annotate(Count("id")).order_by()
    speedup = {"estimate": study.speedup, "low": study.speedup_low, "high": study.speedup_high}
    return {
        **progress(study),
        "pool": study.pool.name,
        "owner": study.owner.username,
        "backend": study.backend,
        "strategy": study.strategy,
        "seed": study.seed,
        "problem_notes": t1_notes(study.text, study.file_name),
        "tags": study.tags.split(),
        "provenance": study.provenance,
        "excluded": study.excluded,
        "stop_reason": study.stop_reason,
        "verdict_note": study.verdict_note,
        **warnings.fields(study),
        "speedup": speedup if study.speedup else None,
        "best": _result(study, study.winner or study.leader, study.winner_value, placer),
        "baseline": _result(study, study.baseline, study.baseline_value, placer),
        **front.fields(study),
        "outcomes": dict(outcomes),
        "warm_started_from": [each for each in study.related if each in sources],
        "model": study.insight,
    }


def trial_documents(study: Study, offset: int = 0, limit: int | None = None) -> list[Document]:
    """The trials that have an outcome, in the order proposed."""
    done = study.trials.done().order_by("number").defer("log", "samples", "candidate")
    return [trial_document(study, trial) for trial in done[offset : limit and offset + limit]]


def trial_document(study: Study, trial: Trial) -> Document:
    return {
        "number": trial.number,
        "config": trial.config,
        "outcome": trial.outcome or None,
        **value_fields(study, trial.value, trial.figures if study.scoring else {}),
        "origin": trial.origin,
        "reason": trial.reason,
        "stopped_early": trial.stopped_early,
        "disturbances": trial.disturbances,
        "figures": trial.figures,
    }


def trial_details(study: Study, trial: Trial) -> Document:
    position = Placer(study).place(trial)
    return {
        **trial_document(study, trial),
        **{name: getattr(trial, name) for name in ("state", "samples", "batch", "drift", "predicted", "log")},
        **{name: getattr(trial, name) for name in ("build_seconds", "measure_seconds", "finished_at")},
        "roofline": position and asdict(position),
    }


def sweep_document(sweep: Sweep) -> Document:
    studies = list(sweep.studies.select_related("winner").order_by("id"))
    state = SWEEPS.status(sweep)
    shared = sweeps.all_rounder(studies) if state in sweeps.COMPARED else None
    return {
        "sweep": sweep.id,
        "name": sweep.name,
        # Released clients wait for `finished`, whichever way it ended.
        "status": sweep.state if sweep.active else Sweep.State.FINISHED,
        "state": state,
        "missing": [asdict(case) for case in sweeps.missing(studies)],
        "studies": [
            {
                **progress(study),
                "device": study.device_model or study.wanted_device,
                "speedup": study.speedup,
                **warnings.fields(study),
                "best": _result(study, study.winner, study.winner_value),
                "all_rounder_loss": shared and shared.losses.get(study.id),
            }
            for study in studies
        ],
        "all_rounder": shared and {"config": shared.config, "worst_loss": shared.worst_loss},
        **(answers.document(sweep) if sweep.over_shapes else {}),
    }


def _result(
    study: Study, trial: Trial | None, fresh: float | None, placer: Placer | None = None
) -> Document | None:
    """`fresh` is its value in the final comparison."""
    if trial is None:
        return None
    position = placer.place(trial, fresh) if placer else None
    metrics = front.metrics_of(study, trial)
    return {
        "number": trial.number,
        "config": trial.config,
        **value_fields(study, fresh or trial.value, metrics),
        "metrics": metrics,
        "roofline": position and asdict(position),
    }


def value_fields(study: Study, value: float | None, metrics: Mapping[str, Any] = {}) -> Document:
    if value and metrics and study.objective != TIME:
        return {"time_ms": metrics.get(TIME_MS), "value": metrics.get(study.metric) and value}
    return {"time_ms": value if study.objective.is_time else None, "value": value}

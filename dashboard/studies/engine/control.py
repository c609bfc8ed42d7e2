"""What a study's owner can do to it."""

from collections.abc import Sequence
from typing import Any

from django.db import transaction

from agents.protocol.results import Outcome
from dashboard.common import audit_events
from dashboard.fleet import access
from dashboard.fleet.models import Job
from dashboard.fleet.scheduling import jobs
from tuner.errors import InputError
from tuner.space import Config

from ..core import changes, reuse
from ..judging import verdicts
from ..models import Study, Trial
from ..options import MAX_BUDGET, require_between
from . import hardware, retries


@transaction.atomic
def pause(study_id: int) -> None:
    study = _active(study_id, "paused")
    _set_paused(study, True)
    audit_events.note("paused", study)


@transaction.atomic
def resume(study_id: int) -> None:
    """Trials that the fleet could not measure are tried again, if the study has failed or finished."""
    study = Study.objects.locked(study_id)
    _require_owners_right(study, "resumed")
    if can_reopen(study):
        _reopen(study, retry=True)
    else:
        _set_paused(_active(study_id, "resumed"), False)
    audit_events.note("resumed", study)


@transaction.atomic
def extend(study_id: int, trials: int) -> None:
    """More budget. It lifts the stop rules. A finished study keeps its verdict until it has a new one."""
    study = Study.objects.locked(study_id)
    budget = study.budget
    if study.time_limit and (budget == MAX_BUDGET or not study.active):
        budget = max(study.planned, study.trial_count)  # What its time allows, or allowed.
    require_between("the number of trials to add", trials, 1, MAX_BUDGET - budget)
    if study.imported:
        raise InputError(f"study {study_id} was imported, so it has no kernel to run")
    if study.state in (Study.State.CANCELLED, Study.State.FAILED):
        raise InputError(f"study {study_id} is {study.state}, so it cannot be given more budget")
    _require_untried(study)
    _require_owners_right(study, "given more budget")
    audit_events.note("extended", study, f"by {trials:,} trials")
    fields: dict[str, Any] = {"budget": budget + trials, "time_limit": None}
    if retries.rule_of(study.stop_reason):
        _reopen(study, retry=True, stop_reason="", stop_at_roof=None, stop_below_gain=None, **fields)
    elif study.state == Study.State.WAITING:
        changes.save(study, **fields)
    else:
        _reopen(study, retry=True, **fields)


@transaction.atomic
def request(study_id: int, configs: Sequence[Config]) -> None:
    """Have a finished study measure these too, beyond its budget."""
    study = Study.objects.locked(study_id)
    if configs and study.state == Study.State.FINISHED:
        _reopen(study, requested=list(configs))


@transaction.atomic
def change_compiler(study_id: int) -> None:
    """Go on with the compiler that the pool has now. Times from two compilers cannot be ranked together."""
    study = _active(study_id, "moved to another compiler")
    _require_owners_right(study, "moved to another compiler")
    if (build := hardware.other_compiler(study)) is None:
        raise InputError(f"study {study_id} is not waiting for its compiler, or no host has another")
    jobs.withdraw(Job.objects.filter(queue_id=study.queue_id))
    study.checks.all().delete()
    study.comparisons.filter(look=0).delete()  # The trials that were timed again start afresh.
    study.build_need = build.need
    _reopen(
        study,
        build_need=build.need,
        fingerprint=reuse.fingerprint(study),
        drift={},
        insight={},
        **changes.NO_VERDICT,
    )
    again = list(study.trials.exclude(candidate=""))
    retries.start_again(study, again, leader=None, leader_value=None, baseline_artifact="")
    audit_events.note("changed the compiler of", study, f"to {build.compiler}")


def can_reopen(study: Study) -> bool:
    """Whether resuming would start it again. A baseline that ran and failed would only fail again."""
    if study.state == Study.State.FAILED:
        return study.trials.filter(number=Trial.BASELINE, outcome__in=["", Outcome.OK.value]).exists()
    return study.state == Study.State.FINISHED and study.trials.unmeasured().exists()


def exhausted(study: Study) -> bool:
    """Whether every legal configuration has been proposed."""
    return retries.rule_of(study.stop_reason) == retries.ALL_PROPOSED or study.trial_count == study.space_size


def _require_untried(study: Study) -> None:
    if exhausted(study) and not study.trials.unmeasured().exists():
        raise InputError(
            f"no configuration is left to try: study {study.id} has all {study.trial_count:,} legal ones"
        )


def _require_owners_right(study: Study, verb: str) -> None:
    """Whoever asks, it is the owner's code that would run."""
    if why := access.lost_right(study.owner, study.pool):
        raise InputError(
            f"study {study.id} cannot be {verb}, because its owner, {study.owner}, {why}. "
            "Undo that, or clone the study to run it as yourself"
        )


def _active(study_id: int, verb: str) -> Study:
    study = Study.objects.locked(study_id)
    if not study.active:
        raise InputError(f"study {study_id} is {study.state}, so it cannot be {verb}")
    return study


def _set_paused(study: Study, paused: bool) -> None:
    jobs.set_paused(study.queue_id, paused)
    changes.save(study, paused=paused, message="")  # What it waited for is no longer why it stands still.


def _reopen(study: Study, *, retry: bool = False, **fields: Any) -> None:
    fields.setdefault("stop_reason", retries.rule_of(study.stop_reason))
    jobs.cancel(Job.objects.filter(queue_id=study.queue_id, kind=verdicts.COMPARE))
    study.comparisons.update(current=False)
    if not study.active:
        _set_paused(study, False)
    changes.save(study, state=Study.State.RUNNING, message="", ended_at=None, **fields)
    if retry and (missing := list(study.trials.unmeasured())):
        retries.start_again(study, missing, budget=max(study.budget, study.trial_count))

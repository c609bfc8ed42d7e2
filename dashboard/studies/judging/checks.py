"""Measuring the baseline again on each device: to correct for drift, and to catch a faulty device."""

from collections.abc import Collection, Sequence
from statistics import median

from django.db import transaction
from django.db.models import Max
from django.utils import timezone

from agents.protocol.results import Failed, Measured
from dashboard.fleet.hosts import agents
from dashboard.fleet.models import Device
from dashboard.fleet.scheduling import jobs
from dashboard.fleet.scheduling.handlers import Completion, handles
from tuner.errors import InputError
from tuner.statistics.drift import READINGS_USED

from .. import queries
from ..core import changes, goals, job_specs, trials
from ..models import BaselineCheck, Study, Trial
from . import retiming, verdicts
from .check_record import CHECK, CheckRecord


@handles(CHECK, Measured)
def checks_ended(completions: Sequence[Completion]) -> None:
    checks = BaselineCheck.objects.in_bulk([completion.subject for completion in completions])
    studies = {
        each: Study.objects.locked(each) for each in sorted({check.study_id for check in checks.values()})
    }
    for study in studies.values():
        changes.save(study)
    for completion in completions:
        if (check := checks.get(completion.subject)) is None:  # Its study has ended.
            continue
        result = completion.result
        if isinstance(result, Measured):
            check.value, check.disturbed = _value(studies[check.study_id], result), bool(result.disturbances)
        elif isinstance(result, Failed):
            check.failure = result.reason
        check.seconds, check.finished_at = completion.seconds, timezone.now()
    queries.save_all(list(checks.values()), ["value", "disturbed", "failure", "seconds", "finished_at"])


def _value(study: Study, result: Measured) -> float | None:
    if not study.scoring:
        return median(result.samples)
    try:
        baseline = study.trials.get(number=Trial.BASELINE)
        return median(goals.score(study, baseline, result.samples, result.metrics)[0])
    except InputError:
        return None


def keep_up(
    study: Study,
    devices: Collection[int],
    *,
    searching: bool,
    runners: Collection[int] = (),
    failed_on: Collection[int] = (),
) -> bool:
    """Act on the checks that have ended, and queue those that are due. True while one is awaited.

    `runners` are the usable devices, `devices` those of them that have measured trials of this study, and
    `failed_on` those on which a trial has failed.
    """
    record = CheckRecord(study)
    devices = {*devices, *(record.awaited | record.ended.keys()).intersection(runners)}
    if not all(reading.reviewed for readings in record.ended.values() for reading in readings):
        _review(study.id, devices, runners)
        return True
    last_failure = {}
    # A trial's failure stands only once its device has passed a later check. A lone one is trusted.
    if failed_on and study.repeatable and len(runners) > 1:
        failed = study.trials.done().filter(value=None, device__in=devices)
        last_failure = dict(failed.values_list("device").annotate(Max("finished_at")).order_by())
    if due := [device for device in devices if record.is_due(device, searching, last_failure.get(device))]:
        _queue(study.id, due)
    return bool(due) or not record.awaited.isdisjoint(devices)


@transaction.atomic
def distrust(study_id: int, gone: Collection[int]) -> None:
    """These devices can no longer be checked, so what is in doubt since their last one is measured again."""
    study = Study.objects.locked(study_id)
    if study.state == Study.State.RUNNING and study.repeatable:
        record = CheckRecord(study)
        for device, quarantine in Device.objects.filter(id__in=gone).values_list("id", "quarantine"):
            _measure_again(study, device, record, failures_only=not quarantine)


@transaction.atomic
def _queue(study_id: int, devices: list[int]) -> None:
    study = Study.objects.locked(study_id)
    if study.state != Study.State.RUNNING:
        return
    if not verdicts.have_binaries(study, study.trials.filter(number=Trial.BASELINE)):
        return  # The checks would only fault. They are due again once it is built.
    awaited = set(study.checks.filter(finished_at=None).values_list("device_id", flat=True))
    checks = [BaselineCheck(study=study, device_id=device) for device in devices if device not in awaited]
    BaselineCheck.objects.bulk_create(checks)
    work = job_specs.measure_job(study, study.trials.get(number=Trial.BASELINE))
    options = {"urgent": True, "repeatable": study.repeatable}
    jobs.enqueue(
        [
            jobs.new_job(study.queue_id, CHECK, check.id, work, need="", device_id=check.device_id, **options)
            for check in checks
        ]
    )


@transaction.atomic
def _review(study_id: int, devices: Collection[int], runners: Collection[int]) -> None:
    study = Study.objects.locked(study_id)
    record = CheckRecord(study)
    study.checks.filter(reviewed=False).exclude(finished_at=None).update(reviewed=True)
    if study.state != Study.State.RUNNING:
        return
    updated = [device for device, readings in record.ended.items() if not readings[-1].reviewed]
    for device in updated:
        last = record.ended[device][-1]
        if record.failures_in_a_row(device) < 2:
            if last.failure and study.repeatable and len(runners) > 1:
                _measure_again(study, device, record, failures_only=True)
            continue
        # Quarantine only if another device passes. Otherwise the kernel is as likely to be at fault.
        if any(other in devices and not record.failures_in_a_row(other) for other in record.ended):
            reason = f"The baseline of study {study.id} works elsewhere, but here {record.failure(last)}"
            agents.quarantine(device, reason)
            _measure_again(study, device, record)
        elif study.repeatable and (unchecked := [each for each in runners if each not in record.ended]):
            _queue(study.id, unchecked[:1])
        elif last.failure:
            changes.end(study, Study.State.FAILED, f"The baseline no longer works: {last.failure}")
            return
    _correct(study, record, updated)


def _measure_again(study: Study, device: int, record: CheckRecord, *, failures_only: bool = False) -> None:
    """Queue again the trials that the device has measured since its last good check."""
    suspect = study.trials.done().filter(device_id=device).exclude(number=Trial.BASELINE)
    if failures_only:
        suspect = suspect.filter(value=None)
    since = record.trusted_until(device)
    if not (again := list(suspect.filter(finished_at__gt=since) if since else suspect)):
        return
    # A twin waits for its original, which may have been measured before that check.
    ids = {trial.id for trial in again}
    again = [trial for trial in again if trial.origin != Trial.Origin.TWIN or trial.copied_from_id in ids]
    for trial in again:
        trial.state, trial.outcome, trial.value, trial.device_id = Trial.State.MEASURING, "", None, None
        trial.samples, trial.disturbances, trial.reason, trial.reuse_key = [], [], "", ""
    changes.save_trials(study, again, [*trials.RESULT_FIELDS, "reuse_key"])
    changes.save(study, **changes.recount_leader(study))
    jobs.enqueue([trials.next_job(study, trial) for trial in again if trial.origin != Trial.Origin.TWIN])


def _correct(study: Study, record: CheckRecord, updated: list[int]) -> None:
    drift, now = record.drift(), timezone.now().timestamp()
    factors = {str(device): drift.factor(device, now) for device in record.ended}
    factors = {device: factor for device, factor in factors.items() if factor != 1}
    if not (drift.noticed or study.drift):
        changes.save(study)
        return
    measured = study.trials.filter(value__isnull=False, device__isnull=False).exclude(retiming.retimed(study))
    # Once the first device's readings have fixed the reference, a reading changes only its own device.
    if len(next(iter(record.ended.values()))) > READINGS_USED:
        measured = measured.filter(device__in=updated)
    changed = []
    for trial in measured.only("study_id", "value", "drift", "device_id", "finished_at"):
        assert trial.value and trial.finished_at
        if (factor := drift.factor(trial.device_id, trial.finished_at.timestamp())) != trial.drift:
            trial.value = study.objective.value(study.objective.cost(trial.value) * trial.drift / factor)
            trial.drift = factor
            changed.append(trial)
    changes.save_trials(study, changed, ["value", "drift"])
    changes.save(study, drift=factors, **changes.recount_leader(study))

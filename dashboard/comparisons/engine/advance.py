"""Takes a comparison's next step: it builds, screens, times, retunes or ends. It is safe to repeat.

A step does nothing while any of the comparison's jobs is open, so each sees all results of the last.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from importlib import import_module

from django.db import transaction

from agents.protocol import features
from agents.protocol import jobs as wire
from dashboard.common.live import wakeups
from dashboard.fleet.models import Device, Job
from dashboard.fleet.scheduling import jobs
from dashboard.studies.core import job_specs, provenance
from dashboard.studies.engine import hardware
from dashboard.work.kinds import State
from tuner.errors import InputError

from .. import verdicts
from ..kind import COMPARISONS
from ..models import Case, Comparison, Version
from . import cases, configs, looks, results, retuning

RETUNING = "Each version is being tuned afresh."


def advance(comparison_id: int) -> None:
    if (comparison := Comparison.objects.filter(id=comparison_id, state=State.RUNNING).first()) is None:
        return
    try:
        if not comparison.run_need:
            _start(comparison)
        if not (message := _step(comparison_id)):
            require_hosts(comparison)
    except hardware.Unavailable as lack:
        message = str(lack)
    Comparison.objects.filter(id=comparison_id, state=State.RUNNING).exclude(message=message).update(
        message=message
    )
    wakeups.watchers(comparison.group)
    import_module("tuner.statistics.verdict")  # It loads scipy while the first jobs run.


def require_hosts(comparison: Comparison) -> None:
    """Raises `Unavailable` if the pool's connected hosts cannot carry it on."""
    firsts = list(comparison.cases.filter(size=0, retuned=False))
    if not comparison.run_need:
        _choose(comparison, firsts)
        return
    unbuilt = comparison.cases.filter(artifact="", outcome="").values_list("version__build_need", flat=True)
    study = cases.as_study(comparison, firsts[0])
    for study.build_need in {"", *unbuilt}:
        hardware.capacity(study)


def refuse_unless_runnable(comparison: Comparison) -> None:
    try:
        require_hosts(comparison)
    except hardware.Unavailable as lack:
        COMPARISONS.finish(comparison.id, State.CANCELLED, str(lack))
        raise InputError(str(lack)) from None


def _choose(comparison: Comparison, firsts: Sequence[Case]) -> None:
    """Sets the device model, and each version's compiler. Nothing is saved."""
    studies = [cases.as_study(comparison, case) for case in firsts]
    used = {
        features.VERSIONS,
        *(name for each in studies for name in features.used_by(job_specs.template(each))),
    }
    run = hardware.choose(studies[0], comparison.only_device, used).run
    for case, study in zip(firsts, studies, strict=True):
        study.wanted_device = run.model
        if not case.artifact and (build := hardware.choose(study, comparison.only_device).build):
            case.version.build_need = build.need
    comparison.device_model, comparison.run_need = run.model, run.need


def _start(comparison: Comparison) -> None:
    versions = {version.id: version for version in comparison.versions.all()}
    everything = list(comparison.cases)
    for case in everything:
        case.version = versions[case.version_id]
    _choose(comparison, [case for case in everything if case.size == 0])
    for at_size in _by_size(everything):
        configs.choose(comparison, at_size)
    with transaction.atomic():
        waiting = Comparison.objects.filter(id=comparison.id, run_need="")
        if waiting.update(device_model=comparison.device_model, run_need=comparison.run_need):
            Version.objects.bulk_update(versions.values(), ["build_need"])
            Case.objects.bulk_update(everything, ["config", "origin", "study", "candidate"], batch_size=100)


@transaction.atomic
def _step(comparison_id: int) -> str:
    """Returns what it waits for, if that is not its own jobs."""
    comparison = Comparison.objects.select_for_update().get(id=comparison_id)
    if not comparison.active or Job.objects.filter(queue_id=comparison.queue_id, state__in=Job.OPEN).exists():
        return ""
    family = comparison.cases.filter(retuned=False).exclude(version__number=Version.BASE).count()
    for batch in comparison.batches.all():
        if batch.samples is None:  # An admin has cancelled its job.
            batch.delete()
        else:
            looks.judge(comparison, batch, family * (2 if comparison.retune else 1))

    first_pass, retuned = (list(comparison.cases.filter(retuned=each)) for each in (False, True))
    if retuned and retuned[0].config is None:
        if active := [case.study for case in retuned if case.study and case.study.active]:
            return next(filter(None, (study.message for study in active)), RETUNING)
        if retuning.exchange_winners(comparison, retuned):
            return RETUNING
        retuning.take_winners(comparison, first_pass, retuned)
    wrong = {case.version_id for case in retuned or first_pass if case.outcome}
    right = [case for case in retuned or first_pass if case.version_id not in wrong]
    if work := _builds(comparison, right) or [
        job for base, *others in _by_size(right) for job in _timings(comparison, base, others)
    ]:
        jobs.enqueue(work)
    elif comparison.retune and not retuned and retuning.start(comparison, first_pass):
        COMPARISONS.wake(comparison.id)
    else:
        _finish(comparison)
    return ""


def _builds(comparison: Comparison, wanted: Sequence[Case]) -> list[Job]:
    return [
        jobs.new_job(
            comparison.queue_id, results.BUILD, case.id, cases.build_job(comparison, case), need=need
        )
        for case in wanted
        if (need := case.version.build_need) and not case.artifact
    ]


def _timings(comparison: Comparison, base: Case, others: Sequence[Case]) -> Iterator[Job]:
    def job(kind: str, subject: int, work: wire.Job) -> Job:
        device_id = comparison.only_device_id
        need = "" if device_id else comparison.run_need
        return jobs.new_job(
            comparison.queue_id,
            kind,
            subject,
            work,
            need=need,
            device_id=device_id,
            repeatable=comparison.repeatable,
        )

    if comparison.ranking and not base.retuned:
        # The base goes first: its time tells the others' jobs when to give up.
        unscreened = [case for case in (others if base.screened_value else [base]) if not case.screened_value]
        for case in unscreened:
            yield job(results.SCREEN, case.id, cases.screening_job(comparison, base, case))
        if unscreened:
            return
    for due in looks.due(comparison, base, others):
        batch = comparison.batches.create(case_ids=[case.id for case in (base, *due)])
        yield job(
            results.TIME, batch.id, cases.compare_job(comparison, base, due, *looks.effort(comparison, due))
        )


def _finish(comparison: Comparison) -> None:
    devices = list(Device.objects.filter(id__in=comparison.cases.values("device")))
    versions = list(comparison.versions.filter(refusal="").defer("text", "diff"))
    for version in versions:
        hosts = provenance.of_hosts(comparison.backend, version.build_need, devices)
        # A binary that was built earlier keeps its compiler's name.
        version.provenance |= {name: value for name, value in hosts.items() if value}
    Version.objects.bulk_update(versions, ["provenance"], batch_size=100)
    deciding = verdicts.deciding(comparison, verdicts.standings(comparison))
    comparison.verdict, comparison.speedup = deciding.verdict, deciding.speedup
    comparison.save(update_fields=["verdict", "speedup"])
    COMPARISONS.end(comparison, State.FINISHED)


def _by_size(found: Sequence[Case]) -> list[list[Case]]:
    """Each list starts with the base."""
    groups = defaultdict(list)
    for case in found:
        groups[case.size].append(case)
    return list(groups.values())

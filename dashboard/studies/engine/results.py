"""What happens to a trial when its build or its measurement ends. It runs in the recording transaction."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from statistics import median
from typing import Any, cast

from django.utils import timezone

from agents.protocol.limits import clip
from agents.protocol.results import Built, Failed, Fault, Measured, Outcome
from dashboard.fleet.models import Job
from dashboard.fleet.scheduling import jobs
from dashboard.fleet.scheduling.handlers import ARTIFACTS_IN_USE, Completion, handles
from tuner.errors import InputError

from .. import queries
from ..core import changes, facts, goals, job_specs, reuse, trials, warnings
from ..judging import verdicts
from ..models import BaselineCheck, Study, Trial

_FIELDS = (*trials.RESULT_FIELDS, "measure_seconds", "finished_at")
# Only studies that build write these: an indexed column is slow to write even when it is unchanged.
_FIELDS_WITH_BUILD = (
    *_FIELDS,
    "artifact",
    "launch_key",
    "reuse_key",
    "origin",
    "copied_from_id",
    "build_seconds",
)
# What glibc, CUDA and libstdc++ print as they abort. The signal alone would not tell two causes apart.
_ASSERTION = re.compile(r"Assertion [`'].{1,200}?['`] failed|(?<=what\(\):  ).{1,200}")
Ended = list[tuple[Trial, Completion]]


@handles(trials.BUILD, Built)
def builds_ended(completions: Sequence[Completion]) -> None:
    for study, ended in _by_study(completions):
        built = []
        for trial, completion in ended:
            trial.build_seconds = completion.seconds
            if isinstance(result := completion.result, Built):
                trial.state, trial.reason = Trial.State.MEASURING, ""
                trial.artifact, trial.figures = result.artifact, result.figures
                trial.figures |= facts.derived(study, trial)
                trial.log = _joined(trial.log, result.log)
                built.append(trial)
            else:
                _fail(study, trial, completion)
        artifact = next((trial.artifact for trial in built if trial.is_baseline), study.baseline_artifact)
        # The first few trials compile alongside the baseline, but are measured only once it has passed.
        baseline_works = queries.measured_baseline(study.id)
        released = [trial for trial in built if baseline_works or trial.is_baseline]
        originals = _to_measure(study, released)
        _save(study, [trial for trial, _ in ended], baseline_artifact=artifact)
        jobs.enqueue([trials.next_job(study, trial) for trial in originals])


@handles(trials.MEASURE, Measured)
def measurements_ended(completions: Sequence[Completion]) -> None:
    for study, reported in _by_study(completions):
        ended = _without_lost_binaries(study, reported)
        for trial, completion in ended:
            trial.device_id, trial.measure_seconds = completion.device_id or None, completion.seconds
            if isinstance(completion.result, Measured):
                try:
                    _succeed(study, trial, completion.result)
                except InputError as error:
                    failure = Failed(Outcome.WRONG_RESULT, clip(str(error), 1_000), completion.result.log)
                    _fail(study, trial, replace(completion, result=failure))
            else:
                _fail(study, trial, completion)
        measured = {trial.id: trial for trial, _ in ended}
        twins = queries.trials_copied_from(list(measured)) if study.build_need else []
        twins = [twin for twin in twins if twin.study_id == study.id]
        for twin in twins:
            trials.copy_result(twin, measured[twin.copied_from_id or 0], Trial.Origin.TWIN)
            twin.reuse_key = reuse.key_to_store(study, twin) if twin.outcome else ""
        _save(study, [*measured.values(), *twins])
        if study.build_need and any(trial.is_baseline and trial.value for trial in measured.values()):
            waiting = list(study.trials.open().filter(state=Trial.State.MEASURING).order_by("number"))
            originals = _to_measure(study, waiting)
            _save(study, waiting)
            jobs.enqueue([trials.next_job(study, trial) for trial in originals])


@handles(trials.REBUILD, Built)
def rebuilds_ended(completions: Sequence[Completion]) -> None:
    """These trials keep their place among their twins, so they go straight on to be measured."""
    measurements_ended(
        [replace(each, device_id=0) for each in completions if not isinstance(each.result, Built)]
    )
    for study, ended in _by_study([each for each in completions if isinstance(each.result, Built)]):
        for trial, completion in ended:
            trial.artifact = cast(Built, completion.result).artifact
        built = [trial for trial, _ in ended]
        artifact = next((trial.artifact for trial in built if trial.is_baseline), study.baseline_artifact)
        _save(study, built, baseline_artifact=artifact)
        jobs.enqueue([trials.next_job(study, trial) for trial in built])


def _without_lost_binaries(study: Study, ended: Ended) -> Ended:
    """Build again for the trials whose binary, or the baseline's, has left the cache. Returns the others."""
    lost = {trial.id: trial for trial, completion in ended if verdicts.lacks_binary(study, completion.result)}
    if not lost:
        return ended
    jobs.withdraw(Job.objects.filter(queue_id=study.queue_id, kind__in=trials.KINDS, subject__in=lost))
    verdicts.have_binaries(study, study.trials.done().filter(number=Trial.BASELINE))
    work = [(trial.id, job_specs.build_job(study, trial)) for trial in lost.values()]
    jobs.enqueue(
        [jobs.new_job(study.queue_id, trials.REBUILD, *each, need=study.build_need) for each in work]
    )
    return [(trial, completion) for trial, completion in ended if trial.id not in lost]


def _by_study(completions: Sequence[Completion]) -> Iterator[tuple[Study, Ended]]:
    found = {trial.id: trial for trial in queries.trials([each.subject for each in completions])}
    grouped: dict[int, Ended] = defaultdict(list)
    for completion in completions:
        trial = found[completion.subject]
        grouped[trial.study_id].append((trial, completion))
    for study_id in sorted(grouped):
        yield Study.objects.locked(study_id), grouped[study_id]


def _to_measure(study: Study, built: list[Trial]) -> list[Trial]:
    """Those that can take no result from an earlier study, or from a twin."""
    for trial in built:
        trial.launch_key = job_specs.launch_key(trial)
        if scored := goals.parameters_scored(study, trial):
            trial.launch_key = job_specs.key_of(trial.launch_key, scored)
    for trial, earlier, scale in reuse.find(study, built):
        trials.copy_result(trial, earlier, Trial.Origin.REUSED)
        # With no device, the result is left out of this study's drift corrections.
        trial.device_id = None
        if trial.value:
            trial.value = study.objective.value(study.objective.cost(trial.value) * scale)
            trial.drift /= scale
    return _without_twins(study, [trial for trial in built if trial.origin != Trial.Origin.REUSED])


def _without_twins(study: Study, built: list[Trial]) -> list[Trial]:
    """A twin, with an earlier trial's binary and launch, shares that one's result."""
    keys = [trial.launch_key for trial in built]
    known = queries.trials_with_launch_keys(study.id, keys)
    firsts = {
        each.launch_key: each
        for each in known
        if each.origin == Trial.Origin.MEASURED and each.state != Trial.State.ABANDONED
    }
    originals = []
    for trial in built:
        first = firsts.setdefault(trial.launch_key, trial)
        if first is trial:
            originals.append(trial)
        elif first.state == Trial.State.DONE:
            trials.copy_result(trial, first, Trial.Origin.TWIN)
            trial.reuse_key = reuse.key_to_store(study, trial)
        else:
            trial.origin, trial.copied_from = Trial.Origin.TWIN, first
    return originals


def _succeed(study: Study, trial: Trial, result: Measured) -> None:
    """Raises `InputError`, before it changes the trial, if an objective or a bound has no value."""
    samples, metrics = goals.score(study, trial, result.samples, result.metrics)
    trial.state, trial.outcome, trial.reason = Trial.State.DONE, Outcome.OK.value, ""
    trial.samples, trial.batch, trial.stopped_early = samples, result.batch, result.stopped_early
    trial.disturbances, trial.figures = result.disturbances, trial.figures | result.figures | metrics
    trial.drift = study.drift.get(str(trial.device_id), 1.0)
    trial.value = study.objective.value(study.objective.cost(median(samples)) / trial.drift)
    trial.log, trial.finished_at = _joined(trial.log, result.log), timezone.now()
    trial.reuse_key = reuse.key_to_store(study, trial)
    if trial.is_baseline:
        warnings.update(study, result.warnings)
    if trial.is_baseline and trial.device_id:
        BaselineCheck.objects.create(
            study=study,
            device_id=trial.device_id,
            value=median(samples),
            disturbed=bool(result.disturbances),
            seconds=trial.measure_seconds,
            finished_at=trial.finished_at,
            reviewed=True,
        )


def _fail(study: Study, trial: Trial, completion: Completion) -> None:
    result = completion.result
    assert isinstance(result, Failed | Fault)
    trial.reason, trial.log, trial.finished_at = result.reason, _joined(trial.log, result.log), timezone.now()
    if isinstance(result, Fault):
        trial.state = Trial.State.ABANDONED
    else:
        if (said := _ASSERTION.search(result.log)) and said[0] not in trial.reason:
            trial.reason = f"{said[0]}: {trial.reason}"
        trial.state, trial.outcome = Trial.State.DONE, result.outcome.value
        trial.outputs_key = result.outputs_key
        trial.reuse_key = reuse.key_to_store(study, trial)


def _save(study: Study, changed: list[Trial], **fields: Any) -> None:
    changes.save_trials(study, changed, _FIELDS_WITH_BUILD if study.build_need else _FIELDS)
    baseline = next((trial for trial in changed if trial.is_baseline), None)
    if baseline and baseline.state not in Trial.OPEN and baseline.value is None:
        how = f"failed ({baseline.outcome})" if baseline.outcome else "could not be measured"
        changes.end(study, Study.State.FAILED, f"The baseline {how}: {baseline.reason}")
        return
    if baseline and study.state == Study.State.FAILED:  # An operator has retried its job.
        fields |= {"state": Study.State.RUNNING, "message": "", "ended_at": None}
    if baseline and baseline.value:
        fields["baseline_seconds"] = baseline.measure_seconds
    frees_room = any(trial.state not in Trial.OPEN for trial in changed)
    changes.save(study, wake=frees_room, **trials.new_leader(study, changed), **fields)


def _joined(earlier: str, later: str) -> str:
    return clip(f"{earlier}\n{later}".strip())


def _artifacts_in_use() -> Iterable[str]:
    return Trial.objects.filter(study__state__in=Study.ACTIVE).values_list("artifact", flat=True).iterator()


ARTIFACTS_IN_USE.append(_artifacts_in_use)

"""On a noisy device, timing the leading trials again in turns, so that the best so far is not the luckiest.

Each such comparison is stored with a `look` of 0. Its results replace the trials' values.
"""

import math
from collections.abc import Sequence
from statistics import median

from django.db import transaction
from django.db.models import Q, QuerySet, Sum
from msgspec.structs import replace

from agents.protocol.results import Compared
from dashboard.fleet.models import Attempt, Job
from dashboard.fleet.scheduling import jobs
from dashboard.fleet.scheduling.handlers import Completion, handles
from tuner.statistics import noise

from ..core import changes, job_specs
from ..models import Comparison, Study, Trial

RETIME = "study.retime"
LEAST_NOISE = 0.04
"""With less, the verdict's finalists surely hold the best trial."""
# Samples that were taken together differ much less than two measurements do, so they are only a hint.
LEAST_SCATTER, ASSUMED_NOISE, FEWEST_TO_TELL = 0.01, 0.15, 8
DEVIATIONS_IN_REACH = 3
HOLDERS, CHALLENGERS = 2, 4
SECONDS, ROUNDS = 0.5, range(10, 100)
SHARE_OF_TIME = 0.2
LOOK_SECONDS = 1.0
MOST_FAILURES = 3
_LEAST_PAUSE_SHARE = 0.02
"""Of the time so far, so that a study of weeks still has only some hundreds."""
_RANKED = 200
_RECENT = 6


def applies_to(study: Study) -> bool:
    kernel = "verify" in study.traits.keys
    return kernel and study.repeatable and study.objective.is_time and not study.scoring


def retimed(study: Study) -> Q:
    """Selects the trials that were timed again, and their twins."""
    numbers = {number for each in _ended(study).values_list("numbers", flat=True) for number in each}
    keys = study.trials.filter(number__in=numbers).exclude(launch_key="").values("launch_key")
    return Q(number__in=numbers) | Q(launch_key__in=keys)


def best_retimed(study: Study) -> QuerySet[Trial]:
    return study.trials.best_first(study).filter(retimed(study))


def reach(study: Study, *, probing: bool = False) -> float:
    """A trial within this ratio of the best may be the true best. 1 where measurements can be trusted.

    With `probing`, it errs on the wide side until enough trials were timed twice to tell.
    """
    if not applies_to(study):
        return 1.0
    recent = list(_ended(study).order_by("-id")[:_RECENT])
    numbers = {number for each in recent for number in each.numbers}
    if len(numbers) < FEWEST_TO_TELL:
        leading = study.trials.best_first(study)[: HOLDERS + CHALLENGERS]
        spread = noise.scatter(leading.values_list("samples", flat=True))
        if probing and spread >= LEAST_SCATTER:
            spread = max(spread, ASSUMED_NOISE)
    else:
        own = dict(study.trials.filter(number__in=numbers).values_list("number", "samples"))
        spread = noise.disagreement(
            [
                (median(own[number]), median(again))
                for number, again in zip(each.numbers, each.samples or (), strict=True)
                if own[number]
            ]
            for each in recent
        )
    return math.exp(DEVIATIONS_IN_REACH * spread) if spread >= LEAST_NOISE else 1.0


def is_awaited(study: Study) -> bool:
    return Job.objects.filter(queue_id=study.queue_id, kind=RETIME, state__in=Job.OPEN).exists()


def start_if_useful(study: Study) -> float:
    """Returns the seconds after which to ask again."""
    if (ratio := reach(study, probing=True)) == 1 or is_awaited(study):
        return LOOK_SECONDS
    if study.comparisons.filter(look=0, samples__isnull=True).count() >= MOST_FAILURES:
        return math.inf
    holders = _distinct(best_retimed(study), HOLDERS)
    others = study.trials.best_first(study).exclude(retimed(study)).exclude(number=Trial.BASELINE)
    ranked = _distinct(others.exclude(origin=Trial.Origin.TWIN), CHALLENGERS)
    best = next((trial.value for trial in (*holders, *ranked) if trial.value), 0.0)
    challengers = [trial for trial in ranked if trial.value and trial.value <= ratio * best]
    if not challengers or len(entrants := holders + challengers) < 2:
        return LOOK_SECONDS
    # A short launch follows an untimed one, and each entrant also has to warm up.
    seconds = max(SECONDS, 2 * ROUNDS.start * sum(trial.value or 0 for trial in entrants) / 1e3)
    if not study.build_need:  # A function may compile whenever it is loaded.
        seconds = max(seconds, sum(trial.measure_seconds for trial in entrants))
    if max(seconds, _spent(study)) > SHARE_OF_TIME * study.elapsed_seconds:
        return LOOK_SECONDS
    _queue(study.id, entrants)
    return max(seconds / SHARE_OF_TIME, _LEAST_PAUSE_SHARE * study.elapsed_seconds)


@handles(RETIME, Compared)
def retimings_ended(completions: Sequence[Completion]) -> None:
    for completion in completions:
        comparison, result = Comparison.objects.filter(id=completion.subject).first(), completion.result
        if comparison is None:  # The study has changed its compiler.
            continue
        study = Study.objects.locked(comparison.study_id)
        if study.state != Study.State.RUNNING:
            continue
        by_number = {trial.number: trial for trial in study.trials.filter(number__in=comparison.numbers)}
        trials = [by_number[number] for number in comparison.numbers]
        samples = result.samples if isinstance(result, Compared) else []
        whole = len(samples) == len(trials) and len({len(each) for each in samples}) == 1 and samples[0]
        # A failure is left to the verdict, which withdraws a finalist that fails again.
        if whole and all(trial.value for trial in trials):
            _replace_values(study, trials, noise.levelled(samples), completion.device_id)
            comparison.samples, comparison.device_id = samples, completion.device_id
            comparison.save()
        changes.save(study, **changes.recount_leader(study))


def _ended(study: Study) -> QuerySet[Comparison]:
    return study.comparisons.filter(look=0, samples__isnull=False)


def _spent(study: Study) -> float:
    attempts = Attempt.objects.filter(job__queue_id=study.queue_id, job__kind=RETIME)
    return attempts.aggregate(total=Sum("seconds"))["total"] or 0.0


def _distinct(ranked: QuerySet[Trial], count: int) -> list[Trial]:
    firsts: dict[object, Trial] = {}
    for trial in ranked.defer("log")[:_RANKED].iterator(chunk_size=2 * count):
        firsts.setdefault(trial.launch_key or trial.number, trial)
        if len(firsts) == count:
            break
    return list(firsts.values())


@transaction.atomic
def _queue(study_id: int, entrants: list[Trial]) -> None:
    study = Study.objects.locked(study_id)
    if study.state != Study.State.RUNNING or is_awaited(study):
        return
    comparison = study.comparisons.create(numbers=[each.number for each in entrants], look=0, current=False)
    work = job_specs.compare_job(study, entrants, ROUNDS, SECONDS)
    work = replace(work, verify=replace(work.verify, second_inputs=False, launches=0))
    jobs.enqueue(
        [jobs.new_job(study.queue_id, RETIME, comparison.id, work, need=study.run_need, urgent=True)]
    )


def _replace_values(study: Study, trials: list[Trial], times: list[float], device: int) -> None:
    # The holder keeps its value, so that all which were timed again stay on one scale.
    holds = study.trials.filter(retimed(study), id=trials[0].id).exists()
    level = times[0] / (trials[0].value or times[0]) if holds else study.drift.get(str(device), 1.0)
    changed = []
    for trial, time in zip(trials, times, strict=True):
        twins = study.trials.filter(launch_key=trial.launch_key, value__isnull=False)
        for each in twins.exclude(number=Trial.BASELINE) if trial.launch_key else [trial]:
            each.value, each.drift = time / level, 1.0
            changed.append(each)
    changes.save_trials(study, changed, ["value", "drift"])

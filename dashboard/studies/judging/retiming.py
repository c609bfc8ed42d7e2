"""On a noisy device, timing the leading trials again in turns, so that the best so far is not the luckiest.

Each such comparison is stored with a `look` of 0. Its results replace the trials' values.
"""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from statistics import median

from django.db import transaction
from django.db.models import Q, QuerySet, Sum
from django.template.defaultfilters import pluralize
from msgspec.structs import replace

from agents.protocol.results import Compared
from dashboard.fleet.models import Attempt, Job
from dashboard.fleet.scheduling import jobs
from dashboard.fleet.scheduling.handlers import Completion, handles
from tuner.statistics import noise

from ..core import changes, job_specs
from ..models import Comparison, Study, Trial

RETIME = "study.retime"
FIGURE = "timed_again"
"""It tells pages, exports and the API that a trial's value is not its own samples' median."""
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
    numbers = set(_counts(study))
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
    recent = _recent(study)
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
    timed, trials = retimed(study), study.trials.best_first(study)
    holders = _distinct(trials.filter(timed), HOLDERS)
    others = trials.exclude(timed).exclude(number=Trial.BASELINE)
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
        samples = result.samples if isinstance(result, Compared) else []
        # A failure is left to the verdict, which withdraws a finalist that fails again.
        if noise.is_whole(samples, len(comparison.numbers)):
            comparison.samples, comparison.device_id = samples, completion.device_id
            comparison.save()
            _replace_values(study)
        changes.save(study, **changes.recount_leader(study))


def learn_from_verdict(study: Study, final: Comparison) -> None:
    """Otherwise a lucky finalist that lost would stay ahead of the winner. The caller holds the lock."""
    numbers, samples = final.numbers[1:], (final.samples or [])[1:]
    if len(numbers) > 1 and noise.is_whole(samples, len(numbers)) and _ended(study).exists():
        study.comparisons.create(
            numbers=numbers, samples=samples, device_id=final.device_id, look=0, current=False
        )
        _replace_values(study)
        changes.save(study, wake=False, **changes.recount_leader(study))


def _ended(study: Study) -> QuerySet[Comparison]:
    return study.comparisons.filter(look=0, samples__isnull=False)


def _recent(study: Study) -> list[Comparison]:
    return list(_ended(study).order_by("-id")[:_RECENT])


def _counts(study: Study) -> Counter[int]:
    """How many comparisons each trial was in, by its number."""
    return Counter(chain.from_iterable(_ended(study).values_list("numbers", flat=True)))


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


def _replace_values(study: Study) -> None:
    """From the recent comparisons. A trial that has dropped out of them stays behind their leaders."""
    times = noise.pooled(
        [
            {
                number: time / study.drift.get(str(each.device_id), 1.0)
                for number, time in zip(each.numbers, noise.levelled(each.samples or ()), strict=True)
            }
            for each in _recent(study)
        ]
    )
    runner_up = sorted(times.values())[1]
    counts = _counts(study)
    timed = study.trials.filter(retimed(study), value__isnull=False).exclude(number=Trial.BASELINE)
    trials = list(timed.only("study_id", "number", "launch_key", "value", "drift", "figures"))
    entrants = {each.launch_key or each.number: each.number for each in trials if each.number in times}
    changed = []
    for trial in trials:
        if number := entrants.get(trial.launch_key or trial.number):
            trial.value, trial.drift = times[number], 1.0
            trial.figures[FIGURE] = f"in {counts[number]} comparison{pluralize(counts[number])}"
        elif trial.value and trial.value < runner_up:
            trial.value = runner_up
        else:
            continue
        changed.append(trial)
    changes.save_trials(study, changed, ["value", "drift", "figures"])

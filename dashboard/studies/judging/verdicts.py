"""How a study ends: its best trials are compared with the baseline on one device, with fresh samples."""

from collections.abc import Iterable, Sequence
from dataclasses import astuple
from itertools import chain
from statistics import median
from typing import Any

from django.db import transaction
from django.utils import timezone
from msgspec.structs import replace

from agents.protocol.features import STRICT_CHECKS
from agents.protocol.messages import NO_SUCH_BLOB
from agents.protocol.results import Built, Compared, Failed, Fault, Result
from dashboard.fleet import blobs
from dashboard.fleet.models import Job
from dashboard.fleet.scheduling import jobs
from dashboard.fleet.scheduling.handlers import Completion, handles
from dashboard.fleet.scheduling.offers import Offer, decode_offers
from tuner.errors import InputError

from .. import queries
from ..core import changes, goals, job_specs, warnings
from ..models import Comparison, Study, Trial
from . import doubts, goal_rules, retiming

COMPARE, REBUILD = "study.compare", "study.rebuild"
MOST_FINALISTS = 5
# One measurement is noisy, so a trial within this ratio of the best may be the true best.
WITHIN_REACH = 1.15
# A trial this far behind the baseline cannot win. It is not timed again if measuring it took this long.
OUT_OF_REACH, LONG_TRIAL_SECONDS = 4.0, 1.0
FIRST_LOOK_SECONDS = 1.0
FIRST_LOOK_ROUNDS = 10
GROWTH_PER_LOOK = 3
# If a round takes longer than this, only the fewest rounds that give an interval are required.
SLOW_ROUND_SECONDS = 5.0
# Where finalists keep breaking a bound on fresh samples, the study gives up after this many comparisons.
MOST_COMPARISONS = 12


@handles(COMPARE, Compared)
def comparisons_ended(completions: Sequence[Completion]) -> None:
    for completion in completions:
        comparison, result = Comparison.objects.get(id=completion.subject), completion.result
        study = Study.objects.locked(comparison.study_id)
        if not comparison.current or study.state != Study.State.JUDGING:
            continue
        if isinstance(result, Compared):
            try:
                goal_rules.record(study, comparison, result)
            except InputError as error:
                changes.end(study, Study.State.FAILED, f"The final comparison came back incomplete: {error}")
                continue
            comparison.disturbances, comparison.device_id = result.disturbances, completion.device_id
            comparison.save()
            warnings.update(study, result.warnings)
            changes.save(study)
            continue
        assert isinstance(result, Failed | Fault)
        position = result.candidate if isinstance(result, Failed) else None
        if isinstance(result, Failed) and position and position < len(comparison.numbers):
            study.comparisons.update(current=False)
            _demote(study, study.trials.get(number=comparison.numbers[position]), result)
        elif lacks_binary(study, result):
            study.comparisons.update(current=False)
            changes.save(study)
        else:
            changes.end(study, Study.State.FAILED, f"The final comparison failed: {result.reason}")


@handles(REBUILD, Built)
def rebuilds_ended(completions: Sequence[Completion]) -> None:
    for completion in completions:
        trial, result = Trial.objects.get(id=completion.subject), completion.result
        study = Study.objects.locked(trial.study_id)
        if isinstance(result, Built):
            trial.artifact = result.artifact
            changes.save_trials(study, [trial], ["artifact"])
            changes.save(
                study, baseline_artifact=trial.artifact if trial.is_baseline else study.baseline_artifact
            )
        elif isinstance(result, Failed) and not trial.is_baseline:
            _demote(study, trial, result)
        elif isinstance(result, Failed | Fault) and study.active:
            changes.end(study, Study.State.FAILED, f"Trial {trial.number} no longer builds: {result.reason}")


def lacks_binary(study: Study, result: Result) -> bool:
    """Whether a job faulted for want of a file that building again will bring back."""
    if not (study.build_need and isinstance(result, Fault) and NO_SUCH_BLOB in result.reason):
        return False
    return all(blobs.find(study.pool_id, each) for each in job_specs.template(study).kernel.files.values())


def have_binaries(study: Study, trials: Iterable[Trial]) -> bool:
    """Whether the cache still holds what these trials built. If not, they are built again."""
    lost = [trial for trial in trials if trial.artifact and not blobs.find(study.pool_id, trial.artifact)]
    if lost and not Job.objects.filter(queue_id=study.queue_id, kind=REBUILD, state__in=Job.OPEN).exists():
        work = [(trial.id, job_specs.build_job(study, trial)) for trial in lost]
        jobs.enqueue([jobs.new_job(study.queue_id, REBUILD, *each, need=study.build_need) for each in work])
    return not lost


@transaction.atomic
def carry_on(study_id: int) -> None:
    """Take the next step towards the verdict, if one can be taken."""
    study = Study.objects.locked(study_id)
    if study.state != Study.State.JUDGING:
        return
    comparison = study.comparisons.filter(current=True).first()
    if comparison is None:
        baseline = study.trials.get(number=Trial.BASELINE)
        chosen = [baseline, *_finalists(study, baseline)]
        if goals.is_bounded(study) and not goals.leader(study):
            _miss_bounds(study)
        elif chosen[1:] and (ratio := _hopeless_ratio(study, *chosen[:2])):
            _keep_baseline(study, baseline, baseline.value, _all_worse(study, chosen[1], ratio))
        elif len(chosen := chosen + goal_rules.companions(study, chosen)) > 1:
            _compare(study, chosen, look=1)
        else:
            others = study.trials.done().exclude(id=baseline.id)
            note = "No configuration that differs from the baseline ran correctly."
            if not others.filter(value=None).exists():
                same = "Every configuration has the baseline's binary and launch."
                note = same if others.exists() else "Only the baseline was measured."
            if goals.is_bounded(study) and others.exclude(value=None).exists():
                note = (
                    f"No configuration that differs from the baseline meets {goal_rules.bounds_text(study)}."
                )
            _keep_baseline(study, baseline, baseline.value, note)
    elif comparison.samples is not None:
        _judge(study, comparison)
    else:
        # The agent that it was meant for may have left.
        need = _comparing_need(study)
        waiting = Job.objects.filter(queue_id=study.queue_id, kind=COMPARE, state=Job.State.QUEUED)
        waiting.exclude(need=need).update(need=need)


def _comparing_need(study: Study) -> str:
    """Where agents of several versions could compare the finalists, one with every check does."""
    run = Offer.from_need(study.run_need)
    strict = run.with_features({*run.features, STRICT_CHECKS})
    offered = (decode_offers(text) for _, _, text in queries.usable_devices(study.pool_id, timezone.now()))
    able = "verify" in study.traits.keys and any(each.meets(strict) for offers in offered for each in offers)
    return strict.need if able else study.run_need


def _finalists(study: Study, baseline: Trial) -> list[Trial]:
    finalists: list[Trial] = []
    best, binaries = 0.0, {baseline.launch_key} - {""}
    reach = max(WITHIN_REACH, retiming.reach(study))
    # The best of those that were timed again goes first, since luck may have put others ahead of it.
    for trial in chain(retiming.best_retimed(study)[:1], goal_rules.eligible(study)):
        if trial.is_baseline or trial.launch_key in binaries or trial in finalists:
            continue
        if len(finalists) == MOST_FINALISTS:
            break
        assert trial.value
        best = best or trial.value
        if study.objective.cost_ratio(trial.value, best) > reach:
            break
        finalists.append(trial)
        binaries |= {trial.launch_key} - {""}
    return finalists


def _hopeless_ratio(study: Study, baseline: Trial, rival: Trial) -> float | None:
    """How many times as long the best rival takes, if a long comparison could only confirm that."""
    assert baseline.value and rival.value
    if not (goals.is_plain(study) and study.objective.is_time) or rival.disturbances:
        return None
    ratio = study.objective.cost_ratio(rival.value, baseline.value)
    # A lone sample may be of a first run that filled a cache.
    sure = ratio >= OUT_OF_REACH and (len(rival.samples) > 1 or study.build_need)
    return ratio if sure and rival.measure_seconds >= LONG_TRIAL_SECONDS else None


def _all_worse(study: Study, best: Trial, ratio: float) -> str:
    worse, takes, long = ("slower", "takes", "long") if study.objective.is_time else ("worse", "is", "bad")
    within = " within the bounds" * goals.is_bounded(study)
    return (
        f"Every other configuration{within} is {worse} than the baseline: the best, trial {best.number}, "
        f"{takes} {float(f'{ratio:.3g}'):,g} times as {long}. Keep the baseline."
    )


def _compare(study: Study, trials: list[Trial], look: int) -> None:
    from tuner.statistics.verdict import FEWEST_ROUNDS

    if not have_binaries(study, trials):
        return
    study.comparisons.update(current=False)
    comparison = study.comparisons.create(numbers=[trial.number for trial in trials], look=look)
    round_seconds = sum(trial.measure_seconds / max(len(trial.samples), 1) for trial in trials)
    growth = GROWTH_PER_LOOK ** (look - 1)
    fewest = FEWEST_ROUNDS * look if round_seconds > SLOW_ROUND_SECONDS else FIRST_LOOK_ROUNDS * growth
    work = job_specs.compare_job(study, trials, range(fewest, 100 * growth), FIRST_LOOK_SECONDS * growth)
    if study.scoring:
        work = replace(work, metric_rounds=FEWEST_ROUNDS * look)
    job = jobs.new_job(
        study.queue_id,
        COMPARE,
        comparison.id,
        work,
        need=_comparing_need(study),
        repeatable=study.repeatable,
        must_pass=True,
    )
    jobs.enqueue([job])
    changes.save(study, wake=False)


def _judge(study: Study, comparison: Comparison) -> None:
    # Imported here: it needs scipy, which the web process and the commands can do without.
    from tuner.statistics.verdict import LEAST_SPEEDUP, MAX_LOOKS, judge

    assert comparison.samples is not None
    by_number = {trial.number: trial for trial in study.trials.filter(number__in=comparison.numbers)}
    baseline, *finalists = (by_number[number] for number in comparison.numbers)
    costs = [list(map(study.objective.cost, samples)) for samples in comparison.samples]
    baseline_allowed, *allowed = goal_rules.within_bounds(study, comparison)
    eligible = [position for position, each in enumerate(allowed) if each]
    if goals.is_bounded(study) and _lost_its_best(
        study, [baseline, *finalists], [baseline_allowed, *allowed]
    ):
        if study.comparisons.count() < MOST_COMPARISONS:
            goal_rules.correct(study, comparison, [baseline, *finalists])
            return
        if not (eligible or baseline_allowed):
            _miss_bounds(study)
            return
    try:
        judgement = judge(costs[0], [costs[position + 1] for position in range(len(finalists))], eligible)
    except (ValueError, IndexError) as error:
        changes.end(study, Study.State.FAILED, f"The final comparison came back incomplete: {error}")
        return
    comparison.speedups = [astuple(speedup) for speedup in judgement.speedups]
    comparison.save()
    retiming.learn_from_verdict(study, comparison)
    if not eligible:
        note = f"No configuration that differs from the baseline meets {goal_rules.bounds_text(study)}."
        _keep_baseline(study, baseline, median(comparison.samples[0]), note)
        return
    if not judgement.settled and comparison.look < MAX_LOOKS:
        contenders = [
            finalists[position] for position in eligible if judgement.speedups[position].high >= LEAST_SPEEDUP
        ]
        chosen = [baseline, *contenders]
        _compare(study, chosen + goal_rules.companions(study, chosen), comparison.look + 1)
        return

    speedup, leader = judgement.speedups[judgement.leader], finalists[judgement.leader]
    notes = [f"The samples were disturbed: {cause}." for cause in comparison.disturbances]
    figures: dict[str, Any] = {
        "speedup": speedup.estimate,
        "speedup_low": speedup.low,
        "speedup_high": speedup.high,
    }
    wins = judgement.faster or not baseline_allowed
    if not baseline_allowed:
        bounds = goal_rules.bounds_text(study)
        notes.insert(0, f"The baseline does not meet {bounds}. Trial {leader.number} is the best that does.")
    elif all(judgement.speedups[position].high * LEAST_SPEEDUP < 1 for position in eligible):
        # The answer is the baseline, and a loser's figure beside it would read as the study's.
        figures = dict.fromkeys(figures)
        notes.insert(0, _all_worse(study, leader, 1 / speedup.estimate))
    elif not judgement.faster:
        better = "faster" if study.objective.is_time else "better"
        why = f"gains under {LEAST_SPEEDUP - 1:.0%}" if speedup.low > 1 else f"is not measurably {better}"
        notes.insert(0, f"The best other configuration, trial {leader.number}, {why}. Keep the baseline.")
    _finish(
        study,
        Study.Verdict.FASTER if judgement.faster else Study.Verdict.TIE,
        leader if wins else baseline,
        " ".join(notes),
        winner_value=median(comparison.samples[judgement.leader + 1 if wins else 0]),
        baseline_value=median(comparison.samples[0]),
        **figures,
    )


def _lost_its_best(study: Study, trials: list[Trial], allowed: list[bool]) -> bool:
    """Whether those that still meet the bounds are so far behind that some other trial may beat them."""
    kept = [trial.value for trial, each in zip(trials, allowed, strict=True) if each and trial.value]
    best = goals.leader(study)
    return not (best and best.value) or all(
        study.objective.cost_ratio(value, best.value) > WITHIN_REACH for value in kept
    )


def _miss_bounds(study: Study) -> None:
    message = f"No configuration that was tried meets {goal_rules.bounds_text(study)}."
    changes.end(study, Study.State.FAILED, f"{message} Loosen the bound, or try more configurations.")


def _keep_baseline(study: Study, baseline: Trial, value: float | None, note: str) -> None:
    _finish(study, Study.Verdict.TIE, baseline, note, winner_value=value, baseline_value=value)


def _finish(study: Study, verdict: Study.Verdict, winner: Trial, note: str, **fields: Any) -> None:
    warnings.update(study, doubts.find(study))
    changes.end(study, Study.State.FINISHED, verdict=verdict, winner=winner, verdict_note=note, **fields)


def _demote(study: Study, trial: Trial, failure: Failed) -> None:
    """Withdraw the result of a finalist that failed, and of its twins."""
    demoted = list(study.trials.filter(launch_key=trial.launch_key)) if trial.launch_key else [trial]
    for each in demoted:
        each.outcome, each.value, each.log = failure.outcome.value, None, failure.log
        each.reason = f"as a finalist: {failure.reason}"
    changes.save_trials(study, demoted, ["outcome", "value", "reason", "log"])
    origins = [each.copied_from_id for each in demoted]
    Trial.objects.filter(id__in=[*origins, *(each.id for each in demoted)]).update(reuse_key="")
    changes.save(study, **changes.recount_leader(study))

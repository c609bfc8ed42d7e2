"""Takes a study's next step. It is safe to repeat, and to run on several workers at once."""

from dataclasses import asdict, replace
from typing import Any

from django.db import transaction

from dashboard.fleet.hosts import waiting
from tuner.search import Proposal, explain, get_strategy
from tuner.search.stopping import FEWEST_TRIALS_TO_STOP, settled
from tuner.statistics.accuracy import score_batches

from .. import queries
from ..analysis import roofline
from ..core import changes, goals, provenance, reuse, trials
from ..core.problems import problem_of
from ..judging import checks, retiming, verdicts
from ..models import Study, Trial
from ..options import MAX_BUDGET
from . import hardware, pacing, retries, warm_start
from .history import HistoryCache, history_of

MOST_ABANDONED_IN_A_ROW = 8
MOST_PROPOSALS = 1_024
BUILT_BESIDE_BASELINE = 5
_BLIND_STRATEGIES = ("grid", "random")


def advance(study_id: int) -> None:
    if (study := next(iter(queries.unpaused_study(study_id)), None)) is None:
        return
    try:
        _step(study)
    except hardware.Unavailable as lack:
        _update(study, message=str(lack))


def _step(study: Study) -> None:
    if study.state == Study.State.WAITING:
        _start(study)
        return
    capacity = hardware.capacity(study)
    if study.state == Study.State.JUDGING:
        _update(study, message=waiting.of_queue(study.queue_id))
        verdicts.carry_on(study.id)
        return
    cache = history_of(study)
    _update(study, message="" if cache.moved else waiting.of_queue(study.queue_id))
    if goals.is_bounded(study) and cache.moved:
        leader = goals.leader(study)
        _update(study, leader_id=leader and leader.id, leader_value=leader and leader.value)
    if Trial.BASELINE not in cache.history:
        if study.build_need and study.trial_count == 1:
            _search(study, cache, capacity, most=BUILT_BESIDE_BASELINE)
        return
    if cache.abandoned_in_a_row >= MOST_ABANDONED_IN_A_ROW:
        last = study.trials.filter(state=Trial.State.ABANDONED).latest("revision")
        _fail(study, f"The fleet could not measure {MOST_ABANDONED_IN_A_ROW} trials in a row: {last.reason}")
        return
    if not cache.pending and not verdicts.have_binaries(study, study.trials.filter(number=Trial.BASELINE)):
        return

    searching = _search(study, cache, capacity)
    devices = [] if study.traits.recorded else cache.devices.intersection(capacity.runners)
    over = not (searching or cache.pending)
    if over and cache.awaiting_retry:
        retries.before_verdict(study.id)
        return
    if not study.traits.recorded and (gone := cache.devices.difference(capacity.runners)):
        checks.distrust(study.id, gone)
        cache.devices -= gone
        over = False
    if over or cache.checks_due():
        others = [] if study.traits.recorded else capacity.runners
        over &= not checks.keep_up(
            study, devices, searching=searching, runners=others, failed_on=cache.failed_on
        )
    if over:
        over = not (retiming.applies_to(study) and retiming.is_awaited(study))
    elif cache.moved and retiming.applies_to(study) and study.elapsed_seconds >= cache.retiming_due:
        cache.retiming_due = study.elapsed_seconds + retiming.start_if_useful(study)
    _explain(study, cache, final=over)
    if over:
        _end_search(study)


def _start(study: Study) -> None:
    if study.follows and study.follows.active:
        raise hardware.Unavailable(f"It starts after study {study.follows_id}, to learn from its results.")
    choice = hardware.choose(study)
    problem, devices = problem_of(study), hardware.devices_for(study)
    space_size = problem.space.count() if problem.space.estimate() <= MAX_BUDGET else None
    with transaction.atomic():
        study = Study.objects.locked(study.id)
        if study.state != Study.State.WAITING:
            return
        study.device_model, study.run_need = choice.run.model, choice.run.need
        study.build_need = choice.build.need if choice.build else ""
        study.fingerprint = reuse.fingerprint(study)
        study.provenance |= provenance.of_hosts(study.backend, study.build_need, devices)
        study.related, study.space_size = warm_start.choose(study), space_size
        study.state, study.message = Study.State.RUNNING, ""
        study.save()
        trials.add(study, [trials.prepare(study, problem, problem.baseline)])
    get_strategy(study.strategy)  # It loads while the baseline runs.
    advance(study.id)


def _search(
    study: Study, cache: HistoryCache, capacity: hardware.Capacity, most: int = MOST_PROPOSALS
) -> bool:
    """Add the trials that there is room for. False once no more will follow."""
    requested = cache.still_requested(study)
    if not requested:
        _update(study, requested=[])
        if study.stop_reason or cache.spent >= study.budget:
            return False
        if reason := _reason_to_stop(study, cache):
            _update(study, stop_reason=reason)
            return False
    wanted = pacing.in_flight(
        runners=len(capacity.runners),
        build_slots=capacity.build_slots,
        measure_seconds=cache.measure_seconds,
        build_seconds=cache.build_seconds,
        learns=not requested and study.strategy not in _BLIND_STRATEGIES,
    )
    room = min(wanted - len(cache.pending), most)
    # Proposing costs about as much for one as for several, so wait until there is room for several.
    if room <= min((wanted - len(capacity.runners)) // 4, most // 2):
        return True
    if requested:
        budget = max(study.budget, cache.spent + len(requested))
        _add(study, cache, list(map(Proposal, requested[:room])), budget=budget)
        return True
    count = min(room, study.budget - cache.spent)
    state = cache.search_state(study, capacity.build_slots, len(capacity.runners))
    proposals = get_strategy(study.strategy).propose(state, count)
    exhausted = len(proposals) < count
    _add(study, cache, proposals, stop_reason=retries.ALL_PROPOSED if exhausted else "")
    return bool(proposals)


def _add(study: Study, cache: HistoryCache, proposals: list[Proposal], **fields: Any) -> None:
    problem = cache.problem
    new = [
        trials.prepare(study, problem, problem.space.config(proposal.point), proposal.predicted_cost)
        for proposal in proposals
    ]
    with transaction.atomic():
        locked = Study.objects.locked(study.id)
        # Drop the proposals if another worker added trials first, or the user changed the study.
        unchanged = (locked.trial_count, locked.budget) == (study.trial_count, study.budget)
        if unchanged and locked.state == Study.State.RUNNING and not locked.paused:
            trials.add(locked, new, **fields)


def _reason_to_stop(study: Study, cache: HistoryCache) -> str:
    if study.time_limit and study.elapsed_seconds >= study.time_limit:
        return f"The time limit of {study.time_limit:,g} s was reached."
    if study.stop_at_roof and study.leader:
        position = roofline.Placer(study).place(study.leader)
        # A point above the roof means that the FLOP or byte counts are wrong.
        if position and position.share >= study.stop_at_roof and not position.above_roof:
            return f"Trial {study.leader.number} reached {position.share:.0%} of the roof."
    if study.stop_below_gain and study.insight.get("trials", 0) >= FEWEST_TRIALS_TO_STOP:
        gain = study.insight["expected_gain"]
        if settled(list(cache.history.values()), gain, study.stop_below_gain):
            return f"The gain still expected fell to {gain:.1%}."
    return ""


def _explain(study: Study, cache: HistoryCache, *, final: bool) -> None:
    """Update the study's `insight`, at growing intervals: it costs about as much as a proposal."""
    known = len(cache.history)
    step = 1 if final else max(12, cache.explained // (10 if study.stop_below_gain else 1))
    if known < cache.explained + step:
        return
    cache.explained = known
    predicted = study.trials.filter(predicted__isnull=False, value__isnull=False).order_by("number")
    pairs: list[Any] = list(predicted.values_list("predicted", "value"))
    accuracy = score_batches([guess for guess, _ in pairs], [value for _, value in pairs])
    insight = explain(replace(cache.search_state(study), pending=()))
    _update(study, insight={**asdict(insight), "trials": known, "accuracy": list(map(asdict, accuracy))})


@transaction.atomic
def _end_search(study: Study) -> None:
    locked = Study.objects.locked(study.id)
    unchanged = (locked.state, locked.budget, locked.requested) == (Study.State.RUNNING, study.budget, [])
    if unchanged and locked.trial_count == study.trial_count and not locked.trials.open().exists():
        reason = retries.stop_reason(locked.stop_reason, locked.trials.unmeasured().count())
        if not reason and locked.stop_below_gain and locked.trial_count != locked.space_size:
            reason = (
                f"The budget ran out before the gains had fallen below {100 * locked.stop_below_gain:g}%."
            )
        changes.save(locked, wake=False, state=Study.State.JUDGING, stop_reason=reason)
        verdicts.carry_on(study.id)


def _update(study: Study, **fields: Any) -> None:
    if any(getattr(study, name) != value for name, value in fields.items()):
        with transaction.atomic():
            if (locked := Study.objects.locked(study.id)).active:
                changes.save(locked, wake=False, **fields)


@transaction.atomic
def _fail(study: Study, message: str) -> None:
    if (locked := Study.objects.locked(study.id)).active:
        changes.end(locked, Study.State.FAILED, message)

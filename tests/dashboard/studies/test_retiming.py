"""Leading trials are timed again where one measurement cannot rank them."""

import pytest

from agents.protocol.jobs import Compare, Measure
from agents.protocol.results import Compared, Failed, Measured, Outcome
from dashboard.exchange.exporting import export_study
from dashboard.fleet.models import Attempt
from dashboard.studies.engine import pacing
from dashboard.studies.judging import retiming
from dashboard.studies.models import Comparison, Study

from .problems import TEXT, submit, tuned

WIDE = TEXT.replace("[1, 2, 3, 4, 5, 6]", '"range(1, 41)"').replace("[1, 2, 3, 4]", "[1]")
BEST, LUCKY = 5, 3


def truth(candidate):
    x = candidate.config["X"]
    return 20.0 if x == 1 else 10.0 if x == BEST else 11.0 + x / 100


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    monkeypatch.setattr(Study, "elapsed_seconds", property(lambda study: 10.0 * study.trial_count))
    monkeypatch.setattr(pacing, "in_flight", lambda **_: 4)


def join(fleet, scatter=0.05, luck=None, comparing=None):
    """A single measurement is off by its `luck`. Timed in turns, all are right."""
    luck = {BEST: 1.2, LUCKY: 0.75} if luck is None else luck
    host = fleet.join(truth)
    scripted = host.answer

    def answer(job):
        if isinstance(job, Measure):
            time = truth(job.candidate) * luck.get(job.candidate.config["X"], 1)
            return Measured([time * (1 + step * scatter) for step in (-2, -1, 0, 1, 2)])
        if comparing and isinstance(job, Compare) and not job.verify.launches:
            return comparing(job)
        return scripted(job)

    host.answer = answer
    return host


def retimings(study):
    return study.comparisons.filter(look=0)


def test_a_lucky_trial_loses_the_lead_to_an_unlucky_one_before_the_search_ends(fleet, owner, client_of):
    join(fleet)
    study = submit(owner, WIDE, budget=40)
    fleet.run(until=lambda: Study.objects.get().state == "judging")
    study.refresh_from_db()
    assert (study.leader.config["X"], study.leader_value) == (BEST, pytest.approx(10))
    lucky = study.trials.get(number=LUCKY)
    assert (lucky.value, min(lucky.samples)) == pytest.approx((11.03, 11.03 * 0.75 * 0.9))
    assert "timed again in " in client_of("owner").get(lucky.get_absolute_url()).text
    for name in "csv", "cache", "json":
        assert "timed_again" in "".join(export_study(owner, study, name).pieces)
    fleet.run()
    assert Study.objects.get().winner.config["X"] == BEST


def test_the_leader_of_the_last_comparison_is_a_finalist_however_lucky_later_trials_are(fleet, owner):
    join(fleet, luck={BEST: 1.2, LUCKY: 0.75})
    study = submit(owner, WIDE, budget=40)
    fleet.run(until=lambda: study.trials.done().count() == 40 and not retiming.is_awaited(study))
    assert study.trials.exclude(retiming.retimed(study)).filter(number__gt=30).update(value=1)
    fleet.run()
    assert Study.objects.get().winner.config["X"] == BEST


def test_a_lucky_finalist_that_lost_does_not_stay_ahead_of_the_winner(fleet, owner):
    join(fleet)
    study = submit(owner, WIDE, budget=40)
    fleet.run(until=lambda: study.trials.done().count() == 40 and not retiming.is_awaited(study))
    lucky = study.trials.exclude(retiming.retimed(study)).latest("number")
    study.trials.filter(id=lucky.id).update(value=1)
    fleet.run()
    study.refresh_from_db()
    assert (study.leader, study.leader_value) == (study.winner, pytest.approx(10))
    assert study.trials.get(id=lucky.id).value == pytest.approx(truth(lucky))


@pytest.mark.parametrize(("scatter", "counts"), [(0.001, [0]), (0.05, range(1, 6))])
def test_steady_samples_cost_no_comparison_and_repeatable_ones_only_a_few(fleet, owner, scatter, counts):
    join(fleet, scatter, luck={})
    assert retimings(tuned(fleet, owner, WIDE, budget=40)).count() in counts


def test_a_study_too_short_to_afford_one_has_none(fleet, owner, monkeypatch):
    monkeypatch.setattr(Study, "elapsed_seconds", 2.0)
    join(fleet)
    assert not retimings(tuned(fleet, owner, WIDE, budget=40))


def test_one_that_took_far_longer_than_expected_uses_up_their_share_of_the_time(fleet, owner):
    join(fleet)
    study = submit(owner, WIDE, budget=40)
    fleet.run(until=lambda: retimings(study).filter(samples__isnull=False).exists())
    Attempt.objects.filter(job__kind=retiming.RETIME).update(seconds=100)
    fleet.run(until=lambda: Study.objects.get().state == "judging")
    assert retimings(study).count() == 1


def compared(study, rounds):
    """Stores comparisons of the given times by trial, and returns the trials' values after them."""
    device = study.trials.get(number=2).device_id
    for times in rounds:
        final = Comparison(numbers=[1, *times], samples=[[each] * 5 for each in (1, *times.values())])
        final.device_id = device
        retiming.learn_from_verdict(study, final)
    return dict(study.trials.values_list("number", "value"))


@pytest.fixture
def study(fleet, owner):
    join(fleet)
    return tuned(fleet, owner, WIDE, budget=40)


def test_a_slow_moment_in_one_comparison_moves_no_result(study):
    values = compared(study, [{5: 10, 6: 11}] * 5 + [{5: 30, 7: 36}])
    assert [values[5], values[6], values[7]] == pytest.approx([10, 11, 12])


def test_a_chain_of_lucky_leaders_does_not_drag_the_times_down(study):
    values = compared(study, [{number: 10.5, number + 1: 9.5} for number in range(2, 40)])
    assert all(7 < values[number] < 14 for number in range(8, 41))


def test_a_trial_that_lost_in_a_fast_spell_does_not_lead_in_a_slow_one(study):
    values = compared(study, [{5: 10, 7: 12}] + [{5: 10, 6: 11}] * 6 + [{5: 30, 6: 33}] * 6)
    assert (values[5], values[7]) == pytest.approx((30, 33))


@pytest.mark.parametrize("result", [Failed(Outcome.CRASHED, "it crashed", candidate=1), Compared([[1.0]])])
def test_a_comparison_that_fails_changes_nothing_and_is_given_up(fleet, owner, result):
    join(fleet, comparing=lambda job: result)
    study = tuned(fleet, owner, WIDE, budget=40)
    assert (study.verdict, retimings(study).count()) == ("faster", retiming.MOST_FAILURES)
    assert study.trials.get(number=LUCKY).value == pytest.approx(11.03 * 0.75)

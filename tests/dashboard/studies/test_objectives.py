"""Further metrics, bounds and several objectives, from the problem file to the verdict."""

import pytest
from msgspec.structs import replace

from agents.protocol.features import ENERGY_COUNTER
from agents.protocol.jobs import Compare, Measure
from dashboard.studies import lookup, serializers
from dashboard.studies.engine import sweeps
from dashboard.studies.options import Options
from tuner.errors import InputError
from tuner.problem import parse_problem
from tuner.problem.editing import with_goal

from .problems import TEXT, bowl, submit, toy_files, tuned


def joules(candidate):
    """Least at the slow baseline, X=1 and Y=1."""
    return float(candidate.config["X"] + 2 * candidate.config["Y"])


def metered(fleet, cost=bowl, fresh=joules, **more):
    """`fresh` gives the energy in the final comparison."""
    host = fleet.join(cost, has=(ENERGY_COUNTER,), **more)
    plain = host.answer

    def answer(job):
        if isinstance(job, Measure):
            return replace(plain(job), metrics={"energy_j": [joules(job.candidate)]})
        if isinstance(job, Compare):
            rounds = [{"energy_j": [fresh(each)] * job.metric_rounds} for each in job.candidates]
            return replace(plain(job), metrics=rounds)
        return plain(job)

    host.answer = answer
    return host


def test_least_energy_within_a_bound_on_time_wins_although_the_baseline_uses_less(fleet, owner):
    host = metered(fleet)
    study = tuned(fleet, owner, f'objectives = ["energy_j"]\nbounds = ["time_ms within 100%"]{TEXT}')
    document = serializers.study_document(study)
    assert (study.verdict, study.unit, study.leader_value) == ("tie", "J", 8)
    assert document["best"]["config"] == {"X": 4, "Y": 2}
    assert document["best"]["metrics"] == {"time_ms": 2, "energy_j": 8}
    assert (document["best"]["time_ms"], document["best"]["value"]) == (2, 8)
    assert study.verdict_note.startswith("The baseline does not meet time_ms within 100%.")
    # The fastest is sampled again too, and no candidate's timing is cut short against another's joules.
    assert {"X": 4, "Y": 3} in [each.config for each in host.jobs[-1].candidates]
    assert {job.timing.best for job in host.jobs if isinstance(job, Measure)} == {None}


def test_a_finalist_that_breaks_the_bound_on_fresh_samples_does_not_win(fleet, owner):
    metered(fleet, fresh=lambda each: joules(each) + 5 * (bowl(each) <= 2))
    study = tuned(fleet, owner, f'bounds = ["energy_j <= 9"]{TEXT}')
    assert (study.verdict, study.winner_value) == ("faster", 3)
    assert serializers.study_document(study)["best"]["metrics"]["energy_j"] <= 9


def test_the_baseline_stays_if_it_alone_meets_the_bound(fleet, owner):
    metered(fleet)
    study = tuned(fleet, owner, f'bounds = ["energy_j <= 3"]{TEXT}')
    assert (study.verdict, study.winner.is_baseline) == ("tie", True)
    assert "meets energy_j <= 3" in study.verdict_note


def test_a_bound_that_nothing_meets_gives_no_winner(fleet, owner):
    metered(fleet)
    study = tuned(fleet, owner, f'bounds = ["energy_j <= 1"]{TEXT}')
    assert (study.state, study.winner, study.leader) == ("failed", None, None)
    assert "No configuration that was tried meets energy_j <= 1" in study.message


@pytest.mark.parametrize("strategy", ["gp", "grid"])
def test_the_front_of_two_objectives_is_sampled_afresh(fleet, owner, strategy):
    metered(fleet, fresh=lambda each: joules(each) + 0.5)
    study = tuned(fleet, owner, f'objectives = ["time_ms", "energy_j"]{TEXT}', strategy=strategy)
    front = serializers.study_document(study)["front"]
    found = [tuple(each["metrics"].values()) for each in front]
    assert found == [(1, 10), (2, 8), (3, 7), (5, 6), (6, 5), (9, 4), (14, 3)]
    assert front[0]["fresh"] == {"time_ms": 1, "energy_j": 10.5} and front[-1]["fresh"]
    assert (study.verdict, study.winner_value) == ("faster", 1)


def test_a_winner_whose_first_samples_were_slow_is_on_the_front(fleet, owner):
    host = metered(fleet)
    fair = host.answer

    def answer(job):
        if isinstance(job, Measure) and job.candidate.config == {"X": 4, "Y": 3}:
            return replace(fair(job), samples=[2.01] * 5)
        return fair(job)

    host.answer = answer
    study = tuned(fleet, owner, f'objectives = ["time_ms", "energy_j"]{TEXT}', strategy="grid")
    first = serializers.study_document(study)["front"][0]
    assert (first["number"], first["metrics"]) == (study.winner.number, {"time_ms": 1, "energy_j": 10})


def test_an_expression_can_be_maximised_and_its_parameters_tell_twins_apart(fleet, owner):
    host = fleet.join(lambda candidate: 2.0)
    host.binary = lambda config: "the same"
    metric = '[metrics.rate]\nexpression = "n * X / time_ms / (Y != 4)"\ngoal = "maximise"\nunit = "1/ms"\n'
    study = tuned(fleet, owner, f'objectives = ["rate"]{TEXT}{metric}')
    assert (study.verdict, study.winner_value, study.speedup, study.unit) == (
        "faster",
        300,
        pytest.approx(6),
        "1/ms",
    )
    failed = study.trials.filter(outcome="wrong_result")
    assert failed.count() == 6 and failed[0].reason.startswith("metrics.rate: ")


def test_a_look_up_and_reuse_keep_to_time(fleet, owner):
    metered(fleet)
    timed = tuned(fleet, owner)
    frugal = tuned(fleet, owner, f'objectives = ["energy_j"]{TEXT}')
    assert not frugal.trials.filter(origin="reused").exists()
    assert lookup.answer(owner, "toy", "", {})["study"] == timed.id


@pytest.mark.parametrize(
    ("keys", "more", "said"),
    [
        ('objectives = ["energy_j"]', {}, "lacks: an energy counter. That takes"),
        ('objectives = ["error"]', {"features": ()}, "lacks: further metrics"),
        ('gpu = { clock_mhz = "100 * X" }', {}, "--allow gpu-settings"),
    ],
)
def test_a_host_that_cannot_measure_it_is_not_sent_it(fleet, owner, keys, more, said):
    host = fleet.join(bowl, **more)
    study = submit(owner, keys + TEXT)
    fleet.run()
    study.refresh_from_db()
    assert said in study.message and not host.jobs


def test_a_sweep_refuses_bounds(owner):
    files = toy_files(f'bounds = ["error <= 1"]{TEXT}')
    with pytest.raises(InputError, match="takes no bounds"):
        sweeps.submit(owner, owner.pools.get(), files, Options(), [{"n": 1}, {"n": 2}], [])


@pytest.mark.parametrize(
    ("top", "tables", "message"),
    [
        (
            'objectives = ["energy"]',
            "",
            'line 1: objectives: there is no metric "energy"; there are: error, energy_j',
        ),
        ("objectives = []", "", "name 1 to 4 metrics"),
        ('objectives = "error"', "", "expected a list"),
        ('bounds = ["error < small"]', "", "line 1: bounds: the bound"),
        ('objectives = ["registers"]', "", "no metric"),
        ('objectives = ["error"]', "[verify]\nenabled = false", "no metric"),
        ("", '[metrics.X]\nexpression = "1"', "already a parameter"),
        ("", '[metrics.a]\nexpression = "b"\n[metrics.b]\nexpression = "1"', 'unknown name "b"'),
        ("", "[metrics.a]\npattern = '(1)'", "only a command"),
        ("", "[metrics.power]", "needs an expression"),
        ("", '[metrics.time_ms]\nexpression = "1"', "already measured"),
        ("", '[gpu]\nclock = "X"', "clock_mhz"),
    ],
)
def test_refusals(top, tables, message):
    with pytest.raises(InputError, match=message):
        parse_problem(toy_files(top + TEXT + tables))


@pytest.mark.parametrize(
    ("objectives", "bounds", "expected"),
    [
        (["energy_j", " time_ms"], [], (["energy_j", "time_ms"], ["error <= 1"])),
        ([], ["time_ms within 0.5%"], (["error"], ["time_ms within 0.5%"])),
    ],
)
def test_each_flag_replaces_its_own_key_of_the_file(objectives, bounds, expected):
    files = toy_files(f'objectives = ["error"]\nbounds = ["error <= 1"]{TEXT}')
    goal = parse_problem(with_goal(files, objectives, bounds)).scoring.goal
    assert ([each.name for each in goal.objectives], list(map(str, goal.bounds))) == expected


@pytest.mark.parametrize(
    ("objectives", "bounds", "message"),
    [(["energy"], [], '^--objectives: there is no metric "energy"'), ([], ["error"], "^--bound: the bound")],
)
def test_a_mistake_in_a_flag_is_not_blamed_on_the_file(objectives, bounds, message):
    with pytest.raises(InputError, match=message):
        with_goal(toy_files(TEXT), objectives, bounds)


def test_time_alone_is_a_study_as_before():
    assert parse_problem(toy_files(f'objectives = ["time_ms"]{TEXT}')).scoring is None

"""What a verdict says when its check, its baseline or a parameter is in doubt."""

import pytest

from agents.protocol.jobs import Compare
from agents.protocol.results import Compared, Failed, Measured, Outcome
from dashboard.console import summaries
from dashboard.fleet.hosts import agents
from dashboard.studies import serializers
from dashboard.studies.engine.advance import advance
from dashboard.studies.models import Study
from tuner.errors import InputError

from .problems import SOURCE, TEXT, bowl, submit, tuned


def wrong(key):
    return Failed(Outcome.WRONG_RESULT, "y[3] is 2.0", outputs_key=key)


def test_a_sound_study_has_no_warning_and_asks_for_every_check(fleet, owner):
    host = fleet.join(bowl)
    assert tuned(fleet, owner).warnings == {}
    verify = next(job.verify for job in host.jobs if isinstance(job, Compare))
    assert (verify.unstated, verify.second_inputs, verify.launches) == (("rtol", "atol"), True, 2_000)


def test_an_agents_warnings_reach_the_verdict(fleet, owner):
    host = fleet.join(lambda candidate: Measured([bowl(candidate)], warnings={"zeros": "Zeros would pass."}))
    usual = host.answer
    compared = Compared([[9.0] * 10, [1.0] * 10], warnings={"second inputs": "None."})
    host.answer = lambda job: compared if isinstance(job, Compare) else usual(job)
    assert serializers.study_document(tuned(fleet, owner))["warnings"] == ["Zeros would pass.", "None."]


@pytest.mark.parametrize(
    ("keys", "one_binary", "warned"),
    [
        (["a", "a", "a"], False, True),
        (["a", "a", "a"], True, True),
        (["a", "b", "a"], False, True),
        (["a", "b", "c"], False, False),
        (["", "", ""], False, False),
    ],
)
def test_failures_that_agree_put_the_baseline_in_doubt(fleet, owner, keys, one_binary, warned):
    host = fleet.join(lambda each: 1.0 if each.config["Y"] == 1 else wrong(keys[each.config["Y"] - 2]))
    if one_binary:
        host.binary = lambda config: str(config["Y"] == 1)
    text = " ".join(tuned(fleet, owner, budget=4).warnings.values())
    assert ("agree with each other" in text and "give a reference" in text) == warned


@pytest.mark.parametrize(
    ("binary", "idle"),
    [
        (lambda config: str(config["X"]), ["Y"]),
        (lambda config: "the same", ["X", "Y"]),
        (lambda config: str((config["X"], config["X"] == 6 and config["Y"])), []),
    ],
)
def test_a_parameter_that_changes_nothing_is_named(fleet, owner, binary, idle):
    fleet.join().binary = binary
    study = tuned(fleet, owner)
    text = study.warnings.get("idle parameters", "")
    assert [name for name in "XY" if f"parameter {name} changes nothing" in text] == idle
    assert "ran correctly" not in study.verdict_note


@pytest.mark.parametrize(("source", "warned"), [(SOURCE, True), (SOURCE + b"/* Y */", False)])
def test_one_pair_is_enough_only_if_no_file_mentions_the_parameter(fleet, owner, source, warned):
    fleet.join().binary = lambda config: str(config["X"])
    candidates = [{"X": 1, "Y": 2}, *({"X": x, "Y": 3} for x in range(2, 7))]
    assert bool(tuned(fleet, owner, TEXT, source, budget=1, candidates=candidates).warnings) == warned


@pytest.mark.parametrize(("cost", "times"), [(10.0, "10"), (1612.0, "1,610")])
def test_a_study_whose_other_candidates_all_lose_says_so(fleet, owner, cost, times):
    fleet.join(lambda candidate: 1.0 if candidate.config == {"X": 1, "Y": 1} else cost)
    study = tuned(fleet, owner, budget=3)
    text = summaries.study_text(serializers.study_document(study))
    assert (study.verdict, study.speedup) == ("tie", None)
    assert f"is slower than the baseline: the best, trial 2, takes {times} times as long" in text


def test_an_older_agent_still_tunes_and_the_verdict_says_what_it_left_out(fleet, owner):
    fleet.join(bowl, name="old", features=())
    study = tuned(fleet, owner, budget=4)
    assert study.verdict == "faster"
    assert "An older agent, on old," in study.warnings["older agents"]


@pytest.mark.parametrize("leaves", [False, True])
def test_the_finalists_go_to_an_agent_with_every_check_while_there_is_one(fleet, owner, leaves):
    old, new = fleet.join(bowl, name="old", features=()), fleet.join(bowl, name="new")
    study = submit(owner, budget=8)
    while Study.objects.get().state != "judging":
        for agent in old, new:
            agent.work()
        advance(study.id)
    agents.set_draining(new.row, leaves)
    fleet.run()
    assert Study.objects.get().verdict == "faster"
    assert [any(isinstance(job, Compare) for job in each.jobs) for each in (old, new)] == [leaves, not leaves]


@pytest.mark.parametrize(
    "table", ["[verify]\nenabled = false", "[verify]\nlaunches = 9", "[timing]\nsamples = 3"]
)
def test_an_older_agent_gets_no_check_that_it_would_misread(fleet, owner, table):
    fleet.join(bowl, features=())
    assert "lacks" in tuned(fleet, owner, f"{TEXT}\n{table}").message


def test_checking_can_be_turned_off_and_the_verdict_says_so(fleet, owner):
    fleet.join(bowl)
    text = TEXT.replace('role = "out"', "") + "[verify]\nenabled = false"
    study = tuned(fleet, owner, text, budget=4)
    assert study.verdict == "faster"
    assert "Checking is turned off" in serializers.study_document(study)["warnings"][0]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("[verify]\nenabled = false\nrtol = 1", "verify.rtol: rtol has no effect with enabled = false"),
        ("[verify]\ncompare = 'gone.py:f'", '"gone.py" is missing'),
        ("[verify]\ncompare = 'toy.c'", "a file and a function"),
        ("[verify]\nsecond_inputs = 0", "true or false"),
        ("[verify]\nlaunches = 1.5", "a whole number"),
        ("[timing]\nsamples = 0", "a whole number from 1 to 1,000"),
        ("[timing]\nwarm_up = true", "a whole number"),
    ],
)
def test_a_bad_check_is_refused(owner, table, message):
    with pytest.raises(InputError, match=message):
        submit(owner, f"{TEXT}\n{table}")


def test_samples_that_the_host_bounds_are_a_warning(fleet, owner):
    fleet.join(
        lambda each: Measured([bowl(each)], figures={"host_bound": 1} if each.config["Y"] == 1 else {})
    )
    [warning] = serializers.study_document(tuned(fleet, owner))["warnings"]
    assert "the GPU waited for Python" in warning

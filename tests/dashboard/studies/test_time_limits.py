import argparse

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from agents.protocol.jobs import Measure
from dashboard.console.submitting import seconds
from dashboard.studies import serializers
from dashboard.studies.engine import advance, control, history
from dashboard.studies.models import Study
from dashboard.studies.options import MAX_BUDGET

from .problems import SOURCE, TEXT, bowl, submit, tuned

WIDE = TEXT.replace("[1, 2, 3, 4, 5, 6]", '"range(1, 500)"')


@pytest.mark.parametrize(
    ("text", "value"), [("60s", 60), ("90", 90), ("5m", 300), ("1.5 h", 5400), ("1d", 86_400)]
)
def test_times_are_read_with_their_units(text, value):
    assert seconds(text) == value


@pytest.mark.parametrize("text", ["", "-1s", "5ms", "nan", "1h30m"])
def test_other_times_are_refused(text):
    with pytest.raises(argparse.ArgumentTypeError, match="is not a time"):
        seconds(text)


def test_a_search_ends_when_its_time_is_up_and_can_be_extended(fleet, owner, monkeypatch):
    monkeypatch.setattr(Study, "elapsed_seconds", property(lambda study: 2.0 * study.trial_count))
    fleet.join(bowl)
    study = tuned(fleet, owner, WIDE, strategy="gp", budget=MAX_BUDGET, time_limit=40)
    assert (study.verdict, study.stop_reason) == ("faster", "The time limit of 40 s was reached.")
    assert 20 <= (count := study.trial_count) < 40
    assert serializers.progress(study)["budget"] == count

    control.extend(study.id, 5)
    fleet.run()
    study.refresh_from_db()
    assert (study.state, study.trial_count, study.stop_reason) == ("finished", count + 5, "")


def test_waiting_for_a_host_uses_none_of_the_time(fleet, owner):
    study = submit(owner, time_limit=40)
    advance.advance(study.id)
    study.refresh_from_db()
    assert (study.status, study.elapsed_seconds) == ("waiting", 0)
    assert serializers.progress(study)["seconds_left"] == 40


@pytest.mark.parametrize(("timing", "cutoff"), [("", 2), ("warm_up = 3", None), ("samples = 7", None)])
def test_candidates_are_cut_off_unless_the_problem_says_how_to_sample(fleet, owner, timing, cutoff):
    host = fleet.join(bowl)
    tuned(fleet, owner, f"{TEXT}[timing]\n{timing}", budget=3)
    assert [job.timing.cutoff_seconds for job in host.jobs if isinstance(job, Measure)][:2] == [None, cutoff]


def test_the_search_is_told_what_each_trial_took(fleet, owner):
    fleet.join(bowl)
    study = tuned(fleet, owner, budget=4)
    study.trials.update(build_seconds=8, measure_seconds=3)
    study.trials.filter(number=2).update(build_seconds=0)  # Its build was cached.
    cache = history.HistoryCache(study)
    cache.catch_up(study)
    assert list(cache.search_state(study, build_slots=4, devices=2).seconds.values()) == [3.5, 3.5]


@pytest.mark.parametrize(("budget", "extended"), [(100, 105), (MAX_BUDGET, 45)])
def test_added_trials_never_shorten_a_search_that_has_time_left(fleet, owner, monkeypatch, budget, extended):
    monkeypatch.setattr(Study, "elapsed_seconds", 10.0)
    study = submit(owner, WIDE, budget=budget, time_limit=40)
    Study.objects.update(trial_count=10)
    control.extend(study.id, 5)
    assert Study.objects.values_list("budget", "time_limit").get() == (extended, None)


@pytest.mark.parametrize(("ms", "took", "compared"), [(50, 2, False), (50, 0.1, True), (30, 2, True)])
def test_a_slow_rival_that_cannot_win_is_not_timed_again(fleet, owner, ms, took, compared):
    fleet.join(lambda each: 10.0 if (each.config["X"], each.config["Y"]) == (1, 1) else ms)
    study = submit(owner, budget=3)
    fleet.run(until=lambda: study.trials.done().count() == 3)
    study.trials.update(measure_seconds=took)
    fleet.run()
    study.refresh_from_db()
    assert (study.verdict, study.winner.number, study.comparisons.exists()) == ("tie", 1, compared)
    assert f"takes {ms // 10} times as long" in study.verdict_note


def test_a_study_says_when_its_budget_ended_it_before_the_gain_rule(fleet, owner):
    fleet.join(bowl)
    study = tuned(fleet, owner, budget=5, stop_below_gain=0.01)
    assert study.stop_reason == "The budget ran out before the gains had fallen below 1%."


def test_a_misspelt_limit_and_a_doubtful_condition_are_named(client_of):
    text = TEXT.replace("Y = [1, 2, 3, 4]", 'Y = { values = [1, 2], when = "X > 9" }')
    files = {
        "problem": SimpleUploadedFile("toy.toml", text.encode()),
        "files": SimpleUploadedFile("toy.c", SOURCE),
    }
    condition, field = (
        client_of("owner").post("/api/studies", {**files, "time": 2, "seed": 1}).json()["warnings"]
    )
    assert "Y is not tuned" in condition
    assert field == 'The field "time" was ignored; did you mean "time_limit"?'

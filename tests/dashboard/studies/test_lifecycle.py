import pytest

from agents.protocol.jobs import Build, Measure
from agents.protocol.results import Failed, Fault, Outcome
from dashboard.fleet.models import Job
from dashboard.fleet.scheduling import jobs
from dashboard.studies import serializers
from dashboard.studies.engine import control, history, submission
from dashboard.studies.kind import STUDIES
from dashboard.studies.models import Study, Trial
from dashboard.studies.options import Options
from tuner.errors import InputError
from tuner.problem import prepare_files

from .problems import TEXT, bowl, submit, toy_files, tuned

COMMAND = b"""
backend = "command"
command = ["bench", "{X}"]
[parameters]
X = [1, 2, 3]
[metric]
pattern = 'rate (\\d+)'
name = "rate"
unit = "ops/s"
goal = "maximise"
"""


def done(study):
    return study.trials.done().count()


@pytest.mark.parametrize("strategy", ["grid", "random", "gp"])
def test_the_budget_counts_distinct_configurations_with_the_baseline(fleet, owner, strategy):
    fleet.join(bowl)
    study = tuned(fleet, owner, budget=10, strategy=strategy)
    configs = [tuple(trial["config"].values()) for trial in serializers.trial_documents(study)]
    assert study.state == "finished"
    assert configs[0] == (1, 1)
    assert len(configs) == len(set(configs)) == 10


def test_a_small_space_ends_early_with_its_optimum(fleet, owner):
    fleet.join(bowl)
    study = tuned(fleet, owner, budget=100)
    assert (done(study), study.stop_reason) == (24, "Every legal configuration was tried.")
    assert (study.verdict, study.winner.config) == ("faster", {"X": 4, "Y": 3})
    assert study.speedup == pytest.approx(14)


def test_a_failed_baseline_stops_the_study_and_says_why(fleet, owner):
    host = fleet.join(lambda candidate: Failed(Outcome.CRASHED, "a segmentation fault", "the log"))
    study = tuned(fleet, owner)
    assert (study.state, done(study), len(host.measured())) == ("failed", 1, 1)
    assert study.message == "The baseline failed (crashed): a segmentation fault"
    with pytest.raises(InputError, match="cannot be resumed"):
        control.resume(study.id)


def test_a_study_says_what_it_waits_for_and_starts_when_that_comes(fleet, owner):
    study = tuned(fleet, owner, budget=3, device="model a")
    assert "No agent of this pool is online" in study.message
    for joining, expected in [
        ({"model": "Model B", "builds": False}, 'No connected device matches "model a". There are: Model B.'),
        ({"builds": False}, "No connected host can compile c problems."),
        ({"model": None}, ""),
    ]:
        fleet.join(**joining)
        fleet.run()
        study.refresh_from_db()
        assert study.message.startswith(expected)
    assert (study.state, study.message) == ("finished", "")


def test_a_study_whose_devices_have_gone_says_so(fleet, owner):
    host = fleet.join(bowl, name="gpu1")
    study = submit(owner)
    fleet.run(until=lambda: done(study) > 2)
    host.send(None)
    fleet.agents.clear()
    new = submit(owner)
    fleet.run()
    study.refresh_from_db(), new.refresh_from_db()
    assert study.status == "waiting"
    assert study.message == "No Model A that runs c problems is connected now. gpu1 is offline."
    assert (
        new.message
        == "No connected device can run c problems. No agent of this pool is online. gpu1 is offline."
    )


def test_times_from_another_device_model_never_enter_a_study(fleet, owner):
    first, second = fleet.join(bowl), fleet.join(lambda candidate: 0.001, model="Model B")
    study = tuned(fleet, owner)
    assert set(study.trials.values_list("device", flat=True)) == {first.device.id}
    assert not second.measured()
    assert any(isinstance(job, Build) for job in second.jobs)


def test_pause_resume_extend_and_cancel(fleet, owner):
    fleet.join(bowl)
    study = submit(owner, budget=16, strategy="gp")
    fleet.run(until=lambda: done(study) > 1)
    control.pause(study.id)
    fleet.run()
    assert done(study) < 16
    control.resume(study.id)
    fleet.run()
    study.refresh_from_db()
    assert (study.state, done(study)) == ("finished", 16)

    control.extend(study.id, 4)
    study.refresh_from_db()
    assert (study.state, study.verdict) == ("running", "faster")
    fleet.run()
    study.refresh_from_db()
    assert (study.verdict, done(study)) == ("faster", 20)

    control.extend(study.id, 4)
    fleet.step()
    STUDIES.cancel(study.id)
    fleet.run()
    assert not Job.objects.filter(state__in=Job.OPEN).exists()
    assert not study.trials.filter(state__in=Trial.OPEN).exists()
    with pytest.raises(InputError, match="is cancelled"):
        control.extend(study.id, 1)


def test_a_new_worker_carries_on_from_the_database(fleet, owner):
    host = fleet.join(bowl)
    study = submit(owner, budget=20, strategy="random")
    while Study.objects.active().exists():
        history._caches.clear()
        fleet.step()
    assert done(study) == len(host.measured()) == 20


def test_a_fault_of_the_fleet_is_retried_uses_no_budget_and_teaches_nothing(fleet, owner):
    cursed = {"X": 1, "Y": 2}
    host = fleet.join(lambda candidate: Fault("no disk") if candidate.config == cursed else bowl(candidate))
    study = tuned(fleet, owner, budget=5)
    assert host.measured().count(cursed) == 8
    assert (study.state, done(study), study.trial_count) == ("finished", 5, 6)
    assert len(history.history_of(study).history) == 5

    host.cost = bowl
    assert jobs.retry(Job.objects.all()) == 1
    fleet.run()
    assert study.trials.get(number=2).value == 11


def test_identical_binaries_are_timed_once(fleet, owner):
    host = fleet.join(lambda candidate: 10.0 - candidate.config["X"])
    host.binary = lambda config: f"code for {config['X']}"
    study = tuned(fleet, owner)
    assert sorted(config["X"] for config in host.measured()) == [1, 2, 3, 4, 5, 6]
    assert done(study) == 24
    assert all(trial.value == 10 - trial.config["X"] for trial in study.trials.all())


def test_identical_binaries_with_other_launches_are_timed_apart(fleet, owner):
    host = fleet.join(bowl)
    host.binary = lambda config: "the same"
    tuned(fleet, owner, TEXT.replace('value = "n"', 'value = "Y"'))
    assert sorted(config["Y"] for config in host.measured()) == [1, 2, 3, 4]


def test_a_launch_that_cannot_be_worked_out_fails_only_its_trial(fleet, owner):
    fleet.join(bowl)
    study = tuned(fleet, owner, TEXT.replace('value = "n"', 'value = "n // (Y - 2)"'))
    failed = study.trials.filter(outcome="launch_failed")
    assert {trial.config["Y"] for trial in failed} == {2}
    assert "n // (Y - 2)" in failed[0].reason
    assert study.verdict == "faster"


def test_candidates_are_told_the_best_so_far(fleet, owner):
    host = fleet.join(bowl)
    tuned(fleet, owner, strategy="gp")
    bests = [job.timing.best for job in host.jobs if isinstance(job, Measure)]
    assert bests[:2] == [None, 14]
    assert bests[-1] < 14


def test_a_metric_can_be_maximised(fleet, owner, pool):
    fleet.join(lambda candidate: 100.0 * int(candidate.command[1]))
    study = submission.submit(owner, pool, prepare_files("rate.toml", COMMAND, {}), Options())
    fleet.run()
    study.refresh_from_db()
    best = serializers.study_document(study)["best"]
    assert (best["config"], best["value"], best["time_ms"]) == ({"X": 3}, 300, None)
    assert study.speedup == pytest.approx(3)


def test_listed_candidates_come_first_and_may_exceed_the_budget(fleet, owner):
    host = fleet.join(bowl)
    study = tuned(fleet, owner, budget=1, candidates=[{"X": 4, "Y": 3}, {"X": 6}, {"X": 1}])
    assert host.measured() == [{"X": 1, "Y": 1}, {"X": 4, "Y": 3}, {"X": 6, "Y": 1}]
    assert (study.state, study.budget) == ("finished", 3)


def test_a_repeated_request_gives_the_same_study(owner, pool):
    first, second = (submission.submit(owner, pool, toy_files(), Options(), "once") for _ in range(2))
    assert first.id == second.id


def test_a_study_stops_when_little_gain_is_expected(fleet, owner):
    fleet.join(lambda candidate: 100 + bowl(candidate) / 100)
    text = TEXT.replace("[1, 2, 3, 4, 5, 6]", str(list(range(1, 30))))
    study = tuned(fleet, owner, text, strategy="gp", budget=110, stop_below_gain=0.05)
    assert study.stop_reason.startswith("The gain still expected fell")
    assert 24 <= done(study) < 110
    assert set(study.insight["importance"]) == {"X", "Y"}
    assert study.insight["accuracy"]

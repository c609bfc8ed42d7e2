"""Hosts that stay up and fail cost a study no trial, and a study says what it waits for."""

import shutil
from datetime import timedelta

import pytest
from django.db.models import F
from django.utils import timezone

from agents.protocol.jobs import Build, Candidate, Compare, Measure
from agents.protocol.messages import NO_SUCH_BLOB, Finished, Heartbeat, Report
from agents.protocol.results import Failed, Fault, Outcome
from dashboard.fleet import blobs
from dashboard.fleet.hosts import agents, waiting
from dashboard.fleet.models import Attempt, Device, Job
from dashboard.fleet.scheduling import health
from dashboard.studies import serializers
from dashboard.studies.core import changes
from dashboard.studies.engine import advance, control, periodic, submission, warm_start
from dashboard.studies.kind import STUDIES
from dashboard.studies.models import Study
from dashboard.studies.options import Options
from tuner.errors import InputError
from tuner.problem import prepare_files

from .problems import bowl, submit, tuned
from .test_lifecycle import COMMAND

OPTIMUM = {"X": 4, "Y": 3}
WRONG = Failed(Outcome.WRONG_RESULT, "out[3] is 7")


def document(study):
    return serializers.study_document(Study.objects.get(id=study.id))


def assert_whole(study):
    found = document(study)
    assert (found["outcomes"], found["unmeasured"], found["best"]["config"]) == ({"ok": 24}, 0, OPTIMUM)
    assert (found["verdict"], found["stop_reason"]) == ("faster", "Every legal configuration was tried.")


def break_host(host, reason="the compiler is gone", kinds=(Build, Measure, Compare)):
    """Returns the function that mends it."""
    answer = host.answer
    host.answer = lambda job: Fault(reason) if isinstance(job, kinds) else answer(job)
    return lambda: setattr(host, "answer", answer)


def end_pauses():
    Device.objects.exclude(set_aside_until=None).update(set_aside_until=timezone.now())


@pytest.mark.parametrize(
    "reason", ["[Errno 28] No space left on device", "cc: not found", "the compiler cannot be started"]
)
def test_a_host_that_keeps_faulting_is_set_aside_named_and_tried_again(
    fleet, owner, client_of, reason, django_capture_on_commit_callbacks
):
    bad, _ = fleet.join(bowl, name="bad"), fleet.join(bowl, name="good")
    mend, heard = break_host(bad, reason), []
    health.set_aside.connect(receiver := lambda agent, reason, **_: heard.append((agent.name, reason)))
    with django_capture_on_commit_callbacks(execute=True):
        studies = [tuned(fleet, owner, remeasure=True) for _ in range(2)]
    health.set_aside.disconnect(receiver)
    for study in studies:
        assert_whole(study)
    assert set(heard) == {("bad", f"its jobs keep faulting: {reason}")}
    assert not Job.objects.filter(faults__gt=1).exists()
    assert all(job.attempts.exclude(fault="").count() <= 1 for job in Job.objects.all())
    for page in "/", "/fleet/":
        assert f"Its jobs keep faulting: {reason}" in client_of("viewer").get(page).text

    mend()
    end_pauses()
    assert_whole(tuned(fleet, owner, remeasure=True))
    assert not Device.objects.exclude(set_aside="").exists()


def test_the_only_host_is_waited_for_and_costs_no_tries(fleet, owner):
    host = fleet.join(bowl, name="only")
    mend, study = break_host(host, kinds=Build), submit(owner)
    for _ in range(health.MOST_PAUSES_ALONE - 1):
        end_pauses()
        fleet.run()
    assert (
        "only is set aside, because its jobs keep faulting: the compiler is gone."
        in document(study)["message"]
    )
    assert not Job.objects.filter(faults__gt=0).exists()
    mend()
    end_pauses()
    fleet.run()
    assert_whole(study)


@pytest.mark.parametrize(
    "reason", ["the compiler cannot be started: cc", "this host has no working compiler named clang"]
)
def test_a_missing_compiler_is_waited_for_however_long_it_takes(fleet, owner, reason):
    mend, study = break_host(fleet.join(bowl), reason, Build), submit(owner)
    for _ in range(2 * health.MOST_PAUSES_ALONE):
        end_pauses()
        fleet.run()
    assert document(study)["status"] == "waiting" and reason in document(study)["message"]
    mend()
    end_pauses()
    fleet.run()
    assert_whole(study)


@pytest.mark.parametrize("comes_back", [True, False])
def test_a_lone_job_keeps_its_tries_for_a_host_that_is_briefly_away(fleet, owner, comes_back):
    bad, away = fleet.join(bowl, name="bad"), fleet.join(bowl, name="away")
    break_host(bad, "the driver hangs", Compare)
    away.send(Heartbeat(trouble="its disk is full"))
    fleet.agents.remove(away)
    study = tuned(fleet, owner)
    assert "bad is set aside" in document(study)["message"]
    if comes_back:
        fleet.agents.append(away)
        fleet.run()
        assert_whole(study)
        return
    for _ in range(health.MOST_PAUSES_ALONE):
        end_pauses()
        fleet.run()
    assert document(study)["message"] == "The final comparison failed: the driver hangs"


def test_a_study_that_faults_everywhere_ends_and_can_be_resumed(fleet, owner):
    host = fleet.join(lambda candidate: 14 if bowl(candidate) == 14 else Fault("the back end broke"))
    study = submit(owner)
    for _ in range(health.MOST_PAUSES_ALONE + 1):
        end_pauses()
        fleet.run()
    found = document(study)
    assert found["message"] == "The fleet could not measure 8 trials in a row: the back end broke"
    assert found["unmeasured"] == 23 and "was tried" not in found["stop_reason"]
    host.cost = bowl
    control.resume(study.id)
    fleet.run()
    assert_whole(study)


def test_a_baseline_that_could_not_be_measured_is_tried_again_on_resume(fleet, owner):
    mend = break_host(fleet.join(bowl), "the driver hangs", Measure)
    study = tuned(fleet, owner)
    assert study.message == "The baseline could not be measured: the driver hangs"
    mend()
    control.resume(study.id)
    fleet.run()
    assert_whole(study)


@pytest.mark.parametrize("budget", [24, 100])
def test_an_abandoned_trial_is_tried_again_before_the_verdict(fleet, owner, budget):
    host = fleet.join()
    host.cost = lambda each: Fault("no") if each.config == OPTIMUM and tries() <= 4 else bowl(each)

    def tries():
        return host.measured().count(OPTIMUM)

    found = document(tuned(fleet, owner, budget=budget))
    assert (tries(), found["outcomes"], found["best"]["config"]) == (5, {"ok": 24}, OPTIMUM)


@pytest.mark.parametrize("again", [control.resume, lambda study_id: control.extend(study_id, 5)])
def test_a_missing_trial_is_named_until_the_study_is_resumed_or_extended(fleet, owner, again):
    host = fleet.join(lambda each: Fault("no") if each.config == OPTIMUM else bowl(each))
    study = tuned(fleet, owner)
    found = document(study)
    assert (found["status"], found["unmeasured"], len(found["warnings"])) == ("finished", 1, 1)
    assert found["stop_reason"] == (
        "Every legal configuration was proposed. "
        "The fleet could not measure 1 trial; resuming the study tries again."
    )
    lost = Attempt.objects.exclude(fault="").first()
    Attempt.objects.filter(id=lost.id).update(seconds=None)
    host.cost = bowl
    again(study.id)
    host.send(Report([Finished(lost.key, WRONG, 1.0)]))  # Too late: its job was replaced.
    fleet.run()
    assert_whole(study)
    with pytest.raises(InputError, match="cannot be resumed"):
        control.resume(study.id)


@pytest.mark.parametrize(("seconds", "state"), [(0.0, "finished"), (0.5, "failed")])
def test_a_command_is_queued_again_only_if_it_never_started(fleet, owner, pool, seconds, state):
    host = fleet.join(lambda candidate: 100.0 * int(candidate.command[1]))
    study = submission.submit(owner, pool, prepare_files("rate.toml", COMMAND, {}), Options())
    STUDIES.advance(study.id)
    host.send(Heartbeat([]))
    attempt, _ = host.held.popitem()
    host.send(Report([Finished(attempt, Fault("the agent was stopped", handed_back=True), seconds)]))
    fleet.run()
    assert document(study)["status"] == state


@pytest.mark.parametrize("moment", [Measure, Compare])
def test_binaries_that_have_left_the_cache_are_built_again(fleet, owner, settings, tmp_path, moment):
    settings.DATA_DIR = tmp_path
    host = fleet.join(bowl)
    host.binary = lambda config: f"code for {bowl(Candidate(config))}"
    answer, wipes = host.answer, []

    def without_a_cache(job):
        if isinstance(job, moment) and len(wipes) < 2 and len(host.measured()) > 2 * len(wipes):
            wipes.append(shutil.rmtree(tmp_path / blobs.ARTIFACTS, ignore_errors=True))
        if not isinstance(job, Build):
            wanted = [job.verify.baseline, *([job.candidate] if isinstance(job, Measure) else job.candidates)]
            if not all(blobs.find(fleet.pool.id, each.artifact) for each in wanted):
                return Fault(f"GET of blob 123456789abc: {NO_SUCH_BLOB}")
        return answer(job)

    host.answer = without_a_cache
    assert_whole(tuned(fleet, owner))
    assert len(wipes) == 2 and not host.device.set_aside


def test_a_submitted_file_that_is_gone_fails_the_study_instead_of_looping(fleet, owner, settings, tmp_path):
    settings.DATA_DIR = tmp_path
    break_host(host := fleet.join(bowl), f"GET of blob 123456789abc: {NO_SUCH_BLOB}", Measure)
    study = submit(owner)
    fleet.step()
    shutil.rmtree(tmp_path / blobs.FILES)
    fleet.run()
    assert NO_SUCH_BLOB in document(study)["message"] and len(host.measured()) == 1


@pytest.mark.parametrize("good_jobs", [0, 1, 4])
def test_a_host_that_turns_to_wrong_results_costs_no_trial(fleet, owner, good_jobs):
    bad, _ = fleet.join(name="bad"), fleet.join(bowl, name="good")
    calls = []

    def cost(candidate):
        calls.append(candidate)
        return bowl(candidate) if len(calls) <= good_jobs else WRONG

    bad.cost = cost
    assert_whole(tuned(fleet, owner))
    assert "out[3] is 7" in bad.device.quarantine


@pytest.mark.parametrize("check", [{"value": 14.0}, {}], ids=["ran before the trial", "faulted"])
def test_a_check_that_proves_nothing_does_not_let_a_failure_stand(fleet, owner, check):
    _, bad = fleet.join(bowl), fleet.join(bowl)
    study = submit(owner)
    fleet.run(until=lambda: study.checks.filter(device=bad.device, reviewed=True).exists())
    bad.cost = lambda candidate: WRONG
    study.refresh_from_db()
    trial = study.trials.done().filter(device=bad.device, number__gt=1).first()
    trial.outcome, trial.value, trial.finished_at = "wrong_result", None, timezone.now()
    changes.save_trials(study, [trial], ["outcome", "value", "finished_at"])
    changes.save(study, **changes.recount_leader(study))
    # The check was queued before that trial failed, and its result is recorded just afterwards.
    study.checks.filter(device=bad.device).update(**{"value": None, **check}, finished_at=timezone.now())
    fleet.run()
    assert_whole(study)


def test_a_result_that_was_on_its_way_from_a_quarantined_device_is_dropped(fleet, owner):
    host = fleet.join(bowl)
    study = submit(owner)
    fleet.run(until=lambda: study.trials.done().exists() and Measure in map(type, host.held.values()))
    on_its_way = next(key for key, job in host.held.items() if isinstance(job, Measure))
    agents.quarantine(host.device.id, "wrong results")
    host.send(Report([Finished(on_its_way, WRONG, 0.1)]))
    assert not Attempt.objects.get(key=on_its_way).recorded
    agents.release(host.device)
    fleet.run()
    assert_whole(study)


def test_failures_of_a_host_that_leaves_before_its_check_are_measured_again(fleet, owner):
    fleet.join(bowl)
    bad = fleet.join(lambda candidate: WRONG)
    study = submit(owner)
    fleet.run(until=lambda: study.trials.filter(outcome="wrong_result").exists())
    agents.revoke(bad.row)
    fleet.agents.remove(bad)
    fleet.run()
    assert_whole(study)


def test_a_kernel_that_is_wrong_everywhere_stays_wrong(fleet, owner):
    hosts = [fleet.join(lambda each: WRONG if each.config["X"] == 4 else bowl(each)) for _ in range(2)]
    assert document(tuned(fleet, owner))["outcomes"] == {"ok": 20, "wrong_result": 4}
    assert sum(config["X"] == 4 for host in hosts for config in host.measured()) == 4


def running(fleet, owner):
    study = submit(owner)
    fleet.run(until=lambda: study.trials.done().count() > 1)
    return study


def steps(study):
    for _ in range(2):
        STUDIES.advance(study.id)
    return document(study)["message"]


@pytest.mark.parametrize("started", [False, True])
def test_a_study_says_that_its_hosts_are_drained(fleet, owner, started):
    hosts = [fleet.join(bowl, name=name) for name in ("a", "b")]
    study = running(fleet, owner) if started else submit(owner)
    for host in hosts:
        agents.set_draining(host.row, True)
    assert steps(study) == "No host can take its jobs now. a and b are drained."


def test_a_host_with_a_full_disk_takes_no_work_until_it_is_mended(fleet, owner, client_of):
    host = fleet.join(bowl, name="full")
    host.send(Heartbeat(trouble="the disk of /state is full"))
    study = submit(owner)
    assert steps(study).endswith("full is set aside, because the disk of /state is full.")
    assert "The disk of /state is full" in client_of("viewer").get("/").text
    fleet.run()
    assert_whole(study)


def test_a_study_names_the_holder_of_the_lock_that_it_waits_for(fleet, owner):
    host, study = fleet.join(bowl, name="gpu1"), submit(owner)
    steps(study)
    host.send(Heartbeat(waiting={"cpu": "the lock of cpu is held by process 7 of user ann"}))
    assert steps(study) == "On gpu1, the lock of cpu is held by process 7 of user ann."
    host.send(Heartbeat(list(host.held)))
    assert steps(study) == ""


def test_every_host_that_waits_for_a_lock_is_named(fleet, owner):
    hosts, study = [fleet.join(bowl, name=name) for name in "ab"], running(fleet, owner)
    steps(study)
    for host in hosts:
        host.send(Heartbeat(list(host.held), waiting={"cpu": "the lock is held"}))
    assert steps(study) == "On a, the lock is held. On b, the lock is held."


def test_a_study_behind_other_work_says_so_after_a_while(fleet, owner):
    host = fleet.join(bowl)
    first, second = submit(owner, priority=1), submit(owner)
    steps(first), steps(second)
    host.send(Heartbeat())
    assert steps(second) == ""
    Job.objects.update(created_at=F("created_at") - waiting.LONG_TURN - timedelta(seconds=1))
    assert (steps(first), steps(second)) == ("", waiting.BUSY)


def test_a_study_whose_compiler_is_gone_names_both_and_goes_on_with_the_other(fleet, owner, client_of):
    old = fleet.join(bowl)
    study = running(fleet, owner)
    with pytest.raises(InputError, match="not waiting for its compiler"):
        control.change_compiler(study.id)
    agents.revoke(old.row)
    fleet.agents.remove(old)
    new = fleet.join(lambda candidate: 2 * bowl(candidate), compiler="cc 2")
    assert "this study's compiler, cc 1. The pool has cc 2." in steps(study)
    client = client_of("owner")
    assert "c: cc 2" in client.get("/fleet/").text
    assert "Go on with cc 2" in client.get(study.get_absolute_url()).text
    assert client_of("colleague").post(f"/api/studies/{study.id}/change-compiler").status_code == 403
    assert client.post(f"/api/studies/{study.id}/change-compiler").status_code == 200
    fleet.run()
    assert_whole(study)
    assert len(new.measured()) == 24 and document(study)["baseline"]["value"] == 28


def test_a_study_waits_while_the_server_cannot_store_files(fleet, owner, monkeypatch, client_of):
    fleet.join(bowl)
    study = running(fleet, owner)
    with monkeypatch.context() as full:
        full.setattr(blobs, "LEAST_FREE_BYTES", 2**62)
        blobs._trouble.cache_clear()
        assert "The server's disk is full" in document(study)["message"]
        assert "disk is full" in client_of("owner").get(study.get_absolute_url()).text
    blobs._trouble.cache_clear()
    fleet.run()
    assert_whole(study)


def test_unchanged_studies_take_turns_and_share_their_sources(fleet, owner, monkeypatch):
    fleet.join(bowl)
    tuned(fleet, owner)
    monkeypatch.setattr(periodic, "MOST_UNCHANGED", 2)
    studies = [submit(owner, strategy="gp") for _ in range(6)]
    warm_start._read.cache_clear()
    for _ in range(3):
        STUDIES.advance_due()
    assert warm_start._read.cache_info().misses == 1
    turns = [periodic.due() for _ in range(3)]
    assert sorted(each for turn in turns for each in turn) == [study.id for study in studies]
    advance._update(studies[4], message="changed")
    assert studies[4].id in periodic.due()

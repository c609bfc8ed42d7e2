import json

from agents.protocol.results import Fault
from dashboard.fleet.models import Job
from dashboard.suites import serializers
from dashboard.suites.core import records
from dashboard.suites.engine import control
from dashboard.suites.engine.advance import NOTHING_EXECUTED
from dashboard.suites.kind import SUITES
from dashboard.suites.models import Launch, Result
from dashboard.suites.web import grid
from dashboard.suites.web.history import history_of
from tuner.suites.junit import read_junit

from .ranks import answer, deliver, finish, queued


def outcomes(run):
    return {test["name"]: test["outcome"] for test in serializers.test_documents(run)}


def test_the_rest_of_a_file_runs_after_a_crash(submit):
    run = submit()
    answer(queued(run)[0], tests := {"a": "passed", "b": "crash", "c": "passed"})
    (row,) = grid.rows(run, list(run.parts.all()))
    assert [(cell.name, cell.state) for cell in row.cells] == [
        ("a", "passed"),
        ("b", "failed"),
        ("c", "pending"),
    ]
    finish(run, tests)
    assert (run.state, outcomes(run)) == ("failed", {"a": "passed", "b": "failed", "c": "passed"})
    assert [result.launch for result in row.part.results.all()] == [1, 1, 2]


def test_a_test_that_passes_on_a_retry_is_flaky_and_the_run_passes(submit):
    run = submit('retries = 2\ntests = ["test_a.py"]')
    for _ in range(2):
        answer(queued(run)[0], {"a": "failed", "b": "passed"})
    finish(run, {"a": "passed", "b": "failed"})
    assert (run.state, outcomes(run), run.totals["passed"]) == ("passed", {"a": "flaky", "b": "passed"}, 2)


def test_a_run_in_which_no_test_executed_has_failed(submit):
    by_its_tests = finish(submit(), {"a": "skipped"})
    as_a_whole = finish(submit('tests = ["test_a.py"]\nskips = [{file = "test_a.py", reason = "r"}]'), {})
    for run in by_its_tests, as_a_whole:
        assert (run.state, run.message, run.totals["skipped"]) == ("failed", NOTHING_EXECUTED, 1)
        assert [case.outcome for case in read_junit(serializers.junit(run), "x")] == ["skipped", "failed"]
    assert Launch.objects.count() == 1


def test_files_go_longest_first(submit):
    first = submit('tests = ["test_a.py", "test_b.py"]')
    assert [launch.part.name for launch in queued(first)] == ["test_b.py", "test_a.py"]
    for launch, seconds in zip(queued(first), (1, 60), strict=True):
        answer(launch, {"t": "passed"}, seconds)
    second = submit('tests = ["test_b.py", "test_a.py", "test_c.py"]')
    assert [launch.part.name for launch in queued(second)] == ["test_c.py", "test_a.py", "test_b.py"]


def test_a_run_is_compared_with_the_last_of_its_name_that_ended(submit):
    first = finish(submit(), {"a": "passed", "b": "failed", "c": "passed"})
    SUITES.cancel(submit().id)
    finish(submit('name = "other"\ntests = ["test_a.py"]'), {"a": "failed"})
    text = 'tests = ["test_a.py"]\nskips = [{match = "renamed", reason = "old"}]'
    run = finish(submit(text), {"a": "failed", "b": "passed", "c": "passed"}, seconds=5)
    changes = {kind: [each["name"] for each in found] for kind, found in run.changes.items()}
    assert changes == {"newly_failing": ["a"], "newly_passing": ["b"], "slower": ["c"], "missing": []}
    assert (run.previous, [rule["match"] for rule in run.stale_rules]) == (first, ["renamed"])


def test_a_lost_host_fails_a_command_that_may_not_be_repeated(submit):
    run = submit('tests = [{name = "c", command = ["true"]}]')
    (launch,) = queued(run)
    assert not launch.job.repeatable
    deliver(launch, Fault("the agent was lost"))
    assert serializers.test_documents(run)[0]["message"] == "the fleet failed: the agent was lost"


def test_a_result_that_comes_twice_counts_once(submit):
    run = submit()
    (launch,) = queued(run)
    for _ in range(2):
        answer(launch, {"a": "crash", "b": "passed"})
    assert len(queued(run)) == 1


def test_a_cancelled_run_stops_and_does_not_export_as_passed(submit):
    run = submit('tests = ["test_a.py", "test_b.py"]')
    answer(queued(run)[0], {"a": "passed"})
    SUITES.cancel(run.id)
    run.refresh_from_db()
    assert not Job.objects.filter(state__in=Job.OPEN)
    assert sorted(case.outcome for case in read_junit(serializers.junit(run), "x")) == ["failed", "passed"]


def test_a_launcher_gets_one_host_and_a_waiting_run_says_why(submit):
    run = submit('devices = 4\ndevice = "GPU"\nlaunch = "mpiexec"\ntests = ["test_a.py"]', request_id="same")
    demand = json.loads(queued(run)[0].job.demand)["demand"]
    assert (demand["devices"], demand["kind"], demand["one_host"]) == (4, "gpu", True)
    assert "No agent" in serializers.progress(run)["message"]
    assert submit(request_id="same") == run


def test_an_error_in_one_runs_last_step_fails_that_run_alone(submit, monkeypatch):
    broken, sound = submit(), submit()
    previous_run = records.previous_run
    monkeypatch.setattr(records, "previous_run", lambda run, _: 1 / 0 if run == broken else previous_run(run))
    for run in broken, sound:
        finish(run, {"a": "passed"})
    assert (broken.state, sound.state) == ("failed", "passed")
    assert "division by zero" in broken.message


def test_only_what_failed_runs_again_and_the_rest_is_carried_over(submit, owner):
    first = submit('tests = ["test_a.py", "test_c.py"]')
    for launch in queued(first):
        answer(launch, {"a": "passed", "b": "failed"} if launch.part.name == "test_a.py" else {"c": "passed"})
    first.refresh_from_db()
    second = control.run_again(owner, first, only_failed=True)
    assert [launch.part.name for launch in queued(second)] == ["test_a.py"]
    finish(second, {"a": "failed", "b": "passed"})
    assert (second.state, outcomes(second)) == ("passed", dict.fromkeys("abc", "passed"))
    assert [each["name"] for each in second.changes["newly_passing"]] == ["b"]
    assert len(queued(control.run_again(owner, second))) == 2

    histories = {each.name: history_of(each) for each in Result.objects.filter(part__run=second)}
    assert [(each.executed, each.failed, each.flakiness) for each in map(histories.get, "ab")] == [
        (1, 0, 0),
        (2, 1, 0.5),
    ]


def test_a_failure_that_a_change_mended_is_not_flaky(submit):
    finish(submit('tests = ["test_a.py"]'), {"a": "failed"})
    finish(submit('tests = ["test_a.py"]\nenvironment.FIXED = "1"'), {"a": "passed"})
    history = history_of(Result.objects.last())
    assert (history.executed, history.failed, history.flaky) == (2, 1, 0)


def test_unrelated_suites_of_one_name_are_kept_apart(submit, client_of):
    ours = finish(submit('tests = ["test_a.py"]'), {"a": "passed"})
    other_file = finish(submit('tests = ["test_b.py"]'), {"a": "failed"})
    other_tests = finish(submit('tests = ["test_a.py"]'), {"z": "failed"})
    grown = finish(submit('tests = ["test_c.py", "test_a.py"]'), {"a": "passed"})
    assert [run.previous for run in (other_file, other_tests, grown)] == [None, None, ours]
    page = client_of("viewer").get("/suites/", {"suite": ours.series})
    assert list(page.context["page"]) == [grown, ours] and len(page.context["suites"]) == 3


def test_a_cancel_keeps_the_tests_that_every_rank_has_ended(submit, owner, monkeypatch):
    run = submit()
    logs = ["[1/3] passed a\n[2/3] passed b\n[3/3] running c", "[1/3] passed a\n[2/3] running b"]
    monkeypatch.setattr("dashboard.suites.core.launching.logs", lambda *_: logs)
    SUITES.cancel(run.id)
    run.refresh_from_db()
    assert (outcomes(run), run.totals["passed"]) == ({"a": "passed"}, 1)
    rest = finish(
        control.run_again(owner, run, only_failed=True), {"a": "failed", "b": "passed", "c": "passed"}
    )
    assert outcomes(rest) == dict.fromkeys("abc", "passed")

import http.client
import json
import shutil
import signal
import subprocess

import psutil
import pytest

from tests.optional import require_program

from .kernels import write_problem
from .processes import alive, wait_for

require_program("cc")


@pytest.mark.slow
def test_the_demo_stops_cleanly_and_carries_on_at_the_next_start(site):
    shutil.rmtree(site.data)
    site._token = None
    server = site.serve("--demo", "--no-probes")
    wait_for(lambda: site.api("/studies/1/progress")["done"] > 2, "results")
    children = psutil.Process(server.pid).children(recursive=True)
    server.send_signal(signal.SIGINT)
    assert server.wait(30) == 0
    wait_for(lambda: not any(map(alive, children)), "its children to end", seconds=10)

    before = site.sql("select number, value from studies_trial where state = 'done' order by number")
    site.serve("--demo", "--no-probes")
    wait_for(lambda: site.api("/studies/1/progress")["done"] > len(before), "more results")
    assert len(site.api("/studies")) == 1
    assert set(before) <= {(each["number"], each["value"]) for each in site.api("/studies/1/trials")}


def test_without_a_compiler_the_server_starts_and_says_what_to_install(site):
    server = site.serve("--demo", environment={"CC": "/nonexistent/cc"}, stderr=subprocess.PIPE)
    assert any("install gcc or clang" in line for line in server.stderr)
    wait_for(lambda: "install gcc or clang" in site.api("/studies/1/progress")["message"], "the advice")


@pytest.mark.slow
def test_tune_shares_a_running_server_and_a_huge_request_is_refused_unread(site, tmp_path):
    site.serve("--no-probes")
    site.wait_for_agents(1)
    result = site.json("tune", write_problem(tmp_path, {"MICROSECONDS": [20_000, 100]}))
    assert site.api(f"/studies/{result['study']}")["best"]["config"] == {"MICROSECONDS": 100}
    connection = http.client.HTTPConnection("127.0.0.1", site.port, timeout=30)
    connection.request("POST", "/api/studies", headers={"Content-Length": str(10**10)})
    assert connection.getresponse().status == 413
    connection.close()


@pytest.mark.slow
def test_a_builder_feeds_a_runner_that_cannot_compile(site, tmp_path):
    site.serve("--no-local-agent", "--no-probes")
    site.agent("builder", "--role", "builder")
    site.agent("runner", "--role", "runner", environment={"CC": "/nonexistent/cc", "PATH": "/nonexistent"})
    result = site.remote("tune", write_problem(tmp_path, {"MICROSECONDS": [20_000, 10_000, 100]}))
    assert result["best"]["config"] == {"MICROSECONDS": 100}
    work = site.sql(
        "select distinct agent.name, job.kind = 'trial.build' from fleet_attempt attempt"
        " join fleet_job job on job.id = job_id join fleet_device device on device.id = attempt.device_id"
        " join fleet_agent agent on agent.id = agent_id"
    )
    assert sorted(work) == [("builder", True), ("runner", False)]


@pytest.mark.slow
def test_killing_server_worker_and_an_agent_loses_nothing_and_doubles_nothing(site, tmp_path):
    survive_kills(site, tmp_path)


def survive_kills(site, tmp_path):
    flags = ("--no-local-agent", "--no-probes")
    site.serve(*flags)
    doomed, _ = site.agent("doomed"), site.agent("steady")
    site.wait_for_agents(2)
    tune = site.begin_remote(
        "tune", write_problem(tmp_path, {"MICROSECONDS": range(20_000, 21_000)}), "--budget", "70"
    )
    recorded = set()

    def progress(count):
        def enough():
            recorded.update(site.sql("select number, samples from studies_trial where state = 'done'"))
            return len(recorded) >= count

        wait_for(enough, f"{count} results")

    progress(8)
    (worker,) = psutil.Process(site.server.pid).children()
    worker.kill()
    progress(24)
    children = psutil.Process(site.server.pid).children()
    site.server.kill()
    wait_for(lambda: not any(map(alive, children)), "the orphaned worker to end", seconds=20)
    site.serve(*flags)
    progress(40)
    children = psutil.Process(doomed.pid).children(recursive=True)
    doomed.kill()

    trials = json.loads(site.finish(tune).stdout)["trials"]
    assert len({trial["config"]["MICROSECONDS"] for trial in trials}) == len(trials) == 70
    assert {trial["outcome"] for trial in trials} == {"ok"}
    assert recorded <= set(site.sql("select number, samples from studies_trial"))
    counts = site.sql(
        "select count(*) from fleet_attempt join fleet_job job on job.id = job_id"
        " where recorded and kind = 'trial.measure' group by subject"
    )
    assert counts == [(1,)] * 70
    assert not any(map(alive, children))

"""The stack that a team runs: PostgreSQL, Redis, and several web processes and workers."""

import json
import socket
import subprocess
import sys
import time
import urllib.request

import httpx
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from .kernels import write_problem
from .processes import RIDGETUNE, ROOT, Site, free_port, wait_for
from .services import running_services

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def services():
    with running_services() as services:
        yield services


@pytest.fixture
def team(tmp_path, services):
    site = Site(tmp_path / "team", services.environment())
    yield site
    site.close()


def test_the_scheduler_tests_pass_on_postgresql(services, site):
    folders = [
        "common",
        "fleet",
        *(f"studies/test_{each}.py" for each in ("lifecycle", "verdicts", "history")),
    ]
    command = [sys.executable, "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider"]
    environment = {"RIDGETUNE_TEST_DATABASE_URL": services.postgresql.url(), "PYTEST_XDIST_WORKER": ""}
    paths = [ROOT / "tests" / "dashboard" / each for each in folders]
    assert site.start([*command, *paths], environment).wait() == 0


WEB_WITHOUT_POLLING = """
import sys, unittest.mock, uvicorn
from dashboard.asgi import application

with unittest.mock.patch("dashboard.common.live.consumer.POLL_SECONDS", 3600):
    uvicorn.run(application, fd=int(sys.argv[1]), access_log=False)
"""


def test_an_agent_on_one_process_and_a_browser_on_another_see_each_other(team, tmp_path):
    """The browser's process does not poll, so only a wake-up through Redis can update the page."""
    team.serve("--no-local-agent", "--no-probes", "--no-worker")
    team.start([*RIDGETUNE, "worker", "--no-probes"])
    with socket.create_server(("127.0.0.1", 0)) as listener:
        other = f"127.0.0.1:{listener.getsockname()[1]}"
        descriptor = listener.fileno()
        team.start([sys.executable, "-c", WEB_WITHOUT_POLLING, descriptor], pass_fds=[descriptor])
    cookies = urllib.request.HTTPCookieProcessor()
    urllib.request.build_opener(cookies, urllib.request.ProxyHandler({})).open(team.link).close()
    header = {"Cookie": "; ".join(f"{each.name}={each.value}" for each in cookies.cookiejar)}

    tune = team.begin_remote(
        "tune", write_problem(tmp_path, {"Z": [0], "MICROSECONDS": [20_000, 9_000, 137]})
    )
    wait_for(lambda: team.api("/studies"), "the study")
    address = f"ws://{other}/live/studies/1/"
    with connect(
        address, origin=f"http://{other}", additional_headers=header, proxy=None, open_timeout=60
    ) as page:

        def update():
            return json.loads(page.recv(30)).get("panels", {})

        while "heading" not in (panels := update()):
            pass
        assert "× faster" not in str(panels)
        team.agent("host")
        best = json.loads(team.finish(tune).stdout)["best"]
        while "× faster" not in str(update()):
            pass
    assert list(best["config"].items()) == [("Z", 0), ("MICROSECONDS", 137)]
    assert team.get("/ready") == {"database": True, "worker": True, "redis": True}


ADD_ANN = """
from dashboard.accounts import services
from dashboard.accounts.models import Role, User
from dashboard.fleet.hosts.agents import default_pool
default_pool().members.add(ann := User.objects.create_user("ann", role=Role.SUBMITTER))
print(services.create_api_token(ann, "test"), services.create_sign_in_path(ann))
"""


def test_draining_removing_and_revoking_on_one_process_take_effect_on_another(team, tmp_path):
    """The admin works on the first. The agent, and the user's open page, are on the second."""
    team.serve("--no-local-agent", "--no-probes")
    other = f"127.0.0.1:{(port := free_port())}"
    team.start(
        [*RIDGETUNE, "serve", "--no-local-agent", "--no-worker", "--port", port], stdout=subprocess.DEVNULL
    )
    token, link = team.run("shell", "-v", "0", "-c", ADD_ANN).stdout.split()
    agent = team.agent("host", "--server", f"http://{other}")
    problem = write_problem(tmp_path, {"MICROSECONDS": range(20_000, 30_000)})
    team.begin(
        "tune", problem, "--budget", 10_000, "--server", team.url, environment={"RIDGETUNE_TOKEN": token}
    )

    def handed_out():
        return team.sql("select count(*) from fleet_attempt")[0][0]

    def moves():
        before = handed_out()
        wait_for(lambda: handed_out() > before + 3, "more jobs")

    def stands_still(why):
        wait_for(lambda: why in team.api("/studies/1/progress")["message"], why)
        before = handed_out()
        wait_for(lambda: not team.sql("select id from fleet_attempt where ended_at is null"), "held jobs")
        time.sleep(0.5)  # Long enough for twenty of its trials.
        assert handed_out() == before and team.api("/studies/1/progress")["done"] < 1_000

    def set_members(*ids):
        form = {"name": "default", "members": ids, "csrfmiddlewaretoken": admin.cookies["ridgetune_csrf"]}
        assert admin.post(f"{team.url}/admin/fleet/pool/1/change/", data=form).status_code == 302

    moves()
    team.api("/agents/1/drain", {})
    stands_still("host is drained")
    team.api("/agents/1/drain?draining=false", {})
    moves()

    with httpx.Client(trust_env=False, timeout=60) as admin, httpx.Client(trust_env=False, timeout=60) as ann:
        admin.get(team.link), ann.get(f"http://{other}{link}")
        header = {"Cookie": f"ridgetune_session={ann.cookies['ridgetune_session']}"}
        options = {"origin": f"http://{other}", "additional_headers": header, "open_timeout": 60}
        with connect(f"ws://{other}/live/studies/1/", proxy=None, **options) as page:
            page.recv(60)
            set_members()
            stands_still("ann, may no longer run code")
            with pytest.raises(ConnectionClosed):
                while page.recv(60):
                    pass
        set_members(*team.sql("select id from accounts_user where username = 'ann'")[0])
    moves()

    team.api("/agents/1/revoke", {})
    assert agent.wait(60) == 2
    stands_still("is connected now")


def test_one_fault_of_every_kind_loses_no_trial(site):
    command = [sys.executable, ROOT / "benchmarks" / "faults.py", "--database", "postgresql", "--each-once"]
    assert site.start(command).wait() == 0


def test_a_backup_moves_from_sqlite_to_postgresql_and_the_work_goes_on(site, team, tmp_path):
    problem = write_problem(tmp_path, {"Z": [0], "MICROSECONDS": [20_000, 9_000, 100]})
    before = site.json("tune", problem, "--budget", "2", "--strategy", "grid")
    site.run("backup", tmp_path / "backup.zip")
    team.run("restore", tmp_path / "backup.zip")
    assert "already holds data" in team.run("restore", tmp_path / "backup.zip", status=2).stderr

    team._token = site.token
    team.serve("--no-probes")
    assert {**team.api("/studies/1"), "trials": team.api("/studies/1/trials")} == before
    team.api("/studies/1/extend", {"trials": 1})
    wait_for(lambda: team.api("/studies/1/progress")["status"] == "finished", "the new verdict")
    assert team.api("/studies/1")["best"]["config"]["MICROSECONDS"] == 100


def test_the_production_set_up_passes_djangos_deployment_checks(team):
    environment = {"RIDGETUNE_URL": "https://tune.example.com"}
    command = [*RIDGETUNE, "check", "--deploy", "--fail-level", "WARNING"]
    assert team.start(command, environment, stdout=subprocess.DEVNULL).wait() == 0

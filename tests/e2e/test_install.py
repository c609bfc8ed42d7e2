"""The wheels, away from the checkout."""

import os
import shutil
import subprocess
import sys
import urllib.request
import zipfile

import pytest

from agents import __version__
from dashboard.fleet.hosts import joining
from dashboard.sdk.wheel import PATH as CLIENT_WHEEL

from .processes import ROOT, wait_for

pytestmark = pytest.mark.slow

PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
# The checkout is installed as editable in this environment. Without its hook, only the wheel can be found.
WITHOUT_CHECKOUT = """
import sys
sys.meta_path[:] = [each for each in sys.meta_path if "editable" not in str(each).lower()]
"""

LIGHT_CLIENT = """
import sys
sys.modules.update(dict.fromkeys(["agents", "dashboard", "django", "pandas", "plotly", "tuner"]))
import numpy, ridgetune.kernel_tuner
study = ridgetune.tune(lambda x, k: x * k, (numpy.ones(4),), {"k": [1, 2]})
assert [trial.outcome for trial in study.trials] == ["ok", "wrong_result"] and "laptop" in ridgetune.__file__
"""


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    source = folder / "source"
    for name in "agents", "dashboard", "ridgetune", "tuner":
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in "pyproject.toml", "README.md":
        shutil.copy(ROOT / name, source)
    for project in source, source / "agents", source / "ridgetune":
        subprocess.run(
            [*PIP, "wheel", "--no-deps", "--no-build-isolation", "-w", folder, project], check=True
        )
    return [next(folder.glob(f"ridgetune{part}-*.whl")) for part in ("", "_agent", "_client")]


def packed(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name for name in archive.namelist() if ".dist-info/" not in name}


def install(wheel, folder):
    subprocess.run(
        [*PIP, "install", "--no-deps", "--no-index", "--no-compile", "--target", folder, wheel], check=True
    )
    (folder / "sitecustomize.py").write_text(WITHOUT_CHECKOUT)
    return {"PYTHONPATH": str(folder)}


def test_the_wheels_hold_every_file_of_their_packages(wheels):
    files = {
        path.relative_to(ROOT).as_posix()
        for package in ("agents", "dashboard", "ridgetune", "tuner")
        for path in (ROOT / package).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert packed(wheels[0]) == files
    agent = {name.replace("agents", "ridgetune_agent", 1) for name in files if name.startswith("agents/")}
    assert packed(wheels[1]) == agent - {"ridgetune_agent/pyproject.toml"}
    assert wheels[1].name == joining.WHEEL_PATH.rpartition("/")[2]
    assert packed(wheels[2]) == {name for name in files if name.startswith("ridgetune/")} - {
        "ridgetune/pyproject.toml"
    }
    assert wheels[2].name == CLIENT_WHEEL.rpartition("/")[2]


def test_a_script_that_installs_from_an_earlier_releases_address_gets_todays_agent(site, tmp_path):
    site.serve("--no-probes", "--no-local-agent")
    address = f"{site.url}/download/ridgetune_agent-0.1.0-py3-none-any.whl"
    environment = os.environ | install(address, tmp_path / "host")
    command = [tmp_path / "host" / "bin" / "ridgetune-agent", "--version"]
    assert subprocess.check_output(command, env=environment, cwd=tmp_path, text=True) == f"{__version__}\n"


def test_an_installed_server_runs_the_demo_on_the_agent_that_it_offers(wheels, site, tmp_path):
    environment = install(wheels[0], tmp_path / "server")
    serve = [tmp_path / "server" / "bin" / "ridgetune", "serve", "--demo", "--no-probes", "--no-local-agent"]
    server = site.start([*serve, "--port", site.port], environment, cwd=tmp_path, stdout=subprocess.PIPE)
    browser = urllib.request.build_opener(
        urllib.request.HTTPCookieProcessor(), urllib.request.ProxyHandler({})
    )
    with browser.open(server.stdout.readline().strip()) as page:
        assert b"matmul" in page.read()
    with browser.open(f"{site.url}/static/ridgetune/style.css") as style:
        assert style.headers.get_content_type() == "text/css"

    offered = tmp_path / wheels[1].name
    with browser.open(f"{site.url}/{joining.WHEEL_PATH}") as download:
        offered.write_bytes(download.read())
    assert packed(offered) == packed(wheels[1])
    environment = install(offered, tmp_path / "host")
    (tmp_path / "host" / "agents.py").write_text("raise SystemExit('another project has this name')")
    agent, state = tmp_path / "host" / "bin" / "ridgetune-agent", ["--state", tmp_path / "state"]
    token = site.api("/enrolment-tokens", {})["token"]
    assert site.start([agent, "enrol", site.url, token, *state], environment, cwd=tmp_path).wait() == 0
    site.start([agent, "run", "--backends", "c,python", *state], environment, cwd=tmp_path)
    wait_for(lambda: site.api("/studies/1/progress")["best_so_far"], "a result")

    offered = tmp_path / wheels[2].name
    with browser.open(f"{site.url}/{CLIENT_WHEEL}") as download:
        offered.write_bytes(download.read())
    assert packed(offered) == packed(wheels[2])
    environment = install(offered, tmp_path / "laptop") | {
        "RIDGETUNE_SERVER": site.url,
        "RIDGETUNE_TOKEN": site.token,
    }
    site.api("/studies/1/cancel", {})
    script = site.start([sys.executable, "-c", LIGHT_CLIENT], environment, cwd=tmp_path / "laptop")
    assert script.wait(120) == 0

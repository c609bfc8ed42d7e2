"""`ridgetune explain` and several objectives, with real compilers, an agent and a browser."""

import platform

import pytest

from tests.agents.facts.test_library import TILE
from tests.optional import require, require_program

from .processes import EXAMPLES

require_program("objdump")
require(platform.machine() == "x86_64", "an x86-64 CPU")
pytestmark = pytest.mark.slow

PROBLEM = """
backend = "c"
source = "k.c"
entry = "k"
compiler_options = ["-O2"]
parameters = { ROWS = [1, 12], COLUMNS = [1] }
arguments = [
    { name = "c", type = "float32", shape = [96], role = "inout" },
    { name = "a", type = "float32", shape = [1200] },
    { name = "b", type = "float32", shape = [800] },
    { name = "n", type = "int64", value = 100 },
]
verify.enabled = false
"""


def test_explain_finds_the_spills_and_lists_them(site, tmp_path):
    (tmp_path / "k.c").write_text(
        TILE.replace("vector_size(32)", "vector_size(16)")
        .replace("[ROWS][COLUMNS]", "[ROWS][2]")
        .replace("j < COLUMNS", "j < 2")
        .replace("i * COLUMNS", "i * 2")
    )
    (tmp_path / "p.toml").write_text(PROBLEM)
    site.json("tune", tmp_path / "p.toml")
    assert "spills" not in [each["kind"] for each in site.json("explain", "1", "1")["findings"]]
    printed = site.run("explain", "1", "2", "--assembly").stdout
    assert "- Spills: " in printed and "(%rsp)" in printed.partition("hot_loop:")[2]
    assert "no trial 9" in site.run("explain", "1", "9", status=2).stderr


def test_objectives_and_a_bound_from_the_command_line_and_a_trial_picked_from_the_front(site, tmp_path):
    rows = "T,time_ms,joules\n1,4,6\n2,1,9\n3,1.04,7\n4,1.5,5\n5,3,1\n"
    (recording := tmp_path / "r.csv").write_text(rows)
    study = site.json("tune", recording, "--objectives", "joules,time_ms", "--bound", "time_ms within 60%")
    assert (study["bounds"], study["best"]["config"]) == (["time_ms within 60%"], {"T": 4})
    assert [each["config"]["T"] for each in study["front"]] == [4, 3, 2]
    picked = site.run("export", "1", "--trial", str(study["front"][1]["number"]), "--format", "flags")
    assert picked.stdout.split() == ["-DT=3"]


def test_the_example_with_two_objectives_has_its_front_live_in_the_browser(site, page):
    site.serve("--no-probes")
    files = {each.name: each.read_text() for each in (EXAMPLES / "exp_c").glob("*.*")}
    study = site.submit(files.pop("problem.toml"), files, budget=10)
    page.goto(site.link)
    page.goto(f"{site.url}/studies/{study}/")
    page.wait_for_selector("#front-trials tbody tr:nth-child(2)")
    page.wait_for_selector("#front-chart .main-svg")
    page.wait_for_selector("#front :text('fresh samples')")
    study = site.api(f"/studies/{study}")
    times, errors = ([each["metrics"][name] for each in study["front"]] for name in ("time_ms", "error"))
    assert len(times) > 1 and times == sorted(times) and errors == sorted(errors, reverse=True)
    assert study["best"]["metrics"]["error"] < 0.1 and study["baseline"]["metrics"]["error"] < 2e-7

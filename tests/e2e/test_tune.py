import csv
import json
import signal

import psutil
import pytest

from tests.optional import require_module, require_program

from .kernels import write_problem
from .processes import EXAMPLES, alive, wait_for

require_program("cc")

MISBEHAVING = r"""
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#if FAULT == 1
#error this one does not build
#endif
void scale(float *y, const float *x) {
    if (FAULT == 0) usleep(20000);
    if (FAULT == 2) *(volatile int *)0 = 1;
    if (FAULT == 3) for (;;) pause();
    if (FAULT == 4) exit(0);
    if (FAULT == 5) { puts("{\"chatter\": true}"); fflush(stdout); usleep(2000); }
    if (FAULT == 6) return;
    for (int i = 0; i < 1000 - (FAULT == 8); i++) y[i] = 2 * x[i];
    if (FAULT == 7) y[500] = NAN;
}
"""


def test_each_misbehaviour_gets_its_outcome_and_none_wins(site, tmp_path):
    result = site.json("tune", write_problem(tmp_path, {"FAULT": range(9)}, MISBEHAVING))
    outcomes = {trial["config"]["FAULT"]: trial["outcome"] for trial in result["trials"]}
    assert [outcomes[fault] for fault in range(9)] == [
        *("ok", "build_failed", "crashed", "timeout", "crashed", "ok"),
        *["wrong_result"] * 3,
    ]
    assert (result["verdict"], result["best"]["config"]) == ("faster", {"FAULT": 5})
    assert result["best"]["time_ms"] < result["baseline"]["time_ms"]


def test_a_baseline_that_fails_ends_the_command_with_its_log(site, tmp_path):
    ended = site.run("tune", write_problem(tmp_path, {"FAULT": [1, 0]}, MISBEHAVING), status=1)
    assert "The baseline failed (build_failed)" in ended.stderr
    assert "this one does not build" in ended.stderr


def test_without_a_compiler_the_command_says_what_to_install(site, tmp_path):
    problem = write_problem(tmp_path, {"MICROSECONDS": [1]})
    ended = site.run("tune", problem, status=1, environment={"CC": "/nonexistent/cc"})
    assert "install gcc or clang" in ended.stderr


@pytest.mark.slow
def test_an_interrupted_study_is_paused_leaves_no_process_and_resumes(site, tmp_path):
    problem = write_problem(tmp_path, {"MICROSECONDS": range(20_000, 20_030)})
    site.run("token")
    tune = site.begin("tune", problem, "--strategy", "grid")
    wait_for(lambda: len(site.sql("select 1 from studies_trial where state = 'done'")) > 2, "results")
    children = psutil.Process(tune.pid).children(recursive=True)
    tune.send_signal(signal.SIGINT)
    assert "ridgetune tune --resume 1" in site.finish(tune, status=130).stderr
    wait_for(lambda: not any(map(alive, children)), "its children to end", seconds=10)
    ended = site.run("tune", "--resume", "1", "--fail-below", "1.5x", "--json", status=1)
    assert len(json.loads(ended.stdout)["trials"]) == 30
    assert "below 1.5x" in ended.stderr


def test_a_command_problem_runs_only_where_it_is_allowed(site):
    problem = EXAMPLES / "inserts_command" / "problem.toml"
    assert "--allow command" in site.run("tune", problem, status=1).stderr


@pytest.mark.slow
def test_a_recording_is_replayed_and_labelled(site, tmp_path):
    recording = tmp_path / "toy.csv"
    with recording.open("w") as file:
        rows = [(a, b, "" if a == b else 1 + abs(a - 5) + b) for a in range(1, 9) for b in range(2, 6)]
        csv.writer(file).writerows([("A", "B", "time_ms"), *rows])
    result = site.json("tune", recording)
    assert (result["best"]["config"], result["best"]["time_ms"]) == ({"A": 5, "B": 2}, 3)
    assert {result["origin"], *(trial["origin"] for trial in result["trials"])} == {"replayed"}
    runs = site.json("replay", recording, "--budget", "12", "--in-flight", "8", "--seeds", "2")["runs"]
    assert [(run["seed"], len({str(each) for each in run["configs"]})) for run in runs] == [(0, 12), (1, 12)]
    assert site.json("space", recording) == {"total": 32, "legal": 32}


@pytest.mark.slow
def test_a_sweep_over_sizes(site):
    sizes = ["--size", "n=4096", "--size", "n=65536"]
    result = site.json("sweep", EXAMPLES / "saxpy_c" / "problem.toml", *sizes, "--budget", "3")
    assert [(each["sizes"]["n"], each["status"]) for each in result["studies"]] == [
        (4096, "finished"),
        (65536, "finished"),
    ]
    assert result["all_rounder"]["worst_loss"] >= 0


@pytest.mark.slow
def test_the_roofline_command_measures_and_writes_a_report(site, tmp_path):
    report, operators = tmp_path / "report.html", tmp_path / "operators.csv"
    operators.write_text("name,flops,bytes,time_ms\n<i>gemm</i>,1e9,1e7,900\n")
    result = site.json("roofline", "--threads", "1", "--html", report, "--operators", operators)
    device = result["devices"][0]
    assert (device["backend"], device["threads"]) == ("c", 1)
    assert device["compute_gflops"]["float32"] > 0 < device["bandwidth_gbs"]["dram"]
    assert "&lt;i&gt;gemm" in report.read_text()


@pytest.mark.parametrize(
    ("example", "module"),
    [("reduction_opencl", "pyopencl"), ("softmax_python", "numpy"), ("inserts_command", "sqlite3")],
)
@pytest.mark.slow
def test_each_back_end_tunes_end_to_end(site, example, module):
    require_module(module)
    result = site.json("tune", EXAMPLES / example / "problem.toml", "--budget", "2", "--allow", "command")
    assert [trial["outcome"] for trial in result["trials"]] == ["ok", "ok"]
    assert result["verdict"] in ("faster", "tie")

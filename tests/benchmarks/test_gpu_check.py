"""`make gpu-check`, as far as it goes with no GPU."""

import json
import os
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from benchmarks.gpu_check import __main__ as gpu_check
from benchmarks.gpu_check.host import NotRun, check
from tests.e2e.processes import ROOT
from tests.optional import require_module


def run(*steps, **variables):
    require_module("cuda.bindings")
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", **variables}
    command = [sys.executable, "-m", "benchmarks.gpu_check", *steps]
    ended = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert ended.stdout, ended.stderr
    checks = json.loads(ended.stdout)["checks"]
    return ended.returncode, [(each["step"], each["status"]) for each in checks]


def test_a_step_that_misses_fails_or_hangs_is_reported_and_the_next_one_runs(monkeypatch, tmp_path):
    def missing(host):
        yield check("first", True)
        yield check("second", False)

    def lacking(host):
        raise NotRun("third", "There is no GPU")

    steps = {"a": missing, "b": lambda host: 1 / 0, "c": lambda host: time.sleep(60), "d": lacking}
    host = SimpleNamespace(description={}, server_log=str, cancel_studies=str)
    monkeypatch.setattr(gpu_check, "STEP_SECONDS", 0.2)
    report = gpu_check.run(host, steps, tmp_path / "report.json")
    assert [each["status"] for each in report["checks"]] == ["passed", *["missed"] * 3, "not run"]
    assert not report["passed"] and json.loads((tmp_path / "report.json").read_text()) == report
    assert gpu_check.run(host, {"d": lacking}, None)["passed"]
    monkeypatch.setattr(gpu_check, "SECONDS", 0)
    assert not gpu_check.run(host, {"d": lacking}, None)["passed"]


def test_a_card_that_the_driver_does_not_show_is_a_miss(tmp_path):
    (tmp_path / "nvidia-smi").touch(0o755)
    status, checks = run(
        "installation", "roofs", "energy", "profile", PATH=f"{tmp_path}:{os.environ['PATH']}"
    )
    assert (status, checks[0]) == (1, ("installation", "missed"))
    assert checks[2:6] == [("installation", "passed")] * 4
    assert checks[6:] == [(step, "not run") for step in ("roofs", "energy", "profile")]


@pytest.mark.slow
def test_with_no_gpu_its_kernels_run_through_the_server_in_the_interpreter():
    require_module("triton")
    assert run("short_kernels") == (0, [("short_kernels", "passed"), ("short_kernels", "not run")])

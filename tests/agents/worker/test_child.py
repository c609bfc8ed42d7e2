"""The child contains whatever a kernel does, and leaves nothing behind."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from agents.backends.base import Binary
from agents.protocol.jobs import Timing
from agents.protocol.limits import MAX_LOG_CHARACTERS
from agents.protocol.results import Fault
from tests.agents.lab import Lab, assert_failed, assert_ok, is_running, shared_loop
from tests.optional import require_program

require_program("cc")
pytestmark = shared_loop
ROOT = Path(__file__).parents[3]


@pytest.mark.parametrize(
    ("flaw", "reason"),
    [
        ('puts("last words"); exit(3);', "exited with status 3"),
        ('puts("last words"); y[5000] = 1;', "SIGSEGV"),
    ],
)
async def test_a_death_is_described_with_what_was_printed(lab, flaw, reason):
    failure = assert_failed(await lab.c(f"DOUBLE if (V) {{ {flaw} }}").measure(1), "crashed", reason)
    assert failure.log.count("last words") == 1


async def test_a_flood_of_output_is_clipped_and_stays_with_its_kernel(lab):
    flood = r'puts("first"); for (int i = 0; i < 100000; i++) write(1 + i % 2, "\0\xff noise ......\n", 16);'
    subject = lab.c(f'static int n; DOUBLE if (V && !n++) {{ {flood} puts("last"); }}')
    log = assert_ok(await subject.measure(1)).log
    assert len(log) <= MAX_LOG_CHARACTERS
    assert log.split()[0] == "first"
    assert log.split()[-1] == "last"
    assert assert_ok(await subject.measure(0)).log == ""


async def test_a_kernel_cannot_disturb_the_channel_through_standard_streams(lab):
    subject = lab.c("DOUBLE if (V) { getchar(); close(0); close(1); }")
    assert_ok(await subject.measure(1))
    assert_ok(await subject.measure(0))
    await lab.child.close()


async def test_a_crash_that_an_earlier_kernel_prepared_is_not_held_against_the_next(lab):
    subject = lab.c('DOUBLE if (V == 1) setenv("TRAP", "1", 1); if (V == 2 && getenv("TRAP")) abort();')
    assert_ok(await subject.measure(1))
    assert_ok(await subject.measure(2))


async def test_a_kill_from_outside_is_no_result(lab):
    fault = await lab.c("DOUBLE if (V) raise(SIGTERM);").measure(1)
    assert isinstance(fault, Fault)
    assert "from outside" in fault.reason


async def test_a_hang_is_ended_with_the_processes_that_it_started(lab):
    body = (
        r'DOUBLE if (V) { int pid = fork(); if (pid) printf("%d\n", pid); else setsid(); for (;;) pause(); }'
    )
    failure = assert_failed(await lab.c(body).measure(1, run_seconds=0.3), "timeout", "longer than 0.3 s")
    assert not is_running(int(failure.log))


async def test_cancelling_stops_the_kernel(lab, tmp_path):
    subject = lab.kernel("python", {"k.py": waiting_kernel(tmp_path / "pids")})
    task = asyncio.create_task(subject.measure())
    pids = await asyncio.to_thread(read_pids, tmp_path / "pids")
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert not any(map(is_running, pids))


_DAEMON = """
import asyncio, sys
from pathlib import Path
import agents.cli
from agents.backends.cpu import cpu_device
from agents.daemon.child import Child
from agents.protocol.jobs import *

assert "numpy" not in sys.modules
job = Measure(Kernel("python", source="k.py", entry="k"), Candidate({}), Verify(0, 0), Timing(), 600, 600)
asyncio.run(Child().run(job, cpu_device("python"), Path(sys.argv[1]), {}))
"""


async def test_a_daemon_without_numpy_leaves_nothing_when_it_is_killed(tmp_path):
    (tmp_path / "k.py").write_text(waiting_kernel(tmp_path / "pids"))
    (tmp_path / "tmp").mkdir()
    environment = os.environ | {"TMPDIR": str(tmp_path / "tmp")}
    with subprocess.Popen([sys.executable, "-c", _DAEMON, tmp_path], cwd=ROOT, env=environment) as daemon:
        try:
            pids = read_pids(tmp_path / "pids")
            family = [each.pid for each in psutil.Process(daemon.pid).children(recursive=True)]
        finally:
            daemon.send_signal(signal.SIGKILL)
    assert set(pids) < set(family)
    wait_until(lambda: not any(map(is_running, family)))
    assert list((tmp_path / "tmp").iterdir()) == []


async def test_the_wrapper_covers_compiler_and_kernel_and_no_secret_reaches_them(tmp_path, monkeypatch):
    compiler = tmp_path / "compiler"
    compiler.write_text('#!/bin/sh\nenv >&2\nexec cc "$@"\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CC", str(compiler))
    for name in ("RIDGETUNE_AGENT_SECRET", "RIDGETUNE_ENROLMENT_TOKEN", "RIDGETUNE_TOKEN"):
        monkeypatch.setenv(name, "open-sesame")
    # The clean environment keeps the logs short enough to be whole.
    script = 'exec env -i $(env | grep -E "^(PATH|CC|RIDGETUNE_\\w+)=\\S*$") WRAPPED=yes "$@"'
    lab = Lab(tmp_path, ["sh", "-c", script, "wrapper"])
    try:
        subject = lab.c('static int n; DOUBLE if (!n++) system("env");')
        binary = await subject.build(V=0)
        assert isinstance(binary, Binary)
        for log in binary.log, assert_ok(await subject.measure()).log:
            assert "WRAPPED=yes" in log
            assert "open-sesame" not in log
    finally:
        await lab.child.close()


@pytest.mark.parametrize(
    ("wrapper", "reason"),
    [
        (["no-such-wrapper"], "cannot start the child process"),
        (["sh", "-c", "exit 7"], "exited with status 7"),
        (["sh", "-c", 'echo Welcome to the cluster; exec "$@"', "sh"], "Welcome to the cluster"),
    ],
)
async def test_a_broken_wrapper_is_a_fault_of_the_host(tmp_path, wrapper, reason):
    lab = Lab(tmp_path, wrapper)
    fault = await lab.c("").build()
    await lab.child.close()
    assert isinstance(fault, Fault)
    assert reason in fault.reason


async def test_nothing_is_imported_from_the_job_or_the_working_directory(tmp_path, monkeypatch):
    names = ("numpy", "msgspec", "random", "statistics", "colorsys", "agents", "sitecustomize")
    traps = {f"{name}.py": "import os; os._exit(9)" for name in names}
    lab = Lab(tmp_path)
    source = "import colorsys, helper\ndef k(config): helper.work()"
    subject = lab.kernel("python", {"k.py": source, "helper.py": "def work(): pass", **traps})
    monkeypatch.chdir(subject.folder)
    try:
        assert_ok(await subject.measure(timing=Timing(seconds=0.001)))
    finally:
        await lab.child.close()
    assert not (subject.folder / "__pycache__").exists()


def waiting_kernel(report):
    return f"""
import os, pathlib, subprocess, time
def k(config):
    helper = subprocess.Popen(["sleep", "600"], start_new_session=True)
    pathlib.Path({str(report)!r}).write_text(f"{{os.getpid()}} {{helper.pid}}\\n")
    time.sleep(600)
"""


def read_pids(report):
    wait_until(lambda: report.exists() and report.read_text().endswith("\n"))
    return [int(pid) for pid in report.read_text().split()]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


async def test_a_hopeless_launch_is_cut_off_and_the_baseline_is_not(lab):
    subject = lab.c("static int n; DOUBLE if (V) sleep(50); else if (!n++) usleep(900000);")
    result = await subject.measure(1, timing=Timing(best=1, cutoff_seconds=0.2))
    assert_failed(result, "timeout", "longer than 0.2 s, far longer than the baseline")


async def test_a_job_that_was_sent_with_an_old_best_learns_of_the_new_one(lab):
    subject = lab.c("DOUBLE if (V == 2) usleep(3000);")
    assert not assert_ok(await subject.measure(1, timing=Timing(best=123.456))).stopped_early
    assert assert_ok(await subject.measure(2, timing=Timing(best=123.456))).stopped_early
    assert not assert_ok(await subject.measure(2, timing=Timing(best=123.457))).stopped_early

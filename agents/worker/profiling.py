"""Runs a candidate under hardware counters: Linux's on a CPU, and Nsight Compute's on an NVIDIA card."""

from __future__ import annotations

import glob
import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from msgspec.msgpack import encode

from ..observers import counters
from ..observers.base import Observer
from ..protocol.devices import Device
from ..protocol.jobs import Measure
from ..protocol.limits import MAX_REPORT_CHARACTERS, clip
from ..protocol.results import Profile
from .messages import RunRequest, Stage
from .trial import Context, Trial

_COUNTED_MS = 50
_REPLAYS = 40
"""Nsight Compute runs a kernel once for each few metrics."""
_SECTIONS = ("SpeedOfLight", "LaunchStats", "Occupancy")
_METRICS = (
    *("dram__bytes.sum", "lts__t_bytes.sum", "l1tex__t_bytes.sum"),
    *("l1tex__t_sector_hit_rate.pct", "lts__t_sector_hit_rate.pct"),
    *("sm__inst_executed.sum", "sm__inst_executed_pipe_tensor.sum"),
    *("l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum", "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum"),
    *(f"sm__sass_thread_inst_executed_op_{t}{op}_pred_on.sum" for t in "dfh" for op in ("add", "mul", "fma")),
    # Which of these exist depends on the card.
    r"regex:^sm__(ops_path_tensor_src(_(fp|bf|tf|int)[0-9]+)+(_dst_[a-z0-9]+)?"
    r"|sass_thread_inst_executed_op_f(add|mul|fma)2_pred_on)\.sum$",
)


def profile(context: Context, trial: Trial, device: Device, milliseconds: float) -> Profile:
    """The candidate has been measured, at `milliseconds` a launch."""
    if not trial.runtime.in_process:
        return Profile(lack="a command is not profiled here: run it under the profiler, and import the file")
    if device.kind == "cpu":
        return _on_cpu(trial, math.ceil(_COUNTED_MS / milliseconds) if trial.can_batch else 1)
    if device.key.startswith(("GPU-", "MIG-")) and context.job.kernel.backend != "opencl":
        return _on_card(context, device, milliseconds)
    return Profile(lack="only CPUs are profiled, and NVIDIA cards through CUDA")


def _on_cpu(trial: Trial, batch: int) -> Profile:
    def sample(observer: Observer) -> None:
        trial.observer = observer
        trial.sample(batch)

    try:
        return Profile(counters.count(sample))
    except counters.NoCounters as lack:
        return Profile(lack=str(lack))


def _on_card(context: Context, device: Device, milliseconds: float) -> Profile:
    """ncu has to start the process that it profiles, so the candidate is loaded again in a new one."""
    installed = sorted(glob.glob("/opt/nvidia/nsight-compute/*/ncu"), reverse=True)
    if not (
        ncu := next(filter(None, map(shutil.which, ["ncu", "/usr/local/cuda/bin/ncu", *installed])), None)
    ):
        return Profile(lack="it has no Nsight Compute: install it, and put ncu on the agent's PATH")
    job = context.job
    assert isinstance(job, Measure)
    artifacts = {digest: os.fsencode(path) for digest, path in context.artifacts.items()}
    seconds = 300 + job.build_seconds + _REPLAYS * milliseconds / 1e3
    context.progress.enter(Stage.SETUP, seconds + 30)
    with tempfile.TemporaryDirectory() as folder:
        request, log = Path(folder, "request"), Path(folder, "log.csv")
        request.write_bytes(encode(RunRequest(job, device, os.fsencode(context.folder), artifacts)))
        command = [
            *(ncu, "--csv", "--print-units", "base", "--log-file", str(log), "--profile-from-start", "off"),
            # By default ncu would lock the card's clocks, and flush its caches.
            *("--clock-control", "none", "--cache-control", "all" if job.timing.cold else "none"),
            *(word for section in _SECTIONS for word in ("--section", section)),
            *("--metrics", ",".join(_METRICS)),
            *(sys.executable, str(Path(__file__).with_name("boot.py")), __name__.rsplit(".", 2)[0]),
            *("profiled", str(request)),
        ]
        try:
            ran = subprocess.run(
                command, capture_output=True, timeout=seconds, env=os.environ | {"LC_ALL": "C"}
            )
        except subprocess.TimeoutExpired:
            return Profile(lack=f"ncu took longer than {seconds:.0f} s")
        report = log.read_text(errors="replace") if log.exists() else ""
    said = report + (ran.stdout + ran.stderr).decode(errors="replace")
    if "ERR_NVGPUCTRPERM" in said:
        return Profile(
            lack="the driver lets only root read the card's counters (ERR_NVGPUCTRPERM): load it with "
            "NVreg_RestrictProfilingToAdminUsers=0, or give the agent CAP_SYS_ADMIN"
        )
    if ran.returncode or "Metric Name" not in report:
        complaint = re.search(r"==(?:ERROR|WARNING)== (.+)", said)
        return Profile(lack=clip(f"ncu failed: {complaint[1] if complaint else said[-500:]}", 1_000))
    if len(report) > MAX_REPORT_CHARACTERS:
        return Profile(lack="it launches too many kernels: run ncu --csv on it, and import the file")
    return Profile(report=clip(report, MAX_REPORT_CHARACTERS))

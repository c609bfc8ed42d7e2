"""What Nsight Compute starts: it loads one candidate, and launches it once with the profiler on."""

from __future__ import annotations

import math
import os
import sys
from pathlib import Path

from cuda.bindings import driver
from msgspec.msgpack import decode
from msgspec.structs import replace

from .. import backends
from ..observers.base import Observer
from ..protocol.jobs import Measure
from .messages import RunRequest
from .progress import Progress
from .trial import Context, Trial
from .verification.workspace import Workspace


class _Profiler(Observer):
    def start(self, launches: int = 1) -> None:
        driver.cuProfilerStart()

    def stop(self) -> str | None:
        driver.cuProfilerStop()
        return None


def main() -> None:
    request = decode(Path(sys.argv[3]).read_bytes(), type=RunRequest)
    job, folder = request.job, Path(os.fsdecode(request.folder))
    assert isinstance(job, Measure)
    workspace = Workspace(job.kernel, backends.load(job.kernel.backend).open(request.device), folder)
    artifacts = {digest: Path(os.fsdecode(path)) for digest, path in request.artifacts.items()}
    with open(os.devnull, "wb") as nowhere:
        # The profiler makes a launch take many times as long.
        unlimited = replace(job, run_seconds=math.inf)
        trial = Trial(Context(unlimited, workspace, folder, artifacts, Progress(nowhere)), job.candidate)
        # The first launch may compile, and the second may record a graph.
        trial.sample()
        trial.sample()
        trial.observer, trial.program = _Profiler(), trial.program.untimed()
        trial.sample()

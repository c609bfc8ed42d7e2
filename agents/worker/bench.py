"""Runs measurements and comparisons, and keeps what the next candidate of the same kernel can reuse."""

from __future__ import annotations

import gc
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import median

from msgspec.msgpack import encode
from msgspec.structs import replace

from .. import backends
from ..backends.base import KernelFailure, Runtime
from ..host.gpu_settings import Card
from ..observers import Observers
from ..protocol.devices import Device
from ..protocol.jobs import Candidate, Compare, Measure
from ..protocol.limits import clip
from ..protocol.results import Compared, Measured
from . import dry_run, finals, profiling, sampling
from .messages import Compiled, Stage
from .metrics import Metrics
from .progress import Progress
from .trial import BaselineFailure as BaselineFailure
from .trial import Context, Trial
from .verification.arguments import size_in_bytes
from .verification.check import Check
from .verification.workspace import Workspace

_MOST_WORKSPACES = 4
_MOST_BYTES = 256 * 1024**2
"""For the arguments of all workspaces. A larger workspace is kept only until another kernel needs one."""


class Bench:
    def __init__(self) -> None:
        self._runtimes: dict[tuple[str, str], Runtime] = {}
        self._workspaces: dict[bytes, Workspace] = {}
        self._improved: dict[float, float] = {}
        """From the best time that jobs were sent with, to a better one that one of them then had."""

    def run(
        self,
        job: Measure | Compare,
        device: Device,
        folder: Path,
        artifacts: Mapping[str, Path],
        progress: Progress,
    ) -> Measured | Compared | Compiled:
        job = backends.load(job.kernel.backend).complete(job, folder)
        if isinstance(job, Measure) and job.dry_run:
            return self._dry_run(job, device, folder, artifacts, progress)
        if (sent := job.timing.best) in self._improved:
            job = replace(job, timing=replace(job.timing, best=self._improved[sent]))
        workspace = self._workspace(job, device, folder, progress)
        observe = partial(Observers.attach, device, workspace.runtime.in_process)
        candidates = [job.candidate] if isinstance(job, Measure) else job.candidates
        card = Card(device.key) if any(each.gpu for each in candidates) else None
        context = Context(job, workspace, folder, artifacts, progress, observe, card)
        trials: list[Trial] = []
        try:
            result = (
                _measure(context, job, trials, device)
                if isinstance(job, Measure)
                else _compare(context, job, trials, device)
            )
        except KernelFailure as failure:
            if not failure.fatal:
                failure.fatal = not _recover(context, trials)
            raise
        for trial in trials:
            trial.close()
        # Only the jobs of one study carry the same time, to the last digit.
        if isinstance(result, Measured) and sent and job.timing.best and not job.kernel.metric:
            self._improved = {sent: min(job.timing.best, median(result.samples))}
        if not (job.verify.enabled or workspace.repair()):
            self._workspaces.popitem()[1].free()  # Or a checked kernel could be blamed for its guards.
        return result

    def release(self) -> None:
        """Give back all the memory that is held for later candidates."""
        while self._workspaces:
            self._evict()

    def _dry_run(
        self, job: Measure, device: Device, folder: Path, artifacts: Mapping[str, Path], progress: Progress
    ) -> Compiled:
        workspace = self._workspace(job, device, folder, progress)
        try:
            trial = Trial(Context(job, workspace, folder, artifacts, progress), job.candidate)
            report = dry_run.report(trial, job.dry_run)
            trial.close()
        except KernelFailure as failure:
            failure.fatal = True
            raise
        self._workspaces.popitem()[1].free()  # The study that follows gives the arrays other roles.
        return Compiled(report, "", {})

    def _workspace(
        self, job: Measure | Compare, device: Device, folder: Path, progress: Progress
    ) -> Workspace:
        kernel = job.kernel
        key = encode((device.key, kernel))
        workspace = self._workspaces.pop(key, None)
        if workspace is None:
            held = self._workspaces.values()
            while len(held) >= _MOST_WORKSPACES or sum(each.size for each in held) > _MOST_BYTES:
                self._evict()
            runtime = self._runtime(kernel.backend, device)
            if any(each.fill.function for each in kernel.arguments):
                progress.enter(Stage.GENERATOR, job.build_seconds + 10 * job.run_seconds)
            if sum(map(size_in_bytes, kernel.arguments)) > _MOST_BYTES // 4:
                gc.collect()  # Users' closures may still hold the arrays of an earlier kernel.
            workspace = Workspace(kernel, runtime, folder)
        self._workspaces[key] = workspace
        return workspace

    def _evict(self) -> None:
        self._workspaces.pop(next(iter(self._workspaces))).free()

    def _runtime(self, backend: str, device: Device) -> Runtime:
        key = backend, device.key
        if key not in self._runtimes:
            self._runtimes[key] = backends.load(backend).open(device)
        return self._runtimes[key]


def _measure(context: Context, job: Measure, trials: list[Trial], device: Device) -> Measured:
    check = _check_for(context, job.candidate)
    trials.append(trial := Trial(context, job.candidate))
    trial.check = check
    metrics = Metrics(trials, device)
    result = metrics.added_to(sampling.measure(trial))
    if job.profile:
        result = replace(result, profile=profiling.profile(context, trial, device, median(result.samples)))
    # The server reads only the baseline's warnings, and that is measured with no best time to beat.
    return replace(result, warnings=_given(trial.warnings())) if job.timing.best is None else result


def _compare(context: Context, job: Compare, trials: list[Trial], device: Device) -> Compared:
    for position, candidate in enumerate(job.candidates):
        trials.append(Trial(context, candidate, position))
    metrics = Metrics(trials, device)
    if not context.checks:
        return metrics.added_to(sampling.compare(trials, job), job.metric_rounds)
    # The baseline goes first, so that it is blamed for its own failure and gives the others their outputs.
    for trial in sorted(trials, key=lambda each: each.candidate != context.baseline):
        trial.check = _check_for(context, trial.candidate)
        if trial.check is None:
            trial.checked_sample()
    result = metrics.added_to(sampling.compare(trials, job), job.metric_rounds)
    warnings = {}
    if job.verify.second_inputs:
        warnings["second inputs"] = finals.on_second_inputs(context, trials, result.samples)
    if job.verify.launches:
        finals.on_many_launches(trials, result.samples, any_may_win=bool(job.metric_rounds))
    return replace(result, warnings=_given(trials[0].warnings() | warnings))


def _check_for(context: Context, candidate: Candidate) -> Check | None:
    """None if the candidate's own outputs are the expected ones."""
    if not context.checks:
        return None
    if candidate == context.baseline and not context.job.verify.reference:
        return context.known_check(candidate)
    return context.check_for(candidate)


def _given(warnings: Mapping[str, str]) -> dict[str, str]:
    return {topic: clip(text, 1_000) for topic, text in warnings.items() if text}


def _recover(context: Context, trials: list[Trial]) -> bool:
    """Clear up after a failed kernel. False if only a new process will do."""
    with suppress(Exception):
        for trial in trials:
            trial.program.close()
            trial.scratch.free()
        return context.workspace.repair()
    return False

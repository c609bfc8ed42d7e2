"""One loaded candidate: launches it under the limits, and checks what it wrote."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.msgpack import encode
from msgspec.structs import replace

from ..backends.base import KernelFailure, Poison
from ..backends.support import paging
from ..backends.support.buffers import as_passed
from ..backends.support.dtypes import is_exact
from ..host.gpu_settings import Card, OutOfRange
from ..observers.base import Observer
from ..protocol.jobs import Candidate, Compare, Measure
from ..protocol.results import Outcome
from .messages import Stage
from .progress import Progress
from .verification import arrays
from .verification.arrays import Arrays
from .verification.check import Check, Expected, Miss, WrongOutputs
from .verification.reference import run_reference
from .verification.scratch import Scratch
from .verification.variations import nudged
from .verification.workspace import Workspace

# Copying and comparing arrays is not charged to the kernel. No healthy host does it slower than this.
_SLOWEST_BYTES_PER_SECOND = 20e6
_MOST_NUDGES = 4
_MOST_NUDGED_BYTES = 256 * 1024**2
"""Widening the tolerances takes several times the arguments' memory."""


class BaselineFailure(Exception):
    """The baseline failed where it only supplied the expected outputs, which is not the candidate's fault."""


@dataclass(frozen=True)
class Context:
    job: Measure | Compare
    workspace: Workspace
    folder: Path
    artifacts: Mapping[str, Path]
    progress: Progress
    observe: Callable[[], Observer] = Observer
    """Makes the observers for one candidate."""
    card: Card | None = None
    """Given if the candidates change its settings."""

    @property
    def checks(self) -> bool:
        return self.job.verify.enabled and self.workspace.has_outputs

    @property
    def baseline(self) -> Candidate:
        job = self.job
        return job.verify.baseline or (job.candidate if isinstance(job, Measure) else job.candidates[0])

    def known_check(self, candidate: Candidate) -> Check | None:
        kept = self.workspace.check
        return kept[1] if kept and kept[0] == self._key(candidate) else None

    def check_for(self, candidate: Candidate) -> Check:
        """Runs the reference or the baseline, unless its outputs for the present inputs are known."""
        if check := self.known_check(candidate):
            return check
        self.workspace.check = None
        if self.job.verify.reference:
            return self.keep(candidate, self._run_reference(candidate, bool(self.job.verify.compare)))
        try:
            trial = Trial(self, self.baseline, as_reference=True)
            trial.checked_sample()
            trial.close()
        except KernelFailure as failure:
            raise BaselineFailure(f"the baseline, run for its outputs, failed: {failure.reason}") from failure
        assert trial.check
        return trial.check

    def keep(self, candidate: Candidate, expected: Expected) -> Check:
        check = Check(expected, self.workspace.inputs, self.job.verify, self.folder)
        self.workspace.check = self._key(candidate), check
        return check

    def widen(self, check: Check, candidate: Candidate) -> bool:
        """Learn how the expected outputs respond to slightly different inputs. False if no more can be."""
        workspace = self.workspace
        if check.nudges == _MOST_NUDGES or workspace.size > _MOST_NUDGED_BYTES:
            return False
        self.progress.enter(Stage.SETUP)
        check.nudges += 1
        if found := nudged(workspace.kernel, workspace.inputs, check.nudges):
            *both, step = found
            up, down = (self._outputs_on(inputs, candidate) for inputs in both)
            if up and down:
                self.progress.enter(Stage.SETUP)
                check.widen(up, down, step)
                return True
        check.nudges = _MOST_NUDGES
        return False

    def _outputs_on(self, inputs: Arrays, candidate: Candidate) -> Arrays | None:
        with self.workspace.holding(inputs):
            try:
                if self.job.verify.reference:
                    return self._run_reference(candidate, allow_gaps=True).outputs
                trial = Trial(self, self.baseline, as_reference=True)
                outputs = trial.outputs_over(self.workspace.first_poison())[1]
                trial.close()
                return outputs
            except KernelFailure as failure:
                if failure.fatal:
                    raise
                return None

    def _run_reference(self, candidate: Candidate, allow_gaps: bool) -> Expected:
        # A plain reference may be far slower than the kernel, and runs only once.
        self.progress.enter(Stage.REFERENCE, self.job.build_seconds + 10 * self.job.run_seconds)
        return run_reference(self.job.verify.reference, self.workspace, candidate, self.folder, allow_gaps)

    def _key(self, candidate: Candidate) -> bytes:
        verify = self.job.verify
        return encode(
            (replace(verify, baseline=None), candidate.scalars if verify.reference else self.baseline)
        )


class Sample(NamedTuple):
    value: float
    disturbance: str | None
    seconds: float
    """How long it took to get."""
    corrected: bool = False
    """It was disturbed, and the time that others took from it has been subtracted."""


class Trial:
    def __init__(
        self, context: Context, candidate: Candidate, position: int | None = None, as_reference: bool = False
    ) -> None:
        self.job = context.job
        self.workspace = workspace = context.workspace
        self.runtime = workspace.runtime
        self.candidate = candidate
        self.check: Check | None = None
        """None until it is given one, or its own outputs become the expected ones."""
        self.position = position
        self.launches = 0
        self._context = context
        self._as_reference = as_reference
        self._handling_seconds = workspace.size / _SLOWEST_BYTES_PER_SECOND
        artifact = context.artifacts[candidate.artifact] if candidate.artifact else None
        self._enter(Stage.LOAD, self.job.build_seconds)
        kernel, folder = candidate.kernel or self.job.kernel, context.folder / candidate.folder
        self.scratch = Scratch(workspace, candidate)
        try:
            buffers = as_passed(workspace.buffers) | self.scratch.buffers
            self.program = self.runtime.load(kernel, folder, candidate, artifact, buffers)
        except BaseException:
            self.scratch.free()
            raise
        self.program.reading_metric = lambda: context.progress.during(Stage.METRIC)
        self.observer = context.observe()

    @property
    def can_batch(self) -> bool:
        """Back-to-back launches would find warm caches, or each other's results in an `inout` array."""
        if self.job.kernel.returns_time:
            return False  # Its time says nothing of how long a batch would take.
        return not (self.job.timing.cold or self.workspace.updated or self.scratch.has_fills)

    def sample(self, count: int = 1) -> Sample:
        limit, cutoff = self.job.run_seconds, self.job.timing.cutoff_seconds
        if self._as_reference:
            cutoff = None
        if not self.launches and self.runtime.compiles_on_first_launch:
            limit, cutoff = limit + self.job.build_seconds, None
        if self._context.card:
            self._enter(Stage.SETUP, 60)
            try:
                self._context.card.apply(self.candidate.gpu)
            except OutOfRange as error:
                raise KernelFailure(Outcome.LAUNCH_FAILED, str(error)) from None
        self.workspace.restore(self.workspace.updated)
        self.scratch.restore()
        if self.job.timing.cold:
            self._enter(Stage.SETUP, self.job.build_seconds + 60)
            self.runtime.flush_caches()
        self._enter(*(Stage.CUTOFF, cutoff) if cutoff and cutoff < limit else (Stage.LAUNCH, limit))
        self.observer.start(count)
        started = time.perf_counter()
        value = self.program.launch(count)
        seconds = time.perf_counter() - started
        disturbance = self.observer.stop()
        self.launches += count
        if seconds > limit * count:
            raise KernelFailure(Outcome.TIMEOUT, f"the kernel took longer than {limit:g} s")
        ceiling = self.observer.undisturbed_ms() / count if disturbance else math.inf
        value = min(value, ceiling)
        # A launch can be too short for its timer, and the protocol has no zero.
        return Sample(min(value, 1e30) if value >= 1e-30 else 1e-6, disturbance, seconds, ceiling < math.inf)

    def checked_sample(self, guards: Poison = Poison.NAN, over: Arrays | None = None) -> Sample:
        """One launch into poisoned outputs, or into those in `over`, which are then verified."""
        if not self.job.verify.enabled:
            return self.sample()
        self._enter(Stage.LAUNCH, self.job.run_seconds)
        self.workspace.poison_guards(guards)
        if self.check is None:
            return self._defining_sample()
        earlier, poison = self.launches, self.check.expected.poison
        self.workspace.write({name: (over or poison)[name] for name in poison})
        sample = self.sample()
        self.require_intact()
        if miss := self._miss(self.check):
            reason = miss.reason
            if earlier:
                reason = f"on launch {earlier + 1:,}, although the first was right, {reason}"
            if guards is not Poison.NAN:
                reason += ". The values around the arrays had been changed, so it may read outside them"
            raise WrongOutputs(reason, "" if earlier else miss.key)
        return sample

    def require_intact(self) -> None:
        if self.job.verify.enabled:
            self.workspace.require_intact()
            self.scratch.require_intact()

    def outputs_over(self, poison: Arrays) -> tuple[Sample, Arrays]:
        workspace = self.workspace
        workspace.write(poison)
        sample = self.sample()
        self.require_intact()
        return sample, {
            name: paging.copy(workspace.read(name)) for name in workspace.written + workspace.updated
        }

    def warnings(self) -> dict[str, str]:
        """What the check cannot tell from a right result."""
        if self.check is None:
            return {}
        self._enter(Stage.COMPARE if self.job.verify.compare else Stage.SETUP, 60 + self.job.build_seconds)
        return self.check.warnings()

    def close(self) -> None:
        self._enter(Stage.LAUNCH, self.job.run_seconds)
        self.program.close()
        self.scratch.free()

    def _miss(self, check: Check) -> Miss | None:
        if self.job.verify.compare:
            self._enter(Stage.COMPARE, self.job.build_seconds + self.job.run_seconds)
        outputs = {name: self.workspace.read(name) for name in check.expected.outputs}
        miss = check.miss(outputs)
        if miss and miss.may_be_rounding and check.nudges < _MOST_NUDGES:
            outputs = {name: paging.copy(array) for name, array in outputs.items()}
            while miss and miss.may_be_rounding and self._context.widen(check, self.candidate):
                miss = check.miss(outputs)
            self._enter(Stage.LAUNCH, self.job.run_seconds)
        return miss

    def _defining_sample(self) -> Sample:
        """The baseline's first launch, whose outputs become the expected ones."""
        workspace = self.workspace
        poison = workspace.first_poison()
        sample, outputs = self.outputs_over(poison)
        expected = Expected.of(outputs, workspace.written)
        if not self.job.verify.compare:
            sample = self._require_written(expected, poison) or sample
        self.check = self._context.keep(self.candidate, expected)
        if self.job.verify.compare and (miss := self._miss(self.check)):
            workspace.check = None
            raise WrongOutputs(f"given the baseline's outputs on both sides, {miss.reason}")
        return sample

    def _require_written(self, expected: Expected, poison: Arrays) -> Sample | None:
        """Returns a further sample, if it took one."""
        poisoned, initial = dict(arrays.fields_of(poison)), dict(arrays.fields_of(self.workspace.inputs))
        doubtful = {}
        # What a function returns has no gaps, and may well hold NaN.
        returned = {each.name for each in self.job.kernel.arguments if each.returned}
        in_place = {name: output for name, output in expected.outputs.items() if name not in returned}
        for name, output in arrays.fields_of(in_place):
            if is_exact(output.dtype):
                if name in poisoned and (output == poisoned[name]).any():
                    doubtful[name] = output
            elif name in poisoned:
                _refuse_gaps(arrays.find(name, np.isnan, output), "was not written, or is NaN")
            elif spoilt := arrays.find(name, _became_nan, output, initial[name]):
                raise WrongOutputs(f"the baseline made {spoilt.element} NaN ({spoilt.share})")
        if not doubtful:
            return None
        # An integer may equal its poison by chance. Only a launch over different poison can tell.
        sample, again = self.outputs_over(expected.poison)
        for name, output in arrays.fields_of(again):
            if name in doubtful:
                _refuse_gaps(arrays.find(name, np.not_equal, output, doubtful[name]), "was not written")
        return sample

    def _enter(self, stage: Stage, limit: float) -> None:
        stage = Stage.BASELINE if self._as_reference else stage
        self._context.progress.enter(stage, limit, self.position, self._handling_seconds)


def _became_nan(output: np.ndarray, original: np.ndarray) -> np.ndarray:
    return np.isnan(output) & ~np.isnan(original)


def _refuse_gaps(gaps: arrays.Difference | None, what: str) -> None:
    if gaps:
        raise WrongOutputs(
            f"the baseline's {gaps.element} {what} ({gaps.share}); "
            f'if the kernel reads {gaps.name} or writes only part of it, give it the role "inout"'
        )

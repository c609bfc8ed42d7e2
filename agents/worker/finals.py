"""The checks that a finalist must pass beyond those of every candidate."""

from __future__ import annotations

import math
import random
import time
from collections.abc import Sequence
from statistics import median

from ..backends.base import KernelFailure, Poison
from ..protocol.results import Outcome
from .messages import Stage
from .trial import BaselineFailure, Context, Trial
from .verification.arrays import Arrays
from .verification.variations import second_inputs

_SHRINKS = (0.75, 0.4, 0.1)
"""The range of a second set of inputs. The next is tried where the check cannot tell its outputs apart."""
_IF_MEANT = ". If it may keep an input, set second_inputs = false under [verify]"
_SUSPECT_GAIN = 2
_CACHED_FACTOR = 10
"""More than a CPU gains by learning the branches that one input takes."""
_LEAST_UNCACHED_MS = 0.01
_CACHE_TRIES = 8
"""One slow launch may be a neighbour's doing, but not every second one."""
_TRIMMED_SHARE = 0.2
_OTHERS_SHARE = 0.05
"""Of the leader's launches and time, what each other candidate gets."""


def on_second_inputs(context: Context, trials: Sequence[Trial], samples: Sequence[Sequence[float]]) -> str:
    """Fail a kernel that remembers or ignores its input. Returns a warning if that cannot be told."""
    workspace = context.workspace
    unseen = "so a kernel that remembers or ignores its input could win."
    for shrink in _SHRINKS:
        if (second := _other_inputs(context, shrink)) is None:
            return f"No input is random or a float, {unseen}" if workspace.read_only else ""
        try:
            with workspace.holding(second):
                told = all(_passes_other_inputs(context, trial) for trial in trials)
        except _UnusableInputs as failure:
            workspace.restore(workspace.read_only)
            return f"The second set of inputs could not be used, {unseen} On it, {failure}."
        if told:
            _require_no_cache(context, trials, samples)
            return ""
    return f"The expected outputs are the same for a second set of inputs, {unseen}"


class _UnusableInputs(Exception):
    """The baseline or the reference fails on them."""


def _other_inputs(context: Context, shrink: float) -> Arrays | None:
    context.progress.enter(Stage.SETUP)
    return second_inputs(context.workspace.kernel, context.folder, context.workspace.inputs, shrink)


def _passes_other_inputs(context: Context, trial: Trial) -> bool:
    """False if the earlier outputs would pass too. Raises if the kernel fails."""
    workspace, earlier = context.workspace, trial.check
    assert earlier
    try:
        check = context.check_for(trial.candidate)
    except (KernelFailure, BaselineFailure) as failure:
        if getattr(failure.__cause__ or failure, "fatal", False):
            raise
        raise _UnusableInputs(failure) from None
    context.progress.enter(Stage.SETUP)
    if not (earlier.miss(check.expected.outputs) and check.miss(earlier.expected.outputs)):
        return False
    reloads = workspace.runtime.copies_inputs(workspace.kernel)
    subject = Trial(context, trial.candidate, trial.position) if reloads else trial
    subject.check = check
    try:
        # Poison would wake a kernel that skips its work while the outputs look finished.
        if not context.job.verify.compare:
            subject.checked_sample(over=earlier.expected.outputs)
        subject.checked_sample()
    except KernelFailure as failure:
        failure.reason = f"on a second set of inputs, {failure.reason}"
        if failure.outcome is Outcome.WRONG_RESULT:
            failure.reason += _IF_MEANT
        raise
    trial.check = earlier
    if reloads:
        subject.close()
    return True


def _require_no_cache(context: Context, trials: Sequence[Trial], samples: Sequence[Sequence[float]]) -> None:
    """Fail a kernel that is right, but fast only on inputs that it has seen, as all the timed ones are."""
    workspace = context.workspace
    if workspace.runtime.copies_inputs(workspace.kernel):
        return
    gains = [median(samples[0]) / median(each) for each in samples]
    suspects = [trial for trial, gain in zip(trials, gains, strict=True) if gain >= _SUSPECT_GAIN]
    for tries_left in reversed(range(_CACHE_TRIES)):
        # Not from the study's seed, because a Python module's cache outlives the job.
        if not (suspects and (inputs := _other_inputs(context, _SHRINKS[0] - random.random() / 20))):
            return
        for trial in list(suspects):
            trial.sample()
            new, seen = _time_on(trial, inputs), _time_on(trial, inputs)
            if new < max(_CACHED_FACTOR * seen, _LEAST_UNCACHED_MS):
                suspects.remove(trial)
            elif not tries_left:
                reason = f"it takes {new:.2g} ms on new inputs and {seen:.2g} ms on those that it has seen"
                raise KernelFailure(Outcome.WRONG_RESULT, f"{reason}, so it remembers its results{_IF_MEANT}")


def _time_on(trial: Trial, inputs: Arrays) -> float:
    with trial.workspace.holding(inputs):
        return trial.sample().value


def on_many_launches(
    trials: Sequence[Trial], samples: Sequence[Sequence[float]], any_may_win: bool = False
) -> None:
    """Fail a kernel that is wrong now and then. Most of the time goes to the one that is about to win."""
    verify = trials[0].job.verify
    leader = min(range(1, len(trials)), key=lambda each: _cost(samples[each], samples[0]), default=0)
    for position, trial in enumerate(trials):
        share = (
            1
            if position == leader or (any_may_win and position) or verify.launch_seconds is None
            else _OTHERS_SHARE
        )
        deadline = time.perf_counter() + share * (verify.launch_seconds or math.inf)
        for guards in Poison.HIGHEST, Poison.LOWEST:
            trial.checked_sample(guards)
        for _ in range(math.ceil(share * verify.launches)):
            if time.perf_counter() >= deadline:
                break
            trial.checked_sample()


def _cost(samples: Sequence[float], baseline: Sequence[float]) -> float:
    """The server's estimate, so that both take the same finalist for the leader."""
    ratios = sorted(math.log(own / other) for own, other in zip(samples, baseline, strict=True))
    cut = int(_TRIMMED_SHARE * len(ratios))
    return sum(ratios[cut : len(ratios) - cut])

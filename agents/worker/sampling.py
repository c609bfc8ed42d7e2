"""Decides how often to launch. `docs/measurement.md` gives the rules."""

from __future__ import annotations

import math
import random
import time
from collections.abc import Sequence
from statistics import fmean, median

from ..backends.base import Poison
from ..protocol.jobs import Compare
from ..protocol.limits import MAX_SAMPLES, clip
from ..protocol.results import Compared, Measured
from .trial import Sample, Trial

_MOST_SAMPLES = 100
_MOST_BATCH = 1_000_000
_MOST_WARM_UPS = 20
_SLOW_LAUNCHES = 8
"""This many first launches may be slow, as long as they take no more than `_PATIENCE_SECONDS`."""
_PATIENCE_SECONDS = 1.0
_STILL_WARMING = 0.95
"""A sample below this fraction of the previous one shows that the previous one was not warm."""
_SPARE_RETAKES = 4
_CLEARLY_WORSE = (2.0, 1.5, 1.25)
"""How far behind the best all of one, two, or more undisturbed samples must be."""
_CLEARLY_WORSE_IF_CORRECTED = (3.0, 2.0, 1.5)
"""The same with corrected samples among them, which still pay for the caches that a neighbour emptied."""
_ERRORS_BEHIND = 4
"""A median that is this many standard errors behind the best is known well enough."""
_FLAGGED_SHARE = 0.2
"""A comparison is flagged when more than this of a candidate's samples stayed disturbed."""
_LONG_MS = 1.0
"""A launch this long hardly depends on what ran just before it."""
_SMALL_BYTES = 1024**2
"""A comparison can afford to look at arrays of this size after every sample."""
_COMPARED_SAMPLE_MS = 0.5
"""Shorter than a time slice, so that a sample can come out undisturbed on a shared core."""
_ALIKE = 2
"""Compared candidates within this factor are launched alike, since a longer batch is faster per launch."""
_MEDIAN_ERROR_PER_MEAN_ERROR = 1.2533
_DEVIATION_PER_MAD = 1.4826
_FEWEST_FOR_MAD = 10
"""With fewer samples, half of them too often lie close together by chance."""


def measure(trial: Trial) -> Measured:
    return _Sampler(trial).run()


def relative_error(values: Sequence[float]) -> float:
    """The median's relative standard error. Outliers count only while there are few samples."""
    middle = median(values)
    if len(values) < _FEWEST_FOR_MAD:
        spread = math.dist(values, [fmean(values)] * len(values)) / math.sqrt(len(values) - 1)
    else:
        spread = _DEVIATION_PER_MAD * median([abs(value - middle) for value in values])
    return _MEDIAN_ERROR_PER_MEAN_ERROR * spread / middle / math.sqrt(len(values))


class _Sampler:
    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self._timing = trial.job.timing
        self._clean: list[float] = []
        self._disturbed: list[Sample] = []
        self._batch = 1
        self._deadline = time.perf_counter() + self._timing.seconds

    def run(self) -> Measured:
        trial, runtime = self._trial, self._trial.runtime
        if self._timing.samples:
            return self._fixed(self._timing.samples)
        if not runtime.warms_up:
            return self._standing_alone()

        first = trial.checked_sample()
        launches, verified = _first_launches(trial, first)
        warm = _warm_part(launches[1:] if runtime.compiles_on_first_launch else launches)
        # The time that the slow launches took is not held against the rest.
        self._deadline = time.perf_counter() + self._timing.seconds - sum(each.seconds for each in warm)
        latest = launches[-1]
        if latest.value < _LONG_MS:
            self._batch, latest = _choose_batch(trial, latest, runtime.shortest_sample_ms)
            warm, verified = [latest := self._warm_up(latest)], False
        for sample in warm:
            self._keep(sample)
        if verified and self._done(latest.seconds):
            return self._result()

        # The launch that verifies the outputs again is the last sample, if it is long enough to be one.
        last_counts = latest.value >= _LONG_MS
        while not self._done(latest.seconds, to_come=last_counts):
            self._keep(trial.sample(self._batch))
        last = trial.checked_sample(Poison.HIGHEST)
        if last_counts:
            self._keep(last)
        else:
            trial.checked_sample(Poison.LOWEST)
        return self._result()

    def _standing_alone(self) -> Measured:
        trial = self._trial
        for _ in range(self._timing.warm_up or 0):
            trial.sample()
        self._keep(first := trial.checked_sample())
        if self._hopeless() and first.seconds < _PATIENCE_SECONDS and not trial.runtime.repeats_exactly:
            # A first run may have filled a cache on disk.
            second = trial.sample()
            if not self._worse(second.value, _CLEARLY_WORSE[0]):
                self._clean.clear()
            self._keep(second)
        while not (trial.runtime.repeats_exactly or self._done(first.seconds, fewest=3)):
            self._keep(trial.sample())
        return self._result()

    def _fixed(self, count: int) -> Measured:
        trial, runtime = self._trial, self._trial.runtime
        latest = trial.checked_sample() if runtime.warms_up else None
        while trial.launches < (self._timing.warm_up or 0):
            latest = trial.sample()
        taken = []
        if latest and runtime.warms_up:
            # The first sample shows whether launches have to be batched.
            self._batch, latest = _choose_batch(trial, trial.sample(), runtime.shortest_sample_ms)
            taken.append(latest)
        while len(taken) < count:
            taken.append(trial.sample(self._batch))
        if runtime.warms_up:
            trial.checked_sample(Poison.HIGHEST)
        disturbed = [each for each in taken if each.disturbance]
        return Measured(
            samples=[each.value for each in taken],
            batch=self._batch,
            disturbances=_phrases(disturbed if 2 * len(disturbed) > count else []),
            figures=trial.observer.figures() | trial.program.figures(),
        )

    def _warm_up(self, latest: Sample) -> Sample:
        for _ in range(_MOST_WARM_UPS):
            previous, latest = latest, self._trial.sample(self._batch)
            if _settled(previous, latest) or self._late(0):
                break
        return latest

    def _keep(self, sample: Sample) -> None:
        if sample.disturbance:
            self._disturbed.append(sample)
        else:
            self._clean.append(sample.value)

    def _done(self, sample_seconds: float, to_come: int = 0, fewest: int = 5) -> bool:
        clean = self._clean
        if self._hopeless() or len(clean) >= _MOST_SAMPLES:
            return True
        if len(self._disturbed) > _SPARE_RETAKES + len(clean):
            return True
        if self._late(sample_seconds * (to_come + 0.5)):
            # Even past the cap, a lone disturbed sample is taken once more.
            return bool(clean) or len(self._disturbed) + to_come > 1
        return len(clean) + to_come >= fewest and relative_error(clean) <= self._needed_error()

    def _needed_error(self) -> float:
        best = self._timing.best
        if best is None or not self._worse(middle := median(self._clean), 1.0):
            return self._timing.noise
        return max(self._timing.noise, abs(math.log(middle / best)) / _ERRORS_BEHIND)

    def _late(self, seconds_ahead: float) -> bool:
        return time.perf_counter() + seconds_ahead >= self._deadline

    def _worse(self, value: float, factor: float) -> bool:
        best, metric = self._timing.best, self._trial.job.kernel.metric
        if best is None:
            return False
        return value * factor < best if metric and metric.maximise else value > best * factor

    def _hopeless(self) -> bool:
        usable = self._clean + [sample.value for sample in self._disturbed if sample.corrected]
        return self._all_worse(self._clean, _CLEARLY_WORSE) or self._all_worse(
            usable, _CLEARLY_WORSE_IF_CORRECTED
        )

    def _all_worse(self, values: list[float], factors: tuple[float, ...]) -> bool:
        if not values:
            return False
        factor = factors[min(len(values), len(factors)) - 1]
        return self._worse(min(values), factor) and self._worse(max(values), factor)

    def _result(self) -> Measured:
        enough = len(self._clean) >= min(3, len(self._disturbed))
        kept = [] if enough else self._disturbed
        return Measured(
            samples=self._clean + [sample.value for sample in kept],
            batch=self._batch,
            stopped_early=self._hopeless() and not self._trial.runtime.repeats_exactly,
            disturbances=_phrases(kept),
            figures=self._trial.observer.figures() | self._trial.program.figures(),
        )


def compare(trials: Sequence[Trial], job: Compare) -> Compared:
    """Every candidate is verified, sampled once in each round, and verified again."""
    paces = [_first_pace(trial) for trial in trials]
    samples: list[list[Sample]] = [[] for _ in trials]
    order = list(range(len(trials)))
    shuffler = random.Random(job.kernel.seed)
    deadline = time.perf_counter() + job.timing.seconds
    # Each clean sample adds a retake. Where none is clean, the time is better spent on further rounds.
    retakes = _SPARE_RETAKES * len(trials)
    for finished in range(min(job.max_rounds, MAX_SAMPLES)):
        if finished >= max(job.min_rounds, 1) and time.perf_counter() >= deadline:
            break
        shuffler.shuffle(order)
        # A pace from a disturbed moment is put right as the rounds go on.
        if finished >= 2:
            paces = [
                min(pace, median(sample.value for sample in each[-3:]))
                for pace, each in zip(paces, samples, strict=True)
            ]
        for position in order:
            trial = trials[position]
            batch, short = _plan(trial, min(each for each in paces if each * _ALIKE >= paces[position]))
            if short:
                trial.sample()
            sample = trial.sample(batch)
            for _ in range(3):
                if not (sample.disturbance and retakes):
                    break
                retakes -= 1
                sample = trial.sample(batch)
            if not sample.disturbance:
                retakes += 1
            samples[position].append(sample)
            if trial.workspace.size <= _SMALL_BYTES:
                trial.require_intact()  # So that a rare stray write is blamed on the right candidate.
    for trial in trials:
        if trial.workspace.has_outputs:
            trial.checked_sample()
    troubled = [
        each
        for each in samples
        if sum(bool(sample.disturbance) for sample in each) > _FLAGGED_SHARE * len(each)
    ]
    return Compared(
        samples=[[sample.value for sample in each] for each in samples],
        disturbances=_phrases([sample for each in troubled for sample in each]),
    )


def _first_pace(trial: Trial) -> float:
    """Verify a candidate and warm it up. Returns about how many milliseconds an undisturbed launch takes."""
    if not trial.runtime.warms_up:
        return math.inf
    fastest = min(_first_launches(trial, trial.checked_sample())[0][-3:], key=lambda each: each.value)
    shortest = _shortest_compared_ms(trial)
    batch, latest = _choose_batch(trial, fastest, shortest)
    return min(latest.value, shortest / batch) if batch > 1 else latest.value


def _plan(trial: Trial, pace: float) -> tuple[int, bool]:
    """A comparison's batch, and whether an untimed launch is needed after a switch."""
    if not trial.runtime.warms_up:
        return 1, False
    batch = min(round(_shortest_compared_ms(trial) / pace), _MOST_BATCH) if trial.can_batch else 1
    return max(batch, 1), pace < 5 * _LONG_MS and not trial.job.timing.cold


def _shortest_compared_ms(trial: Trial) -> float:
    return max(trial.runtime.shortest_sample_ms, _COMPARED_SAMPLE_MS)


def _first_launches(trial: Trial, first: Sample) -> tuple[list[Sample], bool]:
    """Launch until a warm-up would be over. Returns every sample, and whether the last was verified."""
    timing = trial.job.timing
    slow = _SLOW_LAUNCHES if timing.warm_up is None else timing.warm_up
    deadline = time.perf_counter() + (_PATIENCE_SECONDS if timing.warm_up is None else math.inf)
    taken = [first]
    # Shorter launches cost less than a look at the kernel's memory.
    state = _state(trial) if timing.warm_up is None and first.value >= _LONG_MS else None
    while True:
        # A long launch is verified as well if it may be the last.
        long = taken[-1].value >= _LONG_MS
        due = len(taken) >= slow or time.perf_counter() + taken[-1].seconds >= deadline
        verified = long and (due or state is not None)
        taken.append(trial.checked_sample(Poison.HIGHEST) if verified else trial.sample())
        if state is not None and state == _state(trial):
            slow = 0  # That launch changed nothing, so every later one does just the same work.
        state = None
        waited = len(taken) > slow or time.perf_counter() >= deadline
        if waited and (_settled(*taken[-2:]) or len(taken) > slow + _MOST_WARM_UPS):
            return taken, verified


def _state(trial: Trial) -> bytes | None:
    """All that a launch can leave behind for the next, where that is known."""
    # Unchecked inputs and scratch arrays could hold more.
    return trial.program.state() if trial.check and not trial.scratch.buffers else None


def _warm_part(samples: list[Sample]) -> list[Sample]:
    """Without the longest opening whose every launch was slower than those after it usually are."""
    values = [each.value for each in samples]
    for start in range(len(values) - 1, 0, -1):
        if median(values[start:]) < _STILL_WARMING * min(values[:start]):
            return samples[start:]
    return samples


def _choose_batch(trial: Trial, latest: Sample, shortest_ms: float) -> tuple[int, Sample]:
    """Grow the batch until a sample is long enough. Returns it with a sample of that size."""
    batch = 1
    while trial.can_batch and batch < _MOST_BATCH and latest.value * batch < 0.7 * shortest_ms:
        batch = min(math.ceil(shortest_ms / latest.value), 1_000 * batch, _MOST_BATCH)
        latest = trial.sample(batch)
    return batch, latest


def _settled(earlier: Sample, later: Sample) -> bool:
    return later.value >= _STILL_WARMING * earlier.value


def _phrases(samples: Sequence[Sample]) -> list[str]:
    return list(dict.fromkeys(clip(each.disturbance, 1_000) for each in samples if each.disturbance))[:16]

"""The rules of timing, on a scripted device whose clock only its launches move."""

import io
import itertools
import math
import random
from statistics import median

import pytest

from agents.backends.base import Program
from agents.backends.support.cpu_runtime import CpuRuntime
from agents.observers.base import Observer
from agents.protocol.jobs import Argument, Candidate, Compare, Kernel, Measure, Metric, Timing, Verify
from agents.worker import sampling, trial
from agents.worker.progress import Progress
from agents.worker.trial import Context, Trial
from agents.worker.verification.workspace import Workspace

OUTPUT = Argument("y", "float32", (1,), "out")
BUSY = "a neighbour"


class ScriptedDevice(CpuRuntime, Observer):
    """A script gives each sample's milliseconds per launch, or those and what a neighbour adds to them."""

    knows_the_delay = True
    states = None

    def __init__(self, folder):
        self.folder = folder
        self.now = 0.0
        self.events = []
        self.counts = []
        self.scripts = []

    def perf_counter(self):
        return self.now

    def load(self, kernel, folder, candidate, artifact, buffers):
        return ScriptedProgram(self, candidate.config["script"], buffers["y"])

    def flush_caches(self):
        self.events.append("flush")

    def stop(self):
        return BUSY if self.delay else None

    def undisturbed_ms(self):
        return self.own if self.knows_the_delay else math.inf

    def measure(self, script, metric=None, **timing):
        kernel = Kernel("scripted", arguments=(OUTPUT,), metric=metric)
        job = Measure(kernel, Candidate({}), Verify(0, 0), Timing(**timing), 60, 60)
        return sampling.measure(*self._trials(job, [script]))

    def compare(self, scripts, rounds, seconds=1000):
        kernel = Kernel("scripted", arguments=(OUTPUT,))
        job = Compare(kernel, (Candidate({}),), Verify(0, 0), Timing(seconds=seconds), *rounds, 60, 60)
        return sampling.compare(self._trials(job, scripts), job)

    def _trials(self, job, scripts):
        self.scripts = [iter(script) for script in scripts]
        workspace = Workspace(job.kernel, self, self.folder)
        context = Context(job, workspace, self.folder, {}, Progress(io.BytesIO()), lambda: self)
        return [Trial(context, Candidate({"script": number})) for number in range(len(scripts))]


class ScriptedProgram(Program):
    def __init__(self, device, number, output):
        self.device, self.number, self.output = device, number, output

    def state(self):
        return self.device.states and next(self.device.states)

    def launch(self, count):
        device = self.device
        device.counts.append(count)
        step = next(device.scripts[self.number])
        each, device.delay = step if isinstance(step, tuple) else (step, 0)
        device.own = each * count
        device.now += (device.own + device.delay) / 1e3
        device.events.append(self.number)
        self.output.array[:] = 1
        return each + device.delay / count


@pytest.fixture
def device(tmp_path, monkeypatch):
    device = ScriptedDevice(tmp_path)
    for module in sampling, trial:
        monkeypatch.setattr(module, "time", device)
    return device


def ending_in(*steps):
    return itertools.chain(steps, itertools.repeat(steps[-1]))


def noisy(milliseconds, spread, seed=0):
    generator = random.Random(seed)
    while True:
        yield milliseconds * generator.lognormvariate(0, spread)


def test_a_steady_contender_takes_nine_launches(device):
    result = device.measure(ending_in(10), best=10)
    assert (result.samples, result.stopped_early, len(device.events)) == ([10] * 9, False, 9)


@pytest.mark.parametrize("best", [2.5, 3, None])
@pytest.mark.parametrize("warm", [1, 0.001])
@pytest.mark.parametrize("slow", [[60], [5_000], [7] * 5, [3] * 8, [400] * 3, [90, 80, 90, 85]])
def test_a_few_slow_launches_cost_a_candidate_nothing(device, slow, warm, best):
    result = device.measure(ending_in(*slow, warm), best=best, seconds=0.05)
    assert (set(result.samples), result.stopped_early) == ({warm}, False)
    assert len(result.samples) >= 5


@pytest.mark.parametrize(
    ("states", "warm_up", "launches"), [([b"a"], None, 2), ([b"a", b"b"], None, 9), ([b"a"], 5, 6)]
)
def test_a_kernel_whose_launch_changes_nothing_is_not_waited_for(device, states, warm_up, launches):
    device.states = ending_in(*states)
    result = device.measure(ending_in(30), best=10, warm_up=warm_up)
    assert (result.stopped_early, len(device.events)) == (True, launches)


@pytest.mark.parametrize("start", [[0.012] * 10, [0.01] * 8 + [8], [8] * 9])
def test_equal_kernels_are_compared_in_equal_batches_whatever_disturbed_their_start(device, start):
    device.compare([ending_in(*start, 0.01), ending_in(0.01)], (10, 10))
    # The last eight rounds: an untimed launch and a batch for each. Two checks follow.
    assert device.counts[-34:-2] == [1, 50] * 16


def test_a_comparison_starts_after_the_slow_launches(device):
    result = device.compare([ending_in(3), ending_in(*[7] * 8, 1)], (5, 5))
    assert result.samples == [[3] * 5, [1] * 5]


@pytest.mark.parametrize(("warm_up", "value", "launches"), [(30, 1, 35), (0, 900, 2)])
def test_a_stated_warm_up_has_no_time_limit(device, warm_up, value, launches):
    result = device.measure(ending_in(*[900] * 30, 1), best=2, warm_up=warm_up)
    assert (set(result.samples), len(device.events)) == ({value}, launches)


@pytest.mark.parametrize("step", [0.0001, 10, 5_000])
@pytest.mark.parametrize("warms_up", [True, False])
def test_a_fixed_count_of_samples_is_taken_whatever_they_show(device, step, warms_up):
    device.warms_up = warms_up
    result = device.measure(noisy(step, 0.3), best=0.00001, samples=7)
    assert (len(result.samples), result.stopped_early) == (7, False)


def test_a_commands_slow_first_run_does_not_stop_it(device):
    device.warms_up = False
    assert device.measure(ending_in(100, 5), best=10).samples == [5] * 3


@pytest.mark.parametrize("steps", [(0.9, 0.7, 0.5, 0.4, 0.3), (40, 20, 15, 12, 10)])
def test_warm_up_is_left_out(device, steps):
    assert set(device.measure(ending_in(*steps)).samples) == {steps[-1]}


def test_a_first_launch_that_compiles_is_no_sample_and_uses_none_of_the_time(device):
    device.compiles_on_first_launch = True
    assert device.measure(ending_in(2000, 10), best=10).samples == [10] * 8


def test_sampling_goes_on_to_the_noise_target(device):
    loose, tight = (device.measure(noisy(2, 0.05), noise=noise).samples for noise in (0.03, 0.01))
    assert len(loose) < len(tight) < 100
    assert median(tight) == pytest.approx(2, rel=0.03)


def test_a_candidate_that_is_behind_needs_less_precision(device):
    level, behind = (device.measure(noisy(2, 0.05), best=best) for best in (2, 1.7))
    assert len(behind.samples) < 10 < len(level.samples)


def test_sampling_ends_at_the_time_cap(device):
    device.measure(noisy(20, 0.3), seconds=0.4, noise=0.0001)
    assert 0.35 < device.now < 0.6


def test_a_launch_longer_than_the_cap_runs_twice(device):
    assert device.measure(ending_in(2000)).samples == [2000, 2000]


def test_short_launches_are_batched(device):
    result = device.measure(ending_in(0.0001))
    assert result.batch * 0.0001 == pytest.approx(device.shortest_sample_ms, rel=0.1)
    assert median(result.samples) == 0.0001


def test_cold_launches_are_each_flushed_and_never_batched(device):
    assert device.measure(ending_in(0.0001), cold=True).batch == 1
    assert device.events == ["flush", 0] * (len(device.events) // 2)


@pytest.mark.parametrize(
    ("step", "launches"), [(5_000, 2), (300, 5), (100, 9), (13, 9), ((100, 80), 7), ((16, 16), 9)]
)
def test_a_slower_candidate_stops_early(device, step, launches):
    result = device.measure(ending_in(step), best=10)
    assert (result.stopped_early, len(device.events)) == (True, launches)


@pytest.mark.parametrize("first", [45, (10, 500)])
def test_one_bad_first_launch_does_not_stop_a_contender(device, first):
    device.knows_the_delay = False
    result = device.measure(ending_in(first, 10), best=10, seconds=5)
    assert (set(result.samples), result.stopped_early) == ({10}, False)


@pytest.mark.parametrize(("value", "stopped"), [(4, True), (40, False)])
def test_a_maximised_metric_is_worse_when_it_is_lower(device, value, stopped):
    device.warms_up = False
    result = device.measure(ending_in(value), Metric("(.*)", maximise=True), best=10)
    assert (result.stopped_early, len(device.events)) == (stopped, 2 if stopped else 3)


def test_a_disturbed_sample_is_taken_again(device):
    result = device.measure(ending_in(10, 10, (11, 9), (11, 9), 10))
    assert (result.samples, result.disturbances) == ([10] * 7, [])


@pytest.mark.parametrize(("knows_the_delay", "value"), [(True, 10), (False, 19)])
def test_what_stays_disturbed_is_flagged(device, knows_the_delay, value):
    device.knows_the_delay = knows_the_delay
    result = device.measure(ending_in((10, 9)))
    assert (set(result.samples), result.disturbances) == ({value}, [BUSY])
    assert len(device.events) == 9


def test_a_comparison_samples_each_candidate_once_a_round_in_changing_order(device):
    result = device.compare([ending_in(30), ending_in(40), ending_in(50)], rounds=(2, 10))
    assert result.samples == [[30] * 10, [40] * 10, [50] * 10]
    # Every candidate is verified and warmed up before, and verified after.
    rounds = [tuple(device.events[start : start + 3]) for start in range(27, 57, 3)]
    assert len(device.events) == 60
    assert all(sorted(each) == [0, 1, 2] for each in rounds)
    assert len(set(rounds)) > 2


@pytest.mark.parametrize(("seconds", "rounds"), [(0.001, 4), (0.95, 10)])
def test_a_comparison_ends_at_its_time_but_not_before_its_fewest_rounds(device, seconds, rounds):
    result = device.compare([ending_in(50), ending_in(50)], (4, 100), seconds)
    assert [len(each) for each in result.samples] == [rounds, rounds]


def test_a_comparison_takes_disturbed_samples_again(device):
    result = device.compare([itertools.cycle([30, (33, 30)]), ending_in(30)], (4, 4))
    assert (result.samples, result.disturbances) == ([[30] * 4] * 2, [])


def test_a_comparison_under_constant_contention_is_corrected_and_flagged(device):
    result = device.compare([ending_in((30, 50)), ending_in((27, 90))], (20, 20))
    assert (result.samples, result.disturbances) == ([[30] * 20, [27] * 20], [BUSY])
    assert len(device.events) < 80

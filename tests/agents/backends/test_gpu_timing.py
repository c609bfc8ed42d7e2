"""Timing of Python functions on a GPU: the real bindings and worker, over stand-ins whose times are exact."""

import subprocess
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import pytest
from msgspec.structs import replace

from agents.protocol.jobs import Candidate, Measure, Timing, Verify
from agents.protocol.results import Measured
from tests.agents.gpu_bench import failure, gpu_bench, write_kernel
from tests.optional import require_module

require_module("cuda.bindings")

from agents.backends.python.cuda_streams import GATE_PTX  # noqa: E402

FUNCTIONS = """
import itertools
from tests.agents.stand_in.array_libraries import *
from tests.agents.stand_in.array_libraries import driver, state

calls = itertools.count()

def plain(config): launch(config["ms"])
def slow_to_dispatch(config): launch(config["ms"], dispatch_ms=2)
def on_the_default_stream(config): launch(config["ms"], default_stream())
def on_a_side_stream(config): launch(config["ms"], side_stream())

def half_on_a_side_stream(config):
    launch(config["ms"] / 2)
    launch(config["ms"] / 2, side_stream())

def refusing_capture(config):
    if state.stream and state.stream.captured is not None:
        raise RuntimeError("no random numbers during a capture")
    launch(config["ms"])

def waiting(config):
    launch(config["ms"])
    synchronize()

def interrupted_once(config): launch(config["ms"], dispatch_ms=30 if next(calls) == 2 else 0.015)

def before_the_cache_is_emptied(config):
    if state.stream and not state.bytes_freed:
        state.replays_until_emptied = 2
    launch(config["ms"])

def crashing(config):
    driver._current.error = 700
    if config["ms"]:
        raise RuntimeError("CUDA error")
"""


@pytest.fixture(scope="module")
def benches(built_host, tmp_path_factory):
    """By whether the driver has events for a whole context, which a process asks once."""
    with ExitStack() as stack:
        found = {}

        def bench(context_events):
            if context_events not in found:
                scratch = tmp_path_factory.mktemp("timing")
                found[context_events] = stack.enter_context(
                    gpu_bench("python", scratch, built_host.wrapper())
                )
            return found[context_events]

        yield bench


@pytest.fixture
def measure(benches, host):
    def run(entry, milliseconds, arrays="torch", cold=False, context_events=True):
        host.set(context_events=context_events)
        bench = benches(context_events)
        kernel, folder = write_kernel(bench._scratch, "python", {"functions.py": FUNCTIONS}, entry)
        timing = Timing(samples=5, cold=cold)
        job = Measure(
            replace(kernel, arrays=arrays), Candidate({"ms": milliseconds}), Verify(0, 0), timing, 60, 60
        )
        return bench._run(bench._child.run(job, bench.inventory.devices[1], folder, {}))

    return run


def microseconds(result):
    assert isinstance(result, Measured), result
    return pytest.approx(median(result.samples) * 1e3, rel=1e-3)


@pytest.mark.parametrize("arrays", ["torch", "cupy"])
@pytest.mark.parametrize("wanted", [2, 5, 50])
def test_a_batch_is_replayed_from_a_graph_and_holds_no_dispatch(measure, host, arrays, wanted):
    result = measure("plain", wanted / 1e3, arrays)
    assert microseconds(result) == wanted and host.events("replay")
    assert result.figures["dispatch_ms"] == pytest.approx(0.015) and "host_bound" not in result.figures


# From a stream, the stand-in's kernels take 1 µs longer than from a graph.
@pytest.mark.parametrize(
    ("entry", "cold", "wanted"),
    [
        ("plain", True, 11),
        ("slow_to_dispatch", True, 11),
        ("slow_to_dispatch", False, 10),
        ("interrupted_once", False, 10),
        ("refusing_capture", False, 11),
        ("on_the_default_stream", False, 11),
        ("on_a_side_stream", False, 11),
        ("on_a_side_stream", True, 11),
        ("half_on_a_side_stream", False, 12),
    ],
)
def test_all_of_the_devices_work_counts_and_none_of_the_hosts(measure, entry, cold, wanted):
    result = measure(entry, 0.01, cold=cold)
    assert microseconds(result) == wanted and "host_bound" not in result.figures


def test_a_function_that_waits_for_the_device_is_flagged(measure):
    result = measure("waiting", 0.01)
    assert microseconds(result) == 15 + 11 and result.figures["host_bound"] == 1


def test_with_arrays_on_the_host_the_whole_call_is_what_is_tuned(measure):
    result = measure("waiting", 0.01, "numpy")
    assert microseconds(result) == 15 + 11 and "host_bound" not in result.figures


def test_a_graph_is_captured_again_once_torch_has_given_memory_back(measure, host):
    assert microseconds(measure("before_the_cache_is_emptied", 0.01)) == 10
    assert len(host.events("capture")) == 2


@pytest.mark.parametrize(
    ("entry", "milliseconds", "wanted", "flagged"),
    [("plain", 0.01, 10, False), ("on_a_side_stream", 3, 3016, False), ("waiting", 0.01, 26, True)],
)
def test_with_a_driver_that_has_no_events_for_a_whole_context(measure, entry, milliseconds, wanted, flagged):
    result = measure(entry, milliseconds, context_events=False)
    assert (microseconds(result), "host_bound" in result.figures) == (wanted, flagged)


@pytest.mark.parametrize("noticed", [0, 1])
def test_a_dead_context_is_a_crash(measure, noticed):
    outcome, reason = failure(measure("crashing", noticed))
    assert outcome == "crashed" and "ILLEGAL_ADDRESS" in reason


def test_nvidias_assembler_takes_the_gate(tmp_path):
    require_module("triton")
    ptxas = Path(find_spec("triton").origin).parent / "backends/nvidia/bin/ptxas"
    (tmp_path / "gate.ptx").write_bytes(GATE_PTX.rstrip(b"\0"))
    subprocess.run([ptxas, "-arch=sm_90", "gate.ptx"], cwd=tmp_path, check=True)

"""What the agent uses of torch's and CuPy's GPU side, and functions to tune, over the driver's stand-in.

Importing it puts the timing code on the stand-in's clock, so every time is exact.
"""

import sys
from contextlib import contextmanager, nullcontext
from functools import cache
from types import SimpleNamespace

from agents.backends.python import gpu_timing

from . import driver, gpu
from .state import Refusal

DISPATCH_MS = 0.015
STREAM_GAP_MS = 0.001
"""What a kernel costs from a stream beyond its cost from a graph."""

state = SimpleNamespace(stream=None, bytes_freed=0, replays_until_emptied=None)


def default_stream():
    return driver._current.streams[0]


@cache
def side_stream():
    return gpu.Stream(driver._current)


def launch(milliseconds, stream=None, dispatch_ms=DISPATCH_MS):
    stream = stream or state.stream or default_stream()
    gpu.clock.milliseconds += dispatch_ms
    cost = milliseconds + STREAM_GAP_MS * (stream.captured is None)
    freed = state.bytes_freed

    def run(running):
        gpu.demand(freed == state.bytes_freed, "ILLEGAL_ADDRESS", "a graph that uses freed memory")
        running.compute(cost)

    try:
        stream.add(run)
    except Refusal as refusal:
        raise RuntimeError(f"CUDA error {refusal}") from None


def synchronize():
    driver.cuCtxSynchronize()


@contextmanager
def _on_stream(handle):
    state.stream = gpu.objects[handle]
    try:
        yield
    finally:
        state.stream = None


def _memory_stats():
    """Each look at them stands for a sample, between two of which the cache may be emptied."""
    if state.replays_until_emptied is not None:
        state.replays_until_emptied -= 1
        if not state.replays_until_emptied:
            state.bytes_freed, state.replays_until_emptied = 1, None
    return {"reserved_bytes.all.freed": state.bytes_freed}


class _Event:
    def __init__(self, enable_timing=False):
        self._event = gpu.Event(driver._current, enable_timing)

    def record(self):
        driver.cuEventRecord(self._event, default_stream())

    def query(self):
        return self._event.reached() <= gpu.clock.milliseconds

    def synchronize(self):
        driver.cuEventSynchronize(self._event)

    def elapsed_time(self, end):
        assert all(each._event.timed and each._event.has_happened() for each in (self, end))
        return end._event.reached() - self._event.reached()


def _sleep(cycles):
    """At 100 MHz, like the counter that ROCm's reads."""
    assert isinstance(cycles, int)
    default_stream().add(lambda stream: setattr(stream, "milliseconds", stream.milliseconds + cycles / 1e5))


TORCH_CUDA = {
    "ExternalStream": int,
    "stream": _on_stream,
    "memory_stats": _memory_stats,
    "Event": _Event,
    "_sleep": _sleep,
    "synchronize": synchronize,
}
sys.modules.setdefault(
    "torch", SimpleNamespace(ones=lambda size, device: launch(0), cuda=SimpleNamespace(**TORCH_CUDA))
)
sys.modules["cupy"] = SimpleNamespace(
    cuda=SimpleNamespace(
        ExternalStream=_on_stream,
        MemoryPool=lambda: SimpleNamespace(malloc=None),
        using_allocator=nullcontext,
    )
)
gpu_timing.time = SimpleNamespace(perf_counter=lambda: gpu.clock.milliseconds / 1e3)

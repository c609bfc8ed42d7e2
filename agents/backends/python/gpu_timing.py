"""Times calls that only queue work on a GPU, and leaves out what the host takes to queue it.

The device is held at a gate, a kernel that waits, until the calls are queued. Where it can be, a batch is
captured once as a graph and replayed. `docs/gpu.md` gives the rules.
"""

from __future__ import annotations

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from ...protocol.devices import Figures
from ...protocol.results import Outcome
from ..base import KernelFailure, Program
from ..support.gpu_runtime import SHORTEST_MILLISECONDS

_SHORTEST_GATE_MS = 0.1
_LONGEST_FIRST_GATE_MS = 5.0
_LONGEST_GATE_MS = 50.0
_MOST_GATED_CALLS = 64
"""The driver queues about a thousand kernels, and then makes the host wait."""
_MOST_MISSES = 3
"""A function that outlasts this many gates in a row, each twice as long, is waiting for the device."""
_HOST_BOUND_SHARE = 0.1
_IDLE_WAIT_MS = 0.05
"""More than it takes to wait for a device that has nothing to do."""

_GRAPH_MS = 1.0
_MOST_GRAPH_CALLS = 1_000
_CAPTURES = 2
_GRAPH_SAVING_MS = 0.0025
"""The most that a kernel gains by starting from a graph and not from a stream."""
_GRAPH_NOISE = 1.1


class Graph(NamedTuple):
    nodes: int
    replay: Callable[[], object]
    is_valid: Callable[[], bool]
    """False once memory that it uses may have been given back."""
    close: Callable[[], object]


class Streams(ABC):
    """A device's streams, with the two events that time a sample. A dead device raises `RuntimeError`."""

    covers_all = False
    """Whether the gate and the events apply to every stream, and not only to the default one."""

    @abstractmethod
    def start(self, gate_ms: float) -> None:
        """Queue a wait of this length, if any, and then the first event."""

    @abstractmethod
    def stop(self) -> bool:
        """Queue the second event. True if the device has not reached the first yet."""

    @abstractmethod
    def elapsed_ms(self) -> float:
        """Waits for the second event."""

    @abstractmethod
    def synchronize(self) -> None:
        """Waits for every stream."""

    def capture(self, calls: Program, count: int) -> Graph | None:
        return None


class _Timed(NamedTuple):
    device_ms: float
    host_ms: float
    """To queue everything, the gate and the events included."""
    dispatch_ms: float
    """To queue the work alone."""
    in_time: bool
    """All was queued before the gate opened."""


class GatedProgram(Program):
    def __init__(self, calls: Program, streams: Streams, times_the_host: bool = False) -> None:
        """`times_the_host` is for a function whose copies and waits are part of what is tuned."""
        self._calls, self._streams = calls, streams
        self._times_the_host = times_the_host
        self._has_run = False
        self._gate_ms_per_call = 0.0
        self._misses = 0
        self._launches = self._host_bound_launches = 0
        self._dispatch_ms = math.inf
        self._graph: Graph | None = None
        self._graph_calls = 0
        self._captures_left = _CAPTURES

    def launch(self, count: int) -> float:
        if self._times_the_host or not self._has_run:
            # A first call may compile, and loading a kernel waits for the device.
            self._has_run = True
            timed = self._timed(partial(self._calls.launch, count), 0)
            self._gate_ms_per_call = min(2 * timed.host_ms / count, _LONGEST_FIRST_GATE_MS)
            milliseconds = timed.device_ms / count
        else:
            self._launches += count
            # A single launch may be checked, so it is always a real call.
            milliseconds = self._called(1) if count == 1 else self._batch(count)
        return max(milliseconds, SHORTEST_MILLISECONDS)

    def figures(self) -> Figures:
        found = self._calls.figures()
        if 2 * self._host_bound_launches > self._launches:
            return found | {"host_bound": 1}
        return found | ({"dispatch_ms": self._dispatch_ms} if self._dispatch_ms < math.inf else {})

    def returned(self) -> Mapping[str, np.ndarray]:
        return self._calls.returned()

    def untimed(self) -> Program:
        return self._calls

    def close(self) -> None:
        self._drop_graph()
        self._calls.close()

    def _batch(self, count: int) -> float:
        if self._graph:
            if self._graph.is_valid():
                return self._replayed(self._graph, count)
            self._drop_graph()
            self._captures_left = _CAPTURES
        called = self._called(count)
        if self._misses or not self._captures_left:
            return called
        self._captures_left -= 1
        calls = min(math.ceil(_GRAPH_MS / max(called, SHORTEST_MILLISECONDS)), _MOST_GRAPH_CALLS)
        self._graph, self._graph_calls = self._streams.capture(self._calls, calls), calls
        if self._graph:
            # Work on a stream that the capture did not reach is missing from the graph, which is then faster.
            replayed = self._replayed(self._graph, count)
            if called <= _GRAPH_NOISE * replayed + _GRAPH_SAVING_MS * self._graph.nodes / calls:
                return replayed
            self._drop_graph()
        return called

    def _called(self, count: int) -> float:
        total, left = 0.0, count
        while left:
            calls, gate_ms = left, 0.0
            if self._misses < _MOST_MISSES:
                calls = min(left, _MOST_GATED_CALLS)
                while calls > 1 and calls * self._gate_ms_per_call > _LONGEST_GATE_MS:
                    calls //= 2
                gate_ms = _SHORTEST_GATE_MS + min(calls * self._gate_ms_per_call, _LONGEST_GATE_MS)
            timed = self._timed(partial(self._calls.launch, calls), gate_ms)
            self._gate_ms_per_call = 2 * timed.host_ms / calls
            self._misses = 0 if timed.in_time else self._misses + 1
            if timed.in_time:
                self._dispatch_ms = min(self._dispatch_ms, timed.dispatch_ms / calls)
            elif timed.host_ms - gate_ms > _HOST_BOUND_SHARE * timed.device_ms:
                self._host_bound_launches += calls
            total += timed.device_ms
            left -= calls
        return total / count

    def _replayed(self, graph: Graph, count: int) -> float:
        replays = max(round(count / self._graph_calls), 1)
        timed = self._timed(lambda: [graph.replay() for _ in range(replays)], _SHORTEST_GATE_MS)
        return timed.device_ms / (replays * self._graph_calls)

    def _timed(self, queue: Callable[[], object], gate_ms: float) -> _Timed:
        streams, log = self._streams, ""
        streams.synchronize()
        started = _now_ms()
        streams.start(gate_ms)
        try:
            try:
                called = _now_ms()
                queue()
                dispatch_ms = _now_ms() - called
            except KernelFailure as failure:
                log = failure.log
                streams.synchronize()  # A dead device is the real cause.
                raise
            in_time = streams.stop() and gate_ms > 0
            queued = _now_ms()
            device_ms = streams.elapsed_ms()
            stopped = _now_ms()
            streams.synchronize()
        except RuntimeError as error:
            reason = f"the kernel failed on the device: {error}"
            raise KernelFailure(Outcome.CRASHED, reason, log, fatal=True) from None
        if not streams.covers_all and (finished := _now_ms()) - stopped > _IDLE_WAIT_MS:
            # Another stream was still busy, and only the host's clock saw it end.
            return _Timed(finished - called, queued - started, dispatch_ms, in_time=False)
        return _Timed(device_ms, queued - started, dispatch_ms, in_time)

    def _drop_graph(self) -> None:
        if self._graph:
            self._graph.close()
            self._graph = None


def _now_ms() -> float:
    return time.perf_counter() * 1e3

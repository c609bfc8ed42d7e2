"""The gate, the events and the graphs of a CUDA context, whichever library queues work in it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any

import numpy as np
from cuda.bindings import driver

from ..base import KernelFailure, Program
from ..cuda.driver import DriverError, call
from .gpu_timing import Graph, Streams
from .runtime import array_library

_DEFAULT_STREAM = 0
_CONTEXT_EVENTS_SINCE = 12_050

# PTX, which the driver compiles, because a runner need not have NVRTC. It opens by the clock and not at a
# signal from the host, which would never come from a function that waits for the device.
GATE_PTX = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry gate(.param .u64 nanoseconds) {
    .reg .u64 now, until;
    .reg .pred waiting;
    ld.param.u64 until, [nanoseconds];
    mov.u64 now, %globaltimer;
    add.u64 until, until, now;
again:
    mov.u64 now, %globaltimer;
    setp.lt.u64 waiting, now, until;
    @waiting bra again;
    ret;
}
\0"""


class CudaStreams(Streams):
    """Of the current context."""

    def __init__(self, start: Any, end: Any, library: str) -> None:
        """Graphs are captured only if `library` is torch or cupy."""
        self._start, self._end, self._library = start, end, library
        self._context = int(call(driver.cuCtxGetCurrent))
        self._gate, self._all_done, self._capture_stream = _resources(self._context)
        self.covers_all = self._all_done is not None

    def start(self, gate_ms: float) -> None:
        if gate_ms:
            nanoseconds = np.array(gate_ms * 1e6, np.uint64)
            pointers = np.array([nanoseconds.ctypes.data], np.uint64)
            call(driver.cuLaunchKernel, self._gate, *[1] * 6, 0, _DEFAULT_STREAM, pointers.ctypes.data, 0)
        call(driver.cuEventRecord, self._start, _DEFAULT_STREAM)
        if self.covers_all:
            call(driver.cuCtxWaitEvent, self._context, self._start)

    def stop(self) -> bool:
        if self.covers_all:
            call(driver.cuCtxRecordEvent, self._context, self._all_done)
            call(driver.cuStreamWaitEvent, _DEFAULT_STREAM, self._all_done, 0)
        call(driver.cuEventRecord, self._end, _DEFAULT_STREAM)
        return driver.cuEventQuery(self._start)[0] == driver.CUresult.CUDA_ERROR_NOT_READY

    def elapsed_ms(self) -> float:
        call(driver.cuEventSynchronize, self._end)
        return call(driver.cuEventElapsedTime, self._start, self._end)

    def synchronize(self) -> None:
        call(driver.cuCtxSetCurrent, self._context)
        call(driver.cuCtxSynchronize)

    def capture(self, calls: Program, count: int) -> Graph | None:
        if self._library not in _ON_STREAM:
            return None
        stream = self._capture_stream
        # Relaxed, because the library's allocator may have to ask the driver for memory.
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        with _ON_STREAM[self._library](int(stream)) as is_valid:
            calls.launch(1)  # cuBLAS and others set up each new stream.
            call(driver.cuStreamBeginCapture, stream, mode)
            completed = False
            try:
                with suppress(KernelFailure):  # Such as a random number, which torch refuses to draw here.
                    calls.launch(count)
                    completed = True
            finally:
                status, graph = driver.cuStreamEndCapture(stream)
        if status != driver.CUresult.CUDA_SUCCESS:
            return None
        try:
            if not (completed and (nodes := call(driver.cuGraphGetNodes, graph)[1])):
                return None
            executable = call(driver.cuGraphInstantiate, graph, 0)
        except DriverError:
            return None
        finally:
            driver.cuGraphDestroy(graph)
        driver.cuGraphUpload(executable, _DEFAULT_STREAM)  # Unchecked: it only saves the first replay time.
        replay = partial(call, driver.cuGraphLaunch, executable, _DEFAULT_STREAM)
        return Graph(nodes, replay, is_valid, partial(driver.cuGraphExecDestroy, executable))


@cache
def _resources(context: int) -> tuple[Any, Any, Any]:
    """The gate, an event for the whole context if the driver can record one, and a stream to capture on."""
    gate = call(driver.cuModuleGetFunction, call(driver.cuModuleLoadData, GATE_PTX), b"gate")
    all_done = None
    if call(driver.cuDriverGetVersion) >= _CONTEXT_EVENTS_SINCE:
        with suppress(DriverError):
            event = call(driver.cuEventCreate, int(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))
            call(driver.cuCtxRecordEvent, context, event)
            call(driver.cuCtxWaitEvent, context, event)
            all_done = event
    # A blocking stream, so that a launch on the default stream ends the capture and is not just left out.
    stream = call(driver.cuStreamCreate, int(driver.CUstream_flags.CU_STREAM_DEFAULT))
    return gate, all_done, stream


@contextmanager
def _torch_on(stream: int) -> Iterator[Callable[[], bool]]:
    """Gives a test of whether the memory that was used meanwhile is still there."""
    torch = array_library("torch")

    def given_back() -> int:
        return torch.cuda.memory_stats()["reserved_bytes.all.freed"]

    # torch keeps freed blocks for the stream that had them, until its cache is emptied.
    before = given_back()
    with torch.cuda.stream(torch.cuda.ExternalStream(stream)):
        yield lambda: given_back() == before
    # An extension's failed launch leaves an error behind, which torch reports at its own next one.
    with suppress(RuntimeError):
        torch.ones(1, device="cuda")


@contextmanager
def _cupy_on(stream: int) -> Iterator[Callable[[], bool]]:
    cuda = array_library("cupy").cuda
    pool = cuda.MemoryPool()  # It holds its memory for as long as the graph holds it.
    with cuda.ExternalStream(stream), cuda.using_allocator(pool.malloc):
        yield lambda: pool is not None


_ON_STREAM = {"torch": _torch_on, "cupy": _cupy_on}

"""The state behind the driver's stand-in: contexts, and what lives in them."""

import ctypes
import itertools
import math
import mmap
import subprocess
import time
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

from cuda.bindings.driver import CUresult

from .cubin import Cubin, Entry
from .state import FOLDER, Refusal, record, setting

# An H100's limits, on a chip small enough to emulate.
ATTRIBUTES = {
    "MAX_THREADS_PER_BLOCK": 1024,
    "MAX_BLOCK_DIM_X": 1024,
    "MAX_BLOCK_DIM_Y": 1024,
    "MAX_BLOCK_DIM_Z": 64,
    "MAX_GRID_DIM_X": 2**31 - 1,
    "MAX_GRID_DIM_Y": 65535,
    "MAX_GRID_DIM_Z": 65535,
    "MAX_SHARED_MEMORY_PER_BLOCK": 48 * 1024,
    "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 227 * 1024,
    "COMPUTE_CAPABILITY_MAJOR": 9,
    "COMPUTE_CAPABILITY_MINOR": 0,
    "MULTIPROCESSOR_COUNT": 1,
    "L2_CACHE_SIZE": 1024**2,
}

clock = SimpleNamespace(milliseconds=0.0)
"""The host's. It moves when the host waits for the device, and when a library's stand-in dispatches."""
objects = {}
_numbers = itertools.count(0x1000, 8)


def fail(name):
    raise Refusal(getattr(CUresult, f"CUDA_ERROR_{name}"))


def demand(condition, name, what):
    """A rule of the API that the back end must never break, whatever the kernel is."""
    if not condition:
        record("misuse", what=what)
        fail(name)


def register(thing):
    objects[handle := next(_numbers)] = thing
    return handle


@dataclass(eq=False)
class Context:
    card: int
    error: int = 0
    """Once set, every call returns it."""
    allocations: dict = field(default_factory=dict)
    variables: dict = field(default_factory=dict)
    streams: list = field(default_factory=list)
    """The first is the default stream."""
    awaited: list = field(default_factory=list)
    """The marks that all later work waits for."""
    busy_until: float = 0.0

    def __post_init__(self):
        Stream(self)

    def refuse_captures(self, error, applies=lambda stream: True):
        """The user's code may do what a capture forbids, so this is no misuse."""
        if capturing := [each for each in self.streams if each.captured is not None and applies(each)]:
            for stream in capturing:
                stream.invalidated = True
            fail(error)

    def free_bytes(self):
        return setting("memory_bytes") - sum(map(len, self.allocations.values()))

    def allocate(self, size):
        if size > self.free_bytes():
            fail("OUT_OF_MEMORY")
        memory = mmap.mmap(-1, size)
        address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        ctypes.memset(address, 0xCD, size)
        self.allocations[address] = memory
        return address

    def check_range(self, address, size):
        ranges = {start: len(memory) for start, memory in self.allocations.items()} | self.variables
        inside = any(
            start <= address and address + size <= start + length for start, length in ranges.items()
        )
        demand(inside, "INVALID_VALUE", f"{size} bytes that are outside the context's allocations")


@dataclass(eq=False)
class Stream:
    """Work is done only when it is waited for. Each piece is called with the stream that runs it."""

    context: Context
    blocking: bool = False
    """It and the default stream wait for each other."""
    pending: deque = field(default_factory=deque)
    captured: list | None = None
    invalidated: bool = False
    milliseconds: float = 0.0

    def __post_init__(self):
        self.context.streams.append(self)
        if self.context.awaited:
            self.wait_for(self.context.awaited)

    def add(self, work):
        if self.captured is not None:
            if self.invalidated:
                fail("STREAM_CAPTURE_INVALIDATED")
            self.captured.append(work)
            return
        if self is self.context.streams[0]:
            self.context.refuse_captures("STREAM_CAPTURE_IMPLICIT", lambda stream: stream.blocking)
        self.pending.append((clock.milliseconds, work))

    def mark(self):
        self.add(mark := Mark(self))
        return mark

    def wait_for(self, marks):
        def wait(stream):
            stream.milliseconds = max([stream.milliseconds, *(mark.reached() for mark in marks)])

        self.add(wait)

    def step(self):
        queued_at, work = self.pending.popleft()
        self.milliseconds = max(self.milliseconds, queued_at)
        work(self)
        if self.context.error:
            raise Refusal(self.context.error)

    def finish(self):
        demand(self.captured is None, "STREAM_CAPTURE_UNSUPPORTED", "a wait during a capture")
        while self.pending:
            self.step()
        clock.milliseconds = max(clock.milliseconds, self.milliseconds)

    def compute(self, milliseconds):
        """A kernel fills the chip, so those of two streams take turns."""
        self.context.busy_until = max(self.milliseconds, self.context.busy_until) + milliseconds
        self.milliseconds = self.context.busy_until


@dataclass(eq=False)
class Mark:
    """A place in a stream's work."""

    stream: Stream
    milliseconds: float | None = None

    def __call__(self, stream):
        self.milliseconds = stream.milliseconds

    def reached(self):
        while self.milliseconds is None:
            self.stream.step()
        return self.milliseconds


@dataclass(eq=False)
class Event:
    context: Context
    timed: bool = True
    marks: list = field(default_factory=list)

    def reached(self):
        return max((mark.reached() for mark in self.marks), default=0)

    def has_happened(self):
        return all(
            mark.milliseconds is not None and mark.milliseconds <= clock.milliseconds for mark in self.marks
        )


@dataclass(eq=False)
class Gate:
    """The one module that comes as PTX, and its kernel. It waits, and leaves the chip to other streams."""

    context: Context

    def prepare(self, geometry, parameters):
        demand(list(geometry) == [1] * 6 + [0], "INVALID_VALUE", "a gate of more than one thread")
        nanoseconds = ctypes.c_uint64.from_address(ctypes.c_void_p.from_address(parameters).value).value
        return lambda stream: setattr(stream, "milliseconds", stream.milliseconds + nanoseconds / 1e6)


@dataclass(eq=False)
class Graph:
    context: Context
    nodes: list


class GraphExec(Graph):
    pass


@dataclass(eq=False)
class Module:
    context: Context
    cubin: Cubin
    twin: ctypes.CDLL | None = None
    loaded: bool = True

    def load_twin(self, entry):
        """The same source, compiled for the CPU. A kernel that was given none does nothing."""
        source = FOLDER / f"{self.cubin.digest}-{entry}.cpp"
        if not source.exists():
            return
        library = source.with_suffix(".so")
        if not library.exists():
            options = [
                "-O1",
                "-march=native",
                "-w",
                "-shared",
                "-fPIC",
                "-fno-strict-aliasing",
                "-fno-gnu-unique",
            ]
            subprocess.run(["g++", *options, f"-I{Path(__file__).parent}", source, "-o", library], check=True)
        # A copy, so that each module starts with its own variables.
        copy = FOLDER / f"{time.time_ns()}.so"
        copy.write_bytes(library.read_bytes())
        self.twin = ctypes.CDLL(str(copy))
        copy.unlink()


@dataclass(eq=False)
class Function:
    context: Context
    module: Module
    entry: Entry
    max_dynamic_bytes: int

    def prepare(self, geometry, parameters):
        """Checks a launch and copies its parameters. Returns the work."""
        grid, block, shared = geometry[:3], geometry[3:6], geometry[6]
        for kind, sizes in ("GRID", grid), ("BLOCK", block):
            for axis, size in zip("XYZ", sizes, strict=True):
                demand(1 <= size <= ATTRIBUTES[f"MAX_{kind}_DIM_{axis}"], "INVALID_VALUE", f"{kind} {sizes}")
        demand(math.prod(block) <= self.entry.max_threads, "LAUNCH_OUT_OF_RESOURCES", "too many threads")
        demand(shared <= self.max_dynamic_bytes, "INVALID_VALUE", "shared memory with no opt-in")
        demand(parameters or not self.entry.parameters, "INVALID_VALUE", "no parameters")
        values = [
            ctypes.create_string_buffer(
                ctypes.string_at(ctypes.c_void_p.from_address(parameters + 8 * index).value, size), size
            )
            for index, (_, size) in enumerate(self.entry.parameters)
        ]
        milliseconds, error = setting("launch_milliseconds"), setting("launch_error")

        def run(stream):
            demand(self.module.loaded, "INVALID_HANDLE", "a launch from an unloaded module")
            started = time.thread_time()
            if error:
                self.context.error = getattr(CUresult, f"CUDA_ERROR_{error}")
            elif self.module.twin:
                pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
                self.context.error = self.module.twin.emulate((ctypes.c_uint * 7)(*geometry), pointers)
            stream.compute(milliseconds or (time.thread_time() - started) * 1e3)

        record("launch", card=self.context.card, geometry=geometry)
        return run

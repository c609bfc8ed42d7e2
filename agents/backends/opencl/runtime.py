"""Memory, launches and timing on one OpenCL device."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyopencl as cl

from ...observers.nvml import card_of
from ...protocol.devices import Device
from ...protocol.jobs import Candidate, Kernel, Launch
from ...protocol.results import Outcome
from ..base import Buffer, KernelFailure, Program
from ..support.dtypes import scalar_of, type_name
from ..support.gpu_runtime import (
    MARGIN_BYTES,
    SHORTEST_MILLISECONDS,
    DeviceBuffer,
    DeviceRuntime,
    check_limit,
    checked_launch,
    refuse,
)
from . import devices

_QUEUED_LAUNCHES = 1_000
# Drivers report whichever cache they like as the global one, often L1, so a flush writes at least this much.
_LEAST_FLUSH_BYTES = 256 * 1024**2

_status = cl.status_code
_NO_MEMORY = (_status.MEM_OBJECT_ALLOCATION_FAILURE, _status.INVALID_BUFFER_SIZE)
_REFUSALS = (
    _status.INVALID_WORK_GROUP_SIZE,
    _status.INVALID_WORK_ITEM_SIZE,
    _status.INVALID_GLOBAL_WORK_SIZE,
    _status.INVALID_KERNEL_ARGS,
)
_HOST_TROUBLE = (_status.OUT_OF_HOST_MEMORY, _status.DEVICE_NOT_AVAILABLE, _status.INVALID_CONTEXT)


@contextmanager
def _blaming_the_kernel(otherwise: Outcome) -> Iterator[None]:
    """Drivers agree on no code for a kernel that died, so any unknown error ends this process."""
    try:
        yield
    except cl.Error as error:
        if error.code in _HOST_TROUBLE:
            raise
        if error.code in _REFUSALS:
            refuse(f"the driver refused the launch: {error}")
        outcome = Outcome.OUT_OF_MEMORY if error.code in _NO_MEMORY else otherwise
        raise KernelFailure(outcome, f"the launch failed: {error}", fatal=True) from error


class OpenCLBuffer(DeviceBuffer):
    """A kernel is given a buffer's start, so it gets a sub-buffer, which lies between the guards."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype, queue: Any) -> None:
        super().__init__(shape, dtype)
        self._queue = queue
        most = queue.device.max_mem_alloc_size
        if self.size > most:
            reason = f"an array has {self.size:,} bytes, and the device allows {most:,} in one buffer"
            raise KernelFailure(Outcome.OUT_OF_MEMORY, reason)
        margin = max(MARGIN_BYTES, queue.device.mem_base_addr_align // 8)
        self._margin = margin = margin if self.size + 2 * margin <= most else 0
        with self._allocating():
            self._whole = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, self.size + 2 * margin)
            self.memory = self._whole.get_sub_region(margin, self.size)
        self._add_guards(dtype, self.size, margin, margin)

    def put(self, offset: int, content: np.ndarray) -> None:
        # Most drivers allocate only now.
        with self._allocating():
            cl.enqueue_copy(self._queue, self._whole, _as_bytes(content), dst_offset=self._margin + offset)
            self._queue.finish()

    def get(self, offset: int, content: np.ndarray) -> np.ndarray:
        cl.enqueue_copy(self._queue, _as_bytes(content), self._whole, src_offset=self._margin + offset)
        return content

    def free(self) -> None:
        if self.memory is not None:
            self.memory.release()
            self._whole.release()
            self.memory = None

    @contextmanager
    def _allocating(self) -> Iterator[None]:
        try:
            yield
        except cl.Error as error:
            if error.code not in _NO_MEMORY:
                raise
            raise self._too_large() from error


@cache
def _context(device: str) -> Any:
    return cl.Context([devices.by_key()[device]])


def load_linker(device: str) -> None:
    """PoCL takes most of a second to read its library of built-in functions, at a context's first link."""
    handle = devices.by_key()[device]
    if devices.is_pocl(handle) and handle.type & cl.device_type.CPU:
        context = _context(device)
        program = cl._cl._Program(context, "__kernel void nothing() {}")
        program.compile(b"", [handle], [])
        cl._cl._Program.link(context, [program], b"", [handle])


class OpenCLRuntime(DeviceRuntime):
    # PoCL specialises a kernel for its work-group size when it is first launched.
    compiles_on_first_launch = True

    def __init__(self, device: Device) -> None:
        if device.key not in devices.by_key():
            raise RuntimeError(f"OpenCL no longer shows the device {device.key}")
        self.handle = devices.by_key()[device.key]
        self.device = device
        card = card_of(device.key) if devices.is_nvidia(self.handle) else None
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        self.queue = cl.CommandQueue(_context(device.key), self.handle, profiling)
        if card:
            card.context_created()
        self._flush_buffer: OpenCLBuffer | None = None

    def reserve(self, shape: tuple[int, ...], dtype: np.dtype) -> OpenCLBuffer:
        return OpenCLBuffer(shape, dtype, self.queue)

    def load(
        self,
        kernel: Kernel,
        folder: Path,
        candidate: Candidate,
        artifact: Path | None,
        buffers: Mapping[str, Buffer],
    ) -> Program:
        if artifact is None:
            raise ValueError("an OpenCL candidate needs an artifact")
        launch = checked_launch(candidate)
        program = cl._cl._Program(self.queue.context, [self.handle], [artifact.read_bytes()])
        # NVIDIA's binary is PTX, so its options for machine code take effect only now.
        given = candidate.compiler_options or kernel.compiler_options
        options = [option for option in given if option.startswith("-cl-nv-")]
        kind = program.get_build_info(self.handle, cl.program_build_info.BINARY_TYPE)
        if devices.is_pocl(self.handle) and kind == cl.program_binary_type.COMPILED_OBJECT:
            program = cl._cl._Program.link(self.queue.context, [program], b"", [self.handle])
        else:
            program._build(options=" ".join(options).encode(), devices=[self.handle])
        function = cl.Kernel(program, kernel.entry)
        self._fit(function, launch)
        _bind(function, kernel, candidate, launch, cast("Mapping[str, OpenCLBuffer]", buffers))
        return OpenCLProgram(self.queue, function, launch)

    def flush_caches(self) -> None:
        if self._flush_buffer is None:
            least = 0 if self.device.kind == "cpu" else _LEAST_FLUSH_BYTES
            size = max(2 * self.handle.global_mem_cache_size, least)
            words = min(size, self.handle.max_mem_alloc_size) // 4
            self._flush_buffer = self.reserve((max(words, 1),), np.dtype(np.uint32))
        # Not zeros, which a driver may write with stores that pass the cache by.
        pattern = np.uint32(0x01020304)
        cl.enqueue_fill_buffer(self.queue, self._flush_buffer.memory, pattern, 0, self._flush_buffer.size)
        self.queue.finish()

    def _fit(self, function: Any, launch: Launch) -> None:
        handle, info = self.handle, cl.kernel_work_group_info
        for axis, size, limit in zip("xyz", launch.block, handle.max_work_item_sizes, strict=False):
            check_limit(f"work-items in {axis}", size, limit)
        size = math.prod(launch.block)
        check_limit("work-items per work-group", size, handle.max_work_group_size)
        # NVIDIA's driver answers 256 for kernels that run with more, and itself refuses those that cannot.
        if not devices.is_nvidia(handle):
            limit = function.get_work_group_info(info.WORK_GROUP_SIZE, handle)
            check_limit("work-items per work-group", size, limit, "this kernel")
        required = tuple(function.get_work_group_info(info.COMPILE_WORK_GROUP_SIZE, handle))
        if any(required) and required != launch.block:
            refuse(f"block is {list(launch.block)}, and reqd_work_group_size is {list(required)}")
        local_bytes = function.get_work_group_info(info.LOCAL_MEM_SIZE, handle) + launch.shared_bytes
        check_limit("bytes of local memory", local_bytes, handle.local_mem_size)


class OpenCLProgram(Program):
    def __init__(self, queue: Any, function: Any, launch: Launch) -> None:
        self._queue, self._function = queue, function
        self._block = launch.block
        self._items = tuple(groups * size for groups, size in zip(launch.grid, launch.block, strict=True))

    def launch(self, count: int) -> float:
        """Each launch has its own event, so the gaps in which Python queues the next are not timed."""
        nanoseconds = 0
        for done in range(0, count, _QUEUED_LAUNCHES):
            with _blaming_the_kernel(Outcome.LAUNCH_FAILED):
                events = [
                    cl.enqueue_nd_range_kernel(self._queue, self._function, self._items, self._block)
                    for _ in range(min(count - done, _QUEUED_LAUNCHES))
                ]
            with _blaming_the_kernel(Outcome.CRASHED):
                cl.wait_for_events(events)
                nanoseconds += sum(event.profile.end - event.profile.start for event in events)
        return max(nanoseconds / 1e6 / count, SHORTEST_MILLISECONDS)


def _bind(
    function: Any, kernel: Kernel, candidate: Candidate, launch: Launch, arrays: Mapping[str, OpenCLBuffer]
) -> None:
    values = [
        (f"argument {argument.name} as {type_name(argument)}", scalar_of(argument, candidate).tobytes())
        if argument.shape is None
        else (f"argument {argument.name} as an array", arrays[argument.name].memory)
        for argument in kernel.arguments
    ]
    # Where shared_bytes depends on the parameters it can be 0, but a __local argument cannot be empty.
    declared = launch.shared_bytes > 0
    if declared or (function.num_args == len(values) + 1 and _takes_local(function, len(values))):
        values.append(("shared_bytes as a last __local argument", cl.LocalMemory(launch.shared_bytes or 1)))
    if function.num_args != len(values):
        including = ", with shared_bytes" if declared else ""
        refuse(
            f"the kernel takes {function.num_args} arguments, and the problem passes {len(values)}{including}"
        )
    for index, (description, value) in enumerate(values):
        try:
            function.set_arg(index, value)
        except cl.LogicError as error:
            refuse(f"the kernel does not take {description}: {error}")


def _takes_local(function: Any, index: int) -> bool:
    """Only a __local argument accepts an odd size with no value."""
    try:
        function.set_arg(index, cl.LocalMemory(3))
    except cl.LogicError:
        return False
    return True


def _as_bytes(array: np.ndarray) -> np.ndarray:
    """bfloat16 arrays do not offer the buffer protocol."""
    return array.reshape(-1).view(np.uint8)

"""Loads a built C kernel into this process and launches it."""

from __future__ import annotations

import ctypes
import math
import os
import sys
import time
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import cast

import numpy as np

from ...protocol.jobs import Candidate, Kernel
from ...protocol.results import Outcome
from ..base import Buffer, KernelFailure, Program
from ..support.cpu_runtime import CpuRuntime, HostBuffer
from ..support.dtypes import scalar_of
from .source import DRIVER_SYMBOL, SCALAR_TYPES
from .state import static_memory

_pointer = ctypes.c_void_p
_libc = ctypes.CDLL(None)
_libc.dlopen.argtypes, _libc.dlopen.restype = (ctypes.c_char_p, ctypes.c_int), _pointer
_libc.dlsym.argtypes, _libc.dlsym.restype = (_pointer, ctypes.c_char_p), _pointer
_libc.dladdr.argtypes = _pointer, _pointer
_libc.dlclose.argtypes = (_pointer,)
_libc.dlerror.restype = ctypes.c_char_p
_libm = ctypes.CDLL("libm.so.6") if sys.platform == "linux" else _libc

_Driver = ctypes.CFUNCTYPE(ctypes.c_double, _pointer, ctypes.c_long, _pointer, ctypes.c_int)
_CLOCK = ctypes.cast(_libc.clock_gettime, _pointer)


class CProgram(Program):
    def __init__(
        self, artifact: Path, values: list[np.ndarray | HostBuffer], returns_time: bool = False
    ) -> None:
        self._artifact = artifact
        self._returns_time = returns_time
        self._values = values
        addresses = [each.address if isinstance(each, HostBuffer) else each.ctypes.data for each in values]
        self._addresses = (_pointer * len(values))(*addresses)
        # A library built with -ffast-math flushes denormals for the whole thread as soon as it is loaded.
        self._float_environment = ctypes.create_string_buffer(256)
        _libm.fegetenv(self._float_environment)
        self._threads_before = _thread_count()
        self._handle = _libc.dlopen(os.fsencode(artifact), os.RTLD_NOW | os.RTLD_LOCAL)
        if not self._handle:
            raise OSError(f"cannot load the kernel on this host: {os.fsdecode(_libc.dlerror())}")
        _libm.fesetenv(self._float_environment)
        self._uses_openmp = _pin_openmp(self._handle)
        driver = _libc.dlsym(self._handle, DRIVER_SYMBOL.encode())
        if not driver:
            raise OSError("the artifact was not built by the c back end")
        self._driver = _Driver(driver)

    def launch(self, count: int) -> float:
        nanoseconds = self._driver(self._addresses, count, _CLOCK, time.CLOCK_MONOTONIC)
        _libm.fesetenv(self._float_environment)
        if self._returns_time and not 0 < nanoseconds < math.inf:
            reason = f"the kernel returned {nanoseconds / 1e6 / count:g} as its time in milliseconds"
            raise KernelFailure(Outcome.LAUNCH_FAILED, reason)
        return nanoseconds / 1e6 / count

    def state(self) -> bytes | None:
        memory = self._static_memory
        return None if memory is None else b"".join(ctypes.string_at(*each) for each in memory)

    @cached_property
    def _static_memory(self) -> list[tuple[int, int]] | None:
        return static_memory(self._artifact.read_bytes(), self._handle)

    def close(self) -> None:
        # Threads of the kernel's own would crash if their code were unloaded.
        if self._uses_openmp or _thread_count() <= self._threads_before:
            _libc.dlclose(self._handle)


class CRuntime(CpuRuntime):
    def load(
        self,
        kernel: Kernel,
        folder: Path,
        candidate: Candidate,
        artifact: Path | None,
        buffers: Mapping[str, Buffer],
    ) -> Program:
        if artifact is None:
            raise ValueError("a C candidate needs an artifact")
        values: list[np.ndarray | HostBuffer] = [
            np.array(
                scalar_of(each, candidate), None if each.c_type or each.type in SCALAR_TYPES else np.float32
            )
            if each.shape is None
            else cast(HostBuffer, buffers[each.name])
            for each in kernel.arguments
        ]
        return CProgram(artifact, values, kernel.returns_time)


def _pin_openmp(handle: int) -> bool:
    """OpenMP's idle threads outlive the kernel, so their runtime has to stay loaded."""
    symbol = _libc.dlsym(handle, b"omp_get_max_threads")
    found = (ctypes.c_char_p * 4)()  # A Dl_info, which starts with the library's path.
    if not (symbol and _libc.dladdr(symbol, found)):
        return False
    _libc.dlopen(found[0], os.RTLD_NOW | os.RTLD_NODELETE)
    return True


def _thread_count() -> int:
    try:
        return os.stat("/proc/self/task").st_nlink
    except OSError:
        return 0

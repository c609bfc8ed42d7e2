"""Runs the user's function on a CUDA device, in the primary context that torch, CuPy and Numba share."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np
from cuda.bindings import driver

from ...protocol.jobs import Candidate, Kernel
from ..base import Buffer, Program
from ..cuda.driver import call
from ..cuda.runtime import CudaRuntime
from ..support.cpu_runtime import HostBuffer
from ..support.gpu_runtime import MARGIN_BYTES, DeviceBuffer
from .cuda_streams import CudaStreams
from .gpu_timing import GatedProgram
from .runtime import PythonProgram, array_library
from .tensors import TorchBuffer, fitting, select_for_torch


class _CupyBuffer(DeviceBuffer):
    def __init__(self, array: np.ndarray, ordinal: int) -> None:
        super().__init__(array.shape, array.dtype)
        self._cupy = array_library("cupy")
        self._cupy.cuda.Device(ordinal).use()
        self._bytes = self._cupy.empty(self.size + 2 * MARGIN_BYTES, np.uint8)
        self._add_guards(array.dtype, self.size, MARGIN_BYTES, MARGIN_BYTES)
        self.write(array)

    def argument(self) -> Any:
        return self._part(0, self.size).view(self._dtype).reshape(self._shape)

    def put(self, offset: int, content: np.ndarray) -> None:
        self._part(offset, content.nbytes).set(content.reshape(-1).view(np.uint8))
        call(driver.cuCtxSynchronize)

    def get(self, offset: int, content: np.ndarray) -> np.ndarray:
        self._part(offset, content.nbytes).get(out=content.reshape(-1).view(np.uint8))
        return content

    def free(self) -> None:
        del self._bytes
        self._cupy.get_default_memory_pool().free_all_blocks()

    def _part(self, offset: int, size: int) -> Any:
        return self._bytes[MARGIN_BYTES + offset :][:size]


class _NumpyBuffer(HostBuffer):
    """Stays on the host, for a function whose copies are part of what is tuned."""

    def argument(self) -> Any:
        return self.array.view()


class PythonGpuRuntime(CudaRuntime):
    compiles_on_first_launch = True

    def allocate(self, array: np.ndarray, kernel: Kernel) -> Buffer:
        if kernel.arrays == "numpy":
            return _NumpyBuffer(array)
        with fitting(array):
            if kernel.arrays == "cupy":
                return _CupyBuffer(array, int(self.handle))
            return TorchBuffer(array, select_for_torch(int(self.handle)))

    def load(
        self,
        kernel: Kernel,
        folder: Path,
        candidate: Candidate,
        artifact: Path | None,
        buffers: Mapping[str, Buffer],
    ) -> Program:
        self.enter()
        arrays = cast("Mapping[str, TorchBuffer | _CupyBuffer | _NumpyBuffer]", buffers)
        calls = PythonProgram(kernel, folder, candidate, lambda name: arrays[name].argument(), buffers)
        return GpuTimed(calls, self.start, self.end, kernel.arrays)


class GpuTimed(GatedProgram):
    """In the current CUDA context. `arrays` names the library whose arrays the calls take, if any."""

    def __init__(self, calls: Program, start: Any, end: Any, arrays: str = "") -> None:
        super().__init__(calls, CudaStreams(start, end, arrays), times_the_host=arrays == "numpy")

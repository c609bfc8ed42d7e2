"""Launches the kernels that a builder compiled, on an NVIDIA card."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from ...protocol.jobs import Candidate, Kernel
from ..base import Buffer, Program
from ..python.gpu import PythonGpuRuntime
from .artifact import Prebuilt


class TritonGpuRuntime(PythonGpuRuntime):
    def allocate(self, array: np.ndarray, kernel: Kernel) -> Buffer:
        return super().allocate(array, replace(kernel, arrays="torch"))

    def load(
        self,
        kernel: Kernel,
        folder: Path,
        candidate: Candidate,
        artifact: Path | None,
        buffers: Mapping[str, Buffer],
    ) -> Program:
        assert artifact
        return Prebuilt(
            super().load(replace(kernel, arrays="torch"), folder, candidate, None, buffers), artifact
        )

"""AMD cards, through torch's ROCm build and Triton's own driver. torch calls them `cuda` too."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any, cast

import numpy as np

from ...protocol.devices import Device
from ...protocol.jobs import Candidate, Kernel
from ..base import Buffer, Program, Runtime
from ..python.gpu_timing import GatedProgram, Streams
from ..python.runtime import PythonProgram, array_library
from ..python.tensors import TorchBuffer, fitting, select_for_torch
from .artifact import Prebuilt

_CALIBRATION_CYCLES = 1_000_000
_FLUSHED_BYTES = 512 * 1024**2
"""Twice the Infinity Cache of an MI300X, whose size torch does not tell."""


def visible_devices() -> list[Device]:
    """In torch's order, and under the keys that the opencl and command back ends give them."""
    cuda = array_library("torch").cuda
    devices: dict[str, Device] = {}
    for ordinal in range(cuda.device_count()):
        card = cuda.get_device_properties(ordinal)
        limits = array_library("triton").runtime.driver.active.utils.get_device_properties(ordinal)
        slot = f"pci-{card.pci_bus_id:02x}:{card.pci_device_id:02x}.0"
        key = next(key for number in count() if (key := f"{slot}-{number}") not in devices)
        architecture = card.gcnArchName.partition(":")[0]
        properties = {
            "vendor": "amd",
            "architecture": architecture,
            "memory_bytes": card.total_memory,
            "multiprocessors": card.multi_processor_count,
            "max_shared_bytes": limits["max_shared_mem"],
        }
        devices[key] = Device(key, "gpu", card.name or architecture, {"triton": None}, properties)
    return list(devices.values())


class RocmStreams(Streams):
    """torch's current stream. It captures no graphs, so a batch is queued behind the gate every time."""

    def __init__(self, ordinal: int) -> None:
        self._cuda, self._ordinal = array_library("torch").cuda, ordinal
        self.synchronize()
        self._start, self._end = (self._cuda.Event(enable_timing=True) for _ in range(2))
        # Which clock `_sleep` counts depends on the card. The first round loads its kernel.
        for _ in range(2):
            self._start.record()
            self._cuda._sleep(_CALIBRATION_CYCLES)
            self._end.record()
            self._cycles_per_ms = _CALIBRATION_CYCLES / self.elapsed_ms()

    def start(self, gate_ms: float) -> None:
        if gate_ms:
            self._cuda._sleep(int(gate_ms * self._cycles_per_ms))
        self._start.record()

    def stop(self) -> bool:
        self._end.record()
        return not self._start.query()

    def elapsed_ms(self) -> float:
        self._end.synchronize()
        return self._start.elapsed_time(self._end)

    def synchronize(self) -> None:
        self._cuda.set_device(self._ordinal)
        self._cuda.synchronize()


class RocmRuntime(Runtime):
    compiles_on_first_launch = True
    shortest_sample_ms = 1.0

    def __init__(self, device: Device) -> None:
        self._ordinal = [each.key for each in visible_devices()].index(device.key)
        self._streams = RocmStreams(self._ordinal)
        self._flushed: Any = None

    def allocate(self, array: np.ndarray, kernel: Kernel) -> Buffer:
        with fitting(array):
            return TorchBuffer(array, select_for_torch(self._ordinal))

    def load(
        self,
        kernel: Kernel,
        folder: Path,
        candidate: Candidate,
        artifact: Path | None,
        buffers: Mapping[str, Buffer],
    ) -> Program:
        assert artifact
        tensors = cast("Mapping[str, TorchBuffer]", buffers)
        calls = PythonProgram(kernel, folder, candidate, lambda name: tensors[name].argument(), buffers)
        return Prebuilt(GatedProgram(calls, self._streams), artifact)

    def flush_caches(self) -> None:
        if self._flushed is None:
            torch, device = array_library("torch"), select_for_torch(self._ordinal)
            self._flushed = torch.empty(_FLUSHED_BYTES, dtype=torch.uint8, device=device)
        self._flushed.zero_()

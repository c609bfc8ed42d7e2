"""Any OpenCL device, through pyopencl."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ...protocol.devices import Device, Inventory, Toolchain
from ...protocol.jobs import Build, Probe
from ...protocol.results import Roofs
from ..base import Backend, Binary, Runtime
from ..support import includes


class OpenCLBackend(Backend):
    def discover(self) -> Inventory:
        try:
            from . import devices
        except ImportError:
            return Inventory(missing={"opencl": "To use OpenCL, install ridgetune-agent[opencl]."})

        handles = devices.by_key()
        if not handles:
            advice = "No OpenCL device was found. Install your card's OpenCL driver, or PoCL for the CPU."
            return Inventory(missing={"opencl": advice})
        versions = {devices.family(handle): handle.driver_version[:200] for handle in handles.values()}
        return Inventory(
            [devices.describe(key, handle) for key, handle in handles.items()],
            [Toolchain("opencl", family, version) for family, version in versions.items()],
        )

    def build(self, job: Build, folder: Path) -> Binary:
        from . import compiler

        return replace(compiler.build(job, folder), host_files=includes.by_scanning(job, folder))

    def warm_up(self, device: str) -> None:
        from .runtime import load_linker

        load_linker(device)

    def open(self, device: Device) -> Runtime:
        from .runtime import OpenCLRuntime

        return OpenCLRuntime(device)

    def probe(self, job: Probe, device: Device, progress: Callable[[float], None]) -> list[Roofs]:
        from .probe import probe

        return probe(job, device, progress)


backend = OpenCLBackend()

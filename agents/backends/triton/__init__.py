"""A Python function that launches Triton kernels. Builders compile them ahead, so no GPU waits for that."""

from __future__ import annotations

import os
import re
from importlib.util import find_spec
from pathlib import Path

from msgspec.structs import replace

from ...host.cpu import cpu_device
from ...protocol.devices import Device, Inventory, Toolchain
from ...protocol.jobs import Build
from ..base import Backend, Binary, Runtime
from ..cuda.devices import gpus_for
from . import targets

INTERPRETER = "Triton interpreter"
_OLDEST = (3, 6)


class TritonBackend(Backend):
    def discover(self) -> Inventory:
        """Except under ROCm it imports neither library, which would take seconds."""
        if not ((triton := find_spec("triton")) and triton.origin and find_spec("torch")):
            return Inventory(missing={"triton": "To use Triton, install torch and triton."})
        version = re.findall(r"__version__ = .([\w.]+)", Path(triton.origin).read_text())[0]
        if tuple(map(int, version.split(".")[:2])) < _OLDEST:
            return Inventory(missing={"triton": f"Triton {version} is too old; install 3.6 or newer."})
        # Only the version that compiled a kernel can launch it.
        family = f"Triton {version}"
        toolchains = [Toolchain("triton", family, family)]
        if os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "yes"):
            cpu = cpu_device("triton", targets.imitated(family))
            model = f"{INTERPRETER} on {cpu.model}"[:200]
            return Inventory([replace(cpu, key="triton-interpreter", model=model)], toolchains)
        gpus = _amd_gpus() if _torch_is_for_rocm() else gpus_for("triton")
        devices = [replace(each, backends={"triton": targets.of_gpu(family, each)}) for each in gpus.devices]
        advice = "With no GPU it only builds. TRITON_INTERPRET=1 lets it run kernels in the interpreter."
        return Inventory(devices, toolchains, {} if devices else gpus.missing or {"triton": advice})

    def build(self, job: Build, folder: Path) -> Binary:
        # Triton reads it on import. A child that builds never runs a kernel.
        os.environ["TRITON_INTERPRET"] = "0"
        from .compiler import build

        return build(job, folder)

    def open(self, device: Device) -> Runtime:
        if device.properties.get("vendor") == "amd":
            from .rocm import RocmRuntime

            return RocmRuntime(device)
        if device.kind == "gpu":
            from .gpu import TritonGpuRuntime

            return TritonGpuRuntime(device)
        from .interpreter import InterpreterRuntime

        return InterpreterRuntime()


def _torch_is_for_rocm() -> bool:
    torch = find_spec("torch")
    assert torch and torch.origin
    return bool(re.search(r"^hip\b.*= ['\"]", Path(torch.origin).with_name("version.py").read_text(), re.M))


def _amd_gpus() -> Inventory:
    from .rocm import visible_devices

    return Inventory(visible_devices())


backend = TritonBackend()

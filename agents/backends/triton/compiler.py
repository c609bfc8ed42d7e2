"""Compiles a configuration's kernels with no GPU.

The user's function is called on tensors that have no data, under a driver that only names the target. Triton
then specialises each kernel just as it will for the real launch.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import msgspec
import torch
import triton
from msgspec.structs import replace
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from ...facts import cubin as cubins
from ...facts import tensor as tensor_cores
from ...protocol.devices import Figures
from ...protocol.jobs import Build, Candidate
from ...protocol.results import Outcome
from ..base import Binary, KernelFailure
from ..python.runtime import PythonProgram
from ..support.buffers import span_of
from . import targets
from .artifact import Artifact, compiling_with, key_of

_LAUNCHED_FROM = (".json", ".cubin", ".hsaco")
_run = JITFunction.run
_OUR_MODULES = frozenset(sys.modules)


def build(job: Build, folder: Path) -> Binary:
    target, most_shared = targets.parse(job.target)
    call = job.call or Candidate(job.config)
    arrays = {each.name: each for each in job.kernel.arguments}

    passed = replace(job.kernel, arguments=tuple(each for each in job.kernel.arguments if not each.returned))

    def tensor(name: str) -> Any:
        array = arrays[name]
        shape = (span_of(array.shape, array.strides),) if array.shape and array.strides else array.shape
        return torch.empty(shape or call.shapes[name], dtype=getattr(torch, array.type), device="meta")

    with _compiling_only(GPUTarget(*target), job.target.name, most_shared) as launched:
        try:
            PythonProgram(passed, folder, call, tensor).launch(1)
        except KernelFailure as failure:
            on_data = "meta" in failure.reason.lower() or "cuda" in failure.reason.lower()
            advice = ". A builder's tensors have no data and no GPU; the python back end's do" * on_data
            raise KernelFailure(Outcome.BUILD_FAILED, failure.reason + advice, failure.log) from None
    if not launched:
        raise KernelFailure(Outcome.BUILD_FAILED, f"{job.kernel.entry} launches no Triton kernel")
    largest = max(launched, key=lambda kernel: kernel.metadata.shared)
    if (shared := largest.metadata.shared) > most_shared:
        reason = f"{largest.name} needs {shared:,} bytes of shared memory, and the device has {most_shared:,}"
        raise KernelFailure(Outcome.BUILD_FAILED, reason)
    if job.listings:
        return Binary(msgspec.json.encode(_listings(largest)), host_files=_imported_files())
    artifact = Artifact(dict(kernel.for_runner for kernel in launched), job.config)
    return Binary(msgspec.msgpack.encode(artifact), figures=_facts(largest), host_files=_imported_files())


def _imported_files() -> tuple[str, ...]:
    """A kernel, or the code that launches it, may come from a package on the host."""
    modules = [each for name, each in list(sys.modules.items()) if name not in _OUR_MODULES]
    # From the dictionary, because lazy modules import things when asked for an attribute.
    files = (getattr(each, "__dict__", {}).get("__file__") for each in (torch, triton, *modules))
    return tuple(each for each in files if isinstance(each, str))


def _facts(kernel: Any) -> Figures:
    threads = kernel.metadata.num_warps * kernel.metadata.target.warp_size
    found: Figures = {"shared_bytes": kernel.metadata.shared, "threads_per_block": threads}
    if "ptx" in kernel.asm:
        return found | cubins.facts(kernel.kernel, kernel.asm["ptx"], kernel.name)
    return found | tensor_cores.facts(kernel.asm["amdgcn"])


def _listings(kernel: Any) -> dict[str, str]:
    if "ptx" in kernel.asm:
        return cubins.listings(kernel.kernel, kernel.asm["ptx"], kernel.name)
    return {"assembly": kernel.asm["amdgcn"]}


@contextmanager
def _compiling_only(target: Any, device: str, most_shared: int) -> Iterator[list[Any]]:
    """Gives the list of the kernels that would have been launched."""
    launched: list[Any] = []

    def run(function: Any, *arguments: Any, **options: Any) -> Any:
        launched.append(kernel := _run(function, *arguments, **{**options, "warmup": True}))
        return kernel

    def no_benchmarks() -> None:
        raise RuntimeError("it launches a kernel under triton.autotune; launch the plain kernel, `kernel.fn`")

    driver = SimpleNamespace(
        get_current_target=lambda: target,
        get_current_device=lambda: device,  # Triton keeps each device's kernels apart.
        get_current_stream=lambda _: 0,
        get_active_torch_device=lambda: torch.device("meta"),
        get_benchmarker=no_benchmarks,
        utils=SimpleNamespace(get_device_properties=lambda _: {"max_shared_mem": most_shared}),
    )
    triton.runtime.driver.set_active(driver)
    # The working directory is emptied after each job, and the agent has a cache of its own.
    cache = patch.dict(os.environ, TRITON_CACHE_DIR=os.path.abspath("triton"))
    with cache, patch.object(JITFunction, "run", run), compiling_with(_compile_and_keep):
        yield launched


def _compile_and_keep(source: Any, target: Any = None, options: Any = None, **more: Any) -> Any:
    kernel = triton.compile(source, target=target, options=options, **more)
    files = {name: path for name, path in kernel.metadata_group.items() if name.endswith(_LAUNCHED_FROM)}
    kernel.for_runner = key_of(source, options), {name: Path(files[name]).read_bytes() for name in files}
    return kernel

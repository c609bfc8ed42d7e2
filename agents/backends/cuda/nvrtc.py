"""Builds a cubin with NVRTC, which needs neither a GPU nor its driver."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import msgspec
from cuda.bindings import nvrtc

from ...facts import cubin as cubins
from ...protocol.devices import Figures
from ...protocol.jobs import Build
from ...protocol.results import Outcome
from ..base import Binary, KernelFailure
from ..support.compiler import define_lines, first_error, joined_sources, working_in
from ..support.macro_scope import build_with_scoped_macros
from .devices import INSTALL
from .headers import STANDARD_HEADERS, absent_header, header_folders, implicit_headers
from .options import for_nvrtc

_KERNEL_AT_FAULT = {
    nvrtc.nvrtcResult.NVRTC_ERROR_COMPILATION,
    nvrtc.nvrtcResult.NVRTC_ERROR_INVALID_OPTION,
    nvrtc.nvrtcResult.NVRTC_ERROR_NAME_EXPRESSION_NOT_VALID,
    # A bug in the compiler, but one that this candidate would meet on every host.
    nvrtc.nvrtcResult.NVRTC_ERROR_INTERNAL_ERROR,
}
_HOST_CODE = re.compile(
    r'device-side kernel launch|"cuda[A-Z]\w+" is undefined|"main" cannot'
    r'|source file "([a-z]*stream|iomanip|vector|string|map|chrono|random|ctime|(sys/)?time\.h|unistd\.h)"'
)


class Artifact(msgspec.Struct, frozen=True):
    """A cubin with its symbols' lowered names, which only the compiler knows."""

    entry: str
    constants: dict[str, str]
    cubin: bytes


def version() -> tuple[int, int]:
    major, minor = _call(nvrtc.nvrtcVersion)
    return major, minor


def build(job: Build, folder: Path) -> Binary:
    return build_with_scoped_macros(job, folder, _build_as_nvcc_would)


def _build_as_nvcc_would(job: Build, folder: Path) -> Binary:
    """Adds what nvcc provides unasked, once a failure shows that the source counts on it."""
    implicit: set[str] = set()
    options: list[str] = []
    while True:
        try:
            return _build(job, folder, implicit, options)
        except KernelFailure as failure:
            if missed := implicit_headers(failure.log) - implicit:
                implicit |= missed
            elif "-default-device" in failure.log and not options:  # A function with no __device__.
                options = ["-default-device"]
            else:
                raise


def _build(job: Build, folder: Path, implicit: Collection[str], more_options: list[str]) -> Binary:
    kernel = job.kernel
    constants = [argument.name for argument in kernel.arguments if argument.memory == "constant"]
    # A name that is mangled already is no C++ expression.
    entries = [] if kernel.entry.startswith("_Z") else [kernel.entry]
    expressions = [*entries, *(f"&{name}" for name in constants)]
    options = _options(job) + more_options
    program = _create(job, folder, implicit)
    try:
        for expression in expressions:
            _call(nvrtc.nvrtcAddNameExpression, program, expression.encode())
        with working_in(folder):
            (status,) = nvrtc.nvrtcCompileProgram(program, len(options), list(map(os.fsencode, options)))
        log = _fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog, program)
        text = log.rstrip(b"\0").decode(errors="replace")
        if header := absent_header(text):
            raise RuntimeError(f"this host lacks CUDA's header {header}: {INSTALL}")
        if status in _KERNEL_AT_FAULT:
            raise KernelFailure(Outcome.BUILD_FAILED, _reason(text), text)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise RuntimeError(f"nvrtcCompileProgram returned {status.name}: {text}")
        cubin = _fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN, program)
        if not cubin:
            reason = "compiler_options ask for no machine code: remove -dlto or -optix-ir"
            raise KernelFailure(Outcome.BUILD_FAILED, reason, text)
        ptx = _fetch(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX, program).decode(errors="replace")
        lowered = {e: _call(nvrtc.nvrtcGetLoweredName, program, e.encode()).decode() for e in expressions}
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    entry = lowered.get(kernel.entry, kernel.entry)
    if f".text.{entry}\0".encode() not in cubin:
        names = re.findall(r"Compiling entry function '([^']+)'", text)
        reason = f"{kernel.source} has no kernel named {kernel.entry}; it has: {', '.join(names) or 'none'}"
        raise KernelFailure(Outcome.BUILD_FAILED, reason, text)
    if job.listings:
        return Binary(msgspec.json.encode(cubins.listings(cubin, ptx, entry)))
    artifact = Artifact(entry, {name: lowered[f"&{name}"] for name in constants}, cubin)
    return Binary(
        msgspec.msgpack.encode(artifact), text, _figures(text, entry) | cubins.facts(cubin, ptx, entry)
    )


def _create(job: Build, folder: Path, implicit: Collection[str]) -> Any:
    own = {Path(name).name for name in job.kernel.files}
    headers = {name.encode(): text.encode() for name, text in STANDARD_HEADERS.items() if name not in own}
    # Parameters are #define lines, because -D would also rewrite NVRTC's built-in header.
    opening = "".join(STANDARD_HEADERS[name] for name in sorted(implicit)) + define_lines(job.config)
    source, name = opening.encode() + joined_sources(job.kernel, folder), job.kernel.source.encode()
    return _call(nvrtc.nvrtcCreateProgram, source, name, len(headers), list(headers.values()), list(headers))


def _options(job: Build) -> list[str]:
    target = job.target.name
    if target.removeprefix("sm_").rstrip("af") not in map(str, _call(nvrtc.nvrtcGetSupportedArchs)):
        raise RuntimeError("NVRTC {}.{} on this host cannot build for {}".format(*version(), target))
    chosen = for_nvrtc(job.kernel.compiler_options, target)
    # An explicit architecture, such as sm_90a for wgmma, replaces the device's own.
    explicit = re.search(r"(?:^| )(?:-arch|--gpu-architecture)[= ](\w+)", " ".join(chosen))
    if explicit and not _runs_on(explicit[1], target):
        reason = f"compiler_options ask for {explicit[1]}, which is no machine code for this {target} device"
        raise KernelFailure(Outcome.BUILD_FAILED, reason)
    return [
        *([] if explicit else [f"--gpu-architecture={target}"]),
        "--ptxas-options=-v",
        # The cache would start the driver in a builder, and a hit would skip ptxas and its report.
        *(["--no-cache"] if version() >= (12, 9) else []),
        "-I.",
        *(f"-I{Path(each).parent}" for each in job.kernel.sources),
        *chosen,
        *(f"-I{path}" for path in header_folders(version()[0])),
    ]


def _runs_on(architecture: str, target: str) -> bool:
    """A cubin also runs on later minor versions, unless its architecture ends in `a`."""
    wanted = re.fullmatch(r"sm_(\d+)([af]?)", architecture)
    if wanted is None:
        return False
    built, device = int(wanted[1]), int(target.removeprefix("sm_").rstrip("af"))
    return built == device or (built // 10 == device // 10 and built < device and wanted[2] != "a")


def _reason(log: str) -> str:
    # NVRTC looks names up in a file of its own, which means nothing to the user.
    reason = first_error(re.sub(r"__nv_name_map\(\d+\)", "entry or constant argument", log))
    if _HOST_CODE.search(reason):
        reason += ". NVRTC compiles device code only: put host code inside #ifndef __CUDACC_RTC__"
    return reason


def _figures(log: str, entry: str) -> Figures:
    """Read ptxas's report, which has one section for each kernel in the source."""
    section = log.partition(f"Compiling entry function '{entry}'")[2].partition("Compiling entry")[0]
    registers = re.search(r"Used (\d+) registers.*", section)
    if registers is None:
        return {}
    spills = re.search(r"(\d+) bytes spill stores", section)
    shared = re.search(r"(\d+) bytes smem", registers[0])
    return {
        "registers": int(registers[1]),
        "spill_bytes": int(spills[1]) if spills else 0,
        "shared_bytes": int(shared[1]) if shared else 0,
    }


def _call(function: Callable[..., tuple[Any, ...]], *arguments: Any) -> Any:
    status, *results = function(*arguments)
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise RuntimeError(f"{function.__name__} returned {status.name}")
    return results[0] if len(results) == 1 else results


def _fetch(get_size: Callable[..., Any], get_content: Callable[..., Any], program: Any) -> bytes:
    content = bytearray(_call(get_size, program))
    if content:
        _call(get_content, program, content)
    return bytes(content)

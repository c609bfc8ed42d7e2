"""Builds an OpenCL program's binary, with the driver of a device like the target."""

from __future__ import annotations

import hashlib
import re
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

import pyopencl as cl

from ...protocol.jobs import Build, Value
from ...protocol.results import Outcome
from ..base import Binary, KernelFailure
from ..support.compiler import define_lines, first_error, joined_sources, read_source, working_in
from ..support.includes import by_scanning
from ..support.macro_scope import build_with_scoped_macros
from . import devices

_KERNEL_AT_FAULT = (cl.status_code.BUILD_PROGRAM_FAILURE, cl.status_code.INVALID_BUILD_OPTIONS)
_LINKER_OPTION = re.compile(r"-cl-(?!std=)")


def build(job: Build, folder: Path) -> Binary:
    return build_with_scoped_macros(job, folder, _build)


def _build(job: Build, folder: Path) -> Binary:
    kernel = job.kernel
    context = _context(job.target.family)
    (handle,) = context.devices
    source = _source(job, folder)
    includes = dict.fromkeys([".", *(str(PurePosixPath(each).parent) for each in kernel.all_sources)])
    options = [*(f"-I{_quoted(path)}" for path in includes), *kernel.compiler_options]
    # PoCL makes machine code for a linked binary, and again for the work-group's size at the first launch.
    # The first is most of a build and is never run. Its linker takes none of the -cl- options.
    if job.unlinked and devices.is_pocl(handle) and not any(map(_LINKER_OPTION.search, options)):
        program = cl._cl._Program(context, source)
        # A plain build then gives the reason, with the linker's log.
        with working_in(folder), suppress(cl.Error):
            program.compile(" ".join(options).encode(), [handle], [])
            return _binary(job, program, cl._cl._Program.link(context, [program], b"", [handle]), handle)

    # The thin class: pyopencl.Program adds a cache that nothing caps, and loses the log of a failed build.
    program = cl._cl._Program(context, source)
    try:
        with working_in(folder):
            program._build(options=" ".join(options).encode(), devices=[handle])
    except cl.Error as error:
        if error.code not in _KERNEL_AT_FAULT:
            raise
        log = _log(program, handle)
        bad_options = error.code == cl.status_code.INVALID_BUILD_OPTIONS
        reason = (
            f"the compiler refused compiler_options: {first_error(log)}" if bad_options else first_error(log)
        )
        raise KernelFailure(Outcome.BUILD_FAILED, reason, log) from error
    return _binary(job, program, program, handle)


def _binary(job: Build, program: Any, linked: Any, handle: Any) -> Binary:
    kernel, log = job.kernel, _log(program, handle)
    names = [name for name in linked.get_info(cl.program_info.KERNEL_NAMES).split(";") if name]
    if kernel.entry not in names:
        reason = f"{kernel.source} has no kernel named {kernel.entry}; it has: {', '.join(names) or 'none'}"
        raise KernelFailure(Outcome.BUILD_FAILED, reason, log)
    local_bytes = cl.Kernel(linked, kernel.entry).get_work_group_info(
        cl.kernel_work_group_info.LOCAL_MEM_SIZE, handle
    )
    (content,) = program.get_info(cl.program_info.BINARIES)
    return Binary(bytes(content), log, {"shared_bytes": local_bytes})


@cache
def _context(family: str) -> Any:
    for handle in devices.by_key().values():
        if devices.family(handle) == family:
            return cl.Context([handle])
    raise RuntimeError(f"this host has no OpenCL device and driver of the family {family}")


def _source(job: Build, folder: Path) -> str:
    # Some drivers cache by the source's text alone, and would miss a change in a header.
    hosts = [each for each in map(Path, by_scanning(job, folder)) if not each.is_relative_to(folder)]
    texts = sorted(each.read_bytes() for each in hosts if each.is_file())
    files = hashlib.sha256(repr([*sorted(job.kernel.files.items()), *texts]).encode()).hexdigest()
    source = joined_sources(job.kernel, folder).decode(errors="replace")
    return f"// {files}\n{define_lines(_mentioned(job, folder))}{source}"


def _mentioned(job: Build, folder: Path) -> dict[str, Value]:
    """PoCL's binary differs for every text, so a parameter that only shapes the launch is left out."""
    kernel = job.kernel
    names = {*kernel.all_sources, *(name for name in kernel.files if not name.endswith((".npy", ".py")))}
    texts = [*kernel.compiler_options, *map(str, job.config.values())]
    texts += (read_source(folder / name).decode(errors="replace") for name in names)
    code = "\n".join(texts)
    # Pasted tokens can spell any name.
    return {name: value for name, value in job.config.items() if name in code or "##" in code}


def _quoted(path: str) -> str:
    return f'"{path}"' if " " in path else path


def _log(program: Any, handle: Any) -> str:
    return program.get_build_info(handle, cl.program_build_info.LOG).strip()

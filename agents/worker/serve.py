"""The worker's loop: read a request, do it, reply."""

from __future__ import annotations

import ctypes
import os
import shutil
import socket
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import msgspec
from msgspec.structs import replace

from .. import backends
from ..backends.base import KernelFailure, MissingLibrary
from ..host import stamps
from ..protocol.devices import Device
from ..protocol.features import ENERGY_COUNTER
from ..protocol.jobs import Probe
from ..protocol.limits import MAX_BLOB_BYTES, clip
from ..protocol.results import Failed, Fault, Outcome, Probed
from .messages import (
    END_OF_OUTPUT,
    LENGTH,
    Answer,
    BuildRequest,
    Compiled,
    Discovered,
    DiscoverRequest,
    Reply,
    Request,
    Stage,
    Warm,
)
from .progress import Progress

if TYPE_CHECKING:
    from .bench import Bench

_STARTED_NS = time.time_ns()
_libc = ctypes.CDLL(None)


def serve(requests: BinaryIO, output: int, progress: Progress, directory: Path) -> None:
    decoder: msgspec.msgpack.Decoder[Request] = msgspec.msgpack.Decoder(Request)
    worker = os.getpid()
    while header := requests.read(LENGTH.size):
        request = decoder.decode(requests.read(*LENGTH.unpack(header)))
        progress.start_job()
        _enter_empty(directory)
        reply = _reply(request, progress)
        if os.getpid() != worker:
            return  # A kernel forked, and its copy came back here.
        _flush_output()
        progress.finish_job()
        os.write(output, END_OF_OUTPUT)
        progress.send(reply)


def _reply(request: Request, progress: Progress) -> Reply:
    try:
        return Reply(_answer(request, progress))
    except KernelFailure as failure:
        reason = clip(failure.reason, 1_000)
        failed = Failed(
            failure.outcome, reason, clip(failure.log), progress.position()[1], failure.outputs_key
        )
        return Reply(failed, failure.fatal)
    except MissingLibrary as error:
        return Reply(Fault(clip(f"{error} on {socket.gethostname()}", 1_000), lacks_library=True))
    except Exception as error:
        # The back ends say what is wrong with a host as a RuntimeError, whose name tells an operator nothing.
        reason = clip(f"{type(error).__name__}: {error}".removeprefix("RuntimeError: "), 1_000)
        if isinstance(error, MemoryError):
            return Reply(Failed(Outcome.OUT_OF_MEMORY, reason, candidate=progress.position()[1]), retire=True)
        return Reply(Fault(reason, clip(traceback.format_exc())), retire=True)


def _answer(request: Request, progress: Progress) -> Answer:
    if isinstance(request, Warm):
        _bench()
        if request.backend:
            backends.load(request.backend).warm_up(request.device)
        return request
    if isinstance(request, DiscoverRequest):
        with _idle_blas():
            found = backends.load(request.backend).discover()
        return Discovered(replace(found, devices=list(map(_with_features, found.devices))))
    folder = Path(os.fsdecode(request.folder))
    if isinstance(request, BuildRequest):
        backend = backends.load(request.job.kernel.backend)
        progress.enter(Stage.BUILD, request.job.build_seconds)
        started = time.time_ns()
        with _idle_blas():
            binary = backend.build(request.job, folder)
        if len(binary.content) > MAX_BLOB_BYTES:
            raise KernelFailure(Outcome.BUILD_FAILED, f"the binary is larger than {MAX_BLOB_BYTES >> 20} MiB")
        own = f"{folder}/", f"{tempfile.gettempdir()}/"
        read = [each for each in binary.host_files if os.path.isabs(each) and not f"{each}/".startswith(own)]
        # Modules and libraries stay loaded, so any build of this process may have read them.
        loaded = {each for each in read if each.endswith((".py", ".so"))}
        taken = stamps.take(loaded, _STARTED_NS) + stamps.take({*read} - loaded, started)
        return Compiled(binary.content, clip(binary.log), binary.figures, taken)
    bench = _bench()
    if isinstance(request.job, Probe):
        bench.release()
        backend = backends.load(request.job.backend)
        return Probed(backend.probe(request.job, request.device, partial(progress.enter, Stage.SETUP)))
    artifacts = {digest: Path(os.fsdecode(path)) for digest, path in request.artifacts.items()}
    return bench.run(request.job, request.device, folder, artifacts, progress)


def _with_features(device: Device) -> Device:
    from ..observers.energy import counter_of

    return replace(device, features=(ENERGY_COUNTER,)) if counter_of(device) else device


@cache
def _bench() -> Bench:
    """Imported late, because a child that only builds has no use for numpy."""
    with _idle_blas():
        from .bench import Bench
    return Bench()


@contextmanager
def _idle_blas() -> Iterator[None]:
    """For code that may import numpy.

    OpenBLAS's threads would spin for a tenth of a second after it loads and after each call, on cores that
    build or time a kernel. The setting is a power of two of cycles.
    """
    setting = "OPENBLAS_THREAD_TIMEOUT"
    ours = setting not in os.environ
    os.environ.setdefault(setting, "20")
    try:
        yield
    finally:
        if ours:
            os.environ.pop(setting, None)


def _enter_empty(directory: Path) -> None:
    """No job finds what an earlier one left in the working directory."""
    if not directory.is_dir() or os.listdir(directory):
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(parents=True, exist_ok=True)
    os.chdir(directory)


def _flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    _libc.fflush(None)

"""The kernels that one configuration launches, as a builder hands them to a runner."""

from __future__ import annotations

import hashlib
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import triton.compiler

from ...protocol.devices import Figures
from ...protocol.jobs import Value
from ...protocol.results import Outcome
from ..base import KernelFailure, Program


class Artifact(msgspec.Struct):
    kernels: dict[str, dict[str, bytes]]
    """By `key_of`, the files that Triton launches from: the binary and its metadata."""
    config: dict[str, Value]
    """Or two configurations that differ only in their grid would count as one."""


def key_of(source: Any, options: Mapping[str, Any]) -> str:
    """Unlike Triton's own key, it holds no path of the host."""
    settings = sorted((name, str(value)) for name, value in options.items() if name != "extern_libs")
    return hashlib.sha256(f"{source.hash()} {settings}".encode()).hexdigest()


_compilers: list[Callable[..., Any]] = [triton.compiler.compile]
# A kernel keeps the function that it finds here at its first launch.
triton.compiler.compile = lambda *arguments, **options: _compilers[-1](*arguments, **options)


@contextmanager
def compiling_with(compiler: Callable[..., Any]) -> Iterator[None]:
    _compilers.append(compiler)
    try:
        yield
    finally:
        _compilers.pop()


class Prebuilt(Program):
    """During a launch it stands where Triton's compiler stood, and gives the kernels that were built ahead.

    Only then, because the same process may also serve the python back end.
    """

    def __init__(self, program: Program, artifact: Path) -> None:
        self._program, self._artifact = program, artifact
        self._kernels = msgspec.msgpack.decode(artifact.read_bytes(), type=Artifact).kernels

    def launch(self, count: int) -> float:
        with compiling_with(self._find):
            return self._program.launch(count)

    def figures(self) -> Figures:
        return self._program.figures()

    def returned(self) -> Mapping[str, np.ndarray]:
        return self._program.returned()

    def untimed(self) -> Program:
        return Prebuilt(self._program.untimed(), self._artifact)

    def close(self) -> None:
        self._program.close()

    def _find(self, source: Any, target: Any = None, options: Any = None, **_: Any) -> Any:
        if (files := self._kernels.get(key := key_of(source, options))) is None:
            raise KernelFailure(
                Outcome.LAUNCH_FAILED,
                f"{source.name} is launched in a way that the builder did not see. "
                "If that depends on the data or the device, use the python back end",
            )
        with tempfile.TemporaryDirectory() as folder:
            paths = {name: Path(folder, Path(name).name) for name in files}
            for name, path in paths.items():
                path.write_bytes(files[name])
            return triton.compiler.CompiledKernel(source, {name: str(paths[name]) for name in paths}, key)

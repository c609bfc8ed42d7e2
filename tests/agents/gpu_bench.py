"""Builds and runs CUDA and OpenCL kernels in a real child process."""

import asyncio
import hashlib
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import numpy as np

from agents.backends.base import Binary
from agents.daemon.child import Child
from agents.protocol.jobs import (
    Argument,
    Build,
    Candidate,
    Fill,
    Kernel,
    Launch,
    Measure,
    Probe,
    Timing,
    Verify,
)
from agents.protocol.results import Failed
from tuner.problem import load_problem, parse_problem

EXAMPLES = Path(__file__).parents[2] / "tuner" / "examples"


class GpuBench:
    def __init__(self, backend, runner, child, scratch, on_built):
        self.backend, self._run, self._child, self._scratch = backend, runner.run, child, scratch
        self._on_built = on_built
        self.inventory = self.discover(backend)
        self.device = next(iter(self.inventory.devices), None)

    def discover(self, *backends):
        return self._run(self._child.discover(backends))

    def kernel(self, source, *arguments, entry="k", options=(), files=None):
        """The kernel and its folder."""
        name = {"cuda": "k.cu", "opencl": "k.cl"}[self.backend]
        return write_kernel(
            self._scratch, self.backend, {name: source, **(files or {})}, entry, arguments, options
        )

    def build(self, kernel, folder, config=None, unlinked=True):
        job = Build(kernel, config or {}, self.device.backends[self.backend], 120, unlinked=unlinked)
        binary = self._run(self._child.build(job, folder))
        if self._on_built and isinstance(binary, Binary):
            self._on_built(job, folder, binary)
        return binary

    def measure(
        self,
        kernel,
        folder,
        launch,
        *,
        config=None,
        reference="",
        cold=False,
        device=None,
        seconds=60,
        gpu=(),
        profile=False,
        **scalars,
    ):
        binary = self.build(kernel, folder, config)
        if not isinstance(binary, Binary):
            return binary
        digest = hashlib.sha256(binary.content).hexdigest()
        (self._scratch / digest).write_bytes(binary.content)
        candidate = Candidate(config or {}, digest, scalars, launch, gpu=dict(gpu))
        verify = Verify(1e-4, 1e-5, reference=reference)
        job = Measure(
            kernel, candidate, verify, Timing(seconds=0.01, cold=cold), seconds, seconds, profile=profile
        )
        return self._run(
            self._child.run(job, device or self.device, folder, {digest: self._scratch / digest})
        )

    def measure_example(self, name, problem, config):
        arguments = tuple(
            Argument(each.name, each.type, each.shape, each.role, Fill(**asdict(each.fill)), each.memory)
            for each in problem.arguments
        )
        kernel = Kernel(self.backend, {}, problem.source, problem.entry, problem.compiler_options, arguments)
        call = problem.call(config)
        launch = Launch(call.grid, call.block, call.shared_bytes)
        return self.measure(
            kernel, EXAMPLES / name, launch, config=config, reference=problem.reference, **call.scalars
        )

    def probe(self):
        return self._run(self._child.run(Probe(self.backend), self.device, self._scratch, {}))


@contextmanager
def gpu_bench(backend, scratch, wrapper, on_built=None):
    with asyncio.Runner() as runner:
        child = Child(wrapper)
        try:
            yield GpuBench(backend, runner, child, scratch, on_built)
        finally:
            runner.run(child.close())


def write_kernel(scratch, backend, files, entry="k", arguments=(), options=()):
    """The first file is the source."""
    contents = {name: text if isinstance(text, bytes) else text.encode() for name, text in files.items()}
    folder = scratch / hashlib.sha256(repr(contents).encode()).hexdigest()[:16]
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    return Kernel(backend, digests, next(iter(files)), entry, tuple(options), tuple(arguments)), folder


def example(name, **sizes):
    return parse_problem(load_problem(EXAMPLES / name / "problem.toml"), sizes)


def some_configs(problem, count, seed=0):
    points = problem.space.sample(np.random.default_rng(seed), count)
    return [problem.space.config(tuple(point)) for point in points]


def failure(result):
    assert isinstance(result, Failed), result
    return result.outcome.value, result.reason

"""The kernels that `tuning.py` tunes: as problem files, as Kernel Tuner's arguments and for a referee."""

import ctypes
import re
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from tuner.problem import ProblemFiles, load_problem, parse_problem, prepare_files

ROOT = Path(__file__).resolve().parents[1]
LAUNCHES = 7
"""Kernel Tuner's default, which both tuners take of every configuration."""
# Kernel Tuner takes the time that a C function returns. The comment keeps it from compiling this as C++.
_TIMED = """
/* extern "C" */
#include <time.h>
float timed(float *c, const float *a, const float *b, int n) {
    struct timespec from, to;
    clock_gettime(CLOCK_MONOTONIC, &from);
    matmul(c, a, b, n);
    clock_gettime(CLOCK_MONOTONIC, &to);
    return 1e3 * (to.tv_sec - from.tv_sec) + 1e-6 * (to.tv_nsec - from.tv_nsec);
}
"""
_MATMUL = """
backend = "opencl"
source = "matmul.cl"
entry = "matmul_kernel"
constraints = ["block_size_x == block_size_y * tile_size_y", "block_size_x * tile_size_x <= 256"]
arguments = [
    { name = "c", type = "float32", shape = [256, 256], role = "out" },
    { name = "a", type = "float32", shape = [256, 256] },
    { name = "b", type = "float32", shape = [256, 256] },
]
launch.grid = ["256 // (block_size_x * tile_size_x)", "256 // (block_size_y * tile_size_y)"]
launch.block = ["block_size_x", "block_size_y"]

[parameters]
block_size_x = [4, 8, 16, 32, 64]
block_size_y = [1, 2, 4, 8, 16, 32]
tile_size_x = [1, 2, 4, 8]
tile_size_y = [1, 2, 4, 8]
"""


def aligned(content: np.ndarray) -> np.ndarray:
    """On a cache line, as an agent's arrays are. Otherwise each tuner would see another landscape."""
    room = np.empty(content.size + 16, np.float32)
    array = room[-room.ctypes.data % 64 // 4 :][: content.size].reshape(content.shape)
    array[:] = content
    return array


@dataclass(frozen=True)
class Kernel:
    name: str
    files: ProblemFiles
    answer: Callable[..., np.ndarray]
    """From the input arrays."""
    seconds: float
    """How long a run may take."""
    adds_up: bool = False
    """Only the total of its output can be checked."""

    @cached_property
    def problem(self):
        return parse_problem(self.files)

    @cached_property
    def source(self) -> str:
        def text(name: str) -> str:
            content = self.files.files[name].decode()
            return re.sub(r'^#include "(.+)"', lambda found: text(found[1]), content, flags=re.MULTILINE)

        return text(self.problem.source) + _TIMED * (self.problem.backend == "c")

    def arguments(self) -> list:
        rng, scalars = np.random.default_rng(0), self.problem.call(self.problem.baseline).scalars
        return [
            aligned(rng.random(each.shape) * (each.role == "in"))
            if each.shape
            else np.dtype(each.type).type(scalars[each.name])
            for each in self.problem.arguments
        ]

    def for_kernel_tuner(self, folder: Path) -> dict:
        problem, arguments = self.problem, self.arguments()
        (path := folder / Path(problem.source).name).write_text(self.source)
        pairs = list(zip(problem.arguments, arguments, strict=True))
        answer = self.answer(*(array for each, array in pairs if each.shape and each.role == "in"))
        given = {
            "kernel_source": str(path),
            "arguments": arguments,
            "tune_params": dict(zip(problem.space.names, map(list, problem.space.values), strict=True)),
            "restrictions": [each.text for each in problem.space.constraints],
            "answer": [answer if each.is_output else None for each, _ in pairs],
            "atol": 0.02,
            "compiler_options": list(problem.compiler_options),
            "iterations": LAUNCHES,
        }
        if self.adds_up:
            given["verify"] = lambda expected, got, atol: np.isclose(expected[0].sum(), got[0].sum(), 1e-4)
        if problem.backend == "c":
            return given | {"kernel_name": "timed", "problem_size": 1, "lang": "C", "compiler": "gcc"}
        return given | {
            "kernel_name": problem.entry,
            "lang": "OpenCL",
            "problem_size": lambda config: problem.call({n: config[n] for n in problem.space.names}).grid,
            "block_size_names": [each.text for each in problem.launch.block],
            "grid_div_x": [],
            "grid_div_y": [],
        }

    def timer(self, config: dict, arguments: list) -> Callable[[], float]:
        """Builds with neither tuner. Each call launches once, and gives the milliseconds."""
        options = [*self.problem.compiler_options, *(f"-D{name}={value}" for name, value in config.items())]
        if self.problem.backend == "c":
            return _c_timer(self.source, options, arguments)
        return _opencl_timer(self, self.problem.call(config), options, arguments)


def _c_timer(source: str, options: list[str], arguments: list) -> Callable[[], float]:
    with tempfile.TemporaryDirectory() as folder:
        command = ["cc", "-shared", "-fPIC", *options, "-xc", "-", "-o", f"{folder}/kernel.so"]
        subprocess.run(command, input=source, text=True, check=True)
        function = ctypes.CDLL(f"{folder}/kernel.so").timed
    function.restype = ctypes.c_float
    passed = [each.ctypes.data_as(ctypes.c_void_p) if each.ndim else int(each) for each in arguments]
    return lambda: function(*passed)


def _opencl_timer(kernel: Kernel, call, options: list[str], arguments: list) -> Callable[[], float]:
    import pyopencl as cl

    context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
    queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
    function = cl.Kernel(cl.Program(context, kernel.source).build(options), kernel.problem.entry)
    passed = [
        cl.Buffer(context, cl.mem_flags.USE_HOST_PTR, hostbuf=each) if each.ndim else each
        for each in arguments
    ]

    def launch() -> float:
        event = function(queue, tuple(np.multiply(call.grid, call.block).tolist()), call.block, *passed)
        event.wait()
        return (event.profile.end - event.profile.start) / 1e6

    return launch


def kernels(folder: Path) -> dict[str, Kernel]:
    """Only sizes are changed, to suit a CPU. `folder` holds CLBlast's and Kernel Tuner's sources."""
    theirs, tests = folder / "kernel_tuner" / "opencl", ROOT / "tests" / "e2e" / "real_kernels"
    tiled = (theirs / "matmul.cl").read_bytes().replace(b"WIDTH 4096", b"WIDTH 256")
    reduction = prepare_files(
        "reduction.toml",
        # On PoCL, Kernel Tuner cannot build it with an unroll factor of 0.
        (tests / "reduction.toml").read_bytes().replace(b"262144", b"2097152").replace(b"[0, 1,", b"[1,"),
        {
            "reduction.cl": (theirs / "reduction.cl").read_bytes(),
            "check.py": (tests / "check.py").read_bytes(),
        },
    )
    found = [
        Kernel("matmul", load_problem(ROOT / "tuner/examples/matmul_c/problem.toml"), np.matmul, 20),
        Kernel("xgemm", load_problem(folder / "clblast" / "problem.toml"), lambda a, b: b.T @ a, 60),
        Kernel("tiled", prepare_files("tiled.toml", _MATMUL.encode(), {"matmul.cl": tiled}), np.matmul, 60),
        Kernel("reduction", reduction, lambda x: np.full(1024, x.sum(dtype=float) / 1024, "f"), 30, True),
    ]
    timing = f"\n[timing]\nsamples = {LAUNCHES}\n"
    return {
        each.name: replace(each, files=replace(each.files, text=each.files.text + timing)) for each in found
    }

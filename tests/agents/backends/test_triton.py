"""Triton's real compiler with no GPU, and its real launch path over a driver that only takes notes."""

import json
import subprocess
import sys

import pytest

from tests.agents.stand_in.host import DEFAULTS
from tests.e2e.processes import AGENT, EXAMPLES, ROOT
from tests.optional import require_module

START = f"""
import json, pathlib, sys, types, msgspec
from agents.backends.base import KernelFailure
from agents.protocol.devices import Target
from agents.protocol.jobs import Argument, Build, Candidate, Kernel

FOLDER = pathlib.Path({str(EXAMPLES / "matmul_triton")!r})
def kernel(n):
    arguments = tuple(Argument(name, "float16", (n, n), "out" if name == "c" else "in") for name in "cab")
    return Kernel("triton", source="matmul.py", entry="matmul", arguments=arguments)
CONFIG = dict(BLOCK_M=64, BLOCK_N=64, BLOCK_K=32, GROUP=1, num_warps=4, num_stages=3)
"""
BUILD = """
from agents.backends.triton import backend
found = {}
for name, target, changes in [
    ("nvidia", "sm_90 232448", {}),
    ("amd", "gfx942 65536", {}),
    ("too large", "sm_90 16384", {}),
    ("not a power of two", "sm_90 232448", {"BLOCK_K": 24}),
]:
    try:
        binary = backend.build(Build(kernel(256), CONFIG | changes, Target("", target), 60), FOLDER)
        pathlib.Path(name).write_bytes(binary.content)
        [files] = msgspec.msgpack.decode(binary.content)["kernels"].values()
        found[name] = sorted(files), binary.figures
    except KernelFailure as failure:
        found[name] = failure.outcome, failure.reason
print(json.dumps(found))
"""
LAUNCH = """
import torch, triton
from triton.backends.compiler import GPUTarget
from agents.backends.python.runtime import PythonProgram
from agents.backends.triton.artifact import Prebuilt

found = []
class Launcher:
    def __init__(self, source, metadata): pass
    def __call__(self, x, y, z, stream, function, *rest): found.append([x, function])
triton.runtime.driver.set_active(types.SimpleNamespace(
    get_current_target=lambda: GPUTarget("cuda", 90, 32),
    get_current_device=lambda: 0, get_current_stream=lambda _: 0,
    launcher_cls=Launcher,
    utils=types.SimpleNamespace(
        get_device_properties=lambda _: {"max_shared_mem": 232448},
        load_binary=lambda name, binary, *_: (None, binary[1:4].decode(), 0, 0, 1024),
    ),
))
for n in 256, 250:
    calls = PythonProgram(kernel(n), FOLDER, Candidate(CONFIG), lambda _: torch.empty(n, n).half())
    try:
        Prebuilt(calls, pathlib.Path("nvidia")).launch(1)
    except KernelFailure as failure:
        found.append(failure.reason)
print(json.dumps(found))
"""


ON_AMD = """
import numpy as np, torch, triton
from triton.backends.compiler import GPUTarget
from agents.backends import triton as package
from agents.backends.triton import rocm
from tests.agents.stand_in import array_libraries as libraries, driver, gpu

driver._current = gpu.Context(0)
card = types.SimpleNamespace(
    name="AMD Instinct MI300X", gcnArchName="gfx942:sramecc+:xnack-", pci_bus_id=0xC1, pci_device_id=0,
    total_memory=192 * 2**30, multi_processor_count=304,
)
chosen, loaded, EM_AMDGPU = set(), [], 224
replacements = libraries.TORCH_CUDA | {
    "device_count": lambda: 2, "get_device_properties": lambda _: card, "set_device": chosen.add,
}
for name, replacement in replacements.items():
    assert hasattr(torch.cuda, name)
    setattr(torch.cuda, name, replacement)
triton.runtime.driver.set_active(types.SimpleNamespace(
    get_current_target=lambda: GPUTarget("hip", "gfx942", 64),
    get_current_device=lambda: 1, get_current_stream=lambda _: 0,
    launcher_cls=lambda source, metadata: lambda *_: libraries.launch(0.004),
    utils=types.SimpleNamespace(
        get_device_properties=lambda _: {"max_shared_mem": 65536},
        load_binary=lambda name, binary, *_: loaded.append(binary[18] == EM_AMDGPU) or (1, 1, 0, 0, 1024),
    ),
))
package._torch_is_for_rocm = lambda: True
rocm.select_for_torch = lambda ordinal: "cpu"

devices = package.backend.discover().devices
runtime = package.backend.open(devices[1])
buffers = {name: runtime.allocate(np.ones((256, 256), "float16"), kernel(256)) for name in "cab"}
program = runtime.load(kernel(256), FOLDER, Candidate(CONFIG), pathlib.Path("amd"), buffers)
times = [round(program.launch(count) * 1e3, 3) for count in (1, 1, 200)]
targets = {each.key: each.backends["triton"].name for each in devices}
print(json.dumps([targets, list(chosen), loaded, times[1:], list(program.figures())]))
"""


def python(source, folder, monkeypatch):
    require_module("triton")
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=":")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(folder / "cache"))
    return json.loads(subprocess.check_output([sys.executable, "-c", START + source], cwd=folder))


@pytest.mark.slow
def test_a_builder_compiles_for_either_vendor_and_the_runner_compiles_nothing(tmp_path, monkeypatch):
    built = python(BUILD, tmp_path, monkeypatch)
    assert built["nvidia"][0] == ["tiles.cubin", "tiles.json"] and built["amd"][0] == [
        "tiles.hsaco",
        "tiles.json",
    ]
    figures = built["nvidia"][1]
    assert (
        figures["tensor_instructions"] and figures["registers"] > 32 and figures["threads_per_block"] == 128
    )
    refusal = f"tiles needs {figures['shared_bytes']:,} bytes of shared memory, and the device has 16,384"
    assert built["too large"] == ["build_failed", refusal]
    assert built["not a power of two"][0] == "build_failed" and "power of 2" in built["not a power of two"][1]

    launched, other_size = python(LAUNCH, tmp_path, monkeypatch)
    assert launched == [16, "ELF"] and "the builder did not see" in other_size

    assert built["amd"][1]["tensor_precision"] == figures["tensor_precision"] == "tensor_float16"
    require_module("cuda.bindings")
    (tmp_path / "settings.json").write_text(json.dumps(DEFAULTS))
    monkeypatch.setenv("STAND_IN_FOLDER", str(tmp_path))
    targets = {f"pci-c1:00.0-{number}": "gfx942 65536" for number in range(2)}
    assert python(ON_AMD, tmp_path, monkeypatch) == [targets, [1], [True], [5, 5], ["dispatch_ms"]]
    assert not [*tmp_path.glob("cache/*/*.cubin"), *tmp_path.glob("cache/*/*.hsaco")]


@pytest.mark.slow
def test_a_build_depends_on_the_hosts_modules_that_it_imports(tmp_path, monkeypatch):
    (tmp_path / "installed.py").write_bytes((EXAMPLES / "matmul_triton" / "matmul.py").read_bytes())
    (tmp_path / "job").mkdir()
    (tmp_path / "job" / "matmul.py").write_text("from installed import matmul")
    source = """
from agents.backends.triton import backend
job = Build(kernel(64), CONFIG, Target("", "sm_90 232448"), 60)
print(json.dumps(backend.build(job, pathlib.Path("job").absolute()).host_files))
"""
    assert str(tmp_path / "installed.py") in python(source, tmp_path, monkeypatch)


@pytest.mark.slow
def test_the_selftest_passes_in_the_interpreter(monkeypatch):
    require_module("triton")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.setenv("TRITON_BUILD_FOR", "gfx942")
    ended = subprocess.run(
        [*AGENT, "selftest", "--backends", "triton"], cwd=ROOT, capture_output=True, text=True
    )
    assert ended.returncode == 0 and "misses one element" in ended.stdout, ended.stdout + ended.stderr

"""The OpenCL probes run on PoCL. The CUDA probes are built by NVRTC, and their source runs on the CPU."""

from types import SimpleNamespace

import pytest

from agents.backends.support.probes.gpu import ARRAYS
from agents.backends.support.probes.gpu_plan import FOLDER, gpu_working_sets
from agents.protocol.devices import Device, Target
from agents.protocol.results import Probed
from tests.agents.gpu_bench import failure, gpu_bench
from tests.optional import require_module

MIB = 1024**2
LAUNCH_MILLISECONDS = 4


def roofs_of(result):
    assert isinstance(result, Probed), result
    [roofs] = result.roofs
    return roofs


def builds_of(plan):
    return [*map(plan.peak_build, plan.peaks), *map(plan.memory_build, ("fill", *ARRAYS))]


def cuda_plan(architecture):
    require_module("cuda.bindings")
    from agents.backends.cuda.probe import plan_for

    properties = {"l2_bytes": MIB, "multiprocessors": 1}
    return plan_for(Device("k", "gpu", "m", {"cuda": Target("cuda", architecture)}, properties), 64 * MIB)


@pytest.fixture(scope="module")
def cuda_binaries():
    jobs = builds_of(cuda_plan("sm_90"))
    from agents.backends.cuda import nvrtc

    return [(job, nvrtc.build(job, FOLDER)) for job in jobs]


@pytest.fixture
def emulated(host, cuda_binaries):
    """Makes the stand-in run the probe kernels, but for those of which `broken` is true."""

    def emulate(broken=lambda job: False):
        host.set(launch_milliseconds=LAUNCH_MILLISECONDS, memory_bytes=8 * MIB)
        for job, binary in cuda_binaries:
            host.emulate(job, FOLDER, binary, idle=broken(job))

    return emulate


def test_cuda_rates_count_exactly_the_work_that_was_checked(emulated, host, start):
    emulated()
    roofs = roofs_of(start().probe())
    # 24 groups of 256 threads do one repeat of 32 steps.
    per_number = 24 * 256 * 32 * 2 / LAUNCH_MILLISECONDS / 1e6
    numbers = {"float32": 12, "float64": 12, "float16": 24, "tensor_float16": 64 * 16}
    assert roofs.compute_gflops == pytest.approx(
        {name: count * per_number for name, count in numbers.items()}
    )
    assert len(roofs.sweep) >= 4
    for point in roofs.sweep:
        assert point.gbs == pytest.approx(point.working_set_bytes / LAUNCH_MILLISECONDS / 1e6)
    assert roofs.bandwidth_gbs["dram"] == roofs.sweep[-1].gbs
    assert (roofs.threads, roofs.disturbances) == (0, [])
    assert len(host.events("free")) == len(host.events("allocate"))
    assert len(host.events("unload")) == len(host.events("load"))


def test_throttled_roofs_are_flagged_and_an_unproven_tensor_roof_is_left_out(emulated, host, start):
    emulated(broken=lambda job: "SUMS" in job.config)
    host.set_first_card(reasons=["HwThermalSlowdown"])
    roofs = roofs_of(start().probe())
    assert set(roofs.compute_gflops) == {"float16", "float32", "float64"}
    assert "float32 peak: the GPU was throttled by heat" in roofs.disturbances
    assert "dram bandwidth: the GPU was throttled by heat" in roofs.disturbances


@pytest.mark.parametrize("entry", ["peak", "fill", "stream_read", "stream_copy"])
def test_a_kernel_that_skips_its_work_fails_the_probe(emulated, start, entry):
    emulated(broken=lambda job: job.kernel.entry == entry)
    outcome, reason = failure(start().probe())
    assert outcome == "wrong_result"
    assert entry in reason


@pytest.mark.parametrize("architecture", ["sm_75", "sm_80", "sm_90", "sm_120"])
def test_the_tensor_probe_builds_cleanly(architecture):
    plan = cuda_plan(architecture)
    from agents.backends.cuda import nvrtc

    [peak] = (peak for peak in plan.peaks if peak.precision == "tensor_float16")
    binary = nvrtc.build(plan.peak_build(peak), FOLDER)
    # Two blocks fit on a multiprocessor, and ptxas did not have to serialise the products.
    assert binary.figures["registers"] <= 128
    assert binary.figures["spill_bytes"] == 0
    assert "Performance Loss" not in binary.log


def test_an_h100s_sweep_runs_from_inside_l2_to_far_beyond_it():
    sizes = gpu_working_sets(5 * MIB, 50 * MIB, 40 * 1024 * MIB)
    assert [size // MIB for size in sizes] == [5, 10, 20, 40, 80, 160, 1600]
    assert gpu_working_sets(5 * MIB, 50 * MIB, 8 * MIB) == [8 * MIB]


def test_an_opencl_gpus_sweep_does_not_trust_the_reported_cache():
    require_module("pyopencl")
    from agents.backends.opencl.probe import plan_for

    handle = SimpleNamespace(
        max_compute_units=60,
        global_mem_size=16 * 1024 * MIB,
        max_mem_alloc_size=2048 * MIB,
        global_mem_cache_size=16 * 1024,
        max_work_group_size=1024,
        native_vector_width_float=1,
        extensions="",
    )
    plan = plan_for(Device("k", "gpu", "m", {"opencl": Target("f", "n")}), handle)
    assert [peak.precision for peak in plan.peaks] == ["float32"]
    assert plan.working_sets[0] == MIB
    assert 4 * plan.caches["l2"] <= plan.working_sets[-1] < handle.max_mem_alloc_size


@pytest.mark.slow
def test_pocls_roofs(pocl, tmp_path):
    with gpu_bench("opencl", tmp_path, pocl) as bench:
        roofs = roofs_of(bench.probe())
    assert set(roofs.compute_gflops) == {"float32", "float64"}
    assert roofs.bandwidth_gbs["dram"] == roofs.sweep[-1].gbs
    assert roofs.sweep[0].working_set_bytes < MIB < roofs.sweep[-1].working_set_bytes

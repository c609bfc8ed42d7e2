"""The opencl back end, for real on PoCL."""

import pytest

from agents.protocol.jobs import Argument, Launch
from agents.protocol.results import Measured
from agents.selftest import run_selftest
from tests.agents.gpu_bench import example, failure, gpu_bench, some_configs

Y = Argument("y", "float32", (32,), "out")
N = Argument("n", "int32")
GROUP = Launch((1,), (32,))
FILLING = "__kernel void k(__global float* y, int n) { y[get_global_id(0)] = n; }"
SHARING = """__kernel __attribute__((reqd_work_group_size(32, 1, 1)))
void k(__global float* y, __local float* scratch) { y[get_global_id(0)] = 1; }"""


@pytest.fixture(scope="module")
def bench(pocl, tmp_path_factory):
    with gpu_bench("opencl", tmp_path_factory.mktemp("opencl"), pocl) as bench:
        yield bench


def test_pocls_device_is_the_cpu_that_c_kernels_run_on(bench):
    [device] = bench.discover("c", "opencl").devices
    assert (device.key, set(device.backends)) == ("cpu", {"c", "opencl"})


def test_a_host_with_no_driver_is_told_what_to_install(tmp_path, pocl):
    with gpu_bench("opencl", tmp_path, ["env", f"OCL_ICD_VENDORS={tmp_path}"]) as bench:
        assert bench.inventory.devices == []
        assert "Install your card's OpenCL driver" in bench.inventory.missing["opencl"]


@pytest.mark.parametrize(
    ("name", "sizes"),
    [("matmul_opencl", {"n": 64}), ("stencil_opencl", {"n": 64}), ("reduction_opencl", {"rows": 32})],
)
def test_examples_compute_the_right_answers(bench, name, sizes):
    problem = example(name, **sizes)
    [config] = some_configs(problem, 1)
    result = bench.measure_example(name, problem, config)
    assert isinstance(result, Measured), (config, result)


@pytest.mark.parametrize(
    ("flaw", "reason"),
    [
        ("y[-1] = 1;", "wrote before the start of y"),
        ("y[1] = x[2];", "wrote past the end of y"),
        ("y[0] += 0.0f * x[-1];", "y[0] "),
    ],
)
def test_an_access_outside_an_array_is_a_wrong_result(bench, flaw, reason):
    source = f"__kernel void k(__global float* y, __global const float* x) {{ y[0] = x[1]; {flaw} }}"
    kernel = bench.kernel(source, Argument("y", "float32", (1,), "out"), Argument("x", "float32", (2,)))
    outcome, said = failure(bench.measure(*kernel, Launch((1,), (1,))))
    assert (outcome, reason in said) == ("wrong_result", True)


def test_parameters_reach_included_files_and_half_arrays_the_kernel(bench):
    source = """\ufeff#include "scale.h"
    __kernel void k(__global float* y, __global const half* x) { y[0] = SCALED(vload_half(1, x)); }"""
    files = {"scale.h": "#define SCALED(x) (FACTOR * (x))", "r.py": "def k(y, x):\n    y[0] = 4 * x[1]"}
    kernel = bench.kernel(
        source, Argument("y", "float32", (1,), "out"), Argument("x", "float16", (2,)), files=files
    )
    result = bench.measure(*kernel, Launch((1,), (1,)), config={"FACTOR": 4}, reference="r.py:k")
    assert isinstance(result, Measured), result


@pytest.mark.parametrize(
    ("source", "fields", "reason"),
    [
        ("\n\n__kernel void k() { oops; }", {}, "k.cl:3:"),
        ("int gone(); __kernel void k(__global int* y) { *y = gone(); }", {}, "gone"),
        (FILLING, {"entry": "absent"}, "k.cl has no kernel named absent; it has: k"),
        (FILLING, {"options": ["--no-such-option"]}, "the compiler refused compiler_options"),
    ],
)
def test_build_failures_name_their_cause(bench, source, fields, reason):
    outcome, said = failure(bench.build(*bench.kernel(source, **fields), {"k_unused": 1}))
    assert outcome == "build_failed"
    assert reason in said


@pytest.mark.parametrize(
    ("source", "arguments", "launch", "reason"),
    [
        (FILLING, (Y, N), Launch((1,), (2**20,)), "1,048,576 work-items in x"),
        (FILLING, (Y, N), Launch((1,), (1024, 1024)), "1,048,576 work-items per work-group"),
        (FILLING, (Y,), GROUP, "the kernel takes 2 arguments, and the problem passes 1"),
        (FILLING, (Y, Argument("n", "int64")), GROUP, "does not take argument n as int64"),
        (FILLING, (N, N), GROUP, "does not take argument n as int32"),
        (FILLING, (Y, N), Launch((1,), (32,), 64), "the problem passes 3, with shared_bytes"),
        (SHARING, (Y,), Launch((1,), (32,), 2**31), "2,147,483,648 bytes of local memory"),
        (SHARING, (Y,), Launch((2,), (16,), 64), "reqd_work_group_size is [32, 1, 1]"),
    ],
)
def test_a_launch_that_cannot_fit_is_refused(bench, source, arguments, launch, reason):
    outcome, said = failure(bench.measure(*bench.kernel(source, *arguments), launch, n=1))
    assert outcome == "launch_failed"
    assert reason in said


def test_pocl_makes_no_machine_code_in_a_build_unless_the_runner_or_an_option_needs_it(bench):
    def has_machine_code(options=(), **build):
        return b"\x7fELF" in bench.build(*bench.kernel(FILLING, Y, N, options=options), **build).content

    assert not has_machine_code()
    assert has_machine_code(unlinked=False)
    assert has_machine_code(["-cl-denorms-are-zero"])


def test_a_local_argument_may_be_given_no_bytes(bench):
    assert isinstance(bench.measure(*bench.kernel(SHARING, Y), GROUP), Measured)


def test_a_crash_and_a_hang_are_results_that_the_next_kernel_survives(bench):
    source = """__kernel void k(volatile __global float* y, int n) {
        y[get_global_id(0)] = 1;
        if (n == 1) y[-((long)n << 50)] = 1;
        while (n == 2 && y[0] > 0) {}
    }"""
    kernel = bench.kernel(source, Y, N)
    assert failure(bench.measure(*kernel, GROUP, n=1))[0] == "crashed"
    assert failure(bench.measure(*kernel, GROUP, n=2, seconds=0.5))[0] == "timeout"
    assert isinstance(bench.measure(*kernel, GROUP, n=0), Measured)


async def test_back_end_conforms(pocl):
    checks = [check async for check in run_selftest(["opencl"], pocl)]
    assert [check for check in checks if not check.passed] == []
    assert len(checks) >= 14

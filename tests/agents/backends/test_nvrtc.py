"""Real builds with NVRTC, which need no GPU."""

import msgspec
import pytest

from agents.backends.base import KernelFailure
from agents.protocol.devices import Target
from agents.protocol.jobs import Argument, Build, Kernel
from agents.protocol.results import Outcome
from tests.agents.gpu_bench import EXAMPLES, example, some_configs, write_kernel
from tests.optional import require, require_module

require_module("cuda.bindings")

from agents.backends.cuda import nvrtc  # noqa: E402

PLAIN = "__global__ void k(float* y) { y[threadIdx.x] = 1; }"


@pytest.fixture
def build(tmp_path):
    def build(files, config=(), architecture="sm_90", **fields):
        files = files if isinstance(files, dict) else {"k.cu": files}
        kernel, folder = write_kernel(tmp_path, "cuda", files, **fields)
        return nvrtc.build(Build(kernel, dict(config), Target("cuda", architecture), 60), folder)

    return build


def entry_of(binary):
    return msgspec.msgpack.decode(binary.content, type=nvrtc.Artifact).entry


@pytest.mark.parametrize("name", ["matmul_cuda", "stencil_cuda", "reduction_cuda"])
@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
def test_examples_build_without_warnings(name, architecture):
    problem = example(name)
    kernel = Kernel("cuda", source=problem.source, entry=problem.entry)
    for config in (problem.baseline, *some_configs(problem, 1)):
        binary = nvrtc.build(Build(kernel, config, Target("cuda", architecture), 60), EXAMPLES / name)
        assert 8 <= binary.figures["registers"] <= 255
        assert "warning" not in binary.log


def test_figures_are_the_entrys_own(build):
    source = """
    __device__ __noinline__ float helper(float x) { return x * x; }
    __global__ void light(float* y) { y[0] = helper(y[1]); }
    __global__ void __launch_bounds__(1024, 2) heavy(float* y, int n) {
        __shared__ float staged[1000];
        float held[64];
        for (int i = 0; i < 64; i++) held[i] = y[i + threadIdx.x];
        for (int turn = 0; turn < n; turn++)
#pragma unroll
            for (int i = 0; i < 64; i++) held[i] = held[i] * held[(i + 7) % 64] + 1;
        for (int i = 0; i < 64; i++) staged[threadIdx.x + i] = held[i];
        __syncthreads();
        y[threadIdx.x] = staged[n];
    }"""
    light, heavy = (build(source, entry=entry).figures for entry in ("light", "heavy"))
    assert (light["spill_bytes"], light["shared_bytes"]) == (0, 0)
    assert (heavy["registers"], heavy["shared_bytes"]) == (32, 4000)
    assert heavy["spill_bytes"] > 0


@pytest.mark.parametrize(
    ("source", "entry", "lowered"),
    [
        (f'extern "C" {PLAIN}', "k", "k"),
        (PLAIN, "k", "_Z1kPf"),
        (f"{PLAIN} __global__ void k(int* y) {{}}", "_Z1kPi", "_Z1kPi"),
        (f"namespace ns {{ {PLAIN} }}", "ns::k", "_ZN2ns1kEPf"),
        ("template <class E, int N> __global__ void k(E* y) {}", "k<float, TILE>", "_Z1kIfLi16EEvPT_"),
        ("template <int TILE> __global__ void k(float* y) { *y = TILE; }", "k<TILE>", "_Z1kILi16EEvPf"),
        ("template <int TILE = 4>\n__global__ void k() {}", "k<2 * TILE>", "_Z1kILi32EEvv"),
    ],
)
def test_entry_points(build, source, entry, lowered):
    assert entry_of(build(source, {"TILE": 16}, entry=entry)) == lowered


def test_parameters_of_every_kind_are_macros(build):
    source = f'static_assert(T == 16 && ON && !OFF && RATE == 0.5 && sizeof(REAL) == 8, ""); {PLAIN}'
    assert build(source, {"T": 16, "ON": True, "OFF": False, "RATE": 0.5, "REAL": "long long"}).content


def test_equal_code_gives_equal_bytes(build):
    source = "__global__ void k(float* y) { *y = USED; }"
    contents = [
        build(source, {"USED": used, "UNUSED": other}).content for used, other in ((1, 1), (1, 2), (2, 1))
    ]
    assert contents[0] == contents[1] != contents[2]


def test_included_files(build):
    files = {
        "src/k.cu": '#include "beside.h"\n#include <far.h>\n#include "top.h"\n'
        "__global__ void k(float* y) { *y = BESIDE + FAR + TOP + DEEPER; }",
        "src/beside.h": '#define BESIDE 1\n#include "more/deeper.h"',
        "src/more/deeper.h": "#define DEEPER 1\r\n",
        "my include/far.h": "#define FAR 1",
        "top.h": "#define TOP 1",
    }
    assert build(files, options=["-Imy include"]).content
    assert build(files, options=["-I", "my include"]).content


def test_common_standard_headers(build):
    source = """#include <cstdint>
    #include <stdint.h>
    #include <stdio.h>
    #include <cmath>
    #include <cfloat>
    #include <assert.h>
    static_assert(sizeof(uint64_t) + sizeof(int8_t) == 9, "");
    __global__ void k(int32_t n, size_t m) { assert(n); printf("%f", fmaxf(-INFINITY, n * FLT_MAX)); }"""
    assert build(source).content


@pytest.mark.parametrize(
    ("header", "statement"),
    [
        ("assert.h", "assert(y)"),
        ("float.h", "*y = FLT_MAX"),
        ("limits.h", "*y = INT_MAX"),
        ("cstddef", "*y = sizeof(std::ptrdiff_t)"),
        ("inttypes.h", 'printf("%" PRId64 "%" PRIx32, INT64_C(1), UINT32_MAX)'),
    ],
)
def test_a_standard_header_needs_no_other(build, header, statement):
    require(nvrtc.header_folders(nvrtc.version()[0]), "CUDA's headers")
    assert build(f"#include <{header}>\n__global__ void k(float* y) {{ {statement}; }}").content


ORDINARY = """
#include <cstdint>
#include <cmath>
#include <cfloat>
#include <limits.h>
#include <cstdlib>
#include <cstring>
#include <cuda.h>
#include <cuda_runtime.h>
#include <device_launch_parameters.h>
using namespace std;
constexpr float LOWEST = -INFINITY;
static_assert(LOWEST < -FLT_MAX && UINT32_MAX / 2 == INT_MAX && sizeof(uintptr_t) == 8 && M_PI > 3.14, "");
static_assert(sizeof(std::uint32_t) + sizeof(std::sqrt(1.0f)) + sizeof(std::size_t) == 16, "");
__global__ void k(float* y, uint n) { memset(y, 0, n); *y = std::isnan(*y) ? NAN : sqrt(std::abs(y[n])); }
"""


@pytest.mark.parametrize(
    "source",
    [
        ORDINARY,
        "__global__ void k(int32_t* y, uint n) { *y = n < INT_MAX ? std::sqrt(M_PI * n) : -INFINITY; }",
        "__global__ void k(unsigned* y) { *y = UINT32_MAX; }",
        f"typedef unsigned long uint64_t; typedef long long ulong; constexpr float M_PI = 3; {PLAIN}",
        "constexpr int twice(int n) { return 2 * n; } __global__ void k(int* y) { *y = twice(*y); }",
        pytest.param(
            """#include <cmath>
            #include <algorithm>
            #include <limits>
            #include <type_traits>
            #include <utility>
            using namespace std;
            __global__ void k(float* y) {
                static_assert(std::is_same<decltype(std::exp(*y)), float>::value, "");
                *y = std::max(std::exp(y[1]), std::numeric_limits<float>::lowest()) + INFINITY;
                swap(y[0], y[1]);
                y[2] = max(sqrt(y[3]), abs(y[4]));
            }""",
            marks=pytest.mark.slow,
        ),
    ],
    ids=["headers", "what nvcc includes", "a limit", "its own definitions", "no __device__", "libcu++"],
)
def test_ordinary_source(build, source):
    require(nvrtc.header_folders(nvrtc.version()[0]), "CUDA's headers")
    assert build(source).content


def test_options_that_were_written_for_nvcc(build):
    options = [
        "-O3",
        "-g",
        "-std",
        "c++17",
        "-Xcompiler",
        "-fPIC",
        "--expt-relaxed-constexpr",
        "-Xptxas",
        "-O3",
        "-maxrregcount",
        "32",
    ]
    options += ["-gencode arch=compute_80,code=sm_80", "-gencode=arch=compute_90a,code=sm_90a"]
    source = (
        'static_assert(__cplusplus == 201703, ""); __global__ void k() { asm("wgmma.fence.sync.aligned;"); }'
    )
    assert build(source, options=options).content


def test_parameters_do_not_break_nvidias_headers(build):
    require(nvrtc.header_folders(nvrtc.version()[0]), "CUDA's headers")
    source = """#include <mma.h>
    using namespace nvcuda;
    template <int TILE> __device__ int half_of() { return TILE / 2; }
    __global__ void k0(T* y) {
        static_assert(sizeof(T) == 4 && m + n + k == 56 && TILE == 8, "");
        wmma::fragment<wmma::accumulator, m, n, k, T> sum;
        wmma::fill_fragment(sum, half_of<TILE * 2>());
        wmma::store_matrix_sync(y, sum, n, wmma::mem_row_major);
    }"""
    assert build(source, {"T": "float", "m": 32, "n": 8, "k": 16, "TILE": 8}, entry="k0").content


def test_a_parameter_may_be_named_like_a_coordinate(build):
    assert build("__global__ void k(float* out) { out[threadIdx.x * x] = 1; }", {"x": 4}).content


def test_several_sources_are_one_program(build, tmp_path):
    files = {"k.cu": "__global__ void k(int* y) { *y = f(); }", "lib/f.cu": '#include "f.h"', "lib/f.h": ""}
    files["lib/f.cu"] += "\n__device__ int f() { return VALUE; }"
    kernel, folder = write_kernel(tmp_path, "cuda", files)
    kernel = msgspec.structs.replace(kernel, sources=("lib/f.cu", "k.cu"))
    assert nvrtc.build(Build(kernel, {"VALUE": 1}, Target("cuda", "sm_90"), 60), folder).content
    with pytest.raises(KernelFailure, match=r"lib/f\.cu\(2\): error"):
        nvrtc.build(Build(kernel, {}, Target("cuda", "sm_90"), 60), folder)


def test_a_kernels_own_header_comes_before_a_standard_one(build):
    assert build({"k.cu": '#include "math.h"', "math.h": PLAIN}).content


def test_a_host_without_cudas_headers_is_at_fault(build, monkeypatch):
    monkeypatch.setattr(nvrtc, "header_folders", lambda major: [])
    with pytest.raises(RuntimeError, match=r"lacks CUDA's header cuda_fp16\.h: install"):
        build("#include <cuda_fp16.h>")


def test_sixteen_bit_floats(build):
    require(nvrtc.header_folders(nvrtc.version()[0]), "CUDA's headers")
    source = """#include <cstdint>
    #include <cuda_fp16.h>
    #include <cuda_bf16.h>
    __global__ void k(__half* y, const __nv_bfloat16* x, __half a) { *y = a * __float2half(float(*x)); }"""
    assert entry_of(build(source)) == "_Z1kP6__halfPK13__nv_bfloat16S_"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_source_in_any_encoding(build, encoding):
    assert build(f"// Größe\r\n{PLAIN}".encode(encoding)).content == build(PLAIN).content


def test_an_explicit_architecture_replaces_the_devices(build):
    source = '__global__ void k() { asm volatile("wgmma.fence.sync.aligned;"); }'
    assert build(source, options=["-arch=sm_90a"]).content
    assert build(PLAIN, architecture="sm_86", options=["-arch", "sm_80"]).content
    with pytest.raises(KernelFailure, match="wgmma"):
        build(source)


@pytest.mark.parametrize(
    ("source", "fields", "reason"),
    [
        ("\n\n__global__ void k() { oops; }", {"config": {"A": 1, "B": 2}}, r'k\.cu\(3\): error.*"oops"'),
        (PLAIN, {"entry": "absent"}, 'entry or constant argument: error: identifier "absent"'),
        (PLAIN, {"entry": "_Z6absentv"}, "no kernel named _Z6absentv; it has: _Z1kPf"),
        ("__device__ void k() {}", {}, "__global__"),
        (PLAIN, {"arguments": [Argument("w", "float32", (4,), memory="constant")]}, '"w" is undefined'),
        (PLAIN, {"options": ["--no-such-option"]}, "no-such-option"),
        (PLAIN, {"options": ["-arch=sm_80"]}, "sm_80, which is no machine code for this sm_90"),
        (PLAIN, {"options": ["--gpu-architecture=compute_90"]}, "compute_90, which is no machine code"),
        (PLAIN, {"options": ["-dlto"]}, "remove -dlto"),
        ("#include <vector>", {}, "vector.*put host code inside"),
        (f"{PLAIN} void launch(float* y) {{ k<<<1, 1>>>(y); }}", {}, "put host code inside"),
        (f"{PLAIN} int main() {{ cudaDeviceSynchronize(); }}", {}, "put host code inside"),
        (
            "__global__ void k(int* y) { __shared__ int s[20000]; s[*y] = 1; *y = s[y[1]]; }",
            {},
            "too much shared",
        ),
    ],
)
def test_failures_name_their_cause(build, source, fields, reason):
    with pytest.raises(KernelFailure, match=reason) as caught:
        build(source, **fields)
    assert caught.value.outcome is Outcome.BUILD_FAILED


def test_a_target_that_nvrtc_does_not_know_is_the_hosts_fault(build):
    with pytest.raises(RuntimeError, match="cannot build for sm_30"):
        build(PLAIN, architecture="sm_30")

import pytest

from agents.backends.base import Binary
from agents.backends.c.headers import opening_headers
from agents.backends.c.target import host_target, options_for
from agents.protocol.devices import Target
from agents.protocol.jobs import Argument
from tests.agents.lab import Lab, X, Y, assert_failed, assert_ok, shared_loop
from tests.optional import require_program

require_program("cc")


@shared_loop
@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("\n\nvoid k(float *y, float *x) { y[0] = missing; }", "k.c:3:"),
        ("void other(float *y, float *x) {}", "cannot call k(y, x)"),
        ("void k(float *y) {}", "cannot call k(y, x): too many arguments"),
        ("void k(float *y, long x) {}", "cannot call k(y, x)"),
        ("void absent(void); void k(float *y, float *x) { absent(); }", "absent"),
    ],
)
async def test_a_failed_build_names_its_cause(lab, source, reason):
    assert_failed(await lab.kernel("c", {"k.c": source}, arguments=(Y, X)).build(), "build_failed", reason)


@shared_loop
async def test_a_build_that_takes_too_long_is_ended(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "sh -c 'sleep 600'")
    lab = Lab(tmp_path)
    failure = await lab.c("").build(seconds=0.1)
    await lab.child.close()
    assert_failed(failure, "timeout", "the build took longer than 0.1 s")


@shared_loop
async def test_binaries_differ_only_where_the_code_does(lab):
    body = "y[0] = USED; puts(__FILE__ __DATE__ __TIME__);"
    first = await lab.c(body).build(USED=1, UNUSED=1)
    assert first.content == (await lab.c(body).build(USED=1, UNUSED="a longer text", MORE=True)).content
    assert first.content != (await lab.c(body).build(USED=2, UNUSED=1)).content


@shared_loop
@pytest.mark.parametrize("padding", [1, 17])
async def test_code_before_a_kernel_does_not_move_it_within_a_cache_line(lab, padding):
    source = f"""__asm__(".pushsection .text; .skip {padding}; .popsection");
    void k(float *y, float *x) {{
        void *volatile address = k;
        if ((unsigned long)address % 64) __builtin_trap();
        for (int i = 0; i < {Y.shape[0]}; i++) y[i] = x[i];
    }}"""
    assert_ok(await lab.kernel("c", {"k.c": source}, arguments=(Y, X)).measure())


@shared_loop
async def test_a_static_entry_a_header_and_a_windows_file_all_work(lab):
    source = '\ufeff#include "lib/two.h"\r\nstatic inline void k(float *y, double s) { *y = sqrt(s) * TWO; }'
    files = {
        "k.c": source,
        "lib/two.h": "#include <math.h>\n#define TWO 2",
        "ref.py": "def f(y, s): return 6",
    }
    subject = lab.kernel("c", files, arguments=(Argument("y", "float32", (1,), "out"), Argument("s", "int8")))
    assert_ok(await subject.measure(reference="ref.py:f", scalars={"s": 9}))
    assert_failed(await subject.measure(scalars={"s": 300}), "launch_failed", "s = 300 does not fit int8")


@shared_loop
async def test_openmp_kernels_follow_each_other(lab):
    loop = '_Pragma("omp parallel for num_threads(2)") for (int i = 0; i < 100; i++) y[i] = x[i] + V * 1e-7f;'
    subject = lab.c(loop, compiler_options=("-fopenmp",))
    for variant in (0, 1, 0):
        assert_ok(await subject.measure(variant))


@shared_loop
async def test_fast_math_does_not_outlive_its_kernel(lab):
    assert_ok(await lab.c("DOUBLE", compiler_options=("-O1", "-ffast-math")).measure())
    denormal = lab.c("DOUBLE volatile float tiny = 1e-38f; tiny /= 16; if (tiny == 0) y[0] = 0.0 / 0.0;")
    assert_ok(await denormal.measure())


@shared_loop
async def test_cpp_with_precompiled_headers(lab):
    require_program("g++")
    source = """// Doubles.
#include <utility>
void k(float *y, const float *x) { for (int i = 0; i < 100; i++) y[i] = std::make_pair(2, V).first * x[i]; }
"""
    # -H lists the headers that are read, with an exclamation mark before a precompiled one.
    subject = lab.kernel("c", {"k.cpp": source}, arguments=(Y, X), compiler_options=("-O1", "-H"))
    quick, plain = await subject.build(V=0), await subject.build(V=0, seconds=29)
    assert ("! " in quick.log, "! " in plain.log) == (True, False)
    assert quick.content == plain.content
    assert_ok(await subject.measure(1))
    # A parameter that changes the header has to be seen by it.
    renamed = await subject.build(V=0, make_pair="pair_of")
    assert isinstance(renamed, Binary)
    assert "! " not in renamed.log


@pytest.mark.parametrize(
    ("source", "headers"),
    [
        (
            b"/* a\n*/ // b\r\n#include <math.h>\r\n# include<immintrin.h> // c\nint",
            ["math.h", "immintrin.h"],
        ),
        (b"\xef\xbb\xbf#include <vector>\n#define A\n#include <map>\n", ["vector"]),
        (b"#include <stdio.h>\n", []),
        (b"#define _GNU_SOURCE\n#include <immintrin.h>\n", []),
        (b"#if 0\n#include <immintrin.h>\n#endif\n", []),
        (b"// continued \\\n#include <immintrin.h>\n", []),
        (b"/*\n#include <immintrin.h>\n", []),
    ],
)
def test_only_an_unconditional_opening_is_precompiled(source, headers):
    assert opening_headers(source) == headers


def test_native_means_the_runner_and_not_the_builder():
    options = ["-O3", "-march=native", "-mtune=native"]
    assert options_for(host_target(), options) == options
    assert options_for(Target("linux-x86_64", "x86-64-v2/other"), options) == ["-O3", "-march=x86-64-v2"]


@shared_loop
@pytest.mark.parametrize(
    "options",
    ["-O2 -Wall -Wextra -Wpedantic -Wmissing-prototypes -Werror -std=c99", "-O3 -flto", "-g -O1 -lm"],
)
async def test_usual_options_and_a_main_function_are_no_obstacle(lab, options):
    source = """int k(float y[static 100], const float (*x)[10]);
int k(float y[static 100], const float (*x)[10]) {
    for (int i = 0; i < 100; i++) y[i] = x[i / 10][0];
    return 1;
}
int main(void) { return 0; }
"""
    subject = lab.kernel("c", {"k.c": source}, arguments=(Y, X), compiler_options=tuple(options.split()))
    assert_ok(await subject.measure())
    assert (await subject.build(V=1)).content == (await subject.build(V=2)).content

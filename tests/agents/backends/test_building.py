"""Several sources, options, macros and compilers, from a problem file to a checked launch."""

import pytest

from tests.agents.lab import assert_failed, assert_ok, shared_loop
from tests.agents.problems import out, tried
from tests.optional import require_module, require_program

pytestmark = shared_loop
require_program("cc")

LAUNCH = "[launch]\ngrid = 1\nblock = 1\n"


def giving(value, lab, name, source, *tables, files=(), **rest):
    """A problem whose one output has to be `value`."""
    files = {"ref.py": f"def f(y): return {value}", **dict(files)}
    return tried(
        lab, name, source, out(shape=1), '[verify]\nreference = "ref.py:f"\n', *tables, files=files, **rest
    )


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
async def test_c_and_cpp_sources_are_linked_and_all_see_the_parameters(lab, compiler):
    require_program(compiler)
    files = {
        "lib/plain.c": "#include <lib.h>\nstatic int own = 1, new; int plain(void) { return own+new+V; }",
        "lib/more.cpp": 'static int own = 10; extern "C" int more() { return *new int(own); }',
        "lib.h": "int plain(void); int more(void);",
    }
    top = f'sources = ["lib/plain.c", "k.c", "lib/more.cpp"]\ncompiler = "{compiler}"\n'
    top += 'compiler_options = ["-std=c11", "-std=c++17", "-Werror", "-lm"]'
    source = '#include "lib.h"\nstatic void k(float *y) { *y = plain() + more(); }'
    subject = giving(11, lab, "k.c", source, top=top, files=files)
    assert_ok(await subject.measure())
    assert_failed(await subject.measure(V=1), "wrong_result", "12")


async def test_an_error_in_another_source_names_it(lab):
    top, files = 'sources = ["k.c", "b.c"]', {"b.c": "\nint b = oops;"}
    subject = giving(1, lab, "k.c", "void k(float *y) {}", top=top, files=files)
    assert_failed(await subject.measure(), "build_failed", "b.c:2:")


async def test_opencl_sources_are_joined_in_order(lab):
    require_module("pyopencl")
    files = {
        "parts/a.cl": '#include "a.h"\nfloat a() { return A; }\n#if V\noops\n#endif',
        "parts/a.h": "#define A 3",
    }
    source = "kernel void k(global float *y) { *y = a(); }"
    subject = giving(3, lab, "k.cl", source, LAUNCH, top='sources = ["parts/a.cl", "k.cl"]', files=files)
    assert_ok(await subject.measure())
    assert_failed(await subject.measure(V=1), "build_failed", "parts/a.cl:4")


async def test_options_macros_and_the_compiler_follow_the_parameters(lab):
    require_program("clang")
    source = """void k(float *y) {
        REAL found = NI + ROWS + FAST;
    #ifdef __clang__
        found += 100;
    #endif
    #if defined __OPTIMIZE__ && defined __FAST_MATH__
        found += 1000;
    #endif
        *y = found;
    }"""
    top = 'compiler = "{CC}"\ncompiler_options = ["-O{OPT}", "-DNI={n}", "{MORE}"]'
    parameters = 'CC = ["gcc", "clang"]\nOPT = [0, 2]\nMORE = ["", "-ffast-math -g"]\nON = [false, true]'
    tables = "[sizes]\nn = 4\n", '[macros]\nREAL = "long double"\nROWS = "({n} * 2)"\nFAST = "{ON}"\n'
    subject = giving(12, lab, "k.c", source, *tables, top=top, parameters=parameters)
    assert_ok(await subject.measure())
    result = await subject.measure(CC="clang", OPT=2, MORE="-ffast-math -g", ON=True)
    assert_failed(result, "wrong_result", "is 1113")


async def test_a_template_entry(lab):
    source = "namespace ns { template <class E, int N> void k(E *y) { *y = N; } }"
    subject = giving(8, lab, "k.cpp", source, entry="ns::k<float, 2 * {TILE}>", parameters="TILE = [4, 5]")
    assert_ok(await subject.measure())
    assert_failed(await subject.measure(TILE=5), "wrong_result", "is 10")


# Each writes 7, with the parameters N = 4, T = float and k = 3.
CLASHES = {
    "a template": """template <class T, int N = 2> struct Box {
            T v[N]; Box() : v{N} {} T last() { return N; } };
        template <unsigned N> int twice() {
        #if N == 4
            return 2 * N;
        #endif
        }
        void f(T *y) { *y = Box<T, N - 3>().last() + twice<k>(); }""",
    "a function and a loop": """static int add(int N, int k) { return N + k; }
        void f(T *y) {
            int sum = 0;
            for (int k = 0; k < N; k++) if (k < 2) { sum += 0; } else sum += k;
            *y = add(sum, -1) + k;
        }""",
    "the host's header": "#define A\n#include <lib.h>\nvoid f(T *y) { *y = lib_add(N, k) * LIB_SCALE; }",
    "its own header": '#include "own.h"\nvoid f(T *y) { *y = own_add(N, k); }',
    "a member": """#include "own.h"
        void f(T *y) { pair p = {N, 0}, *q = &p; *y = p.N + q->N - N + sizeof(pair::N) * k / 4; }""",
    "an unroll pragma": """void f(T *y) {
        *y = k;
        #pragma GCC unroll N // Why not.
        for (int i = 0; i < N; i++) ++*y;
    }""",
}
HOSTS_HEADER = """#ifndef LIB_SCALE
#define LIB_SCALE 100
#endif
template <class T> T lib_add(T N, T k) { return N + k + LIB_SCALE - LIB_SCALE; }
static char lib_check[LIB_SCALE];
"""
OWN_HEADER = """#include "more.h"
struct pair { int N, other; };
inline int own_add(int a, int b) { pair p = {a, b}; int k = p.other; return same(p.N) + k; }"""


@pytest.fixture
def clashing(lab, tmp_path):
    def clashing(source, compiler):
        require_program(compiler)
        (tmp_path / "lib.h").write_text(HOSTS_HEADER)
        return giving(
            7,
            lab,
            "k.cpp",
            source,
            entry="f",
            top=f'compiler = "{compiler}"\ncompiler_options = ["-O1", "-I{tmp_path}"]',
            parameters='N = [4, 5]\nT = ["float"]\nk = [3]\nLIB_SCALE = [1, -1]',
            files={"own.h": OWN_HEADER, "more.h": "inline int same(int N) { return N; }"},
        )

    return clashing


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("what", CLASHES)
async def test_a_parameters_name_does_not_break(clashing, what, compiler):
    assert_ok(await clashing(CLASHES[what], compiler).measure())


async def test_a_parameter_may_be_named_like_a_maths_function_or_may_name_a_member(lab):
    source = """#include <math.h>
    void k(float *y) { struct { float a, b; } s = {1, 2}; *y = fabsf(y0 + gamma + s.FIELD); }"""
    assert_ok(
        await giving(7, lab, "k.c", source, parameters='y0 = [2]\ngamma = [3]\nFIELD = ["b"]').measure()
    )


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
async def test_a_headers_setting_is_never_hidden_from_it(clashing, compiler):
    failure = await clashing(CLASHES["the host's header"], compiler).measure(LIB_SCALE=-1)
    assert_failed(failure, "build_failed")
    assert "negative" in failure.log


async def test_messages_keep_their_lines_and_a_leftover_constant_is_reported(clashing):
    source = "#if 0\nint a(int N) { return N; }\n#endif\nint b(int N) { return N; }\nint c = oops;"
    assert_failed(await clashing(source, "gcc").measure(), "build_failed", "k.cpp:5:")
    source = "void f(T *y) {\nconst int N = 7; *y = N; }"
    assert_failed(await clashing(source, "clang").measure(), "build_failed", "k.cpp:2:")


async def test_an_unroll_factor_of_zero_leaves_the_choice_to_the_compiler(lab):
    require_module("pyopencl")
    source = "kernel void k(global float *y) { *y = 0;\n#pragma unroll V\nfor (int i = 0; i < 9; i++) ++*y; }"
    assert_ok(await giving(9, lab, "k.cl", source, LAUNCH).measure())


@pytest.mark.parametrize("top", ["", "src/", "libraries/python/"])
async def test_a_function_inside_a_package(lab, top):
    source = "from ..util import A\nfrom pkg.more import B\ndef k(config, y): y[0] = A + B"
    files = {
        "__init__.py": "",
        "util.py": "A = 3",
        "more.py": "B = 4",
        "ops/__init__.py": "from .gemm import k",
    }
    files = {f"{top}pkg/{name}": text for name, text in files.items()}
    assert_ok(await giving(7, lab, f"{top}pkg/ops/gemm.py", source, files=files).measure())


async def test_a_package_that_was_sent_comes_before_the_hosts(lab):
    source = "import pluggy\ndef k(config, y): y[0] = getattr(pluggy, 'OURS', 1)"
    installed = giving(1, lab, "k.py", source)
    sent = giving(2, lab, "k.py", source, files={"src/pluggy/__init__.py": "OURS = 2"})
    for subject in installed, sent, installed, sent:
        assert_ok(await subject.measure())

import shutil
import subprocess

import pytest

from tests.optional import require_program
from tests.tuner.formats.test_code import compiled
from tuner.errors import InputError
from tuner.shapes import tree
from tuner.shapes.export import library, lookups

from .cases import TEXT, dispatch_of, files

VARIANTS = [{"TILE": 16, "STEP": 1}, {"TILE": 2, "STEP": 3}]
TREE = tree.Node([], tree.Test("m", tree.AT_MOST, 8), tree.Node([1, 0]), tree.Node([0, 1]))
LISTED = {
    (4, 64, "float32"): 1,
    (20, 64, "float32"): 0,
    (30, 64, "float32"): 1,
    (9, 32, "float64"): 0,
    (2, 2, "float32"): None,
}
# By the tree; its next choice; nothing legal; not checked for this type, twice.
OTHERS = {
    (99, 16, "float32"): 0,
    (99, 6, "float32"): 1,
    (1, 7, "float32"): None,
    (1, 16, "float64"): 0,
    (1, 2, "float64"): None,
    (4, 64, "int32"): None,
}


def dispatch(problem, listed=LISTED):
    pairs = [
        (dict(zip(("m", "n", "dtype"), sizes, strict=False)), variant) for sizes, variant in listed.items()
    ]
    return dispatch_of(problem, VARIANTS, TREE, pairs)


@pytest.mark.parametrize(
    ("text", "expected"),
    [(TEXT, LISTED | OTHERS), (TEXT.replace("n % TILE == 0", "len(range(n)) % TILE == 0"), LISTED)],
    ids=["plain", "a constraint that C cannot say"],
)
def test_c_and_python_pick_the_same_legal_variants(tmp_path, text, expected):
    made = dispatch(files(text))
    exec(lookups.as_python(made), module := {})
    for pick in made.variant, lambda sizes: module["variant"](**sizes):
        assert {each: pick(dict(zip(made.sizes, each, strict=True))) for each in expected} == expected
    assert module["lookup"]("Model B", m=4, n=64, dtype="float32") is None
    calls = "".join(f'printf("%d ", fill_variant({m}, {n}, "{dtype}"));' for m, n, dtype in expected)
    program = (
        f'#include <stdio.h>\nint main(void) {{ {calls} return fill_lookup(0, 4, 64, "float32")->TILE - 2; }}'
    )
    assert compiled(tmp_path, lookups.as_c(made), program).split() == [
        str(-1 if each is None else each) for each in expected.values()
    ]


def test_c_and_python_agree_on_whether_a_size_fills_its_tiles(tmp_path):
    fills = tree.Node([], tree.Test("m", tree.FILLS, 24, 8), tree.Node([1, 0]), tree.Node([0, 1]))
    listed = [({"m": 24, "n": 64}, 1), ({"m": 25, "n": 64}, 0)]
    made, expected = dispatch_of(files(), VARIANTS, fills, listed), {21: 0, 22: 1, 42: 0, 43: 1, 48: 1, 64: 1}
    exec(lookups.as_python(made), module := {})
    for m, variant in expected.items():
        assert made.variant({"m": m, "n": 64}) == module["variant"](m=m, n=64) == variant
    calls = "".join(f'printf("%d ", fill_variant({m}, 64));' for m in expected)
    printed = compiled(tmp_path, lookups.as_c(made), f"#include <stdio.h>\nint main(void) {{ {calls} }}")
    assert list(map(int, printed.split())) == list(expected.values())


def built(folder, project, main=None):
    require_program("cmake")
    folder /= "with space"
    for path, content in project.items():
        (folder / "fill" / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / "fill" / path).write_bytes(content)
    if main:
        (folder / "main.c").write_text(main)
        (folder / "CMakeLists.txt").write_text(
            "cmake_minimum_required(VERSION 3.24)\nproject(user C)\nadd_subdirectory(fill)\n"
            "add_executable(example main.c)\ntarget_link_libraries(example fill_run)\n"
        )
    for arguments in (
        ["-S", folder if main else folder / "fill", "-B", folder / "build"],
        ["--build", folder / "build"],
    ):
        done = subprocess.run(["cmake", *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    return folder / "build"


MAIN = """#include <stdio.h>
#include "fill_run.h"
static float floats[2000];
static double doubles[2000];
int main(void) {
    int variant = fill_run(99, 16, "float32", floats, 10);
    printf("%d %g %g ", variant, floats[99 * 16 - 1], floats[99 * 16]);
    variant = fill_run(99, 6, "float32", floats, 10);
    printf("%d %g %g ", variant, floats[99 * 6 - 1], floats[99 * 6]);
    variant = fill_run(1, 16, "float64", doubles, 1);
    printf("%d %g %d", variant, doubles[15], fill_run(1, 7, "float32", NULL, 0));
}
"""


def test_cmake_builds_the_variants_and_a_program_runs_them(tmp_path):
    problem = files()
    build = built(tmp_path, library.as_library(dispatch(problem), problem), MAIN)
    assert subprocess.check_output(build / "example", text=True) == "0 161 0 1 23 161 0 17 -1"


COMPILERS = """
backend = "c"
name = "fill"
source = "fill.c"
entry = "fill"
compiler = "{CC}"
arguments = [{ name = "out", type = "int32", shape = ["m"], role = "out" }]
sizes = { m = 4 }
parameters = { CC = ["g++", "clang"], OUTER = [2], INNER = [0, 2] }
"""
UNROLLED = b"""void fill(int *out) {
    void *class = out;
#pragma GCC unroll OUTER // C only\r
    for (int i = 0; i < 2; i++)
#pragma unroll INNER
        for (int j = 0; j < 2; j++)
#ifdef __clang__
            ((int *)class)[2 * i + j] = 'c';
#else
            out[2 * i + j] = 'g';
#endif
}
"""


def test_a_variant_is_built_by_its_own_compiler_with_its_unroll_counts(tmp_path):
    require_program("clang")
    problem = files(COMPILERS, **{"fill.c": UNROLLED})
    variants = [{"CC": "clang", "OUTER": 2, "INNER": 0}, {"CC": "g++", "OUTER": 2, "INNER": 2}]
    made = dispatch_of(problem, variants, TREE, [({"m": 4}, 1), ({"m": 20}, 0)])
    main = """#include <stdio.h>
    #include "fill_run.h"
    int main(void) { int out[20]; for (int m = 4; m < 21; m += 16) fill_run(m, out), putchar(out[3]); }"""
    build = built(tmp_path, library.as_library(made, problem), main)
    assert subprocess.check_output(build / "example", text=True) == "gc"


PLAIN = TEXT.replace(', "-I", "include", "-lm"', "")
TEMPLATE = (
    "template <int tile> {} void fill(REAL *out, float scale, int tiles) {{ out[0] = scale * tile * tiles; }}"
)


@pytest.mark.slow
def test_cpp_with_a_size_compiled_in(tmp_path):
    text = (
        PLAIN.replace("fill.c", "fill.cpp")
        .replace('entry = "fill"', 'entry = "fill<TILE>"')
        .replace("-O1", "-DN={n}")
    )
    problem = files(text, **{"fill.cpp": TEMPLATE.format("").encode()})
    project = library.as_library(dispatch(problem), problem)
    assert b"size_n == 64" in project["fill_dispatch.h"]
    assert subprocess.check_output(built(tmp_path, project) / "example", text=True) == "variant 1\n"


@pytest.mark.slow
def test_nvcc_builds_the_cuda_library(tmp_path):
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    text = (
        PLAIN.replace("fill.c", "fill.cu")
        .replace('"c"', '"cuda"')
        .replace('entry = "fill"', 'entry = "fill<TILE>"')
    )
    problem = files(
        f'{text}\n[launch]\ngrid = ["n / TILE", "m"]\nblock = ["TILE"]',
        **{"fill.cu": TEMPLATE.format("__global__").encode()},
    )
    project = library.as_library(
        dispatch(problem, {(4, 64, "float32"): 1, (20, 64, "float32"): 0}), problem, "sm_90"
    )
    build = built(tmp_path, project)
    binaries = [(build / f"libfill_build_{each}.so").read_bytes() for each in range(2)]
    assert b"fillILi16E" in binaries[0] and b"fillILi2E" in binaries[1] and (build / "example").exists()


def test_what_the_library_cannot_pass_is_refused():
    problem = files(TEXT.replace('type = "float32", value', 'type = "float16", value'))
    with pytest.raises(InputError, match='cannot pass the argument "scale'):
        library.as_library(dispatch(problem), problem)

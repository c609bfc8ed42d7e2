"""Facts of C binaries, held against what the compilers themselves say."""

import json
import platform
import re
import subprocess

import pytest

from agents.backends.c import backend
from agents.backends.c.target import host_target
from agents.facts import library
from agents.facts.loops import find_loops
from agents.protocol.jobs import Argument, Build, Kernel
from tests.optional import require_program

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64 is disassembled")

TILE = """
typedef float v __attribute__((vector_size(32), aligned(4)));
void k(float *c, const float *a, const float *b, long n) {
    v sums[ROWS][COLUMNS] = {0};
    _Pragma("GCC unroll 1") for (long p = 0; p < n; p++, a += ROWS, b += 8 * COLUMNS)
        _Pragma("GCC unroll 16") for (int i = 0; i < ROWS; i++)
            _Pragma("GCC unroll 16") for (int j = 0; j < COLUMNS; j++) sums[i][j] += a[i] * ((v *)b)[j];
    _Pragma("GCC unroll 16") for (int i = 0; i < ROWS; i++)
        _Pragma("GCC unroll 16") for (int j = 0; j < COLUMNS; j++) ((v *)c)[i * COLUMNS + j] = sums[i][j];
}
"""
AVX2 = ("-O2", "-march=haswell", "-ffp-contract=fast")
ARGUMENTS = (*(Argument(name, "float32", (8,)) for name in "cab"), Argument("n", "int64"))


def build(folder, source, options=AVX2, compiler="gcc", listings=False, **config):
    require_program(compiler)
    require_program("objdump")
    (folder / "k.c").write_text(source)
    kernel = Kernel("c", {}, "k.c", "k", options, ARGUMENTS, compilers=(compiler,))
    return backend.build(Build(kernel, config, host_target(), 10, listings), folder)


def loop(body, before="", after=""):
    signature = "float *restrict c, const float *a, const float *b, long n"
    return f"void k({signature}) {{ {before} for (long i = 0; i < n; i++) {{ {body} }} {after} }}"


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize(
    ("rows", "columns", "spills"), [(2, 2, False), (4, 3, False), (4, 4, True), (8, 8, True)]
)
def test_stack_accesses_are_those_in_the_compilers_own_assembly(tmp_path, compiler, rows, columns, spills):
    facts = build(tmp_path, TILE, compiler=compiler, ROWS=rows, COLUMNS=columns).figures
    command = [compiler, *AVX2, "-fPIC", f"-DROWS={rows}", f"-DCOLUMNS={columns}", "-S", "-o-", "k.c"]
    assembly = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    bodies = re.findall(r"^(\.L\w+):((?:.*\n(?!\.L))*?)\tj\w+\t\1$", assembly, re.M)
    (body,) = (text for _, text in bodies if "vfmadd" in text)
    said = re.findall(
        r"# \d+-byte (?:Folded )?(?:Spill|Reload)" if compiler == "clang" else r"\(%r[sb]p\)", body
    )
    assert (facts["stack_accesses"], bool(said)) == (len(said), spills)
    assert (facts["vector_bits"], facts["fused_multiply_adds"]) == (256, rows * columns)


@pytest.mark.parametrize(
    ("source", "options", "expected"),
    [
        (loop("c[i] += a[i] * b[i];"), ("-O1",), {"vector_bits": 0, "unfused_multiply_adds": 1}),
        (
            loop("c[i] += a[i] * b[i];"),
            ("-O3", "-march=x86-64"),
            {"vector_bits": 128, "fused_multiply_adds": 0},
        ),
        (loop("c[i] = a[i] / b[i];"), ("-O3", "-march=haswell"), {"vector_bits": 256, "divisions": 1}),
        (loop("c[i] = __builtin_sinf(a[i]) * b[i];"), ("-O2",), {"calls": 1, "stack_accesses": 0}),
        # An array that the source puts on the stack is no spill.
        (
            loop("t[i & 255] += a[i] * b[i];", "float t[256] = {0};", "*c = t[n & 255];"),
            ("-O2",),
            {"stack_accesses": 0, "local_array_accesses": 2},
        ),
    ],
)
def test_what_the_hot_loop_does(tmp_path, source, options, expected):
    facts = build(tmp_path, source, options).figures
    assert {name: facts[name] for name in expected} == expected


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize(
    ("call", "products"),
    [
        ("small(c, a, b, n);", 4),
        ("if (n) small(c, a, b, n); else large(c, a, b, n);", 64),
        ("void (*volatile taken)() = large; taken(c, a, b, n);", 64),
        ("static void (*volatile table[])() = {small, large}; table[n & 1](c, a, b, n);", 64),
    ],
)
def test_a_function_that_is_never_called_is_not_the_hot_loop(tmp_path, compiler, call, products):
    source = "".join(
        re.sub("ROWS|COLUMNS", size, TILE).replace("void k", f"__attribute__((noinline)) void {name}")
        for name, size in (("large", "8"), ("small", "2"))
    )
    source += f"void k(float *c, float *a, float *b, long n) {{ {call} }}"
    facts = build(tmp_path, source, compiler=compiler).figures
    assert (facts["fused_multiply_adds"], facts["stack_accesses"] > 0) == (products, products == 64)


def test_our_own_timing_loop_is_not_the_hot_loop(tmp_path):
    assert build(tmp_path, "void k(float *c, float *a, float *b, long n) { *c = *a; }").figures == {}


def test_listings_have_names_and_no_addresses(tmp_path):
    listings = json.loads(build(tmp_path, TILE, listings=True, ROWS=2, COLUMNS=2).content)
    assert listings["hot_loop"].count("vfmadd") == 4
    assert re.search(r"^\.L1:\n(.*\n)+ +jne +\.L1$", listings["hot_loop"], re.M)
    assert "k:\n" in listings["assembly"] and "ridgetune_launch" not in listings["assembly"]


def test_a_host_without_objdump_still_builds_and_says_so(tmp_path, monkeypatch):
    content = build(tmp_path, TILE, ROWS=1, COLUMNS=1).content
    monkeypatch.setenv("PATH", str(tmp_path))
    assert library.facts(content, "") == {}
    assert "install binutils" in library.listings(content, "")["assembly"]


def test_a_jump_back_from_a_rare_path_is_no_loop():
    graph = {0: [1, 6], 1: [2], 2: [3], 3: [3, 4], 4: [2, 5], 5: [], 6: [1]}
    assert [(each.blocks, each.depth) for each in find_loops(graph)] == [([2, 4], 1), ([3], 2)]

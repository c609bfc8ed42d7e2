"""The keys that real kernels need: what they give, and how each is refused."""

import ctypes
import io
import json
import re

import numpy as np
import pytest

from tests.tuner.problem.samples import changed, read, refusal
from tests.tuner.problem.test_refusals import ODD_VALUES
from tuner.errors import InputError

TEXT = """\
backend = "c"
sources = ["util.c", "k.cpp"]
entry = "k<{real}, {TILE}>"
compiler = "{CC}"
compiler_options = ["-DN={n}", "{MORE}", "-D", "ON={ON}"]
files = ["lib"]
precision = "{dtype}"
constraints = ["TILE < 16 or dtype == 'float32'"]
[sizes]
n = 8
dtype = "float32"
real = "'float' if dtype == 'float32' else 'double'"
[parameters]
TILE = [8, 16]
CC = ["gcc", "clang"]
MORE = ["", "-O2 '-DA=b c'"]
ON = [false, true]
[macros]
ROWS = "{TILE} * {n}"
[environment]
OMP_NUM_THREADS = "{n}"
[[arguments]]
name = "y"
type = "dtype"
shape = ["n", "n"]
strides = ["n + 1", 1]
role = "inout"
fill = { mean = 1, std = "1 / n" }
[[arguments]]
name = "work"
type = "int32"
shape = ["n // TILE"]
role = "scratch"
fill = 0
[[arguments]]
name = "p"
type = "struct params"
fields = { on = "bool", z = "complex128", dims = "int16[2]" }
value = { on = true, z = [1, 2], dims = ["n", "TILE"] }
"""
FILES = {"util.c": b"void k(void);", "k.cpp": b"template <class E, int N> void k() {}", "lib/a.h": b""}


def test_a_configuration_decides_the_build_and_the_call():
    problem = read(TEXT, FILES)
    assert (problem.source, problem.entry, problem.compilers) == ("k.cpp", "k<float, TILE>", ("gcc", "clang"))
    assert problem.process_environment == {"OMP_NUM_THREADS": "8"}
    assert problem.call(problem.baseline).compiler_options == ("-DN=8", "-D", "ON=0")
    call = problem.call({"TILE": 16, "CC": "clang", "MORE": "-O2 '-DA=b c'", "ON": True})
    assert (call.compiler, call.compiler_options) == ("clang", ("-DN=8", "-O2", "-DA=b c", "-D", "ON=1"))
    assert (call.macros, call.shapes) == ({"ROWS": "16 * 8"}, {"work": (1,)})
    assert call.scalars == {"p.on": 1, "p.z.real": 1, "p.z.imag": 2, "p.dims[0]": 8, "p.dims[1]": 16}


@pytest.mark.parametrize(
    "options",
    [["-DA={NULL}"], ["-DA={E}"], ["-D", "A={FLT_MAX}"], ["-DZERO=0", "-DA={ZERO}"], ["-DA={1, 2}"]],
)
def test_braces_that_belong_to_c_stay_in_an_option(options):
    problem = read(changed(TEXT, '["-DN={n}", "{MORE}", "-D", "ON={ON}"]', json.dumps(options)), FILES)
    assert problem.call(problem.baseline).compiler_options == tuple(options)


def test_a_computed_macro():
    text = changed(TEXT, '"{TILE} * {n}"', '{ value = "ceil_div(20, TILE) if n == 8 else [n]" }')
    problem = read(text, FILES)
    assert problem.call(problem.baseline).macros == {"ROWS": "3"}
    assert refusal(text, FILES, {"n": 9}).startswith("p.toml, line 19: macros.ROWS")


def test_a_size_that_is_text():
    problem = read(TEXT, FILES, {"dtype": "float64"})
    assert (problem.arguments[0].type, problem.precision) == ("float64", "float64")
    assert (problem.entry, problem.space.count()) == ("k<double, TILE>", 8)
    assert "size dtype must be set to a word" in refusal(TEXT, FILES, {"dtype": 16})
    assert 'type: unknown value "float65"' in refusal(TEXT, FILES, {"dtype": "float65"})


def test_a_struct_is_laid_out_as_in_c():
    class Params(ctypes.Structure):
        _fields_ = (("on", ctypes.c_bool), ("z", ctypes.c_double * 2), ("dims", ctypes.c_int16 * 2))

    layout = json.loads(read(TEXT, FILES).arguments[2].type)
    assert (layout["offsets"], layout["itemsize"]) == (
        [0, Params.z.offset, Params.dims.offset],
        ctypes.sizeof(Params),
    )
    packed = json.loads(read(f"{TEXT}packed = true", FILES).arguments[2].type)
    assert (packed["offsets"], packed["itemsize"]) == ([0, 1, 17], 21)


@pytest.mark.parametrize(
    ("dtype", "fault"),
    [
        ([("a", "f4"), ("b", "i2", 2)], None),
        ([("a", "f4"), ("c", "i2", 2)], "needs the fields a, b"),
        ([("a", "f4"), ("b", "i2", 3)], "has b of the shape [3], not [2]"),
        ([("a", "O"), ("b", "i2", 2)], "has a field a that holds"),
    ],
)
def test_a_file_of_structs(dtype, fault):
    np.save(content := io.BytesIO(), np.zeros(4, dtype))
    text = TEXT + '[[arguments]]\nname = "s"\ntype = "struct"\nshape = 4\nfill = "s.npy"\n'
    text += 'fields = { a = "float32", b = "int16[2]" }'
    files = FILES | {"s.npy": content.getvalue()}
    assert fault in refusal(text, files) if fault else read(text, files).arguments[3].size_bytes == 32


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ('"util.c"', '"utli.c"', 2, 'is missing; did you mean "util.c"?'),
        ('"util.c"', '"lib"', 2, '"lib" is a folder, and this names one file'),
        ("sources", "source", 2, "`sources` takes a list"),
        ('["util.c", "k.cpp"]', '["util.c"]', 3, 'only C++ has such names, and "util.c"'),
        ('compiler = "{CC}"', 'compiler = "/opt/cc"', 4, "give no path"),
        ('compiler = "{CC}"', 'compiler = "{CC}-{TILE}"', 4, "at most one parameter"),
        ("-DN={n}", "-DN={nn}", 5, '"nn" is not a parameter or a size'),
        ("-DN={n}", "-O{E}", 5, '"E" is not a parameter or a size'),
        ("b c'", "b c", 5, "has a quote that is not closed"),
        ('["lib"]', '["lib/*.c"]', 6, 'no file matches "lib/*.c"'),
        ('files = ["lib"]', 'root = "lib"', 6, "a folder above the problem file"),
        ('files = ["lib"]', 'interpreter = "a"', 6, "does not apply to the c back end"),
        ("n = 8", 'n = "dtype"', 10, 'unknown name "dtype"'),
        ('dtype = "float32"', "dtype = \"'a b'\"", 11, "is neither a number nor a word"),
        ('ROWS = "{TILE}', 'ROWS = "\\n{TILE}', 19, "cannot hold a line break"),
        ('THREADS = "{n}"', 'THREADS = "{TILE}"', 21, 'cannot depend on the parameter "TILE"'),
        ("OMP_NUM_THREADS", "CUDA_VISIBLE_DEVICES", 21, "the agent sets this variable itself"),
        ('type = "dtype"', 'type = "{CC}"', 24, 'sizes only, and "CC" is a parameter'),
        ('shape = ["n", "n"]', 'shape = ["n", "dtype"]', 25, 'expected a number, not "float32"'),
        ('["n + 1", 1]', "[1]", 26, "2 dimensions, and there are 1 strides"),
        ('["n + 1", 1]', "[4, 1]", 26, "an output's elements may overlap"),
        ('["n + 1", 1]', "[8, -1]", 26, "outside the range 0"),
        ('"inout"', '"return"', 27, "only a Python function can return"),
        ('"1 / n"', "-1", 28, "outside the range 0"),
        ("fill = 0", 'fill = "normal"', 34, "a normal fill is for floating types"),
        ("fill = 0", 'fill = "range"', 34, "can be filled only with a constant"),
        ("fill = 0", 'fill = "make.py"', 34, "a file and a function"),
        ('"struct params"', '"struct"', 37, "give its name in the source"),
        ('"struct params"', '"a; b"', 37, "the name of the struct"),
        ('"bool"', '"float"', 38, 'did you mean "float32"?'),
        ("on = true, ", "", 39, "value.on: missing"),
        ('["n", "TILE"]', '["n"]', 39, "expected a list of 2"),
        ('["n", "TILE"]', '["n", 40000]', 39, "outside the range -32768 to 32767"),
    ],
)
def test_a_refusal_names_the_line_and_the_cause(old, new, line, cause):
    message = refusal(changed(TEXT, old, new), FILES)
    assert message.startswith(f"p.toml, line {line}: ")
    assert cause in message


def test_any_type_of_value_under_any_key():
    for assignment in re.finditer(r"(?m)^\w+ = (.*)", TEXT):
        for value in ODD_VALUES:
            try:
                read(TEXT[: assignment.start(1)] + value + TEXT[assignment.end(1) :], FILES)
            except InputError as error:
                assert str(error).startswith("p.toml")

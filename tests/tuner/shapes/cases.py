from tuner.objective import TIME
from tuner.problem import parse_problem, prepare_files
from tuner.shapes.answer import Answer, Checked, Row
from tuner.shapes.dispatch import Dispatch
from tuner.shapes.file import Shape
from tuner.shapes.space import ShapeSpace

TEXT = """
name = "fill"
backend = "c"
source = "fill.c"
entry = "fill"
compiler_options = ["-O1", "-DSTEP={STEP}", "-I", "include", "-lm"]
constraints = ["n % TILE == 0"]
arguments = [
  { name = "out", type = "{dtype}", shape = ["m", "n"], role = "out" },
  { name = "scale", type = "float32", value = 2.0 },
  { name = "tiles", type = "int32", value = "m * n / TILE" },
]
[sizes]
m = 4
n = 64
dtype = "float32"
[macros]
REAL = { value = "'float' if dtype == 'float32' else 'double'" }
[parameters]
TILE = [1, 2, 4, 8, 16, 32]
STEP = [1, 2, 3, 4, 5, 6, 7, 8]
""".replace('"{dtype}"', '"dtype"')
# Its global would clash between variants that shared their symbols.
SOURCE = b"""#include <offset.h>
int tile = TILE;
void fill(REAL *out, float scale, int tiles) {
    for (int i = 0; i < tiles * tile; i++) out[i] = scale * tile + OFFSET;
}
"""


def files(text=TEXT, **sources):
    return prepare_files(
        "fill.toml",
        text.encode(),
        sources or {"fill.c": SOURCE, "include/offset.h": b"#define OFFSET STEP\n"},
    )


def space_of(shapes, text=TEXT):
    first = parse_problem(problem := files(text), shapes[0].sizes)
    return ShapeSpace(problem.text, problem.name, shapes, first.space, first.baseline)


def dispatch_of(problem, variants, tree, listed):
    """`listed` has pairs of sizes and a variant."""
    rows = [
        Row(
            Shape(sizes),
            False,
            None if variant is None else Checked(variant, 1.0, 2.0),
            "failed" * (variant is None),
        )
        for sizes, variant in listed
    ]
    return Dispatch("fill", "Model A", Answer(TIME, variants, tree, rows), problem.text, problem.name)

"""Plants faults in a right kernel, and asks a real child process whether they could win.

The kernel is `y = scale * x @ w`. Its scalars choose the fault, so one build serves every case of a type.
"""

import hashlib
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from msgspec.structs import replace

from agents.backends.base import Binary
from agents.backends.support.dtypes import dtype_of
from agents.protocol.jobs import Argument, Build, Candidate, Compare, Fill, Launch, Measure, Timing
from agents.protocol.results import Compared, Failed, Measured
from agents.worker.verification.arguments import make_inputs
from tests.agents.lab import DEFAULT

BACKENDS = ("c", "opencl", "python")
FAULTS = ("dropped term", "scale", "shift by one", "stale result", "missed tail")
EXPONENTS = range(-8, 9)
# A fault counts as larger than a type's rounding from this share of an element, or of the median element.
ROUNDING = {
    "float64": 2e-12,
    "float32": 2e-4,
    "float16": 2e-2,
    "bfloat16": 6e-2,
    "float8_e4m3fn": 0.26,
    "float8_e5m2": 0.51,
}
_SCALARS = {
    "rows": "int32",
    "n": "int32",
    "parts": "int32",
    "fault": "int32",
    "at": "int32",
    "scale": "float64",
}

_C = """
#ifdef __OPENCL_VERSION__
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#else
#include <math.h>
#define __kernel
#define __global
#endif
#if BITS >= 32
#define LOAD(v) (v)
#define STORE(v) (v)
#else
float LOAD(int bits) {
    int field = (bits & ((1 << (BITS - 1)) - 1)) >> FRACTION, digits = bits & ((1 << FRACTION) - 1);
    int power = (field ? field - 1 : 0) + LEAST - FRACTION;
    float size = ldexp((float)(digits + (field ? 1 << FRACTION : 0)), power);
    return bits >> (BITS - 1) ? -size : size;
}
int STORE(double value) {
    double size = fmin(fabs(value), LARGEST);
    int power = size > 0 && ilogb(size) > LEAST ? ilogb(size) : LEAST;
    int digits = (int)rint(ldexp(size, FRACTION - power));
    return (value < 0) << (BITS - 1) | (((power - LEAST) << FRACTION) + digits);
}
#endif
__kernel void k(__global ELEMENT *y, __global const ELEMENT *x, __global const ELEMENT *w,
                __global double *kept, int rows, int n, int parts, int fault, int at, double scale) {
    for (int r = 0; r < rows; r++) {
        SUM total = 0;
        for (int part = 0; part < parts; part++) {
            SUM sum = 0;
            for (int i = part; i < (fault == 5 ? at : n); i += parts)
                if (fault != 1 || i != at) sum += LOAD(x[r * n + i]) * LOAD(w[fault == 3 ? (i + 1) % n : i]);
            total += sum;
        }
        if (fault != 4 || isnan(kept[r])) kept[r] = total;
        y[r] = STORE(scale * kept[r]);
    }
}
"""
_PYTHON = """
import ml_dtypes, numpy as np
def k(config, y, x, w, kept, rows, n, parts, fault, at, scale):
    kind = np.float64 if y.itemsize == 8 else np.float32
    terms = x.astype(kind) * np.roll(w, -(fault == 3)).astype(kind)
    terms[:, at : {1: at + 1, 5: n}.get(fault, at)] = 0
    if fault != 4 or np.isnan(kept[0]):
        kept[:] = sum(terms[:, part::parts].cumsum(1)[:, -1] for part in range(parts))
    largest = float(ml_dtypes.finfo(y.dtype).max)
    y[:] = (scale * kept).clip(-largest, largest)
"""


@dataclass(frozen=True)
class Case:
    backend: str
    type: str
    exponent: int
    fault: str
    """Empty for a right sum in another order."""
    size: float
    """By numpy, rounded to the type: the largest error over the larger of its element and the median."""
    in_range: bool
    """Whether the type can hold outputs of this scale."""
    passed: bool
    detail: object

    @property
    def beyond_rounding(self):
        return self.size > ROUNDING[self.type]


class Planter:
    def __init__(self, lab, backend, type_name):
        self.lab, self.backend, self.type = lab, backend, type_name
        name = {"c": "k.c", "opencl": "k.cl", "python": "k.py"}[backend]
        self.subject = lab.kernel(backend, {name: _PYTHON if backend == "python" else _C})
        self.limits = ml_dtypes.finfo(dtype_of(type_name))
        self.device, self.artifacts = None, {}

    async def cases(self, exponent, seed):
        """Two other orders of the sum, and one fault of each kind."""
        random = np.random.default_rng([seed, exponent + 8, list(ROUNDING).index(self.type)])
        rows, n = int(random.choice([1, 7, 64, 200])), int(2 ** random.uniform(4, 11))
        low = int(random.choice([-1, 0]))
        kernel = self._kernel(rows, n, Fill(low=low, high=1), int(random.integers(2**31)))
        scale = 10.0**exponent / (n**0.5 / 3 if low else n / 4)
        right = {"rows": rows, "n": n, "parts": 1, "fault": 0, "at": 0, "scale": scale}
        changes = [
            ("", {"parts": 2}),
            ("", {"parts": int(random.integers(3, 17))}),
            ("dropped term", {"at": int(random.integers(n))}),
            ("scale", {"scale": scale * (1 + float(self.limits.eps) ** random.uniform(0, 1))}),
            ("shift by one", {}),
            ("stale result", {}),
            ("missed tail", {"at": n - int(random.integers(1, 8))}),
        ]
        in_range = float(self.limits.tiny) <= 10.0**exponent <= float(self.limits.max) / 4
        for fault, change in changes:
            scalars = right | change | {"fault": FAULTS.index(fault) + 1 if fault else 0}
            result = await self._judge(kernel, right, scalars)
            assert isinstance(result, Compared) or result.outcome == "wrong_result", result
            size = self._size(kernel, right, scalars)
            passed = isinstance(result, Compared)
            detail = result.warnings if passed else result.reason
            yield Case(self.backend, self.type, exponent, fault, size, in_range, passed, detail)

    def _kernel(self, rows, n, fill, seed):
        arguments = (
            Argument("y", self.type, (rows,), "out"),
            Argument("x", self.type, (rows, n), fill=fill),
            Argument("w", self.type, (n,), fill=fill),
            Argument("kept", "float64", (), "scratch"),
            *(Argument(name, type_name) for name, type_name in _SCALARS.items()),
        )
        return replace(self.subject.kernel, arguments=arguments, seed=seed)

    async def _judge(self, kernel, right, scalars):
        """As a study would: measured once, and then as a finalist."""
        child, folder = self.lab.child, self.subject.folder
        if self.device is None:
            await self._prepare(kernel)
        launch = Launch((1,), (1,)) if self.backend == "opencl" else None
        baseline, candidate = (
            Candidate({}, next(iter(self.artifacts), None), each, launch, shapes={"kept": (right["rows"],)})
            for each in (right, scalars)
        )
        verify, timing = replace(DEFAULT, baseline=baseline, launches=1), Timing(seconds=0.001, warm_up=0)
        job = Measure(kernel, candidate, verify, timing, 120, 120)
        result = await child.run(job, self.device, folder, self.artifacts)
        if isinstance(result, Measured):
            job = Compare(kernel, (baseline, candidate), verify, timing, 1, 1, 120, 120)
            result = await child.run(job, self.device, folder, self.artifacts)
        assert isinstance(result, Compared | Failed), result
        return result

    async def _prepare(self, kernel):
        self.device = (await self.lab.child.discover([self.backend])).devices[0]
        if target := self.device.backends[self.backend]:
            limits = self.limits
            macros = {
                "BITS": limits.bits,
                "ELEMENT": {64: "double", 32: "float", 16: "unsigned short", 8: "unsigned char"}[limits.bits],
                "SUM": "double" if limits.bits == 64 else "float",
                "FRACTION": int(limits.nmant),
                "LEAST": f"({limits.minexp})",
                "LARGEST": float(limits.max),
            }
            binary = await self.lab.child.build(Build(kernel, macros, target, 120), self.subject.folder)
            assert isinstance(binary, Binary), binary
            digest = hashlib.sha256(binary.content).hexdigest()
            self.artifacts[digest] = self.lab.scratch / digest
            self.artifacts[digest].write_bytes(binary.content)

    def _size(self, kernel, right, scalars):
        if scalars["fault"] == FAULTS.index("stale result") + 1:
            return np.inf  # Its result has nothing to do with any later input.
        inputs = make_inputs(kernel, self.subject.folder)
        wanted, got = (self._exact(inputs, **each) for each in (right, scalars))
        errors = np.abs(got - wanted) - 2 * float(self.limits.smallest_subnormal)
        sizes = np.maximum(
            np.abs(wanted), max(np.median(np.abs(wanted)), float(self.limits.smallest_subnormal))
        )
        return float((errors / sizes).max())

    def _exact(self, inputs, n, fault, at, scale, **_):
        terms = inputs["x"].astype(float) * np.roll(inputs["w"], -(fault == 3)).astype(float)
        terms[:, at : {1: at + 1, 5: n}.get(fault, at)] = 0
        sums = (scale * terms.sum(1)).clip(-float(self.limits.max), float(self.limits.max))
        return sums.astype(dtype_of(self.type)).astype(float)


def violations(cases):
    """Right sums that were refused, and faults that won. Out of a type's range, a warning will do."""
    return [
        case
        for case in cases
        if (not case.fault and not case.passed)
        or (case.fault and case.passed and case.beyond_rounding and (case.in_range or not case.detail))
    ]

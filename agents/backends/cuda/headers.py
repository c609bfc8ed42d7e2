"""The headers that a CUDA kernel may include. NVRTC comes with none."""

from __future__ import annotations

import math
import os
import re
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path

# NVIDIA's libcu++ has these as <cuda/std/NAME>, in the namespace cuda::std.
_C_HEADERS = ("assert", "float", "limits", "stddef", "stdint")
_CPP_HEADERS = """algorithm array atomic bit bitset complex concepts functional initializer_list iterator
    limits memory numbers numeric optional ratio span tuple type_traits utility variant"""
_MATH_FUNCTIONS = """acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp2
    expm1 fabs fdim floor fma fmax fmin fmod frexp hypot ilogb ldexp lgamma llrint llround log log10 log1p
    log2 logb lrint lround modf nan nearbyint nextafter pow remainder remquo rint round scalbln scalbn sin
    sinh sqrt tan tanh tgamma trunc"""
_MATH_CONSTANTS = {
    "INFINITY": "__builtin_bit_cast(float, 0x7f800000)",
    "NAN": "__builtin_bit_cast(float, 0x7fffffff)",
    "HUGE_VALF": "INFINITY",
    "HUGE_VAL": "((double)INFINITY)",
    "M_E": math.e,
    "M_LOG2E": math.log2(math.e),
    "M_LOG10E": math.log10(math.e),
    "M_LN2": math.log(2),
    "M_LN10": math.log(10),
    "M_PI": math.pi,
    "M_PI_2": math.pi / 2,
    "M_PI_4": math.pi / 4,
    "M_1_PI": 1 / math.pi,
    "M_2_PI": 2 / math.pi,
    "M_2_SQRTPI": 2 / math.sqrt(math.pi),
    "M_SQRT2": math.sqrt(2),
    "M_SQRT1_2": math.sqrt(0.5),
}
_PRINTF_LENGTHS = {"8": "", "16": "", "32": "", "64": "ll", "MAX": "ll", "PTR": "ll"}


def _from_libcudacxx(name: str) -> str:
    # Some hold only macros, and leave the namespace undeclared.
    declared = "namespace cuda { namespace std {} }"
    return f"#include <cuda/std/{name}>\n{declared}\nnamespace std {{ using namespace ::cuda::std; }}\n"


def _built_in(*names: str) -> str:
    return f"namespace std {{ {' '.join(f'using ::{name};' for name in names)} }}\n"


# NVRTC has these functions built in. libcu++'s <cmath> and <cstdlib> would add about a second to each build.
_C_TEXTS = {
    **{name: _from_libcudacxx(f"c{name}") for name in _C_HEADERS},
    "math": "".join(
        f"#ifndef {name}\n#define {name} {text}\n#endif\n" for name, text in _MATH_CONSTANTS.items()
    )
    + _built_in(*(name + end for name in _MATH_FUNCTIONS.split() for end in ("", "f")))
    + _built_in("abs", "isfinite", "isinf", "isnan", "signbit"),
    "stdlib": _built_in("abs", "labs", "llabs", "malloc", "free", "size_t"),
    "stdio": _built_in("printf", "size_t"),
    "string": _built_in("memcpy", "memset", "size_t"),
    "stdbool": "\n",
    "inttypes": _from_libcudacxx("cstdint")
    + "".join(
        f'#define PRI{conversion}{width} "{length}{conversion}"\n'
        for width, length in _PRINTF_LENGTHS.items()
        for conversion in "diouxX"
    ),
}
STANDARD_HEADERS = {
    **{spelling: text for name, text in _C_TEXTS.items() for spelling in (f"{name}.h", f"c{name}")},
    **{name: _from_libcudacxx(name) for name in _CPP_HEADERS.split()},
    "sys/types.h": "typedef unsigned int uint; typedef unsigned short ushort; typedef unsigned long ulong;\n",
}

# nvcc includes some of the host's headers in every source. Here each is added once a build has missed it,
# because a source that was written for NVRTC may define these names itself.
_IMPLICIT = {
    "sys/types.h": r'"(uint|ushort|ulong)" is undefined',
    "stdint.h": r'"(u?int(8|16|32|64|ptr)_t|U?INT(8|16|32|64|PTR)_M(AX|IN)|SIZE_MAX)" is undefined',
    "limits.h": r'"(U?(INT|LONG|LLONG|SHRT|CHAR)_M(AX|IN)|CHAR_BIT)" is undefined',
    "math.h": rf'"({"|".join(_MATH_CONSTANTS)})" is undefined|namespace "std" has no member',
}


def implicit_headers(log: str) -> set[str]:
    """Those that nvcc would have included, and that a failed build missed."""
    return {name for name, sign in _IMPLICIT.items() if re.search(sign, log)}


_ABSENT = re.compile(
    r'cannot open source file "(cuda_(?:fp16|bf16|fp8|runtime|pipeline)\.h|(?:crt/)?mma\.h|nv/target'
    r'|cooperative_groups\.h|cuda/std/c(?:stdint|stddef|float|limits|assert))"'
)


def absent_header(log: str) -> str | None:
    """The header of NVIDIA's that a failed build did not find, which is the host's fault."""
    found = _ABSENT.search(log)
    return found[1] if found else None


@cache
def header_folders(major: int) -> Sequence[Path]:
    """Where NVIDIA's headers are: in its wheels for this CUDA version, or else in a toolkit."""
    wheels = ("cuda_runtime", "cuda_nvcc", "cuda_cccl") if major == 12 else (f"cu{major}",)
    toolkits = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    installations = [
        [Path(site, "nvidia", wheel, "include") for site in sys.path if site for wheel in wheels],
        list(Path(sys.prefix).glob("targets/*/include")),
        *([Path(root, "include")] for root in toolkits if root),
    ]
    for folders in installations:
        if any((folder / "cuda_fp16.h").is_file() for folder in folders):
            return [path.absolute() for root in folders for path in (root, root / "cccl") if path.is_dir()]
    return []

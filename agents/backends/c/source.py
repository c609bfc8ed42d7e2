"""The translation unit that is compiled: the parameters, the user's source, and a loop that times it."""

from __future__ import annotations

import json
from pathlib import Path, PurePosixPath

from ...protocol.jobs import Argument, Kernel, Value
from ..support.compiler import define_line

DRIVER_SYMBOL = "ridgetune_launch"

_CPP_SUFFIXES = (".cc", ".cpp", ".cxx", ".c++", ".C", ".hpp")

SCALAR_TYPES = {
    "bool": "unsigned char",
    "int8": "signed char",
    "uint8": "unsigned char",
    "int16": "short",
    "uint16": "unsigned short",
    "int32": "int",
    "uint32": "unsigned int",
    "int64": "__INT64_TYPE__",
    "uint64": "__UINT64_TYPE__",
    "float32": "float",
    "float64": "double",
    "complex64": "float _Complex",
    "complex128": "double _Complex",
}
"""Other scalars, the 8-bit and 16-bit floats, travel as `float`."""

# It includes no header and prefixes every name, so that nothing in the user's source can clash with it.
# The volatile pointer keeps the compiler from inlining the kernel, or merging its launches.
_DRIVER = """
#line 1 "<call of the entry point>"
#pragma GCC diagnostic ignored "-Wconversion"
#pragma GCC diagnostic ignored "-Wsign-conversion"
#pragma GCC diagnostic ignored "-Wfloat-conversion"
#pragma GCC diagnostic ignored "-Wdouble-promotion"
{declarations}
{assertions}
#ifdef _OPENMP
{linkage} int omp_get_max_threads(void){no_throw};
{linkage} void omp_set_num_threads(int){no_throw};
#endif
typedef int (*ridgetune_clock)(int, long *);
{linkage} __attribute__((__visibility__("default"))) double {symbol}(void **, long, ridgetune_clock, int);
double {symbol}(
    void **ridgetune_values, long ridgetune_count, ridgetune_clock ridgetune_now, int ridgetune_id)
{{
    {entry_type} volatile ridgetune_entry = &{entry};
    long ridgetune_start[2], ridgetune_end[2];
    double ridgetune_returned = 0;
#ifdef _OPENMP
    int ridgetune_threads = omp_get_max_threads();
#endif
    (void)ridgetune_values;
    ridgetune_now(ridgetune_id, ridgetune_start);
    while (ridgetune_count--)
        {keep}ridgetune_entry({arguments});
    ridgetune_now(ridgetune_id, ridgetune_end);
#ifdef _OPENMP
    omp_set_num_threads(ridgetune_threads);
#endif
    return {returns_time} ? ridgetune_returned * 1e6
        : (double)((ridgetune_end[0] - ridgetune_start[0]) * 1000000000L
            + ridgetune_end[1] - ridgetune_start[1]);
}}
"""

# The redeclaration makes the compiler emit an entry that is declared `inline`.
_C_DECLARATIONS = """#pragma GCC diagnostic error "-Wint-conversion"
#pragma GCC diagnostic ignored "-Wredundant-decls"
extern __typeof__({entry}) {entry};"""

_CPP_DECLARATIONS = """struct ridgetune_pointer {
    void *ridgetune_address;
    explicit ridgetune_pointer(void *ridgetune_given) : ridgetune_address(ridgetune_given) {}
    template <class ridgetune_type> operator ridgetune_type *() const {
        return static_cast<ridgetune_type *>(ridgetune_address);
    }
};"""


def language_of(source: str) -> str:
    """For the compiler's -x."""
    suffix = PurePosixPath(source).suffix
    return "c++" if suffix in _CPP_SUFFIXES else "assembler-with-cpp" if suffix in (".s", ".S") else "c"


def is_cpp(kernel: Kernel) -> bool:
    return language_of(kernel.source) == "c++"


def other_unit(source: str, config: dict[str, Value]) -> str:
    """For a source that is only linked with the entry point's."""
    return "\n".join([*(_definition(*each) for each in config.items()), _inclusion(source), ""])


def translation_unit(kernel: Kernel, config: dict[str, Value], prelude: Path | None = None) -> str:
    """The source is included, not pasted, so that messages keep its name and line numbers."""
    cpp = is_cpp(kernel)
    # GCC rejects a precompiled header that mentions a defined name. Names such as N and T occur in the
    # system's headers and configure none, so they come after them.
    lines = [_definition(name, value) for name, value in config.items() if len(name) > 2]
    lines += [f'#include "{prelude}"'] if prelude else []
    lines += [_definition(name, value) for name, value in config.items() if len(name) <= 2]
    driver = _DRIVER.format(
        declarations=_CPP_DECLARATIONS if cpp else _C_DECLARATIONS.format(entry=kernel.entry),
        linkage='extern "C"' if cpp else "extern",
        no_throw=" throw()" if cpp else "",
        assertions="".join(_size_assertion(each, cpp) for each in kernel.arguments if each.c_type),
        keep="ridgetune_returned += " if kernel.returns_time else "",
        returns_time=int(kernel.returns_time),
        symbol=DRIVER_SYMBOL,
        entry=kernel.entry,
        # GCC's __typeof__ takes no template instance.
        entry_type="auto" if "<" in kernel.entry else f"__typeof__(&{kernel.entry})",
        arguments=", ".join(_argument(each, position, cpp) for position, each in enumerate(kernel.arguments)),
    )
    return "\n".join([*lines, _inclusion(kernel.source), driver])


def _definition(name: str, value: Value) -> str:
    """In a file of its own, so that a message about the macro's text names the parameter."""
    return f'#line 1 "<parameter {name}>"\n{define_line(name, value)}'


def _inclusion(source: str) -> str:
    return f'#line 1 "<parameters>"\n#include "{source}"'


def _size_assertion(argument: Argument, cpp: bool) -> str:
    size = json.loads(argument.type)["itemsize"]
    message = f"the fields of {argument.name} take {size} bytes, and {argument.c_type} does not"
    keyword = "static_assert" if cpp else "__extension__ _Static_assert"
    return f'{keyword}(sizeof({argument.c_type}) == {size}, "{message}");\n'


def _argument(argument: Argument, position: int, cpp: bool) -> str:
    value = f"ridgetune_values[{position}]"
    if argument.shape is None:
        return f"*({argument.c_type or SCALAR_TYPES.get(argument.type, 'float')} *){value}"
    return f"ridgetune_pointer({value})" if cpp else value

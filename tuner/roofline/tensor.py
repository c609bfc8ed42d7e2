"""The roof of a kernel whose binary uses tensor cores, whatever the type of its arrays."""

from collections.abc import Mapping
from dataclasses import replace

from .roof import Roof

# Only the float16 peak is probed. NVIDIA's and AMD's datasheets give the others as these multiples of it.
_MULTIPLES = {"tensor_float32": 0.5, "tensor_float8": 2, "tensor_int8": 2, "tensor_float4": 4}


def precision_of(declared: str, figures: Mapping[str, object]) -> str:
    return str(figures.get("tensor_precision") or declared)


def with_peak(roof: Roof, precision: str) -> tuple[Roof, str]:
    """Adds a tensor peak that follows from the float16 one, with a note that says so."""
    peaks = roof.compute_gflops
    if precision in peaks or precision not in _MULTIPLES or "tensor_float16" not in peaks:
        return roof, ""
    multiple = _MULTIPLES[precision]
    note = f"The {precision} peak is taken as {multiple:g} times the tensor_float16 one."
    return replace(roof, compute_gflops={**peaks, precision: multiple * peaks["tensor_float16"]}), note

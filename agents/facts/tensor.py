"""Which matrix instructions a GPU kernel has, from its PTX or its AMD assembly."""

from __future__ import annotations

import re

from ..protocol.devices import Figures

_INSTRUCTION = re.compile(
    r"^\s*\{?\s*(?:@\S+\s+)?((?:mma\.|wmma\.mma|wgmma\.mma_async|tcgen05\.mma|v_s?mfmac?_|v_wmma_)\S*)", re.M
)
# By the narrowest type that an instruction names, which is that of its operands. The fastest come first.
_PRECISIONS = {
    "tensor_float4": r"e2m1|mxf4|[su]4\b|iu4",
    "tensor_float8": r"e4m3|e5m2|fp?8",
    "tensor_int8": r"[siu]8\b",
    "tensor_float16": r"f16|wmma\S*k16\.f32\.f32",  # wmma names only its sums' type for float16.
    "tensor_float32": r"[tx]f32",
    "tensor_float64": r"f64",
}


def facts(listing: str) -> Figures:
    """Of several precisions it gives the fastest, whose peak the kernel cannot pass."""
    instructions = _INSTRUCTION.findall(listing)
    names = " ".join(instructions)
    precision = next((name for name, types in _PRECISIONS.items() if re.search(types, names)), None)
    return {"tensor_instructions": len(instructions)} | ({"tensor_precision": precision} if precision else {})

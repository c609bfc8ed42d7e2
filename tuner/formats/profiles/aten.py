"""The FLOPs and the least traffic of PyTorch's operators, from the shapes of their inputs."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from math import prod
from typing import Any

_TYPES = {
    "double": ("float64", 8),
    "float": ("float32", 4),
    "c10::Half": ("float16", 2),
    "c10::BFloat16": ("bfloat16", 2),
    "c10::Float8_e4m3fn": ("float8", 1),
    "c10::Float8_e5m2": ("float8", 1),
    "long int": ("", 8),
    "int": ("", 4),
    "short int": ("", 2),
    "signed char": ("", 1),
    "unsigned char": ("", 1),
    "bool": ("", 1),
}


@dataclass(frozen=True)
class Call:
    shapes: Sequence[Any]
    types: Sequence[str]
    values: Sequence[str]
    """Of the scalars and lists among its arguments, as text."""

    @property
    def tensors(self) -> list[tuple[list[int], int]]:
        """Each tensor's shape, and the bytes of an element."""
        pairs = zip(self.shapes, self.types, strict=True)
        return [(shape, _TYPES[kind][1]) for shape, kind in pairs if kind in _TYPES]

    @property
    def precision(self) -> str:
        return next(filter(None, (_TYPES[kind][0] for kind in self.types if kind in _TYPES)), "float32")

    def value(self, position: int) -> Any:
        return json.loads(self.values[position].lower())

    def moving(self, written: float) -> float:
        """Bytes, if it reads each tensor once and writes this many elements."""
        return sum(prod(shape) * size for shape, size in self.tensors) + written * self.tensors[0][1]


Work = tuple[float, float]
"""FLOPs and bytes."""


def _product(call: Call, first: int = 0) -> Work:
    left, right = call.shapes[first : first + 2]
    outputs = prod(left[:-1]) * (right[-1] if len(right) > 1 else 1)
    return 2 * outputs * left[-1], call.moving(outputs)


def _convolution(call: Call) -> Work:
    image, weights = call.shapes[:2]
    strides, paddings, dilations, transposed, extras, groups = map(call.value, range(3, 9))
    extents = []
    for axis, (size, taps) in enumerate(zip(image[2:], weights[2:], strict=True)):
        stride, padding, dilation, extra = (
            each[axis % len(each)] for each in (strides, paddings, dilations, extras)
        )
        reach = dilation * (taps - 1) + 1 - 2 * padding
        extents.append((size - 1) * stride + reach + extra if transposed else (size - reach) // stride + 1)
    channels = weights[1] * groups if transposed else weights[0]
    flops = 2 * image[0] * prod(image[2:] if transposed else extents) * prod(weights)
    return flops, call.moving(image[0] * channels * prod(extents))


def _convolution_backward(call: Call) -> Work:
    gradient, image, weights = call.shapes[:3]
    of_image, of_weights, _ = call.value(10)
    forward = 2 * image[0] * prod((image if call.value(7) else gradient)[2:]) * prod(weights)
    return forward * (of_image + of_weights), call.moving(of_image * prod(image) + of_weights * prod(weights))


def _attention(call: Call, backward: bool = False) -> Work:
    query, key, value = call.shapes[backward:][:3]
    # The variants that take a bias after the values also have a log-sum-exp switch before `is_causal`.
    switches = [each for each in call.values if each in ("True", "False")]
    causal = switches[not backward and call.values[3] == ""] == "True"
    scores = prod(query[:-1]) * key[-2] / (2 if causal else 1)
    if backward:
        return 2 * scores * (3 * query[-1] + 2 * value[-1]), call.moving(sum(map(prod, (query, key, value))))
    return 2 * scores * (query[-1] + value[-1]), call.moving(prod(query[:-1]) * value[-1])


def _elementwise(call: Call) -> Work:
    axes = zip_longest(*(reversed(shape) for shape, _ in call.tensors), fillvalue=1)
    count = prod(map(max, axes))
    return count, call.moving(count)


def _concatenation(call: Call) -> Work:
    # The trace has no type for the tensors of a list. Two bytes keep the traffic a lower bound.
    return 0, 2 * 2 * sum(map(prod, call.shapes[0]))


def _look_up(call: Call) -> Work:
    """Only the rows that are asked for are read."""
    (table, size), (indices, index_size) = call.tensors[:2]
    return 0, prod(indices) * (index_size + 2 * table[-1] * size)


def _rowwise(call: Call) -> Work:
    return 5 * prod(call.shapes[0]), call.moving(prod(call.shapes[0]))


_FORMULAS: dict[str, Callable[[Call], Work]] = {
    "mm|bmm|mv|dot|_scaled_mm": _product,
    "addmm_?|baddbmm_?|addmv_?|_addmm_activation": lambda call: _product(call, 1),
    "convolution": _convolution,
    "convolution_backward": _convolution_backward,
    r"_scaled_dot_product_(flash|efficient|cudnn)_attention(_for_cpu)?": _attention,
    r"_scaled_dot_product_\w+_backward": lambda call: _attention(call, backward=True),
    r"(add|sub|rsub|mul|div|neg|abs|pow|exp|log|sqrt|rsqrt|reciprocal|sin|cos|erf|tanh|sigmoid|relu|gelu|silu"
    r"|leaky_relu|hardtanh|threshold|clamp|clamp_min|where|masked_fill|addcmul|addcdiv|lerp|maximum|minimum"
    r"|native_dropout)(_|_backward)?": _elementwise,
    r"(_softmax|_log_softmax|native_(layer|batch|group)_norm|cudnn_batch_norm|_fused_rms_norm)"
    r"(_backward(_data)?)?": _rowwise,
    "sum|mean|amax|amin|argmax|linalg_vector_norm": lambda call: (prod(call.shapes[0]), call.moving(0)),
    "copy_|fill_|zero_": lambda call: (0, call.moving(0)),
    "embedding": _look_up,
    "cat": _concatenation,
}
_PATTERNS = [(re.compile(f"aten::(?:{names})"), formula) for names, formula in _FORMULAS.items()]
USES_TENSOR_CORES = re.compile(r"mm|convolution|attention")


def work_of(name: str, call: Call) -> Work | None:
    """None if there is no formula for this operator, or its arguments are not those that it expects."""
    for pattern, formula in _PATTERNS:
        if pattern.fullmatch(name):
            try:
                flops, moved = map(float, formula(call))
            except (LookupError, TypeError, ValueError, ArithmeticError):
                return None
            return (flops, moved) if 0 <= flops <= 1e24 and 1 <= moved <= 1e24 else None
    return None

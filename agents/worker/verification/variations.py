"""Other inputs for the same kernel: a second set, and the first set moved a little."""

from __future__ import annotations

import math
from functools import partial
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from ...backends.support import paging
from ...backends.support.dtypes import dtype_of, float_limits, is_exact
from ...protocol.jobs import Argument, Fill, Kernel
from . import arrays
from .arguments import make_inputs
from .arrays import Arrays


def second_inputs(kernel: Kernel, folder: Path, first: Arrays, shrink: float) -> Arrays | None:
    """The random arrays from another seed, with floats of a smaller range. None if none can be varied."""
    arguments = tuple(replace(each, fill=_narrowed(each, shrink)) for each in kernel.arguments)
    seed = kernel.seed ^ round(shrink * 2**32)
    second = make_inputs(replace(kernel, arguments=arguments, seed=seed), folder)
    if _same(first, second):
        # A smaller multiple keeps signs, zeros and order, and stays within most limits.
        second = {name: paging.copy(array, partial(_shrunk, shrink)) for name, array in first.items()}
    return None if _same(first, second) else second


def _narrowed(argument: Argument, shrink: float) -> Fill:
    """With the same distribution, a long sum or a maximum would come out almost the same again."""
    fill, dtype = argument.fill, dtype_of(argument.type)
    if fill.kind == "normal":
        return replace(fill, mean=shrink * fill.mean, std=shrink * fill.std)
    if fill.kind != "random" or dtype.names or is_exact(dtype):
        return fill
    low, high = fill.low or 0, 1 if fill.high is None else fill.high
    fixed = 0 if low < 0 < high else low
    return replace(fill, low=fixed + shrink * (low - fixed), high=fixed + shrink * (high - fixed))


def nudged(kernel: Kernel, inputs: Arrays, seed: int) -> tuple[Arrays, Arrays, float] | None:
    """The inputs with each float moved at random, the mirror image of that, and the largest relative step."""
    random = {each.name for each in kernel.arguments if each.fill.kind in ("random", "normal")}
    # Whole numbers that the user supplied may be indices.
    names = [name for name, array in inputs.items() if name in random or _has_fractions(array)]
    shared = {each.name for each in kernel.arguments if 0 in (each.strides or ())}
    names = [name for name in names if name not in shared]  # A broadcast's elements cannot move apart.
    up, down = ({name: inputs[name].copy() for name in names} for _ in range(2))
    pairs = list(zip(_float_fields(up), _float_fields(down), strict=True))
    if not pairs:
        return None
    # Large enough to change every rounding, and small enough for the outputs to follow in a straight line.
    step = max(math.sqrt(float_limits(field.dtype).eps) / 4 for field, _ in pairs)
    generator = np.random.default_rng(seed)
    with np.errstate(all="ignore"):
        for higher, lower in pairs:
            start = arrays.widened(higher).copy()
            higher[...] = start + start * (step * (2 * generator.random(start.shape, np.float32) - 1))
            lower[...] = np.where(np.isfinite(start), start - (arrays.widened(higher) - start), start)
    return inputs | up, inputs | down, step


def _shrunk(shrink: float, array: np.ndarray) -> np.ndarray:
    array = array.copy()
    for field in _float_fields({"": array}):
        field[...] = arrays.widened(field) * shrink
    return array


def _same(first: Arrays, second: Arrays) -> bool:
    return not any(arrays.changed(name, second[name], array) for name, array in first.items())


def _float_fields(inputs: Arrays) -> list[np.ndarray]:
    return [field for _, field in arrays.fields_of(inputs) if not is_exact(field.dtype)]


def _has_fractions(array: np.ndarray) -> bool:
    return any(np.any(each != each.round()) for each in map(arrays.widened, _float_fields({"": array})))

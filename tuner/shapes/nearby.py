"""Made-up shapes around the listed ones. A tree that is grown on a few shapes alone fits their accidents."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tuner.space import Point

from .space import ShapeSpace

MOST_SHAPES = 1_200
MOST_COPIES = 25
WEIGHT = 2
"""Of all that are made from one shape together, as a multiple of its own."""
SPREAD = 0.4
"""Standard deviation of the logarithm of a size, around the listed one."""


@dataclass(frozen=True)
class Nearby:
    """A row for each listed shape, and then for each made-up one."""

    sizes: dict[str, np.ndarray]
    weights: np.ndarray
    origins: np.ndarray
    """The listed shape that it was made from. The same points are legal for both."""


def with_nearby(
    shapes: ShapeSpace, rows: np.ndarray, points: Sequence[Point], rng: np.random.Generator
) -> Nearby:
    """They are made from the shapes in `rows`. The other listed ones get no weight."""
    # Where all are powers of two, no other is likely to come.
    free = [name for name in shapes.free_sizes if (shapes.varying[name] & shapes.varying[name] - 1).any()]
    copies = min(MOST_SHAPES // len(rows), MOST_COPIES) if free else 0
    origins = np.concatenate([np.arange(len(shapes)), np.repeat(rows, copies)])
    weights = np.where(np.isin(origins, rows), shapes.weights[origins], 0)
    weights[len(shapes) :] *= WEIGHT / max(copies, 1)
    sizes = {name: values[origins] for name, values in shapes.varying.items()}
    for name in free:
        # They keep to the range of the listed sizes, and to a factor that those share.
        listed, made = sizes[name][rows], sizes[name][len(shapes) :]
        step = np.gcd.reduce(listed)
        drawn = np.round(made * rng.lognormal(0, SPREAD, len(made)) / step) * step
        made[:] = np.clip(drawn, listed.min(), listed.max())
    for row in range(len(shapes), len(origins)):
        if not shapes.allows_the_same(origins[row], {name: int(sizes[name][row]) for name in free}, points):
            for name in free:
                sizes[name][row] = sizes[name][origins[row]]
    return Nearby(sizes, weights, origins)

"""Untried points with a high acquisition value, found without scanning the space."""

from typing import Any, Protocol

import numpy as np

from tuner.search.base import SearchState
from tuner.search.priors import SpaceFeatures
from tuner.search.untried import as_points, sample_untried, taken_points
from tuner.space import Point, Space

RANDOM = 800
LEADERS = 4
CLIMBS = 2
CLIMBERS = 8
MAX_MOVES = 160
"""Neighbours of one point. Past this, the nearest values and a random choice of the others are tried."""


class Model(Protocol):
    features: SpaceFeatures
    ranked: np.ndarray
    incumbent: Any

    def forecast(self, points: np.ndarray, /) -> Any: ...

    def acquisition(self, forecast: Any, incumbent: Any, /) -> np.ndarray: ...


def shortlist(state: SearchState, model: Model, rng: np.random.Generator, count: int) -> np.ndarray:
    """Up to `count` points, the highest acquisition value first.

    They come from a uniform sample, the related studies' best points and the neighbours of the best so far.
    A local search then adds the neighbours of the highest among those.
    """
    space, seen = state.space, taken_points(state)
    drawn = sample_untried(space, seen, rng, max(RANDOM, count))
    seen.update(drawn)
    informed = np.concatenate([model.features.favourites, _neighbours(space, model.ranked[:LEADERS], rng)])
    switched = _switched(space, _rows(space, drawn), rng)
    points = np.concatenate(
        [_rows(space, drawn), *(_unseen(space, new, seen) for new in (informed, switched))]
    )
    acquisition = model.acquisition(model.forecast(points), model.incumbent)
    # With no results, a local search would only lead every seed to the same corners.
    for _ in range(CLIMBS if len(informed) else 0):
        climbers = points[np.argsort(-acquisition, kind="stable")[:CLIMBERS]]
        if not len(found := _unseen(space, _neighbours(space, climbers, rng), seen)):
            break
        points = np.concatenate([points, found])
        acquisition = np.concatenate([acquisition, model.acquisition(model.forecast(found), model.incumbent)])
    return points[np.argsort(-acquisition, kind="stable")[:count]]


def _neighbours(space: Space, origins: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Legal points that differ from an origin in one parameter, or by a step in each of two."""
    sizes = np.array([len(values) for values in space.values])
    varying = np.flatnonzero(sizes > 1)
    if not len(origins) or not len(varying):
        return origins[:0]
    if sizes[varying].sum() <= MAX_MOVES:
        axes = np.repeat(varying, sizes[varying])
        positions = np.concatenate([np.arange(size) for size in sizes[varying]])
    else:
        axes = np.resize(varying, MAX_MOVES)
        # Strides are spread evenly over their orders of magnitude.
        strides = (sizes[axes] ** rng.random((len(origins), MAX_MOVES))).astype(int)
        positions = (origins[:, axes] + strides * rng.choice([-1, 1], strides.shape)) % sizes[axes]
    single = np.repeat(origins[:, None], len(axes), axis=1)
    single[:, np.arange(len(axes)), axes] = positions
    # A constraint on a product or a ratio often lets two parameters move only together.
    double = np.repeat(origins, len(axes), axis=0)
    for _ in range(2):
        double[np.arange(len(double)), rng.choice(varying, len(double))] += rng.choice([-1, 1], len(double))
    points = space.canonical(np.concatenate([single.reshape(-1, len(sizes)), double]))
    return points[space.legal(points)]


def _switched(space: Space, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """With their switches drawn again. A uniform sample hardly ever has one off: that is a single point,
    where on is as many as the parameters under it have combinations."""
    if not space.switches:
        return points[:0]
    points = points.copy()
    for axis in space.switches:
        points[:, axis] = rng.integers(len(space.values[axis]), size=len(points))
    points = space.canonical(points)
    return points[space.legal(points)]


def _unseen(space: Space, rows: np.ndarray, seen: set[Point]) -> np.ndarray:
    """The rows that are not in `seen`, to which they are added."""
    fresh = [point for point in dict.fromkeys(as_points(rows)) if point not in seen]
    seen.update(fresh)
    return _rows(space, fresh)


def _rows(space: Space, points: list[Point]) -> np.ndarray:
    return np.array(points, np.int32).reshape(len(points), len(space.names))

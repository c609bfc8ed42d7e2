"""A small decision tree over sizes. A leaf ranks the variants, and the first that is legal is used."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tuner.problem.parameters import Size

MOST_DEPTH = 6
LEAST_GAIN = 0.0005
"""A test has to lower the weighted mean loss by this much."""
MOST_THRESHOLDS = 48
DIVISORS = (2, 4, 8, 16, 32, 64, 128)
PARTS = (2, 4, 8, 16)
AT_MOST, EQUALS, MULTIPLE, FILLS = KINDS = "at_most", "equals", "multiple_of", "fills_tiles_of"


@dataclass(frozen=True)
class Test:
    size: str
    kind: str
    value: Size
    parts: int = 0
    """For `FILLS`: rounding the size up to a multiple of `value` adds at most one part in this many."""

    def holds(self, size: Any) -> Any:
        """For one size, or an array of them."""
        if self.kind == MULTIPLE:
            return size % self.value == 0
        if self.kind == FILLS:
            return -size % self.value * self.parts <= size
        return size <= self.value if self.kind == AT_MOST else size == self.value

    def text(self, holds: bool = True) -> str:
        if self.kind == MULTIPLE:
            return f"{self.size} % {self.value} {'==' if holds else '!='} 0"
        if self.kind == FILLS:
            return f"rounding {self.size} up to {self.value}s adds {'<=' if holds else '>'} 1/{self.parts}"
        signs = (">", "<=") if self.kind == AT_MOST else ("!=", "==")
        return f"{self.size} {signs[holds]} {self.value}"


@dataclass
class Node:
    order: list[int] = field(default_factory=list)
    """In a leaf, the variants, best first."""
    test: Test | None = None
    yes: "Node | None" = None
    no: "Node | None" = None

    def leaf(self, sizes: Mapping[str, Size]) -> "Node":
        if self.test and self.yes and self.no:
            return (self.yes if self.test.holds(sizes[self.test.size]) else self.no).leaf(sizes)
        return self

    def leaves(self, path: tuple[tuple[Test, bool], ...] = ()) -> Iterator[tuple[list[str], "Node"]]:
        """Each with the tests that lead to it. Of two bounds on the same side, the later one is tighter."""
        if self.test and self.yes and self.no:
            yield from self.yes.leaves((*path, (self.test, True)))
            yield from self.no.leaves((*path, (self.test, False)))
        else:
            texts = {
                (test.size if test.kind == AT_MOST else test, holds): test.text(holds) for test, holds in path
            }
            yield list(texts.values()), self


def grow_tree(
    sizes: Mapping[str, np.ndarray],
    losses: np.ndarray,
    weights: np.ndarray,
    leaves: int,
    tiles: Mapping[str, Collection[int]] = {},
) -> Node:
    """`losses` has a row for each shape and a column for each variant, and is infinite where that is illegal.

    The leaf that gains most is split first. A test is judged together with the best tests below it, since the
    first cut of a corner often gains nothing by itself. `tiles` has, by size, the extents whose
    padding matters.
    """
    legal = np.isfinite(losses)
    known = np.where(legal, np.minimum(losses, 5), 0)
    # Where a variant is illegal another takes over, at about the mean loss.
    fallback = known.sum(axis=1, keepdims=True) / np.maximum(legal.sum(axis=1, keepdims=True), 1)
    cost = np.where(legal, known, fallback) * (weights / (weights.sum() or 1))[:, None]
    tests = [test for name, values in sizes.items() for test in _tests(name, values)]
    tests += [
        Test(name, FILLS, tile, each) for name in tiles for tile in sorted(tiles[name]) for each in PARTS
    ]
    masks = np.array([test.holds(sizes[test.size]) for test in tests], bool).reshape(len(tests), len(cost))
    # A chance pattern in divisibility is easy to find, so such a test has to gain more.
    handicap = np.array([4 * LEAST_GAIN * (test.kind == MULTIPLE) for test in tests])

    def after_split(rows: np.ndarray) -> np.ndarray:
        inside = masks[:, rows]
        yes = inside @ cost[rows]
        totals = yes.min(axis=1) + (cost[rows].sum(axis=0) - yes).min(axis=1) + handicap
        return np.where(inside.any(axis=1) & ~inside.all(axis=1), totals, np.inf)

    def alone(rows: np.ndarray) -> float:
        return float(cost[rows].sum(axis=0).min())

    def best_split(rows: np.ndarray) -> tuple[float, int]:
        totals = after_split(rows)
        found = [(0.0, 0)]
        for test in np.argsort(totals, kind="stable")[:12]:
            if np.isfinite(totals[test]):
                sides = rows[masks[test, rows]], rows[~masks[test, rows]]
                deeper = sum(min(alone(each), after_split(each).min() + LEAST_GAIN) for each in sides)
                found.append((alone(rows) - (totals[test] + deeper + handicap[test]) / 2, int(test)))
        return max(found, key=lambda each: each[0])

    def leaf(rows: np.ndarray, depth: int) -> tuple[float, int, Node, np.ndarray, int]:
        gain, test = best_split(rows) if depth < MOST_DEPTH else (0.0, 0)
        return gain, test, Node(_ranking(cost, legal, rows)), rows, depth

    growing = [leaf(np.arange(len(cost)), 0)]
    root = growing[0][2]
    while len(growing) < leaves:
        growing.sort(key=lambda each: each[0])
        if growing[-1][0] < LEAST_GAIN:
            break
        _, test, node, rows, depth = growing.pop()
        yes, no = leaf(rows[masks[test, rows]], depth + 1), leaf(rows[~masks[test, rows]], depth + 1)
        node.test, node.yes, node.no = _centred(tests[test], sizes, yes[3], no[3]), yes[2], no[2]
        growing += [yes, no]
    _tidy(root, bool(legal.all()))
    return root


def _tests(name: str, values: np.ndarray) -> list[Test]:
    distinct = np.unique(values)
    if values.dtype.kind == "U":
        return [Test(name, EQUALS, each) for each in distinct[:MOST_THRESHOLDS].tolist()]
    if len(distinct) > MOST_THRESHOLDS:
        distinct = distinct[np.linspace(0, len(distinct) - 1, MOST_THRESHOLDS).astype(int)]
    tests = [Test(name, AT_MOST, each) for each in distinct[:-1].tolist()]
    return tests + [Test(name, MULTIPLE, each) for each in DIVISORS if values.dtype.kind == "i"]


def _centred(test: Test, sizes: Mapping[str, np.ndarray], yes: np.ndarray, no: np.ndarray) -> Test:
    """A threshold lies between the nearest sizes on its two sides: on a power of two, if one is there."""
    values = sizes[test.size]
    if test.kind != AT_MOST or values.dtype.kind != "i" or (low := int(values[yes].max())) < 1:
        return test
    high = int(values[no].min())
    middle = (low * high) ** 0.5
    powers = [2**each for each in range(63) if low <= 2**each < high]
    nearest = min(powers, key=lambda each: abs(np.log(each / middle)), default=int(middle))
    return Test(test.size, AT_MOST, min(max(nearest, low), high - 1))


def _ranking(cost: np.ndarray, legal: np.ndarray, rows: np.ndarray) -> list[int]:
    """Each next variant is the best for the shapes that those before it are not legal for."""
    order: list[int] = []
    left = rows
    while len(order) < cost.shape[1]:
        totals = cost[left if len(left) else rows].sum(axis=0)
        totals[order] = np.inf
        order.append(int(totals.argmin()))
        left = left[~legal[left, order[-1]]]
    return order


def _tidy(node: Node, all_legal: bool) -> None:
    """Removes a test whose two sides make the same choice."""
    if node.yes and node.no:
        _tidy(node.yes, all_legal)
        _tidy(node.no, all_legal)
        decisive = slice(1 if all_legal else None)
        if not (node.yes.test or node.no.test) and node.yes.order[decisive] == node.no.order[decisive]:
            node.order, node.test, node.yes, node.no = node.yes.order, None, None, None
        else:
            node.order = []

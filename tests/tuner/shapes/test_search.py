import math
from dataclasses import replace

import numpy as np
import pytest

from tuner.problem import parse_problem
from tuner.shapes import plan as planning
from tuner.shapes.file import Shape
from tuner.shapes.nearby import with_nearby
from tuner.shapes.runs import SEARCH
from tuner.shapes.search import Search
from tuner.shapes.tree import grow_tree
from tuner.shapes.variants import choose_variants

from .cases import TEXT, files, space_of


def cost(sizes, config):
    """The best STEP rises with m, and a larger TILE is better where it is legal."""
    step = np.clip(math.log2(sizes["m"]), 1, 8)
    return sizes["m"] * (1 + 0.04 * (config["STEP"] - step) ** 2) * (1 + 1 / config["TILE"])


def searched(shapes, cost=cost, variants=8):
    search, runs = Search(space_of(shapes), 30, variants), []

    def measure(new):
        for run in new:
            sizes, drift = search.shapes.sizes[run.shape], 1 + len(runs) % 3
            runs.append(replace(run, costs={each: drift * cost(sizes, config(each)) for each in run.points}))
        return new

    config = search.shapes.space.config
    while measure(search.propose(runs)):
        pass
    while measure(search.references(runs)):
        pass
    return search, runs, planning.choose_plan(search, runs)


def random_shapes(seed, count):
    rng = np.random.default_rng(seed)
    return [
        Shape({"m": int(2 ** rng.uniform(0, 9)), "n": int(rng.choice([64, 96, 100]))}) for _ in range(count)
    ]


def test_a_few_measurements_serve_shapes_that_were_never_seen():
    search, runs, plan = searched(random_shapes(0, 60))
    assert sum(len(run.points) for run in runs if run.stage == SEARCH) <= 60 * 30 / 7
    assert all(search.shapes.legal(run.points)[run.shape].all() for run in runs)
    assert len(plan.variants) <= 8 and None not in planning.assign(search, plan, runs)
    losses = []
    for shape in random_shapes(1, 20):
        configs = map(search.shapes.space.config, search.shapes.space.points)
        legal = [each for each in configs if shape.sizes["n"] % each["TILE"] == 0]
        ranked = (
            search.shapes.space.config(plan.variants[each]) for each in plan.tree.leaf(shape.sizes).order
        )
        chosen = next(each for each in ranked if each in legal)
        losses.append(math.log(cost(shape.sizes, chosen) / min(cost(shape.sizes, each) for each in legal)))
    assert np.mean(losses) < 0.05


def test_the_tree_learns_which_tile_a_size_fills():
    def padded(sizes, config):
        tile = config["TILE"] * config["STEP"]
        return math.ceil(sizes["m"] / tile) * (tile + 4)

    shapes = [Shape({"m": m}) for m in np.random.default_rng(0).choice(range(10, 200), 40, False).tolist()]
    search, _, plan = searched(shapes, padded, variants=4)
    configs = list(map(search.shapes.space.config, plan.variants))
    assert any("rounding m up" in text for rule, _ in plan.tree.leaves() for text in rule)
    behind = [
        padded(sizes, configs[plan.tree.leaf(sizes).order[0]]) / min(padded(sizes, each) for each in configs)
        for sizes in ({"m": m} for m in range(10, 200))
    ]
    assert np.mean(behind) < 1.03


def test_made_up_shapes_are_like_the_listed_ones():
    shapes = space_of([Shape({"m": 24 * each, "n": 64 + 6 * each}, each) for each in (1, 2, 5, 9)])
    points, rng = list(map(tuple, shapes.space.points.tolist())), np.random.default_rng(0)
    near = with_nearby(shapes, np.array([0, 1, 2]), points, rng)
    assert {24, 48, 120} < set(near.sizes["m"][4:]) <= {24, 48, 72, 96, 120}
    made = space_of([Shape({"m": int(m), "n": int(n)}) for m, n in zip(*near.sizes.values(), strict=True)])
    assert (made.legal(points) == shapes.legal(points)[near.origins]).all()
    assert (near.sizes["n"] != shapes.varying["n"][near.origins]).any()
    assert np.bincount(near.origins, near.weights) == pytest.approx([3, 6, 15, 0])
    powers = space_of([Shape({"m": each}) for each in (1, 8, 64)])
    assert len(with_nearby(powers, np.arange(3), points, rng).origins) == 3


def test_held_out_shapes_have_no_say():
    shapes = [Shape({"m": 2**each + 1}, 1000 if each == 3 else 1) for each in range(15)]
    search, runs, plan = searched(shapes)
    assert len(search.held_out) == 3 and 3 not in search.held_out
    assert {run.shape for run in runs if run.stage == SEARCH}.isdisjoint(search.held_out)
    odd = [shapes[each].sizes["m"] for each in search.held_out]
    assert (
        searched(shapes, lambda sizes, each: cost(sizes, each) ** (-1 if sizes["m"] in odd else 1))[2] == plan
    )


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        TEXT.replace("[1, 2, 4, 8, 16, 32]", '"[t for t in (3, 32, 8, 1) if t <= m]"'),
        TEXT.replace("[1, 2, 4, 8,", "[8, 4, 2, 1,"),
    ],
    ids=["constraint", "list", "default baseline"],
)
def test_legality_and_baselines_agree_with_the_problem_at_each_shape(text):
    shapes = space_of([Shape({"m": m, "n": n}) for m, n in ((2, 6), (40, 64), (8, 7), (9, 24))], text)
    points = list(map(tuple, shapes.space.points.tolist()))
    for number, legal in enumerate(shapes.legal(points)):
        problem = parse_problem(files(text), shapes.shapes[number].sizes)
        expected = {shapes.point(problem.space.config(each)) for each in problem.space.points}
        assert {each for each, ok in zip(points, legal, strict=True) if ok} == expected
        assert shapes.space.config(shapes.baseline(number)) == problem.baseline


def test_variants_follow_the_weights_but_leave_no_shape_without_one():
    losses = np.array([[0, 0.5, 0.2], [0.5, 0, 0.2], [np.inf, np.inf, 0]])
    assert choose_variants(losses[:2], np.array([1, 1]), 1) == [2]
    assert choose_variants(losses[:2], np.array([1, 9]), 1) == [1]
    assert sorted(choose_variants(losses[:2], np.array([1, 1]), 2)) == [0, 1]
    assert choose_variants(losses, np.array([1, 99, 0]), 1) == [2]


def test_the_tree_finds_a_corner_and_stays_small():
    m, dtype = np.tile([3, 20, 50, 700], 2), np.repeat(["half", "float"], 4)
    corner = (m > 20) & (dtype == "half")
    tree = grow_tree({"m": m, "dtype": dtype}, np.column_stack([corner, ~corner]) * 0.3, np.ones(8), 6)
    assert ["m > 32" in rule for rule, leaf in tree.leaves() if leaf.order[0] == 1] == [True]
    assert len(list(tree.leaves())) == 3


def test_a_leafs_rule_has_no_bound_that_another_implies():
    tree = grow_tree({"m": np.array([2, 8, 64])}, (1 - np.eye(3)) * 0.3, np.ones(3), 6)
    rules = {leaf.order[0]: sorted(rule) for rule, leaf in tree.leaves()}
    assert rules == {0: ["m <= 4"], 1: ["m <= 32", "m > 4"], 2: ["m > 32"]}

"""The default search finds good configurations quickly, and only by learning."""

import numpy as np
import pytest

from tests.tuner.search.kernels import best_cost, constrained, huge_space, tiled_cost, tiled_space, tune
from tuner.search import Observation, SearchState, get_strategy
from tuner.search.model import MAX_FAILURES, MAX_PENDING, MAX_RECENT, MAX_SUCCESSES, GaussianCostModel
from tuner.search.untried import as_points
from tuner.space import Space

propose = get_strategy("gp").propose


@pytest.mark.parametrize("in_flight", [1, 8])
def test_it_comes_close_in_a_space_of_mixed_types_where_chance_does_not(in_flight):
    def typical(strategy):
        runs = (tune(tiled_space(), tiled_cost, 48, strategy, seed, in_flight=in_flight) for seed in range(3))
        return np.median(list(map(best_cost, runs)))

    assert typical("gp") < 1.06
    assert typical("random") > 1.2


def test_with_times_shuffled_it_does_no_better_than_chance():
    space = constrained({"x": range(4, 68, 4), "y": range(1, 9), "z": [1, 2, 4, 8]})
    points, ranks, runs, budget = as_points(space.points), [], 12, 40
    for seed in range(runs):
        rank = dict(zip(points, np.random.default_rng(seed).permutation(len(points)) + 1, strict=True))
        history = tune(space, lambda config, rank=rank: float(rank[space.point(config)]), budget, seed=seed)
        ranks += [seen.cost / len(points) for seen in history]
    standard_error = (12 * runs * budget) ** -0.5
    assert abs(np.mean(ranks) - 0.5) < 3 * standard_error

    ordered = {point: rank + 1 for rank, point in enumerate(points)}
    history = tune(space, lambda config: float(ordered[space.point(config)]), budget)
    assert np.mean([seen.cost for seen in history]) / len(points) < 0.3


def test_noise_and_a_very_slow_baseline_do_not_lead_it_astray():
    space, rng, found = tiled_space(), np.random.default_rng(0), []
    for seed in range(3):
        history = [Observation(space.first(), 1e4)]
        for _ in range(8):
            for proposal in propose(SearchState(space, history, seed=seed), 8):
                noisy = tiled_cost(space.config(proposal.point)) * rng.lognormal(0, 0.07)
                history.append(Observation(proposal.point, noisy))
        found.append(min(tiled_cost(space.config(seen.point)) for seen in history))
    assert np.median(found) < 1.08


def test_it_learns_where_kernels_fail_and_finds_the_best_at_the_edge():
    space = Space({"x": range(1, 25), "y": range(1, 25), "z": range(1, 7)})

    def cost(config):
        return None if config["x"] > 11 else 1 + 11 / config["x"] + abs(config["y"] - 6) / 4

    history = tune(space, cost, 64)
    assert best_cost(history) == 2
    assert np.mean([seen.cost is None for seen in history[16:]]) < 0.5  # Though speed rises toward failure.
    model = GaussianCostModel(SearchState(space, history))
    inside, outside = model.chance_of_running(model.forecast(np.array([[5, 5, 2], [19, 5, 2]])))
    assert inside > 0.8 > 0.2 > outside


def test_in_a_space_too_large_to_list_it_leaves_a_plateau_of_idle_parameters():
    def cost(config):
        return 1 + sum(abs(config[f"p{axis}"] - 5) for axis in range(0, 12, 3))

    assert best_cost(tune(huge_space(), cost, 160)) == 1  # One point in 10,000 is.


def test_it_climbs_a_parameter_with_thousands_of_values():
    space = Space({"x": range(1, 3000), "y": range(1, 3000)})
    history = tune(
        space, lambda config: 1 + np.log(config["x"] / 700) ** 2 + np.log(config["y"] / 45) ** 2, 48
    )
    assert best_cost(history) < 1.03


def test_predictions_are_costs_close_to_the_truth():
    space = tiled_space()
    assert propose(SearchState(space), 1)[0].predicted_cost is None
    history = tune(space, lambda config: 250 * tiled_cost(config), 64)
    proposals = propose(SearchState(space, history), 16)
    ratios = [each.predicted_cost / (250 * tiled_cost(space.config(each.point))) for each in proposals]
    assert np.median(np.abs(np.log(ratios))) < 0.15


def test_a_pending_trial_sends_the_next_one_elsewhere():
    space = Space({"x": [step + 0.5 for step in range(400)]})
    history = [Observation((x,), 1 + abs(x - 150) / 100) for x in (0, 4, 10, 30, 60, 250, 390)]
    first = propose(SearchState(space, history), 1)[0].point
    beside = propose(SearchState(space, history, excluded=[first]), 1)[0].point
    away = propose(SearchState(space, history, pending=[first]), 1)[0].point
    assert abs(away[0] - first[0]) > abs(beside[0] - first[0])


def test_names_and_units_make_no_difference():
    values = [range(16, 257, 16), [1, 2, 4, 8], range(1, 7)]

    def run(names, unit):
        space = Space(dict(zip(names, values, strict=True)))
        history = tune(space, lambda config: unit * (1 + abs(np.prod([*config.values()]) - 900)), 24)
        return [seen.point for seen in history]

    assert run(["block_size_x", "block_size_y", "tile"], 1) == run("cba", 1024)


def test_the_model_stops_growing_and_keeps_the_best():
    space = huge_space()
    points = as_points(space.sample(np.random.default_rng(0), 6000))
    history = [Observation(point, 1.0 + sum(point) if point[5] else None) for point in points[:5000]]
    model = GaussianCostModel(SearchState(space, history, pending=points[5000:]))
    assert len(model.posterior.x) <= MAX_SUCCESSES + MAX_RECENT + MAX_FAILURES + MAX_PENDING
    assert 1 + model.ranked[0].sum() == best_cost(history)


def test_a_space_with_nothing_legal_gives_nothing():
    assert propose(SearchState(constrained({"a": [1, 2, 3]}, "a > 3")), 4) == []


def test_of_two_equally_promising_trials_it_takes_the_quicker():
    space = constrained({"tile": range(1, 41), "unroll": range(1, 41)})
    points = as_points(space.sample(np.random.default_rng(0), 12))
    history = [Observation(point, 1 + abs(point[0] - 20) / 10) for point in points]

    def unrolls(seconds):
        state = SearchState(space, history, seconds={point: seconds(point[1]) for point in points})
        return np.median([each.point[1] for each in propose(state, 6)])

    assert unrolls(lambda unroll: 1.1**unroll) + 10 < unrolls(lambda unroll: 1.1**-unroll)

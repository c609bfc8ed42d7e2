import numpy as np
import pytest

from tuner.statistics import noise


def test_scatter_is_the_relative_deviation_whatever_the_scale_and_the_outliers():
    rng = np.random.default_rng(0)
    measurements = [[*scale * rng.lognormal(0, 0.1, 200), 1e6] for scale in (0.01, 1, 50)]
    assert noise.scatter([*measurements, [1, 9]]) == pytest.approx(0.1, rel=0.15)
    assert noise.scatter([[1, 9]]) == 0


def test_disagreement_leaves_out_a_factor_that_a_group_shares():
    assert noise.disagreement([[(1, 3), (2, 6)], [(5, 1)]]) == pytest.approx(0)
    assert noise.disagreement([[(1, 3), (2 * np.e, 6)]]) == pytest.approx(0.5**0.5)


def test_a_slow_round_counts_against_nobody():
    assert noise.levelled([[1, 5, 1], [2, 10, 2], [3, 15, 3]]) == pytest.approx([1, 2, 3])


def test_comparisons_are_joined_by_the_entrants_that_they_share():
    found = noise.pooled([{1: 1, 2: 2}, {2: 6, 3: 9}, {1: 1, 4: 4}])
    assert found == pytest.approx({1: 1, 2: 2, 3: 3, 4: 4})

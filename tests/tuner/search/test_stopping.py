import pytest

from tuner.search import Observation
from tuner.search.stopping import settled


@pytest.mark.parametrize(
    ("costs", "gain", "threshold", "stops"),
    [
        ([1] + [2] * 80, 0.005, 0.01, True),
        ([1] + [2] * 80, 0.02, 0.01, False),
        ([1] + [2] * 80, None, 0.01, False),
        ([1] + [2] * 79, 0.005, 0.01, False),
        ([1] + [None] * 80, 0.0, 0.001, True),
        ([1] * 100 + [0.98] + [2] * 79, 0.005, 0.01, False),
        ([1] * 100 + [0.995], 0.005, 0.01, True),
        ([2] * 7 + [1] * 17, 0.04, 0.05, True),
        ([2] * 8 + [1] * 16, 0.04, 0.05, False),
        ([1] * 23, 0.0, 0.5, False),
        ([1] * 24, 0.0, 5, True),
        ([None] * 100, 0.0, 0.01, False),
    ],
)
def test_a_search_stops_when_both_the_model_and_the_latest_results_show_no_gain(
    costs, gain, threshold, stops
):
    history = [Observation((number,), cost) for number, cost in enumerate(costs)]
    assert settled(history, gain, threshold) is stops

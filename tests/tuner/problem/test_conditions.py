"""Parameters that matter only under a switch."""

import numpy as np
import pytest

from tests.tuner.problem.samples import read, refusal
from tests.tuner.search.kernels import best_cost, tune
from tuner.errors import InputError
from tuner.formats.candidates import complete_candidates
from tuner.problem import parse_problem, prepare_files
from tuner.problem.editing import with_values

TEXT = """
backend = "command"
command = ["echo", "{MODE}", "{DEPTH}", "{AHEAD}"]
metric.pattern = "(.+)"

[parameters]
MODE = ["plain", "staged"]
DEPTH = { values = [1, 2, 3], when = "MODE == 'staged'" }
AHEAD = { values = "[2**i for i in range(3)]", when = "DEPTH > 1" }
"""


def test_a_parameter_that_does_not_matter_has_its_first_value():
    space = read(TEXT).space
    assert [tuple(space.config(point).values()) for point in space.points] == [
        ("plain", 1, 1),
        ("staged", 1, 1),
        *(("staged", depth, ahead) for depth in (2, 3) for ahead in (1, 2, 4)),
    ]


def test_baselines_and_candidates_may_give_it_any_value():
    problem = read(TEXT + '[baseline]\nMODE = "staged"\nDEPTH = 3\nAHEAD = 4')
    off = {"MODE": "plain", "DEPTH": 1, "AHEAD": 1}
    assert complete_candidates([{"MODE": "plain"}, off], problem.space, problem.baseline) == [off]
    assert read(TEXT + "[baseline]\nDEPTH = 3\nAHEAD = 4").baseline == off


@pytest.mark.parametrize(
    ("constraint", "when", "doubt"),
    [
        ("DEPTH * AHEAD <= 8", "DEPTH > 1", None),
        ("MODE == 'plain' or DEPTH > 1", "DEPTH > 1", None),
        (
            "DEPTH > 1",
            "DEPTH > 1",
            """DEPTH is off, and so is 1. To lift it there, start it with "not (MODE""",
        ),
        ("True", "DEPTH == '2'", "never true, so AHEAD is not tuned"),
    ],
)
def test_a_condition_that_hides_configurations_is_doubted(constraint, when, doubt):
    space = read(f'constraints = ["{constraint}"]' + TEXT.replace("DEPTH > 1", when)).space
    assert [doubt in each for each in space.doubts()] == [True] * bool(doubt)


def test_a_refused_candidate_names_the_constraint_and_the_value_that_it_was_given():
    problem = read('constraints = ["DEPTH > 1"]' + TEXT)
    with pytest.raises(InputError, match=r'candidate 1 is ruled out .* line 1.*"DEPTH > 1" when DEPTH = 1'):
        complete_candidates([{"MODE": "plain", "DEPTH": 3}], problem.space, problem.baseline)


def test_adding_values_keeps_the_condition():
    files = with_values(prepare_files("p.toml", TEXT.encode(), {}), {}, "DEPTH", [4])
    assert parse_problem(files).space.count() == 11


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("DEPTH > 1", "DEPHT > 1", 'did you mean "DEPTH"'),
        ("DEPTH > 1", "AHEAD > 1", "cannot use AHEAD itself"),
        ("MODE == 'staged'", "AHEAD > 1", 'list "AHEAD" above DEPTH'),
        (', when = "DEPTH > 1"', "", "AHEAD.when: missing"),
        ('when = "DEPTH', 'if = "DEPTH', 'unknown key "if"'),
        ("values = [1, 2, 3], ", "", "DEPTH.values"),
        ("DEPTH > 1", "1 // (DEPTH - 1)", "zero"),
    ],
)
def test_a_mistake_is_refused_with_its_line(old, new, cause):
    message = refusal(TEXT.replace(old, new))
    assert cause in message
    assert "p.toml, line " in message


def test_the_search_tries_a_switch_off_however_much_lies_under_it():
    """Off is one configuration in a million."""
    under = "".join(f'P{n} = {{ values = "range(1, 11)", when = "ON" }}\n' for n in range(6))
    start = TEXT[: TEXT.index("MODE = [")].replace(', "{MODE}", "{DEPTH}", "{AHEAD}"', "")
    space = read(start + 'TILE = "range(1, 30)"\nON = [true, false]\n' + under).space

    def cost(config):
        return (1 + abs(config["TILE"] - 12) / 20) * (1.5 + config["P0"] / 20 if config["ON"] else 1)

    assert np.median([best_cost(tune(space, cost, 40, seed=seed)) for seed in range(3)]) < 1.11

"""A study's objectives, and the trials on its Pareto front."""

from typing import Any

from tuner.scoring import Scoring

from ..core import goals
from ..models import Study, Trial

MOST_LISTED = 200


def fresh_metrics(study: Study) -> dict[int, dict[str, float]]:
    """By trial number, from the comparison that gave the verdict."""
    if not (study.scoring and study.verdict):
        return {}
    comparison = study.comparisons.exclude(metrics=[]).only("numbers", "metrics").order_by("id").last()
    return dict(zip(comparison.numbers, comparison.metrics, strict=True)) if comparison else {}


def metrics_of(study: Study, trial: Trial) -> dict[str, float]:
    """Fresh ones, where there are any."""
    scoring = goals.scoring_of(study)
    if not scoring:
        return {}
    return fresh_metrics(study).get(trial.number) or goals.metrics_of(scoring, trial.value, trial.figures)


def standing_of(study: Study, scoring: Scoring) -> goals.Standing:
    """If the winner is off the front, the search's samples misled, and fresh ones take their place."""
    standing, winner = goals.Standing(study, scoring), study.winner
    if winner and winner.number in (fresh := fresh_metrics(study)):
        # Its own are tried first, so that the rest of the front stays the one that was sampled again.
        for replaced in {winner.number: fresh[winner.number]}, fresh:
            if winner.number not in standing.front():
                standing = goals.Standing(study, scoring, replaced)
    return standing


def fields(study: Study) -> dict[str, Any]:
    """`objectives`, `bounds` and `front`, as the JSON names them."""
    scoring = goals.scoring_of(study)
    objectives = scoring.goal.objectives if scoring else (study.objective,)
    return {
        "objectives": [{"name": each.name, "unit": each.unit, "goal": each.goal} for each in objectives],
        "bounds": list(map(str, scoring.goal.bounds)) if scoring else [],
        "front": rows(study, standing_of(study, scoring)) if scoring and len(objectives) > 1 else [],
    }


def rows(study: Study, standing: goals.Standing) -> list[dict[str, Any]]:
    front, fresh = standing.front(), fresh_metrics(study)
    # A front can hold every trial. An even choice keeps both of its ends.
    front = (
        [front[at * (len(front) - 1) // (MOST_LISTED - 1)] for at in range(MOST_LISTED)]
        if front[MOST_LISTED:]
        else front
    )
    configs = dict(study.trials.filter(number__in=front).values_list("number", "config"))
    return [
        {"number": each, "config": configs[each], "metrics": standing.metrics[each], "fresh": fresh.get(each)}
        for each in front
    ]

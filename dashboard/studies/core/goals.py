"""Studies that record further metrics, have several objectives, or have bounds.

A trial's `value` and `samples` are those of the first objective. Each metric's median is in its `figures`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np

from tuner.goal import Costs
from tuner.scoring import Scoring, medians

from ..models import Study, Trial


def encoded(scoring: Scoring | None) -> str:
    return msgspec.json.encode(asdict(scoring)).decode() if scoring else ""


def scoring_of(study: Study) -> Scoring | None:
    return _decoded(study.scoring) if study.scoring else None


def is_bounded(study: Study) -> bool:
    return bool((scoring := scoring_of(study)) and scoring.goal.bounds)


def is_plain(study: Study) -> bool:
    """Whether the agents' samples alone rank its trials."""
    return not (scoring := scoring_of(study)) or scoring.is_plain


def score(
    study: Study, trial: Trial, samples: list[float], observed: Mapping[str, Sequence[float]]
) -> tuple[list[float], dict[str, float]]:
    """The first objective's samples, and each metric's median. Raises `InputError` if the goal lacks one."""
    if not (scoring := scoring_of(study)):
        return samples, {}
    series = scoring.series(samples, observed, {**trial.figures, **study.sizes, **trial.config})
    return scoring.first_samples(series), medians(series)


def parameters_scored(study: Study, trial: Trial) -> list[object]:
    """The values that expressions use. Trials that differ in them are no twins, whatever they run."""
    scoring = scoring_of(study)
    return [value for name, value in trial.config.items() if name in scoring.names_used] if scoring else []


def metrics_of(scoring: Scoring, value: float | None, figures: Mapping[str, Any]) -> dict[str, float]:
    """`value` has been corrected for drift, and goes before the first objective's figure."""
    if value is None:
        return {}
    found = {each.name: figures[each.name] for each in scoring.metrics if each.name in figures}
    return found | {scoring.first.name: found.get(scoring.first.name, value) and value}


class Standing:
    """Which of a study's trials meet its bounds, and which are on its Pareto front."""

    def __init__(self, study: Study, scoring: Scoring, fresh: Mapping[int, dict[str, float]] = {}) -> None:
        """`fresh` holds metrics, by trial number, that replace those from the search."""
        self.goal = scoring.goal
        rows = study.trials.best_first(study).values_list("number", "value", "figures")
        self.metrics = {
            number: metrics_of(scoring, value, figures) | fresh.get(number, {})
            for number, value, figures in rows
        }
        self.costs: dict[int, Costs] = {
            number: costs for number, metrics in self.metrics.items() if (costs := self.goal.costs(metrics))
        }
        self._numbers = np.array(list(self.costs), int)
        self._rows = np.array(list(self.costs.values()), float).reshape(-1, len(self.goal.metrics))

    def allowed(self) -> list[int]:
        """Best in the first objective first."""
        return self._numbers[self.goal.within_bounds(self._rows)].tolist()

    def front(self) -> list[int]:
        return self._numbers[self.goal.front(self._rows)].tolist()

    def references(self) -> list[int]:
        """For each bound such as "within 5%", the trial that has the best value."""
        bounds = enumerate(self.goal.bounds, len(self.goal.objectives))
        return [int(self._numbers[self._rows[:, at].argmin()]) for at, bound in bounds if bound.relative]


def leader(study: Study) -> Trial | None:
    """The best trial that meets the bounds."""
    ranked = study.trials.best_first(study).only("value", "study_id")
    if (scoring := scoring_of(study)) and scoring.goal.bounds:
        ranked = ranked.filter(number__in=Standing(study, scoring).allowed()[:1])
    return ranked.first()


@lru_cache(maxsize=256)
def _decoded(text: str) -> Scoring:
    return msgspec.json.decode(text, type=Scoring)

"""A study's findings, and a trial's."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from dashboard.accounts.models import User
from dashboard.common import units
from tuner.errors import InputError
from tuner.findings import facts, rules
from tuner.findings.edges import at_edges
from tuner.findings.rules import Finding, Subject
from tuner.formats.profiles.ncu_metrics import counters_among
from tuner.goal import TIME_MS
from tuner.messages import quote
from tuner.problem.editing import with_values
from tuner.space import Value

from ..analysis.columns import columns_of
from ..analysis.figure_columns import figure_columns_of
from ..analysis.roofline import Placer
from ..core import goals, job_specs
from ..core.problems import files_of, problem_of
from ..engine import again
from ..kind import STUDIES
from ..models import Inspection, Study, Trial


class Explainer:
    def __init__(self, study: Study, placer: Placer | None = None) -> None:
        self.study, self.placer = study, placer or Placer(study)
        self.best = study.winner or study.leader

    @cached_property
    def profiles(self) -> dict[int, Inspection]:
        """By trial number."""
        found = Inspection.objects.filter(trial__study=self.study, kind=Inspection.Kind.PROFILE)
        return {each.trial.number: each for each in found.select_related("trial").order_by("trial__number")}

    def profile_of(self, trial: Trial) -> dict[str, Any]:
        return self.profiles[trial.number].content if trial.number in self.profiles else {}

    def name_of(self, trial: Trial) -> str:
        if trial == self.best:
            return "the winner" if self.study.verdict else "the best"
        return "the baseline" if trial.is_baseline else f"trial {trial.number}"

    def reference_for(self, trial: Trial) -> Trial | None:
        """The winner, or for the winner, the baseline."""
        other = self.study.baseline if trial == self.best else self.best
        return None if other == trial else other

    def of_study(self, other: Trial | None = None) -> list[Finding]:
        if not self.best:
            return []
        return [
            *self.of_trial(self.best, other or self.reference_for(self.best)),
            *self.edges(),
            *self._spilling(),
        ]

    def of_trial(self, trial: Trial, other: Trial | None) -> list[Finding]:
        found = []
        if trial.value is None and trial.reason:
            found.append(
                Finding("failure", f"It has no result ({trial.status.replace('_', ' ')}): {trial.reason}")
            )
        found += rules.explain(self._subject(trial), self._subject(other) if other else rules.NOBODY)
        found += [
            Finding("ncu", f"Nsight Compute: {text}") for text in self.profile_of(trial).get("rules", ())
        ]
        fresh = self.study.winner_value if trial == self.study.winner else None
        if position := self.placer.place(trial, fresh):
            # Counters show what limits it. The roofline only infers that from stated FLOPs and bytes.
            counted = any(each.kind == "bottleneck" for each in found) and not position.above_roof
            share = f"It reaches {position.share:.0%} of the roof for its stated FLOPs and bytes."
            text = share if counted else position.advice
            if fresh and fresh != trial.value:
                text += f" That is by its time in the final comparison, {units.measurement(fresh)}."
            found.append(Finding("roofline", text))
        return found

    def edges(self) -> list[Finding]:
        """Under bounds, the best with some value may not be allowed, so nothing can be said."""
        study = self.study
        if not self.best or study.imported or study.traits.recorded or goals.is_bounded(study):
            return []
        columns = columns_of(study)
        costs, figures = study.objective.cost(columns.values), figure_columns_of(study)

        def best_with(name: str, value: Value) -> tuple[float, facts.Figures] | None:
            places = np.flatnonzero(columns.parameters[name].among([value]) & ~np.isnan(costs))
            return (
                (float(costs[at := places[costs[places].argmin()]]), figures.row(int(at)))
                if len(places)
                else None
            )

        return list(at_edges(problem_of(study).space, self.best.config, best_with))

    def _spilling(self) -> list[Finding]:
        """How the configurations that spill have done, if the best is not among them."""
        assert self.best and self.best.value
        columns, figures = columns_of(self.study), figure_columns_of(self.study)
        names = ("stack_accesses", "loop_instructions", "spill_bytes", "spill_instructions")
        if facts.spills_heavily(self.best.figures) or not figures.arrays.keys() & names:
            return []
        measured = columns.measured().tolist()
        heavy = [at for at in measured if facts.spills_heavily(figures.row(at, names))]
        if not heavy:
            return []
        costs = self.study.objective.cost(columns.values[heavy])
        at = heavy[int(costs.argmin())]
        result, best = (
            units.measurement(each, self.study.unit) for each in (columns.values[at], self.best.value)
        )
        text = (
            f"{len(heavy):,} of the {len(measured):,} measured configurations run out of registers. "
            f"The best of them, trial {at + 1}, has {result}, against {best}."
        )
        return [Finding("register_pressure", text)]

    def _subject(self, trial: Trial) -> Subject:
        launch = job_specs.candidate(trial).launch if trial.candidate else None
        # Facts explain time, even where something else is optimised.
        milliseconds = trial.value if self.study.objective.is_time else facts.number(trial.figures, TIME_MS)
        subject = Subject(
            self.name_of(trial),
            trial.value and (milliseconds or self.study.objective.cost(trial.value)),
            trial.figures,
            self.profile_of(trial).get("counters") or counters_among(trial.figures),
            least_bytes=trial.bytes or 0,
            seconds=milliseconds and milliseconds / 1e3,
        )
        if not launch:
            return subject
        return replace(subject, grid=launch.grid, block=launch.block, multiprocessors=self._multiprocessors)

    @cached_property
    def _multiprocessors(self) -> int:
        properties = self.study.checks.values_list("device__properties", flat=True).first()
        return int(facts.number(properties or {}, "multiprocessors") or 0)


def widen(user: User, study: Study, parameter: str) -> Study:
    """A new study with the values that an `edge` finding names. It tries them first, beside the best."""
    explainer = Explainer(study)
    finding = next((each for each in explainer.edges() if each.parameter == parameter), None)
    if not (finding and explainer.best):
        raise InputError(f"the best value of {quote(parameter)} is not at the edge of its list")
    files = with_values(files_of(study), study.sizes, parameter, finding.values)
    configs = [
        explainer.best.config | {parameter: value}
        for value in (*finding.values, explainer.best.config[parameter])
    ]
    return STUDIES.submit(again.draft_of(user, study, files, configs), priority=study.queue.priority)

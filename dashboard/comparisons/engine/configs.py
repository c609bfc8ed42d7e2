"""Which configuration each version runs: the one that it ships, or the best that a study has found."""

from collections.abc import Sequence

from dashboard.studies.core import main_line
from dashboard.studies.core.problems import problem_of
from dashboard.studies.models import BULKY, Study
from tuner.errors import InputError
from tuner.formats.candidates import complete_candidates
from tuner.problem import Problem
from tuner.space import Config
from tuner.statistics.comparison import MARGIN

from ..models import Case, Comparison
from . import cases


def choose(comparison: Comparison, at_size: Sequence[Case]) -> None:
    """For all versions at one size, the base first."""
    problems = [problem_of(cases.as_study(comparison, case, with_files=True)) for case in at_size]
    studies = [] if comparison.config == Comparison.Config.SHIPPED else _studies(comparison, at_size[0])
    best = [_best(case, problem, studies) for case, problem in zip(at_size, problems, strict=True)]
    if comparison.config == Comparison.Config.AUTO:
        # A tuned base against an untuned version would be a false alarm. And where the shipped
        # configuration is what changed, running another would hide the change.
        shipped = problems[0].baseline
        changed = any(
            shipped.get(name, value) != value for each in problems for name, value in each.baseline.items()
        )
        if changed or not all(best):
            best = [None] * len(best)
        elif best[0]:
            best[1:] = [_no_worse(*each, best[0][0]) for each in zip(best[1:], problems[1:], strict=True)]
    for case, problem, found in zip(at_size, problems, best, strict=True):
        case.study, config = found or (None, problem.baseline)
        cases.configure(comparison, case, config, Case.Origin.BEST if found else Case.Origin.SHIPPED)


def _studies(comparison: Comparison, base: Case) -> list[Study]:
    """Of this kernel on this device model at this size, newest first."""
    found = Study.objects.included().filter(
        pool_id=comparison.pool_id,
        name=comparison.name,
        device_model=comparison.device_model,
        winner__isnull=False,
    )
    found = found.select_related("winner").defer(*BULKY, "template", "files").order_by("-id")
    return [study for study in found if study.sizes == base.sizes]


def _best(case: Case, problem: Problem, studies: list[Study]) -> tuple[Study, Config] | None:
    """The winner for these very sources, or else the main line's, if this version can run it."""
    digest = case.version.provenance["source_digest"]
    own = main_line.fastest([study for study in studies if study.provenance.get("source_digest") == digest])
    for study in [case.study] if case.study else [*own, *main_line.answer(studies)]:
        assert study.winner
        if (config := carried_over(study.winner.config, problem)) is not None:
            return study, config
    return None


def _no_worse(
    found: tuple[Study, Config] | None, problem: Problem, base: Study
) -> tuple[Study, Config] | None:
    """The base's winner, if the version's own study ended behind it without having tried it."""
    assert found and base.winner
    own, config = found[0], carried_over(base.winner.config, problem)
    behind = own.objective.cost_ratio(own.winner_value or 1, base.winner_value or 1) > 1 + MARGIN
    return (base, config) if behind and config is not None and not has_tried(own, config) else found


def has_tried(study: Study, config: Config) -> bool:
    return config in study.trials.values_list("config", flat=True)


def carried_over(known: Config, problem: Problem) -> Config | None:
    """Another version's configuration as this one would run it, or None if it cannot."""
    wanted = {name: value for name, value in known.items() if name in problem.baseline}
    try:
        config = complete_candidates([wanted], problem.space, problem.baseline)[0]
        problem.call(config)
    except InputError:
        return None
    # With no parameter in common, it says nothing about this version.
    return config if wanted or not problem.baseline else None

"""Tuning each version afresh, to tell slower code from a best configuration that has moved."""

from collections import defaultdict
from collections.abc import Sequence

from dashboard.common import units
from dashboard.studies.core.problems import files_of, problem_of
from dashboard.studies.core.provenance import revision_of
from dashboard.studies.engine import control, submission
from dashboard.studies.kind import STUDIES
from dashboard.studies.models import Study
from dashboard.studies.options import Options
from tuner.space import Config

from .. import verdicts
from ..models import Case, Comparison
from . import cases, configs

MOST_RETUNED_IN_A_RANKING = 3


def start(comparison: Comparison, first_pass: Sequence[Case]) -> bool:
    """A study and a new case for the base and each right version, at each size. False if none is right."""
    right = [each.version.id for each in verdicts.standings(comparison) if each.verdict != verdicts.WRONG]
    right = right[:MOST_RETUNED_IN_A_RANKING] if comparison.ranking else right
    for case in first_pass if right else ():
        if case.version.is_base or case.version_id in right:
            Case.objects.create(
                retuned=True,
                study=_study(comparison, case),
                **{name: getattr(case, name) for name in ("version", "size", "sizes", "template")},
            )
    return bool(right)


def exchange_winners(comparison: Comparison, retuned: Sequence[Case]) -> bool:
    """Has the base's study and each other's try the other's winner. False once all have.

    Otherwise the luckier of two searches would pass for the faster code.
    """
    wanted: dict[int, list[Config]] = defaultdict(list)
    bases = {case.size: case for case in retuned if case.version.is_base}
    pairs = [(bases[case.size], case) for case in retuned if not case.version.is_base]
    for giver, taker in [*pairs, *(pair[::-1] for pair in pairs)]:
        study, winner = taker.study, giver.study and giver.study.winner
        if not (winner and study and study.state == Study.State.FINISHED):
            continue
        problem = problem_of(study)
        if (config := configs.carried_over(winner.config, problem)) is not None:
            if not (config in wanted[study.id] or configs.has_tried(study, config)):
                wanted[study.id].append(config)
        elif giver.version.is_base and winner.config.keys() == problem.baseline.keys():
            text = f"{taker.version} does not allow the base's winner, {units.settings_text(winner.config)}."
            comparison.warnings.append(text)
    for study_id, more in wanted.items():
        control.request(study_id, more)
    return any(wanted.values())


def take_winners(comparison: Comparison, first_pass: Sequence[Case], retuned: Sequence[Case]) -> None:
    """Once all studies have ended. Where one has no winner, the case keeps its configuration."""
    earlier = {(case.version_id, case.size): case for case in first_pass}
    for case in retuned:
        if case.study and case.study.winner:
            cases.configure(comparison, case, case.study.winner.config, Case.Origin.RETUNED)
        else:
            before = earlier[case.version_id, case.size]
            cases.configure(comparison, case, before.config, before.origin)
            why = case.study and (case.study.message or f"Its study was {case.study.state}.")
            comparison.warnings.append(f"{case.version} was not retuned. {why or ''}".strip())
        case.save()
    comparison.save(update_fields=["warnings"])


def _study(comparison: Comparison, case: Case) -> Study:
    options = Options(
        budget=comparison.retune,
        device=comparison.device_model,
        sizes=case.sizes,
        priority=comparison.queue.priority,
        candidates=[case.config],
        revision=revision_of(case.version.provenance, main_line=False),
    )
    files = files_of(cases.as_study(comparison, case, with_files=True))
    study = submission.draft(comparison.owner, comparison.pool, files, options)
    study.provenance["comparison"] = comparison.id
    return STUDIES.submit(study, priority=options.priority)

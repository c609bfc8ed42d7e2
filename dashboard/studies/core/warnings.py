"""What a reader must know before trusting a study's answer. It is shown wherever the answer is."""

from collections.abc import Mapping
from typing import Any

from ..models import Study
from . import changes, main_line

_EXCLUDED = "These results are excluded: models, look-ups and later searches do not use them."
_UNCOMMITTED = (
    "The problem's files have uncommitted changes, so look-ups and watches keep the main line's answer. "
    "To replace it, commit them and tune again."
)


def update(study: Study, texts: Mapping[str, str]) -> None:
    """Set warnings by topic. An empty text withdraws one. The caller holds the study's lock."""
    merged = {topic: text for topic, text in {**study.warnings, **texts}.items() if text}
    if merged != study.warnings:
        changes.save(study, wake=False, warnings=merged)


def texts(study: Study, unmeasured: int | None = None) -> list[str]:
    """`unmeasured` saves a query where the count is known already."""
    count = study.trials.unmeasured().count() if unmeasured is None else unmeasured
    standing = [
        *_interpreted(study),
        *_unfinished(study),
        *[_EXCLUDED] * study.excluded,
        *[_UNCOMMITTED] * main_line.is_experiment(study),
        *study.warnings.values(),
    ]
    if not count:
        return standing
    missing = "1 configuration was" if count == 1 else f"{count:,} configurations were"
    better = ", and may include a better one" if study.leader_id else ""
    return [*standing, f"{missing} proposed but not measured{better}."]


def fields(study: Study) -> dict[str, Any]:
    """`warnings` and `unmeasured`, as every JSON document and export names them."""
    count = study.trials.unmeasured().count()
    return {"warnings": texts(study, count), "unmeasured": count}


def _interpreted(study: Study) -> list[str]:
    name = study.traits.interpreted_as
    if name and study.device_model.startswith(name):
        return [f"These times are the {name}'s, and say nothing about a GPU. Only the checks carry over."]
    return []


def _unfinished(study: Study) -> list[str]:
    ending = {Study.State.CANCELLED.value: "was cancelled", Study.State.FAILED.value: "failed"}.get(
        study.state
    )
    if ending and study.verdict:
        return [f"The study {ending} after this verdict, which leaves out the trials that were added."]
    if ending and study.leader_id:
        return [f"The study {ending} before its verdict, so its best result is not confirmed."]
    return []

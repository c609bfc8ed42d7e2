"""One trial beside another: parameters, facts, counters, and a diff of their listings."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import zip_longest
from typing import Any

from tuner.findings.facts import FACTS, TITLES

from ..models import Inspection, Study, Trial
from . import counted, inspections
from .findings import Explainer

MOST_LINES = 3_000
"""Comparing takes time that grows with the square of this."""

Document = dict[str, Any]


def document(
    study: Study, trial: Trial | None, other: Trial | None = None, *, listings: bool = False
) -> Document:
    """With no trial, it is about the study: its winner, and its space."""
    explainer = Explainer(study)
    baseline = study.baseline
    if not (trial or explainer.best) and baseline and (baseline.value or baseline.reason):
        trial = baseline  # It failed, or no trial meets the bounds.
    subject = trial or explainer.best
    if other in (None, subject):
        other = subject and explainer.reference_for(subject)
    findings = explainer.of_trial(trial, other) if trial else explainer.of_study(other)
    sides = [side(explainer, each, listings) if each else None for each in (subject, other)]
    found = {
        "study": study.id,
        "unit": study.unit,
        "findings": list(map(asdict, findings)),
        "trial": sides[0],
        "against": sides[1],
    }
    texts = [each["listings"]["content"] for each in sides if listings and each and each["listings"]]
    if len(texts) == 2 and sides[0] and sides[1]:
        before, after = (f"trial {each['number']}" for each in (sides[1], sides[0]))
        found["diffs"] = {
            name: "\n".join(
                difflib.unified_diff(_lines(texts[1][name]), _lines(text), before, after, lineterm="")
            )
            for name, text in texts[0].items()
            if name in texts[1]
        }
    return found


def side(explainer: Explainer, trial: Trial, listings: bool = False) -> Document:
    found: Document = dict.fromkeys(Inspection.Kind.values)
    for each in trial.inspections.all():
        shown = listings or each.kind == Inspection.Kind.PROFILE
        message = inspections.message_of(explainer.study, each)
        found[each.kind] = {"state": each.state, "message": message, "content": each.content if shown else {}}
    return {
        "number": trial.number,
        "name": explainer.name_of(trial),
        "config": trial.config,
        "value": trial.value,
        "figures": trial.figures,
        "roofline": counted.points(trial, explainer.profile_of(trial)),
        **found,
    }


def counters_of(side: Document) -> Mapping[str, float]:
    return side["profile"]["content"].get("counters", {}) if side["profile"] else {}


def rows(columns: Sequence[Mapping[str, Any]]) -> list[Document]:
    """A row for each name in any of them, the facts first."""
    names = dict.fromkeys(name for each in columns for name in each)
    return [
        {
            "name": name,
            "title": TITLES.get(name, name),
            "values": (values := [each.get(name, "–") for each in columns]),
            "differs": any(value != values[0] for value in values),
        }
        for name in [
            *(name for name in FACTS if name in names),
            *(name for name in names if name not in FACTS),
        ]
    ]


def aligned(left: str, right: str) -> Iterator[tuple[str, str, bool]]:
    """Lines side by side, and whether they differ. Registers are renamed freely, so opcodes align them."""
    ours, theirs = _lines(left), _lines(right)
    left_codes, right_codes = (["".join(line.split()[:1]) for line in each] for each in (ours, theirs))
    for _, start, end, other_start, other_end in difflib.SequenceMatcher(
        None, left_codes, right_codes, autojunk=len(ours) > 800
    ).get_opcodes():
        for first, second in zip_longest(ours[start:end], theirs[other_start:other_end], fillvalue=""):
            yield first, second, first != second


def _lines(text: str) -> list[str]:
    lines = text.splitlines()
    return lines[:MOST_LINES] + [f"[{len(lines) - MOST_LINES:,} more lines]"] * (len(lines) > MOST_LINES)

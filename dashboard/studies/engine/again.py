"""Running a study or a sweep again, with the files and choices that it had."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace

from django.utils import timezone

from dashboard.accounts.models import User
from tuner.errors import InputError
from tuner.problem import ProblemFiles
from tuner.space import Config

from ..core.problems import files_of
from ..core.provenance import Revision
from ..kind import STUDIES, SWEEPS
from ..models import Study, Sweep
from ..options import Options
from . import submission

_CHOICES = (
    "budget",
    "seed",
    "strategy",
    "sizes",
    "warm_start",
    "remeasure",
    "stop_at_roof",
    "stop_below_gain",
    "time_limit",
)


def study(user: User, earlier: Study) -> Study:
    return STUDIES.submit(draft_of(user, earlier), priority=earlier.queue.priority)


def sweep(user: User, earlier: Sweep) -> Sweep:
    drafts = drafts_of(user, earlier.studies.order_by("id"))
    new = copy.copy(earlier)
    new.pk, new._state.adding, new.state = None, True, Sweep.State.TUNING
    new.owner, new.request_id, new.created_at = user, "", timezone.now()

    def start() -> None:
        by_earlier_id: dict[int | None, Study] = {}
        for old, draft in drafts:
            draft.sweep, draft.follows = new, by_earlier_id.get(old.follows_id)
            by_earlier_id[old.id] = STUDIES.submit(draft, priority=old.queue.priority)

    return SWEEPS.submit(new, start)


def drafts_of(user: User, studies: Iterable[Study]) -> list[tuple[Study, Study]]:
    """Each study with its unsaved repeat."""
    return [(each, draft_of(user, each)) for each in studies]


def draft_of(
    user: User, earlier: Study, files: ProblemFiles | None = None, candidates: Sequence[Config] = ()
) -> Study:
    if earlier.imported:
        raise InputError(f"study {earlier.id} was imported, so it has no kernel to run")
    options = Options(**{name: getattr(earlier, name) for name in _CHOICES}, device=earlier.wanted_device)
    draft = submission.draft(
        user, earlier.pool, files or files_of(earlier), replace(options, candidates=candidates)
    )
    draft.name, draft.tags = earlier.name, earlier.tags
    draft.provenance |= {
        key: earlier.provenance[key] for key in Revision.__struct_fields__ if key in earlier.provenance
    }
    return draft

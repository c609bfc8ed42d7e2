from collections.abc import Iterable
from datetime import datetime
from typing import Any, TypeVar

from django.db import transaction
from django.db.models import Count, Exists, F, Max, Model, OuterRef, Q, QuerySet
from django.db.models.functions import Coalesce
from django.utils import timezone
from django.utils.module_loading import import_string

from dashboard.accounts.models import User
from dashboard.common import units
from dashboard.common.live import wakeups
from dashboard.fleet.hosts import waiting
from dashboard.fleet.models import Job, Queue
from dashboard.fleet.scheduling import jobs
from dashboard.work.kinds import Kind, State
from dashboard.work.states import Status

from .core import changes
from .models import BULKY, Study, Sweep
from .shape_models import ShapeSearch

W = TypeVar("W", bound=Any)


class Studies(Kind[Study]):
    model = Study
    name, route, page = "study", "studies/<int:study_id>/", "dashboard.studies.web.study_page.StudyPage"
    navigation = {"Studies": "study-list"}
    step, period_seconds = "dashboard.studies.engine.advance.advance", 1
    task, position = changes.ADVANCE, 1
    on_overview = False  # The overview shows studies in more detail than other kinds.
    again, deletable = "dashboard.studies.engine.again.study", True

    def status_cases(self) -> list[tuple[Any, Status]]:
        return [
            *((Q(state=each), each) for each in (Status.FINISHED, Status.FAILED, Status.CANCELLED)),
            (Q(paused=True), Status.PAUSED),
            (Q(state=Study.State.WAITING) | ~Q(message=""), Status.WAITING),
        ]

    def status(self, work: Study) -> str:
        """Without a query, since its page asks with every result."""
        return Status.RUNNING if work.status == Study.State.JUDGING else work.status

    def rows(self, user: User) -> QuerySet[Study]:
        return self.visible(user).select_related("owner").defer(*BULKY, "template", "files", "notes")

    def summary(self, work: Study) -> str:
        if not (value := work.winner_value or work.leader_value) or work.message:
            return work.message
        verdict = work.speedup_text if work.verdict == Study.Verdict.FASTER else work.verdict
        standing = verdict or ("imported" if work.imported else "not confirmed")
        return f"{units.measurement(value, work.unit)}, {standing}{', excluded' * work.excluded}"

    def delete(self, work: Study) -> None:
        import_string("dashboard.studies.engine.corrections.delete")(work.id)

    def due(self) -> Iterable[int]:
        return import_string("dashboard.studies.engine.periodic.due")()

    def waits_for(self, work: Study) -> str:
        # On a full disk or with no worker, the message itself cannot be stored.
        return waiting.of_server() or work.message

    def end(self, work: Study, state: State, message: str = "") -> None:
        changes.end(work, Study.State(state), message)

    @transaction.atomic
    def set_paused(self, work: Study, reason: str) -> None:
        study = Study.objects.locked(work.id)
        super().set_paused(study, reason)
        changes.save(study, paused=bool(reason), message=reason)

    @transaction.atomic
    def hold(self, work_id: int, reason: str) -> None:
        if (study := Study.objects.locked(work_id)).active:
            changes.save(study, wake=False, message=reason)

    def cancel_all(self, studies: QuerySet[Study]) -> None:
        for study in studies.filter(state__in=Study.ACTIVE):
            self.cancel(study.id)


class StudyGroups(Kind[W]):
    """Work that consists of studies. It has finished only if each of them has a verdict."""

    refuses_late_cancel = False
    deletable = True
    parts: str
    """What its studies are called."""

    def members(self) -> QuerySet[Study]:
        """The studies of the outer query's row."""
        raise NotImplementedError

    def status_cases(self) -> list[tuple[Any, Status]]:
        members = STUDIES.with_status(self.members())
        unanswered = members.filter(verdict="")
        return [
            *(
                (Exists(members.filter(shown_status=each)), each)
                for each in (Status.RUNNING, Status.PAUSED, Status.WAITING)
            ),
            *self.own_cases(),
            *((Exists(unanswered.filter(state=each)), each) for each in (Status.CANCELLED, Status.FAILED)),
            (Q(id__isnull=False), Status.FINISHED),
        ]

    def own_cases(self) -> list[tuple[Any, Status]]:
        """For when none of its studies is active."""
        return []

    def rows(self, user: User) -> QuerySet[Any]:
        answered = Count("studies", filter=Q(studies__winner__isnull=False, studies__excluded=False))
        return super().rows(user).annotate(total=Count("studies"), answered=answered)

    def with_end(self, rows: QuerySet[Any]) -> QuerySet[Any]:
        return rows.annotate(ended_at=Max("studies__ended_at"))

    def summary(self, work: W) -> str:
        return f"{work.answered} of {work.total} {self.parts} have a winner"

    def holding(self, part: Model) -> W | None:
        return self.model.objects.filter(studies=part).first() if isinstance(part, Study) else None

    def end(self, work: W, state: State, message: str = "") -> None:
        STUDIES.cancel_all(work.studies.all())

    def require_ended(self, work: W) -> None:
        super().require_ended(work)
        for study in work.studies.defer(*BULKY):
            STUDIES.require_ended(study)

    def delete(self, work: W) -> None:
        for study in work.studies.defer(*BULKY):
            STUDIES.delete(study)
        work.delete()


class Sweeps(StudyGroups[Sweep]):
    """A sweep over a file of shapes has a queue and a `ShapeSearch` in place of studies."""

    model = Sweep
    name, route, page = "sweep", "sweeps/<int:sweep_id>/", "dashboard.studies.web.pages.SweepPage"
    step, again = "dashboard.studies.kind.advance_sweep", "dashboard.studies.kind.sweep_again"
    task, due_task = "studies.advance_sweep", "studies.advance_sweeps"
    position, parts = 1, "cases"

    def members(self) -> QuerySet[Study]:
        return Study.objects.filter(sweep=OuterRef("pk"))

    def own_cases(self) -> list[tuple[Any, Status]]:
        own = Job.objects.filter(queue_id=OuterRef("queue_id"))
        queued, assigned = (Exists(own.filter(state=state)) for state in Job.OPEN)
        return [
            (Q(state=Sweep.State.CANCELLED), Status.CANCELLED),
            (Q(state=Sweep.State.FAILED), Status.FAILED),
            (Q(state__in=Sweep.ACTIVE, queue__paused=True), Status.PAUSED),
            (Q(state__in=Sweep.ACTIVE, shape_search__message__gt="") | (queued & ~assigned), Status.WAITING),
            (Q(state__in=Sweep.ACTIVE), Status.RUNNING),
        ]

    def running(self, user: User) -> QuerySet[Sweep]:
        """For the overview, which shows the other sweeps by their studies."""
        return super().running(user).filter(over_shapes=True)

    def failed(self, user: User, since: datetime) -> QuerySet[Sweep]:
        return self.rows(user).filter(state=Sweep.State.FAILED, shape_search__ended_at__gt=since)

    def rows(self, user: User) -> QuerySet[Any]:
        own = {name: F(f"shape_search__{name}") for name in ("shape_count", "outcome")}
        return super().rows(user).annotate(**own, shape_message=F("shape_search__message"))

    def with_end(self, rows: QuerySet[Any]) -> QuerySet[Any]:
        return rows.annotate(ended_at=Coalesce(Max("studies__ended_at"), Max("shape_search__ended_at")))

    def summary(self, work: Any) -> str:
        if not work.over_shapes:
            return super().summary(work)
        return work.shape_message or work.outcome or f"{work.shape_count:,} shapes"

    def waits_for(self, work: Sweep) -> str:
        if not work.queue:
            return ""
        return work.queue.pause_reason or self._stored_message(work) or waiting.of_queue(work.queue.id)

    def message(self, work: Sweep) -> str:
        return self.waits_for(work) if work.active else self._stored_message(work)

    def needs_queue(self, work: Sweep) -> bool:
        return work.over_shapes

    def follow_rights(self, work: Sweep) -> None:
        if work.over_shapes:
            super().follow_rights(work)

    def hold(self, work_id: int, reason: str) -> None:
        ShapeSearch.objects.filter(pk=work_id, ended_at=None).update(message=reason)

    def end(self, work: Sweep, state: State, message: str = "") -> None:
        super().end(work, state, message)
        Sweep.objects.filter(id=work.id).update(state=state if work.over_shapes else Sweep.State.CANCELLED)
        if work.over_shapes:
            jobs.cancel(Job.objects.filter(queue_id=work.queue_id or 0))
            ShapeSearch.objects.filter(pk=work.id).update(message=message, ended_at=timezone.now())
            wakeups.watchers(work.group)

    def delete(self, work: Sweep) -> None:
        queue = Queue.objects.filter(id=work.queue_id or 0)
        super().delete(work)
        queue.delete()

    def _stored_message(self, work: Sweep) -> str:
        return ShapeSearch.objects.filter(pk=work.id).values_list("message", flat=True).first() or ""


def advance_sweep(sweep_id: int) -> None:
    over_shapes = Sweep.objects.filter(id=sweep_id, over_shapes=True).exists()
    import_string(f"dashboard.studies.{'shapes.advance' if over_shapes else 'engine.sweeps'}.advance")(
        sweep_id
    )


def sweep_again(user: User, earlier: Sweep) -> Sweep:
    name = "shapes.submission.again" if earlier.over_shapes else "engine.again.sweep"
    return import_string(f"dashboard.studies.{name}")(user, earlier)


STUDIES, SWEEPS = Studies(), Sweeps()

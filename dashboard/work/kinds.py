"""A kind of work, and the lifecycle that all kinds share.

An app declares a kind by making one instance of a `Kind` subclass in its `kind.py`. Every worker imports
that module as it starts, so slow code is named by its dotted path and loaded on first use.
"""

import functools
import logging
from collections.abc import Callable, Iterable
from datetime import datetime
from importlib import import_module
from types import ModuleType
from typing import Any, Generic, TypeVar

from django.core.exceptions import PermissionDenied
from django.db import IntegrityError, InterfaceError, OperationalError, models, transaction
from django.db.models import Case, Exists, OuterRef, Q, Value, When
from django.shortcuts import get_object_or_404
from django.utils import timezone
from django.utils.module_loading import autodiscover_modules, import_string, module_has_submodule

from dashboard.accounts.models import User
from dashboard.common import audit_events
from dashboard.common.live import wakeups
from dashboard.fleet import access
from dashboard.fleet.hosts import waiting
from dashboard.fleet.models import Attempt, Job, Pool, Queue
from dashboard.fleet.scheduling import jobs
from tuner.errors import InputError
from tuner.messages import quote

from .states import ACTIVE, Status
from .states import State as State

log = logging.getLogger(__name__)

W = TypeVar("W", bound=Any)


class Kind(Generic[W]):
    """The defaults suit a model that extends `QueuedWork`."""

    model: type[W]
    name: str
    """The URL name of its page."""
    cancel_name = ""
    """The URL name of its Cancel button. Default: `NAME-cancel`."""
    route: str
    """The address of its page, with one argument: the id."""
    page = ""
    """The dotted path of its `LivePage`. The default page shows the state and a Cancel button."""
    navigation: dict[str, str] = {}
    """Links for the top bar: the URL name for each label."""
    position = 100
    """Kinds with a lower one come first in the top bar and on the overview."""
    step = ""
    """The dotted path of the function that moves one row on. It takes the id, and is safe to repeat."""
    period_seconds = 2
    """How often the worker looks for rows that are due a step."""
    task = due_task = ""
    """The Celery tasks that step one row, and all that are due. Default: `APP.advance`, `APP.advance_due`."""
    again = ""
    """The dotted path of the function behind "Run again". From a user and a row, it makes new work."""
    deletable = False
    listed = True
    """Whether it is in the list of all work."""
    name_field = "name"
    on_overview = True
    message_field, ended_field = "message", "ended_at"
    refuses_late_cancel = True
    """Whether cancelling work that has finished or failed is an error."""

    def __init__(self) -> None:
        self.noun = str(self.model._meta.verbose_name)
        self.cancel_name = self.cancel_name or f"{self.name}-cancel"
        self.task = self.task or f"{self.model._meta.app_label}.advance"
        self.due_task = self.due_task or f"{self.task}_due"
        _KINDS[self.model] = self

    def visible(self, user: User) -> models.QuerySet[W]:
        """Newest first."""
        return self.model.objects.filter(pool__in=Pool.objects.visible_to(user)).order_by("-id")

    def find(self, user: User, work_id: int) -> W:
        """By the id in its address. Raises `Http404` if the user may not see it."""
        return get_object_or_404(self.visible(user), id=work_id)

    def running(self, user: User) -> models.QuerySet[W]:
        return self.visible(user).filter(state__in=self.model.ACTIVE)

    def status_cases(self) -> list[tuple[Any, Status]]:
        """In SQL, so that lists can filter by status. The first that holds counts. The default is running."""
        cases: list[tuple[Any, Status]] = [
            (Q(state=State.FAILED), Status.FAILED),
            (Q(state=State.CANCELLED), Status.CANCELLED),
            (~Q(state__in=self.model.ACTIVE), Status.FINISHED),
        ]
        if hasattr(self.model, "queue"):
            own = Job.objects.filter(queue_id=OuterRef("queue_id"))
            queued, assigned = (Exists(own.filter(state=state)) for state in Job.OPEN)
            cases += [(Q(queue__paused=True), Status.PAUSED), (queued & ~assigned, Status.WAITING)]
        return cases

    def with_status(self, rows: models.QuerySet[W]) -> models.QuerySet[Any]:
        cases = [When(condition, then=Value(status.value)) for condition, status in self.status_cases()]
        return rows.annotate(shown_status=Case(*cases, default=Value(Status.RUNNING.value)))

    def status(self, work: W) -> str:
        """A `Status`. It takes a query, unless the row came from `with_status`."""
        if hasattr(work, "shown_status"):
            return work.shown_status
        row = self.with_status(self.model.objects.filter(id=work.id))
        return row.values_list("shown_status", flat=True).get()

    def file_suffix(self, work: W) -> str:
        """For the name of a download, since not every format has room to say that it is partial."""
        status = self.status(work)
        return "" if status == Status.FINISHED else "-unfinished" if status in ACTIVE else f"-{status}"

    def rows(self, user: User) -> models.QuerySet[Any]:
        """For lists: with all that `status` and `summary` need, so that they take no query."""
        return self.with_status(self.visible(user)).select_related("owner")

    def summary(self, work: W) -> str:
        """Its result, or why it has none, in a few words."""
        return getattr(work, self.message_field, "")

    def failed(self, user: User, since: datetime) -> models.QuerySet[W]:
        return self.visible(user).filter(state=State.FAILED, **{f"{self.ended_field}__gt": since})

    def ended(self, user: User, since: datetime) -> models.QuerySet[Any]:
        """What has finished or failed since then, as `rows` gives it."""
        rows = self.with_end(self.rows(user)).filter(**{f"{self.ended_field}__gt": since})
        return self.with_status(rows).filter(shown_status__in=(Status.FINISHED, Status.FAILED))

    def with_end(self, rows: models.QuerySet[Any]) -> models.QuerySet[Any]:
        """For a kind that does not store when it ended."""
        return rows

    def subject(self, work: W) -> Any:
        """The row that stands for the work in links and in the audit trail."""
        return work

    def waits_for(self, work: W) -> str:
        """Why active work cannot move, as a sentence. Empty if it can."""
        return waiting.of_queue(work.queue_id) if hasattr(work, "queue_id") else ""

    def message(self, work: W) -> str:
        """What it waits for, or why it ended."""
        return self.waits_for(work) if work.active else getattr(work, self.message_field)

    def submit(self, work: W, start: Callable[[], object] | None = None, priority: int = 0) -> W:
        """Saves `work` and calls `start`, in one transaction. A repeated `request_id` gives the first work.

        The caller has checked that the owner may use the pool.
        """
        if len(work.request_id) > 64 or not work.request_id.isprintable():
            raise InputError(
                f"the request id is {quote(work.request_id)}; it must be one line of at most 64 characters"
            )
        try:
            with transaction.atomic():
                if self.needs_queue(work):
                    work.queue = Queue.objects.create(pool=work.pool, name=work.name, priority=priority)
                work.save()
                if start:
                    start()
                self.wake(work.id)
        except IntegrityError:
            # The unique index finds the repeat, so two requests at the same moment are safe too.
            same = self.model.objects.filter(owner=work.owner, request_id=work.request_id)
            if not (work.request_id and (earlier := same.first())):
                raise
            return access.visible(work.owner, self.model, earlier.id)
        return work

    def needs_queue(self, work: W) -> bool:
        return hasattr(self.model, "queue")

    def follow_rights(self, work: W) -> None:
        """Pauses active work whose owner may no longer run code on its pool, and undoes only that."""
        owner, queue = work.owner, work.queue
        if owner.is_active and Pool.objects.open_to(owner).filter(id=work.pool_id).exists():
            if queue.pause_reason:
                self.set_paused(work, "")
        elif not queue.paused:
            why = f"may no longer run code on pool {work.pool}" if owner.is_active else "was deactivated"
            self.set_paused(work, f"Paused, because its owner, {owner}, {why}. It goes on if that is undone.")
            audit_events.note("paused", self.subject(work), f"its owner {why}")

    def set_paused(self, work: W, reason: str) -> None:
        """An empty reason lets it go on."""
        jobs.set_paused(work.queue_id, bool(reason), reason)
        wakeups.watchers(work.group)

    def cancel_as(self, user: User, work_id: int) -> None:
        """By the id in its address."""
        work = self.find(user, work_id)
        if not work.controlled_by(user):
            raise PermissionDenied("Only whoever started it, or an admin, can cancel it.")
        self.cancel(work.id)

    def cancel(self, work_id: int) -> None:
        """The caller has checked the user's rights. Cancelling twice is harmless."""
        with transaction.atomic():
            work = self.model.objects.select_for_update().get(id=work_id)
            if work.active:
                self.end(work, State.CANCELLED)
                audit_events.note("cancelled", self.subject(work))
            elif self.refuses_late_cancel and work.state != State.CANCELLED:
                raise InputError(f"{self.noun} {work_id} has already ended, so it cannot be cancelled")

    def run_again(self, user: User, work_id: int) -> Any:
        """New work, for anyone who may submit to its pool."""
        work = self.find(user, work_id)
        access.pool_for(user, work.pool.name)
        if work.active:
            raise InputError(f"{self.noun} {work_id} has not ended yet")
        return import_string(self.again)(user, work)

    def delete_as(self, user: User, work_id: int) -> None:
        work = self.find(user, work_id)
        if not work.controlled_by(user):
            raise PermissionDenied("Only whoever started it, or an admin, can delete it.")
        for kind in all_kinds():
            if whole := kind.holding(work):
                raise InputError(
                    f"{kind.noun} {whole.id} would be incomplete without {self.noun} {work_id}. "
                    f"Exclude the {self.noun}, or delete the {kind.noun}"
                )
        self.require_ended(work)
        audit_events.note("deleted", work)
        self.delete(work)

    def holding(self, part: models.Model) -> W | None:
        """The work of this kind that `part` belongs to."""
        return None

    def require_ended(self, work: W) -> None:
        if work.active:
            raise InputError(f"{self.noun} {work.id} has not ended; cancel it before deleting it")
        if Attempt.objects.open().filter(job__queue_id=getattr(work, "queue_id", 0)).exists():
            raise InputError(f"the jobs of {self.noun} {work.id} are still stopping; try again in a moment")

    @transaction.atomic
    def delete(self, work: W) -> None:
        queue = Queue.objects.filter(id=getattr(work, "queue_id", 0))
        work.delete()
        queue.delete()

    def finish(self, work_id: int, state: State, message: str = "") -> None:
        """Ends the work, unless it has ended already."""
        with transaction.atomic():
            if (work := self.model.objects.select_for_update().filter(id=work_id).first()) and work.active:
                self.end(work, state, message)

    def end(self, work: W, state: State, message: str = "") -> None:
        """Stops the jobs of active, locked work and saves its last state. Call `cancel` or `finish`."""
        jobs.cancel(Job.objects.filter(queue_id=work.queue_id))
        work.state, work.message, work.ended_at = state, message, timezone.now()
        work.save(update_fields=["state", "message", "ended_at"])
        wakeups.watchers(work.group)

    def wake(self, work_id: int) -> None:
        """Asks the worker for a step now, ahead of its next periodic pass."""
        if self.step:
            wakeups.task(self.task, work_id)

    def due(self) -> Iterable[int]:
        return self.model.objects.filter(state__in=self.model.ACTIVE).values_list("id", flat=True)

    def advance_due(self) -> None:
        for work_id in list(self.due()):
            self.advance(work_id)

    def advance(self, work_id: int) -> None:
        """One step. An error in it affects this row alone, unless the database is unreachable."""
        try:
            import_string(self.step)(work_id)
        except (OperationalError, InterfaceError):
            raise
        except Exception as error:
            if not isinstance(error, InputError):
                log.exception("The %s %d could not be advanced", self.noun, work_id)
            # A full or read-only disk can be mended. Any other error would come again at every step.
            if isinstance(error, OSError) and not isinstance(error, FileNotFoundError):
                self.hold(work_id, f"The server cannot use its files: {error}")
            else:
                self.finish(
                    work_id, State.FAILED, f"The {self.noun} cannot go on: {str(error) or repr(error)}"
                )

    def hold(self, work_id: int, reason: str) -> None:
        """The step will be tried again. A kind that stores why it waits does so here."""


_KINDS: dict[type[models.Model], Kind[Any]] = {}


@functools.cache
def all_kinds() -> list[Kind[Any]]:
    autodiscover_modules("kind")
    return sorted(_KINDS.values(), key=lambda kind: (kind.position, kind.name))


def kind_of(model: type[models.Model]) -> Kind[Any]:
    all_kinds()
    return _KINDS[model]


def app_modules(name: str) -> list[ModuleType]:
    """The module of this name, from each app that declares a kind and has one."""
    configs = dict.fromkeys(kind.model._meta.app_config for kind in all_kinds())
    return [import_module(f"{app.name}.{name}") for app in configs if module_has_submodule(app.module, name)]


def schedule() -> dict[str, dict[str, Any]]:
    """The kinds' periodic tasks, in the form of `CELERY_BEAT_SCHEDULE`."""
    return {
        str(kind.model._meta.verbose_name_plural): {"task": kind.due_task, "schedule": kind.period_seconds}
        for kind in all_kinds()
        if kind.step
    }

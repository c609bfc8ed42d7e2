"""The only writer of `Job.state`. A job starts as queued, and every later change is a row of `TABLE`."""

from collections.abc import Sequence
from enum import Enum, auto

from django.db.models import QuerySet

from .. import queries
from ..models import Job

State = Job.State


class Event(Enum):
    ASSIGN = auto()
    FINISH = auto()
    REQUEUE = auto()
    GIVE_UP = auto()
    RETRY = auto()
    CANCEL = auto()
    WITHDRAW = auto()


TABLE: dict[Event, tuple[tuple[State, ...], State]] = {
    # Event: (the states in which it may happen, the state that it leads to)
    Event.ASSIGN: ((State.QUEUED,), State.ASSIGNED),
    # A result can arrive after its lease ran out and the job was queued again or given up.
    Event.FINISH: ((State.ASSIGNED, State.QUEUED, State.FAULTED), State.DONE),
    Event.REQUEUE: ((State.ASSIGNED,), State.QUEUED),
    Event.GIVE_UP: (Job.OPEN, State.FAULTED),
    Event.RETRY: ((State.FAULTED,), State.QUEUED),
    Event.CANCEL: (Job.OPEN, State.CANCELLED),
    # Another job has taken its place, so neither a late result nor a retry may follow.
    Event.WITHDRAW: ((State.FAULTED,), State.CANCELLED),
}


class IllegalTransition(Exception):
    """A bug in the caller, which should have asked `allows`."""


def allows(job: Job, event: Event) -> bool:
    return job.state in TABLE[event][0]


def apply(job: Job, event: Event) -> None:
    """Change a job whose row is locked. `save` then writes many such changes at once."""
    sources, target = TABLE[event]
    if job.state not in sources:
        raise IllegalTransition(f"{event.name} is not allowed for job {job.id}, which is {job.state}")
    job.state = target


def save(jobs: Sequence[Job]) -> None:
    queries.save_job_states(jobs)


def assign(job_ids: Sequence[int]) -> None:
    """Jobs from `queries.lock_queued`, which checked their state as it locked them."""
    queries.set_job_state(job_ids, TABLE[Event.ASSIGN][1])


def apply_where_allowed(jobs: QuerySet[Job], event: Event, **fields: object) -> int:
    """In one statement, which also sets `fields`. Returns how many jobs changed."""
    sources, target = TABLE[event]
    return jobs.filter(state__in=sources).update(state=target, **fields)

"""The statements that run for every batch of results. They bypass the ORM, which is many times slower.

Nothing else in the fleet uses the shortcuts of `dashboard.common.db`.
"""

from collections.abc import Sequence
from datetime import datetime
from functools import partial
from typing import Any

from django.db.models import QuerySet, TextField
from django.db.models.functions import Cast

from dashboard.common.db.bulk import insert_all, save_all
from dashboard.common.db.instances import loaded, unsaved
from dashboard.common.db.prepared import prepared

from .models import Agent, Attempt, Device, Gang, Job

OFFERS_TEXT = Cast("offers", TextField())
"""`Device.offers`, not yet parsed."""

new_job = partial(unsaved, Job)
new_attempt = partial(unsaved, Attempt)
insert = insert_all


def save_job_states(jobs: Sequence[Job]) -> None:
    """For `transitions` alone."""
    save_all(jobs, ["state", "faults", "faulted_on", "must_pass"])


def set_job_state(ids: Sequence[int], state: Job.State) -> None:
    """For `transitions` alone."""
    save_all([loaded(Job, ("id", "state"), (each, state.value)) for each in ids], ["state"])


def save_ended_attempts(attempts: Sequence[Attempt]) -> None:
    save_all(attempts, ["ended_at", "seconds", "recorded", "fault"])


def save_vitals(agents: Sequence[Agent]) -> None:
    save_all(agents, ["vitals"])


def jobs_among(ids: list[int]) -> QuerySet[Job]:
    return Job.objects.filter(id__among=ids)


@prepared
def sessions(digests: list[str]) -> Any:
    enrolled = Agent.objects.filter(secret_digest__among=digests, revoked_at=None)
    return enrolled.values_list("secret_digest", "session")


@prepared
def troubles(ids: list[int]) -> Any:
    return Agent.objects.filter(id__among=ids).values_list("id", "trouble", "waiting")


@prepared
def waiting_jobs() -> Any:
    waiting = Job.objects.waiting().single_device().order_by("-urgent", "id")
    return waiting.values_list(
        "id", "queue_id", "queue__pool_id", "queue__priority", "need", "device_id", "repeatable", "faulted_on"
    )


@prepared
def lock_queued(ids: list[int]) -> Any:
    """Without those that another process has locked or handed out."""
    queued = jobs_among(ids).filter(state=Job.State.QUEUED)
    return queued.select_for_update(skip_locked=True).values_list("id")


@prepared
def available_devices(now: datetime) -> Any:
    available = Device.objects.usable(now).filter(withheld=False)
    return available.values_list("id", "agent_id", "agent__pool_id", "key", "model", "slots", OFFERS_TEXT)


@prepared
def open_attempts() -> Any:
    return Attempt.objects.open().values_list("id", "device_id", "job__queue_id")


@prepared
def holders(queue_id: int) -> Any:
    """For each open attempt: its device's key, its host, the locks that host waits for, and its demand."""
    held = Attempt.objects.open().filter(job__queue_id=queue_id)
    return held.values_list("device__key", "device__agent__name", "device__agent__waiting", "job__demand")


@prepared
def first_waiting(queue_id: int) -> Any:
    queued = Job.objects.filter(queue_id=queue_id, state=Job.State.QUEUED).order_by("id")
    return queued.values_list("id", "queue__pool_id", "queue__paused", "need", "demand", "created_at")[:1]


@prepared
def any_open_attempt_on(device_ids: list[int]) -> Any:
    return Attempt.objects.open().filter(device__id__among=device_ids).values_list("id")[:1]


@prepared
def payloads(ids: list[int]) -> Any:
    return jobs_among(ids).values_list("id", "payload")


@prepared
def lock_jobs_of(keys: list[str]) -> Any:
    """In the order of their ids, so that processes cannot deadlock."""
    reported = Job.objects.select_for_update(of=["self"]).filter(attempts__key__among=keys)
    return reported.order_by("id").defer("payload", "created_at", "need")


@prepared
def lock_attempts(keys: list[str]) -> Any:
    reported = Attempt.objects.select_for_update().filter(key__among=keys)
    return reported.defer("assigned_at", "lease_expires_at")


@prepared
def agents_of(keys: list[str]) -> Any:
    """Each attempt's id, its agent, and its device's `faulted_jobs` as text."""
    faulted = Cast("device__faulted_jobs", TextField())
    return Attempt.objects.filter(key__among=keys).values_list("id", "device__agent_id", faulted)


@prepared
def pools_to_schedule() -> Any:
    """Those with a multi-device job that waits, or with devices withheld for one."""
    withholding = Device.objects.filter(withheld=True).values_list("agent__pool_id")
    return Job.objects.waiting().multi_device().values_list("queue__pool_id").union(withholding)


@prepared
def any_open_gang() -> Any:
    return Gang.objects.filter(state__in=Gang.OPEN).values_list("id")[:1]

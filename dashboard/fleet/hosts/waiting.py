"""What a queue's jobs wait for, when none of them is running."""

from collections.abc import Callable
from datetime import timedelta

import msgspec
from django.db.models import Max
from django.utils import timezone

from agents.protocol.messages import BUILDER

from .. import blobs, queries
from ..models import Attempt, Device, Job, Queue
from ..scheduling import health, multi_device, places, results
from ..scheduling.offers import decode_offers, needs_met, offers_of

BUSY = "Every device that it can use is busy with other work."
# A shorter wait for a turn is ordinary sharing.
LONG_TURN = timedelta(seconds=30)
# How long a job that was meant for certain devices waits for them to come back.
PATIENCE = timedelta(seconds=60)
# Builds and ranks on CPU slots take the CPU's lock.
_LOCK_OF = {BUILDER: "cpu", "slots": "cpu"}

SERVER_CHECKS: list[Callable[[], str]] = [blobs.trouble]
"""Each says why the server itself holds all work up, if it does."""


def of_server() -> str:
    return next(filter(None, (check() for check in SERVER_CHECKS)), "")


def of_queue(queue_id: int) -> str:
    """Sentences for the user. Empty if a job is running, or is about to."""
    if trouble := of_server():
        return trouble
    if rows := queries.holders(queue_id):
        locks = [(host, waits.get(_LOCK_OF.get(key, key))) for key, host, waits, _ in rows]
        blocked = [f"On {host}, {lock}." for host, lock in locks if lock]
        # The other hosts of a multi-device job wait for the one that is blocked.
        stuck = len(blocked) == len(locks) or all(row[3] for row in rows)
        return " ".join(sorted(set(blocked))[: health.MOST_NAMED]) if stuck else ""
    for job_id, pool_id, paused, need, demand, created_at in queries.first_waiting(queue_id):
        # The worker asks about every idle study, and nearly all of them only wait for their turn.
        if not (paused or demand) and (able := _available(pool_id, need)):
            long = created_at < timezone.now() - LONG_TURN
            return BUSY if long and queries.any_open_attempt_on(able) else ""
        if job := Job.objects.select_related("queue").defer("payload").filter(id=job_id).first():
            return _why_queued(job)
    return ""


def _available(pool_id: int, need: str) -> list[int]:
    return [
        device_id
        for device_id, _, pool, *_, offers in queries.available_devices(timezone.now())
        if pool == pool_id and needs_met(decode_offers(offers), frozenset([need]))
    ]


def give_up_on_absent_devices() -> None:
    """End the jobs that are tied to a device which takes no work."""
    tied = Job.objects.filter(state=Job.State.QUEUED, created_at__lt=timezone.now() - PATIENCE)
    for device in Device.objects.filter(id__in=tied.values("device_id")).select_related("agent"):
        if state := device.out_of_service:
            results.give_up(tied.filter(device=device), f"{device.agent} is {state}")


def stranded(job: Job) -> str:
    """Why no connected hosts could run a multi-device job, once it has waited for them long enough."""
    last_try = job.attempts.aggregate(last=Max("ended_at"))["last"] or job.created_at
    return _why_never(job) if job.state == Job.State.QUEUED and last_try < timezone.now() - PATIENCE else ""


def _why_never(job: Job) -> str:
    demand = msgspec.json.decode(job.demand, type=places.ResourceRequest).demand
    return multi_device.why_never(job.queue.pool_id, demand) or ""


def _why_queued(job: Job) -> str:
    queue: Queue = job.queue
    if queue.paused:
        return queue.pause_reason
    in_pool = Device.objects.known().filter(agent__pool_id=queue.pool_id).select_related("agent")
    if job.is_multi_device:
        if reason := _why_never(job):
            return reason
        able = list(in_pool.defer("properties"))
    else:
        able = [
            device
            for device in in_pool.defer("properties")
            if device.id == job.device_id or needs_met(tuple(offers_of(device)), frozenset([job.need]))
        ]
        if all(device.out_of_service for device in able):
            return (
                health.why_unusable(able)
                or f"No host that can run it is online.{health.who_is_offline(able)}"
            )
    if job.created_at > timezone.now() - LONG_TURN:
        return ""
    busy = any(device.withheld for device in able) or Attempt.objects.open().filter(device__in=able).exists()
    return BUSY if busy else ""

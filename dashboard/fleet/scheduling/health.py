"""Setting aside a device that keeps faulting, and saying why devices take no work."""

import logging
import re
from collections.abc import Collection, Iterable
from datetime import timedelta

from django.db import transaction
from django.dispatch import Signal
from django.utils import timezone

from agents.protocol.limits import clip

from ..models import Agent, Device, Job
from .retries import has_another_host, should_wait_for_another_host

log = logging.getLogger(__name__)

FAULTED_JOBS = 3
FIRST_PAUSE, LONGEST_PAUSE = timedelta(seconds=5), timedelta(seconds=60)
# With no other host to compare with, the jobs may be at fault. After this many pauses, faults count.
MOST_PAUSES_ALONE = 5
# No job can cause these. The numbers are ENOSPC, EROFS, EDQUOT and EFBIG, from an agent of 0.1.0.
_HOST_ERROR = re.compile(r"\[Errno (28|30|122|27)\]|the compiler cannot be started|has no working compiler")
MOST_NAMED = 3

set_aside = Signal()
"""Sent after the commit, with `agent` and `reason`, when a host or one of its devices stops getting work."""


def announce(agent: Agent, reason: str) -> None:
    log.warning("%s is set aside: %s", agent, reason)
    transaction.on_commit(lambda: set_aside.send_robust(Agent, agent=agent, reason=reason))


def note_fault(device_id: int, job: Job, reason: str) -> list[int]:
    """Returns the jobs, this one included, whose faults are now put down to the device. Mostly none."""
    device = Device.objects.select_for_update(no_key=True).get(id=device_id)
    if device.is_set_aside:
        return [job.id]
    device.faulted_jobs = [*device.faulted_jobs, job.id][-4 * FAULTED_JOBS :]
    excused: list[int] = []
    hosts_own = _HOST_ERROR.search(reason) or should_wait_for_another_host(job, device.agent_id)
    keeps_faulting = device.times_set_aside or len(set(device.faulted_jobs)) >= FAULTED_JOBS
    if hosts_own or (
        keeps_faulting
        and (device.times_set_aside < MOST_PAUSES_ALONE or has_another_host(job, device.agent_id))
    ):
        excused = [job.id] if device.times_set_aside else device.faulted_jobs
        device.set_aside = clip(f"its jobs keep faulting: {reason}", 1_000)
        if not device.times_set_aside:
            announce(device.agent, device.set_aside)
        pause = min(FIRST_PAUSE * 2 ** min(device.times_set_aside, 10), LONGEST_PAUSE)
        device.set_aside_until, device.times_set_aside = timezone.now() + pause, device.times_set_aside + 1
    device.save(update_fields=["faulted_jobs", "set_aside", "set_aside_until", "times_set_aside"])
    return excused


def restore(device_ids: Collection[int]) -> None:
    """These have given a result, or an admin has released them."""
    Device.objects.filter(id__in=device_ids).update(
        faulted_jobs=[], set_aside="", set_aside_until=None, times_set_aside=0
    )


def why_unusable(devices: Iterable[Device]) -> str:
    """Sentences such as `gpu1 and gpu2 are drained.` Hosts that are offline are left out."""
    hosts: dict[str, dict[str, None]] = {}
    for device in devices:
        if device.agent.status != "offline" and (state := device.out_of_service):
            hosts.setdefault(state, {})[device.agent.name] = None
    return " ".join(_sentence(names, state) for state, names in list(hosts.items())[:MOST_NAMED])


def who_is_offline(devices: Iterable[Device]) -> str:
    """` gpu1 is offline.`, to end a message with. Empty if none is."""
    names = dict.fromkeys(each.agent.name for each in devices if each.agent.status == "offline")
    return f" {_sentence(names, 'offline')}" if names else ""


def _sentence(names: Collection[str], state: str) -> str:
    *first, last = names if len(names) <= MOST_NAMED else [next(iter(names)), f"{len(names) - 1} other hosts"]
    subject = f"{', '.join(first)} and {last} are" if first else f"{last} is"
    return f"{subject} {state.removesuffix('.')}."

"""Assigns single-device jobs: asks the fair-share scheduler, and stores its choices as attempts."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from django.db import connection
from django.utils import timezone
from msgspec import Raw

from agents.protocol.messages import Assignment
from tuner.scheduling.single import DeviceSlots, FairShareScheduler, Waiting

from .. import queries
from ..models import Device
from . import retries, transitions
from .leases import next_expiry
from .offers import decode_offers, needs_met
from .results import Duration


class _Device(NamedTuple):
    id: int
    agent_id: int
    pool_id: int
    key: str
    model: str
    slots: int
    offers: str


class Dispatcher:
    def __init__(self) -> None:
        self._scheduler = FairShareScheduler()
        self._models: dict[int, str] = {}

    def observe(self, durations: Iterable[Duration]) -> None:
        for duration in durations:
            if model := self._models.get(duration.device_id):
                self._scheduler.observe(duration.queue_id, model, duration.seconds)

    def assign(self, agent_ids: Collection[int]) -> dict[int, list[Assignment]]:
        """Give waiting jobs to these agents. Call it in a transaction; send the answer after the commit."""
        if not (rows := queries.waiting_jobs()):
            return {}
        available = [_Device(*row) for row in queries.available_devices(timezone.now())]
        devices = {device.id: device for device in available if device.agent_id in agent_ids}
        slots = self._slots(devices, frozenset(row[4] for row in rows))
        plan = self._plan(slots, _waiting(rows, available, slots))
        if not plan:
            return {}

        chosen = [job.id for job, _ in plan]
        payloads = dict(queries.payloads(chosen))
        transitions.assign(chosen)
        now, expiry = timezone.now(), next_expiry()
        attempts = [
            queries.new_attempt(job_id=job.id, device_id=to.id, assigned_at=now, lease_expires_at=expiry)
            for job, to in plan
        ]
        queries.insert(attempts)
        assignments = defaultdict(list)
        for attempt in attempts:
            device = devices[attempt.device_id]
            assignments[device.agent_id].append(
                Assignment(attempt.key, device.key, Raw(payloads[attempt.job_id]))
            )
        return assignments

    def _plan(self, slots: list[DeviceSlots], waiting: list[Waiting]) -> list[tuple[Waiting, DeviceSlots]]:
        """Only the chosen jobs are locked, so that other processes can hand out the rest meanwhile."""
        if not connection.features.has_select_for_update:
            return self._scheduler.plan(slots, waiting)
        plan = []
        while wanted := self._scheduler.plan(slots, waiting):
            chosen = {job.id for job, _ in wanted}
            locked = {job_id for (job_id,) in queries.lock_queued(list(chosen))}
            plan += [(job, to) for job, to in wanted if job.id in locked]
            if locked == chosen:
                break
            for job, to in wanted:
                if job.id not in locked:
                    to.held.remove(job.queue_id)
            waiting = [job for job in waiting if job.id not in chosen]
        # Another process may be allocating one of the devices to a multi-device job.
        devices = Device.objects.filter(id__in={to.id for _, to in plan}, withheld=False)
        ours = {*devices.select_for_update(skip_locked=True, no_key=True).values_list("id", flat=True)}
        return [(job, to) for job, to in plan if to.id in ours]

    def _slots(self, devices: dict[int, _Device], needs: frozenset[str]) -> list[DeviceSlots]:
        slots = {}
        for device in devices.values():
            met = needs_met(decode_offers(device.offers), needs)
            slots[device.id] = DeviceSlots(device.id, device.pool_id, device.model, device.slots, met)
            self._models[device.id] = device.model
        # Sorted in Python: with ORDER BY, SQLite would scan every attempt ever made.
        for _, device_id, queue_id in sorted(queries.open_attempts()):
            if device_id in slots:
                slots[device_id].held.append(queue_id)
        return list(slots.values())


def _waiting(rows: Sequence[Any], available: list[_Device], slots: list[DeviceSlots]) -> list[Waiting]:
    """A job that has faulted gets a need of its own, which is added to the devices that should retry it."""
    first: list[Waiting] = []
    last: list[Waiting] = []
    agent_of = {device.id: device.agent_id for device in available}
    faults_at_best: dict[str, int] = {}
    for row in rows:
        job, faulted_on = Waiting._make(row[:-1]), row[-1]
        if not (faulted_on and job.need):
            first.append(job)
            continue
        if (need := f"{job.need} {job.pool_id} {faulted_on}") not in faults_at_best:
            able = (
                device.agent_id
                for device in available
                if device.pool_id == job.pool_id
                and needs_met(decode_offers(device.offers), frozenset([job.need]))
            )
            hosts, faults_at_best[need] = retries.best_hosts(faulted_on, able)
            for device in slots:
                if job.need in device.needs and agent_of[device.id] in hosts:
                    device.needs |= {need}
        # If it has faulted everywhere, other jobs go first: they show whether the host is to blame.
        (last if faults_at_best[need] else first).append(job._replace(need=need))
    return first + sorted(last, key=lambda job: faults_at_best[job.need])

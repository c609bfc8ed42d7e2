"""What each host and device is doing now, in a fixed number of queries."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

from django.db.models import Prefetch, QuerySet
from django.utils.text import capfirst

from dashboard.accounts.models import User

from ..models import Agent, Attempt, Device, Job, Pool

OFFLINE_ADVICE = "Start its agent again, or revoke it if it is gone for good."
CLONE_ADVICE = (
    "A second agent, on {}, has this host's secret, as after cloning an image. It is refused. "
    "Enrol it on its own, with `ridgetune-agent enrol`."
)
_DISK_ADVICE = "It takes work again as soon as that is mended."


class Problem(NamedTuple):
    word: str
    subject: str
    detail: str


@dataclass(frozen=True)
class DeviceActivity:
    row: Device
    state: str
    work: list[tuple[int, str]]
    """The queue of each job that it holds: its id and its name."""
    vitals: dict[str, Any]

    @property
    def measures(self) -> bool:
        """Compilers, CPU slots and replays are other uses of a CPU that is counted already."""
        return self.row.kind in (Device.Kind.CPU, Device.Kind.GPU)


@dataclass(frozen=True)
class Host:
    agent: Agent
    devices: list[DeviceActivity]

    @property
    def problems(self) -> list[Problem]:
        """What an admin should look at, apart from its being offline."""
        agent, found = self.agent, []
        if agent.has_clone:
            found.append(Problem("cloned", agent.name, CLONE_ADVICE.format(agent.clone_hostname)))
        if agent.trouble and agent.status != "offline":
            found.append(Problem("set aside", agent.name, f"{capfirst(agent.trouble)}. {_DISK_ADVICE}"))
        for device in (each.row for each in self.devices):
            if device.quarantine:
                found.append(Problem("quarantined", str(device), device.quarantine))
            elif device.set_aside and agent.status != "offline":
                then = (
                    "It is tried again within a minute."
                    if device.is_set_aside
                    else "Its next job is the test."
                )
                found.append(
                    Problem("set aside", str(device), f"{capfirst(device.set_aside).rstrip('.')}. {then}")
                )
        return found

    @property
    def topology(self) -> list[tuple[Device, list[str]]]:
        """Each linked GPU, with its link to each of them."""
        gpus = [device.row for device in self.devices if device.row.links]
        return [(gpu, [gpu.links.get(other.key, "–") for other in gpus]) for gpu in gpus]


def agents_visible_to(user: User) -> QuerySet[Agent]:
    devices = Prefetch("devices", Device.objects.filter(present=True).order_by("id"))
    agents = Agent.objects.filter(pool__in=Pool.objects.visible_to(user), revoked_at=None)
    return (
        agents.select_related("pool", "enrolled_with")
        .prefetch_related(devices)
        .order_by("pool_id", "name", "id")
    )


def hosts(user: User, **only: object) -> list[Host]:
    agents = agents_visible_to(user).filter(**only)
    held = Attempt.objects.open().filter(device__agent__in=agents)
    work: dict[int, dict[int, str]] = defaultdict(dict)
    rows = held.values_list("id", "device_id", "part__device_ids", "job__queue_id", "job__queue__name")
    for _, device_id, allocated, queue_id, name in sorted(rows, key=lambda row: row[0]):
        for each in allocated or [device_id]:
            work[each][queue_id] = name
    return [_host(agent, work) for agent in agents]


def _host(agent: Agent, work: dict[int, dict[int, str]]) -> Host:
    devices = agent.devices.all()
    # Ranks in CPU slots keep the CPU busy.
    slots = (each for each in devices if each.kind == Device.Kind.SLOTS)
    ranks = {queue: name for each in slots for queue, name in work[each.id].items()}
    held = [work[each.id] | (ranks if each.kind == Device.Kind.CPU else {}) for each in devices]
    return Host(
        agent, [_activity(agent, each, list(own.items())) for each, own in zip(devices, held, strict=True)]
    )


def of_device(user: User, device: Device) -> DeviceActivity | None:
    """None if its host was revoked, or no longer lists it."""
    listed = (each for host in hosts(user, id=device.agent_id) for each in host.devices)
    return next((each for each in listed if each.row == device), None)


def queued_jobs(user: User) -> int:
    return Job.objects.filter(state=Job.State.QUEUED, queue__pool__in=Pool.objects.visible_to(user)).count()


def state_of(device: Device, *, busy: bool) -> str:
    agent = device.agent
    if agent.status == "offline":
        return "offline"
    if device.quarantine:
        return "quarantined"
    if agent.trouble or device.is_set_aside:
        return "set aside"
    return "busy" if busy else "drained" if agent.draining else "idle"


def _activity(agent: Agent, device: Device, work: list[tuple[int, str]]) -> DeviceActivity:
    if (state := state_of(device, busy=bool(work))) == "offline":
        return DeviceActivity(device, state, [], {})
    return DeviceActivity(device, state, work[: device.slots], agent.vitals.get(device.key, {}))

"""Running work on this host, for a command that was given no server."""

import contextlib
import time
from collections.abc import Collection, Iterator, Sequence
from typing import IO

from django.conf import settings
from django.core.management.base import CommandError, CommandParser

from agents.host import confinement
from dashboard.common.live import wakeups
from dashboard.fleet.hosts import agents
from dashboard.fleet.models import Agent
from dashboard.stack import local_agent
from dashboard.stack.stack import Stack
from dashboard.stack.web import listen
from dashboard.work import kinds
from tuner.errors import InputError

_START_SECONDS = 180
_SERVERS_ONLY = ("search", "retention", "imports", "models", "trainings", "watches")


class Embedded:
    """Starts a stack only while no other process runs one with a local agent on the same data."""

    def __init__(self, exits: contextlib.ExitStack, agent_options: Sequence[str], without: Collection[str]):
        self._exits = exits
        self._agent_options = agent_options
        self._without = without
        self.stack: Stack | None = None

    def keep_running(self) -> None:
        """Call it while waiting: the other process may end at any time."""
        if self.stack is None and (lock := local_agent.claim()):
            self.serve(lock)

    def serve(self, lock: IO[str] | None = None) -> Stack:
        """Without the lock, the stack's agent starts once no other process runs one."""
        listener = listen("127.0.0.1", 0)
        self.stack = Stack(
            listener, agent_options=self._agent_options, agent_lock=lock, without=self._without
        )
        self._exits.enter_context(self.stack.running())
        return self.stack

    def require_confined(self) -> None:
        self.keep_running()
        if self.stack is None and not self.wait_for_agent().confined:
            raise InputError(
                f"another Ridgetune is running on {settings.DATA_DIR}, and its agent would run this "
                "unconfined; start that one with --confine, or set RIDGETUNE_DATA to another folder"
            )

    def online_agent(self) -> Agent | None:
        agent = Agent.objects.filter(local=True, revoked_at=None).first()
        if self.stack and self.stack.agent and self.stack.agent.starting:
            return None  # The row is from an earlier run: this stack's agent has not connected yet.
        return agent if agent and agent.status in ("online", "draining") else None

    def wait_for_agent(self) -> Agent:
        deadline = time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline:
            self.keep_running()
            if agent := self.online_agent():
                # Work that has been waiting for it would otherwise start only at the worker's next pass.
                for periodic in kinds.schedule().values():
                    wakeups.task(periodic["task"])
                return agent
            if agents.revoked_local_agent():
                raise InputError(agents.LOCAL_REVOKED)
            time.sleep(0.05)
        raise CommandError("the local agent did not connect; `ridgetune-agent doctor` may say why")


@contextlib.contextmanager
def embedded(agent_options: Sequence[str] = (), *, probes: bool = False) -> Iterator[Embedded]:
    with contextlib.ExitStack() as exits:
        yield Embedded(exits, agent_options, _SERVERS_ONLY if probes else (*_SERVERS_ONLY, "probes"))


def allowing(backends: Sequence[str]) -> list[str]:
    return [word for backend in backends for word in ("--allow", backend)]


def add_confine_flag(parser: CommandParser) -> None:
    parser.add_argument(
        "--confine",
        action="store_true",
        help="run this host's compilers and kernels in bubblewrap: no network, no home or data folder",
    )


def confining(wanted: bool) -> list[str]:
    """The local agent's option. It is tried here, because a failing agent would only be restarted."""
    if wanted and (trouble := confinement.trouble(confinement.sandbox([], [settings.DATA_DIR]))):
        raise InputError(trouble)
    return ["--confine"] * wanted

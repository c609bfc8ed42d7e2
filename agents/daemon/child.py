"""Runs jobs in a long-lived child process, and turns that process's death into a result."""

from __future__ import annotations

import asyncio
import os
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import msgspec
from msgspec.structs import replace

from ..backends.base import Binary
from ..host.output import HeadAndTail
from ..host.processes import OUTSIDE_SIGNALS, describe_exit
from ..protocol.devices import Device, Inventory, Toolchain
from ..protocol.jobs import Build, Compare, Measure, Probe
from ..protocol.limits import MAX_BLOB_BYTES, MAX_FRAME_BYTES, clip
from ..protocol.results import Compared, Failed, Fault, Measured, Outcome, Probed, Result
from ..worker.messages import (
    END_OF_OUTPUT,
    LENGTH,
    SETUP_SECONDS,
    Answer,
    BuildRequest,
    Compiled,
    Death,
    Discovered,
    DiscoverRequest,
    Reply,
    Report,
    Request,
    RunRequest,
    Stage,
    Tick,
    Warm,
    frame,
)

_DISCOVERY_SECONDS = 120.0

_SUBJECTS = {
    Stage.IDLE: "the child process",
    Stage.SETUP: "the child process",
    Stage.BUILD: "the build",
    Stage.BASELINE: "the baseline, run for its outputs,",
    Stage.REFERENCE: "the reference function",
    Stage.COMPARE: "the compare function",
    Stage.GENERATOR: "an input generator",
    Stage.LOAD: "loading the kernel",
    Stage.LAUNCH: "the kernel",
    Stage.CUTOFF: "the kernel",
    Stage.METRIC: "the command, with the search of its output for metric.pattern,",
}
_BOOT_SCRIPT = Path(__file__).absolute().parents[1] / "worker" / "boot.py"
_PACKAGE = __name__.rsplit(".", 2)[0]
_GRACE_SECONDS = 5.0
_decoder: msgspec.msgpack.Decoder[Report] = msgspec.msgpack.Decoder(Report)


class Child:
    """Does one job at a time. Its process starts when needed, and is replaced after a crash."""

    def __init__(self, wrapper: Sequence[str] = (), python: Sequence[str] = ()) -> None:
        """`python` is the command that starts its interpreter, if that is not simply the agent's."""
        self._wrapper = tuple(wrapper)
        self.python = tuple(python)
        self._process: ChildProcess | None = None
        self._turn = asyncio.Lock()

    async def start(self, backend: str = "", device: str = "") -> None:
        """Start, and finish importing, ahead of a measurement. If that fails, the first job says why."""
        async with self._turn:
            if self._process and self._process.usable:
                return
            try:
                process = await self._running()
                await process.exchange(frame(Warm(backend, device)), SETUP_SECONDS)
                process.requests_sent = 0  # No user's code has run in it.
            except OSError:
                return
            except asyncio.CancelledError:
                await self.close()
                raise

    async def discover(self, backends: Sequence[str]) -> Inventory:
        devices: dict[str, Device] = {}
        toolchains: list[Toolchain] = []
        missing: dict[str, str] = {}
        for name in dict.fromkeys(backends):
            answer = await self._ask(DiscoverRequest(name), seconds=_DISCOVERY_SECONDS)
            if not isinstance(answer, Discovered):
                assert isinstance(answer, Failed | Fault)
                missing[clip(name, 200)] = clip(f"the back end is broken: {answer.reason}", 1_000)
                continue
            for device in answer.inventory.devices:
                devices[device.key] = _merge(devices.get(device.key, device), device)
            toolchains += answer.inventory.toolchains
            missing |= answer.inventory.missing
        return Inventory(list(devices.values()), toolchains, missing)

    async def build(self, job: Build, folder: Path) -> Binary | Failed | Fault:
        answer = await self._ask(BuildRequest(job, _encode(folder)))
        if isinstance(answer, Compiled):
            return Binary(answer.content, answer.log, answer.figures, stamps=answer.stamps)
        assert isinstance(answer, Failed | Fault)
        return answer

    async def run(
        self, job: Measure | Compare | Probe, device: Device, folder: Path, artifacts: Mapping[str, Path]
    ) -> Result | Binary:
        """A dry run's report comes as a binary."""
        paths = {digest: _encode(path) for digest, path in artifacts.items()}
        repeatable = isinstance(job, Probe) or job.kernel.backend != "command"
        answer = await self._ask(RunRequest(job, device, _encode(folder), paths), repeatable=repeatable)
        if isinstance(answer, Compiled):
            return Binary(answer.content, answer.log)
        assert isinstance(answer, Measured | Compared | Probed | Failed | Fault)
        if isinstance(answer, Failed) and answer.reason.startswith(_SUBJECTS[Stage.METRIC]):
            assert not isinstance(job, Probe) and job.kernel.metric
            reason = f"{answer.reason}; the search for {job.kernel.metric.pattern} was still running"
            return replace(answer, reason=clip(reason, 1_000))
        return answer

    async def close(self) -> None:
        if process := self._process:
            await process.close()

    async def _running(self) -> ChildProcess:
        if not (self._process and self._process.usable):
            await self.close()
            self._process = await ChildProcess.spawn(self._wrapper, self.python)
        return self._process

    async def _ask(self, request: Request, seconds: float = SETUP_SECONDS, repeatable: bool = True) -> Answer:
        try:
            message = frame(request)
        except (OverflowError, UnicodeError) as error:
            return Fault(clip(f"the job holds a value that cannot be passed on: {error}", 1_000))
        async with self._turn:
            try:
                return await self._exchange(message, seconds, repeatable)
            except OSError as error:
                return Fault(clip(f"cannot start the child process: {error}", 1_000))
            except asyncio.CancelledError:
                # The device is free only once the kernel has stopped.
                await self.close()
                raise

    async def _exchange(self, message: bytes, seconds: float, repeatable: bool) -> Answer:
        while True:
            process = await self._running()
            used = process.requests_sent > 0
            reply = await process.exchange(message, seconds)
            output = process.output.take()
            if isinstance(reply, Reply):
                if reply.retire:
                    await process.close()
                return _with_output(reply.answer, output)
            if not (used and _worth_retrying(reply, repeatable)):
                return _with_output(_failure_of(reply), output)


def _worth_retrying(ending: Ending, repeatable: bool) -> bool:
    """Whether an earlier job could have caused this death, so that a fresh process should confirm it."""
    if ending.timed_out or not ending.death:
        return False
    return ending.death.stage is Stage.IDLE or (repeatable and not _killed_from_outside(ending))


def _killed_from_outside(ending: Ending) -> bool:
    death = ending.death
    return bool(death and -death.status in OUTSIDE_SIGNALS and not (death.out_of_memory or ending.timed_out))


def _failure_of(ending: Ending) -> Failed | Fault:
    death = ending.death
    if ending.garbled:
        return Fault(clip(f"the child process sent something that is no reply: {ending.garbled}", 1_000))
    if death is None:
        if ending.timed_out or ending.status is None:
            return Fault("the child process stopped answering")
        return Fault(f"the child process {describe_exit(ending.status)}")
    if _killed_from_outside(ending):
        return Fault(f"the child process {describe_exit(death.status)} from outside")

    subject = _SUBJECTS[death.stage]
    ours = death.stage in (Stage.IDLE, Stage.SETUP)
    if ending.timed_out:
        outcome = Outcome.TIMEOUT
        reason = f"{subject} stopped answering" if ours else f"{subject} took longer than {death.limit:g} s"
        if death.stage is Stage.CUTOFF:
            reason += ", far longer than the baseline, and was stopped. To let it finish, set timing.warm_up"
    elif death.out_of_memory:
        outcome, reason = Outcome.OUT_OF_MEMORY, f"{subject} was killed because the host ran out of memory"
        ours = death.stage is Stage.IDLE  # Arguments that do not fit would not fit on a retry either.
    else:
        outcome = Outcome.BUILD_FAILED if death.stage is Stage.BUILD else Outcome.CRASHED
        reason = f"{subject} {describe_exit(death.status)}"
    if ours or death.stage is Stage.BASELINE:
        return Fault(reason)
    return Failed(outcome, reason, candidate=death.candidate)


def _with_output(answer: Answer, output: str) -> Answer:
    if output and isinstance(answer, Compiled | Measured | Failed | Fault):
        return replace(answer, log=clip(f"{output.rstrip()}\n{answer.log}"))
    return answer


def _merge(first: Device, second: Device) -> Device:
    properties = dict(list((first.properties | second.properties).items())[:64])
    backends, links = first.backends | second.backends, first.links | second.links
    return replace(first, backends=backends, properties=properties, links=links)


def _encode(path: Path) -> bytes:
    return os.fsencode(path.absolute())


def child_command(wrapper: Sequence[str], module: str, python: Sequence[str] = ()) -> list[str]:
    # Unbuffered, so that what a kernel printed survives its crash.
    return [*wrapper, *(python or [sys.executable]), "-u", str(_BOOT_SCRIPT), _PACKAGE, module]


def child_environment() -> dict[str, str]:
    return {name: text for name, text in os.environ.items() if not name.startswith("RIDGETUNE_")}


@dataclass(frozen=True)
class Ending:
    """All that is known of a process that ended without a reply."""

    death: Death | None
    timed_out: bool
    garbled: str
    """What was wrong with its last frame, if that is why it was stopped."""
    status: int | None
    """The exit status of the outermost process, which is the wrapper if there is one."""


class ChildProcess(asyncio.SubprocessProtocol):
    """One child process and the pipes to it."""

    def __init__(self) -> None:
        self.output = HeadAndTail()
        self.requests_sent = 0
        self._loop = asyncio.get_running_loop()
        self._received = bytearray()
        self._reply: Reply | None = None
        self._output_complete = False
        self._death: Death | None = None
        self._timed_out = False
        self._garbled = ""
        self._stopping = False
        self._timer: asyncio.TimerHandle | None = None
        self._changed = asyncio.Event()
        self._ended = asyncio.Event()

    @classmethod
    async def spawn(cls, wrapper: Sequence[str], python: Sequence[str] = ()) -> ChildProcess:
        _, process = await asyncio.get_running_loop().subprocess_exec(
            cls, *child_command(wrapper, "guardian", python), env=child_environment(), start_new_session=True
        )
        return process

    @property
    def usable(self) -> bool:
        return not self._stopping

    async def exchange(self, request: bytes, seconds: float) -> Reply | Ending:
        self.requests_sent += 1
        self._reply, self._output_complete = None, False
        self._allow(seconds)
        self._input.write(request)
        while not self._ended.is_set():
            self._changed.clear()
            await self._changed.wait()
            if self._reply and self._output_complete and not self._timed_out:
                if not self._stopping:
                    self._cancel_timer()
                return self._reply
        return Ending(self._death, self._timed_out, self._garbled, self._transport.get_returncode())

    async def close(self) -> None:
        self._stop()
        await self._ended.wait()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.SubprocessTransport, transport)
        self._input = cast(asyncio.WriteTransport, self._transport.get_pipe_transport(0))

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self.output.add(data)
            if self.output.remove(END_OF_OUTPUT):
                self._output_complete = True
        elif not self._garbled:
            self._received += data
            try:
                self._read_frames()
            except msgspec.DecodeError as error:
                self._garbled = str(error)
                self._stop()
        if self._reply and self._output_complete:
            self._changed.set()

    def process_exited(self) -> None:
        # Anything still in the group has lost its guardian, and may be holding the pipes open.
        self._kill_group()
        self._stop()

    def connection_lost(self, exc: Exception | None) -> None:
        self._finish()

    def _read_frames(self) -> None:
        while len(self._received) >= LENGTH.size:
            end = LENGTH.size + LENGTH.unpack_from(self._received)[0]
            if end > MAX_BLOB_BYTES + MAX_FRAME_BYTES:
                raise msgspec.DecodeError(f"it starts with {bytes(self._received[:80])!r}")
            if len(self._received) < end:
                return
            report = _decoder.decode(self._received[LENGTH.size : end])
            del self._received[:end]
            if isinstance(report, Tick):
                self._allow(report.seconds)
            elif isinstance(report, Reply):
                self._reply = report
            else:
                self._death = report
                self._stop()

    def _allow(self, seconds: float) -> None:
        if not self._stopping:
            self._cancel_timer()
            self._timer = self._loop.call_later(seconds, self._time_out)

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _time_out(self) -> None:
        self._timed_out = True
        self._stop()

    def _stop(self) -> None:
        """Close the child's input. Its guardian process then kills the child and its descendants."""
        if self._stopping:
            return
        self._stopping = True
        if not self._input.is_closing():
            self._input.abort()
        self._cancel_timer()
        self._timer = self._loop.call_later(_GRACE_SECONDS, self._give_up)

    def _give_up(self) -> None:
        if self._transport.get_returncode() is None:
            self._kill_group()
        self._finish()

    def _kill_group(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._transport.get_pid(), signal.SIGKILL)

    def _finish(self) -> None:
        self._stopping = True
        self._cancel_timer()
        with suppress(PermissionError):
            self._transport.close()
        self._ended.set()
        self._changed.set()

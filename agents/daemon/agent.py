"""Carries out what `AgentState` decides: starts and cancels jobs, and stores and sends their results."""

import asyncio
import contextlib
import logging
import time
import traceback
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import msgspec

from ..protocol.devices import Vitals
from ..protocol.jobs import Job
from ..protocol.limits import MAX_ATTEMPTS, MAX_FRAME_BYTES, clip
from ..protocol.messages import Assignment, Finished, FromAgent, Heartbeat, Orders, Report
from ..protocol.results import Fault, Result
from ..protocol.runs import RUN, Run
from .disk import Outbox
from .executor import Executor
from .locks import LockTimeout
from .shares import Addresses, HostShare
from .state import AgentState, Cancel, Instruction, Send, Start
from .web import TransferError

log = logging.getLogger(__name__)

_job_decoder = msgspec.json.Decoder(Job)


@dataclass
class _Work:
    job: Job
    device: str
    task: "asyncio.Task[object]"
    """The prefetch while the attempt waits, then its run."""
    share: HostShare | None
    has_slot: bool = False
    began: float | None = None
    """When it got its device's lock. Until then none of the user's code has run."""
    cancelled: bool = False

    def begin(self) -> None:
        self.began = time.monotonic()

    @property
    def seconds(self) -> float:
        return 0.0 if self.began is None else time.monotonic() - self.began


class Agent:
    def __init__(self, slots: Mapping[str, int], executor: Executor, outbox: Outbox) -> None:
        # Multi-device jobs wait at the device locks, not in a device's queue.
        self._state = AgentState({**slots, RUN: MAX_ATTEMPTS}, outbox.results)
        self._executor = executor
        self._outbox = outbox
        self._work: dict[str, _Work] = {}
        self._send: Callable[[FromAgent], None] = _discard
        self._addresses = Addresses()
        self._last_busy = time.monotonic()
        self._timer: asyncio.TimerHandle | None = None
        self._closing = False
        self._trouble = self._last_fault = ""

    @property
    def attempts(self) -> list[str]:
        return self._state.attempts

    @property
    def idle_seconds(self) -> float:
        return 0.0 if self._work else time.monotonic() - self._last_busy

    def trouble(self, *, fresh: bool = False) -> str:
        """Why this host can take no work now. Empty if it can."""
        if (trouble := self._executor.trouble(fresh=fresh)) != self._trouble:
            log.warning(f"Taking no work: {trouble}." if trouble else "Taking work again.")
            self._trouble = trouble
        return trouble

    def heartbeat(self, vitals: dict[str, Vitals]) -> Heartbeat:
        return Heartbeat(self.attempts, vitals, self.trouble(), self._executor.waiting)

    def connected(self, send: Callable[[FromAgent], None], addresses: Addresses) -> None:
        self._send, self._addresses = send, addresses
        self._carry_out(self._state.connected())
        for work in self._work.values():
            if work.share:
                work.share.announce()

    def disconnected(self) -> None:
        self._send = _discard
        self._state.disconnected()

    def obey(self, orders: Orders) -> None:
        self._state.acknowledged(orders.acknowledged)
        self._outbox.discard(orders.acknowledged)
        if self._closing:
            return
        self._carry_out(self._state.stopped(orders.stop, time.monotonic()))
        for assignment in orders.assignments:
            if assignment.attempt not in self._work and assignment.attempt not in self._outbox.results:
                self._accept(assignment)
        for go in orders.go:
            if (work := self._work.get(go.attempt)) and work.share:
                work.share.go(go)

    async def hand_back(self) -> None:
        """Stop all work, and tell the server, so that it need not wait for the leases to expire."""
        self._closing = True
        held, self._work = self._work, {}
        for attempt, work in held.items():
            work.task.cancel()
            fault = Fault("the agent was stopped", handed_back=True)
            self._outbox.put(Finished(attempt, fault, work.seconds))
        # Report only once the devices are free: the server may give them to another agent of this host.
        await asyncio.gather(*(work.task for work in held.values()), return_exceptions=True)
        self._report(self._outbox.results)
        await self._executor.close()

    def _accept(self, assignment: Assignment) -> None:
        try:
            job = _job_decoder.decode(assignment.job)
        except msgspec.DecodeError as error:
            refusal: str | None = f"this agent cannot read the job ({error}); upgrade it"
        else:
            refusal = self._executor.refusal(job, assignment.device)
        if refusal:
            self._finish(assignment.attempt, (Fault(clip(refusal, 1_000)), 0.0))
            return
        if trouble := self.trouble():
            self._finish(assignment.attempt, (Fault(trouble, handed_back=True), 0.0))
            return
        attempt, device, share = assignment.attempt, assignment.device, None
        if isinstance(job, Run):
            device = RUN
            share = HostShare(
                attempt, job, self._executor, lambda each: self._send(each), lambda: self._addresses
            )
        self._executor.warm_up(job, device)
        self._work[attempt] = _Work(job, device, asyncio.create_task(self._prefetch(job)), share)
        self._carry_out(self._state.assigned(attempt, device, time.monotonic()))

    async def _prefetch(self, job: Job) -> None:
        with contextlib.suppress(TransferError, OSError):  # `_run` gets the same error, and reports it.
            await self._executor.prefetch(job)

    async def _run(self, work: _Work, prefetch: "asyncio.Task[object]") -> tuple[Result, float]:
        try:
            await prefetch
            if isinstance(work.job, Run):
                assert work.share
                work.begin()
                return await work.share.run()
            return await self._executor.run(work.job, work.device, work.begin)
        except LockTimeout as error:
            fault = Fault(clip(str(error), 1_000), handed_back=True)
            self._hand_back_waiting(work.device, fault)
            return fault, 0.0
        except (TransferError, OSError) as error:
            trouble = self.trouble(fresh=True)
            return Fault(trouble or clip(str(error), 1_000), handed_back=bool(trouble)), work.seconds
        except Exception as error:
            log.exception("A job failed inside the agent")
            return Fault(clip(repr(error), 1_000), clip(traceback.format_exc())), work.seconds

    def _hand_back_waiting(self, device: str, fault: Fault) -> None:
        waiting = [key for key, work in self._work.items() if work.device == device and not work.has_slot]
        self._carry_out(self._state.stopped(waiting, time.monotonic()))
        for attempt in waiting:
            self._finish(attempt, (fault, 0.0))

    def _carry_out(self, instructions: list[Instruction]) -> None:
        for instruction in instructions:
            match instruction:
                case Start(attempt):
                    self._start(attempt)
                case Cancel(attempt):
                    self._cancel(attempt)
                case Send(attempts):
                    self._report(attempts)
        if self._timer is None and self._state.send_at is not None:
            delay = self._state.send_at - time.monotonic()
            self._timer = asyncio.get_running_loop().call_later(delay, self._tick)

    def _start(self, attempt: str) -> None:
        work = self._work[attempt]
        task = asyncio.create_task(self._run(work, work.task))
        # The server keeps a run's devices booked until it has a result, even of one that it stopped.
        if_cancelled = (work.share.unstarted(), 0.0) if work.share else None
        task.add_done_callback(
            lambda _: self._finish(attempt, if_cancelled if task.cancelled() else task.result())
        )
        work.task, work.has_slot = task, True

    def _cancel(self, attempt: str) -> None:
        work = self._work[attempt]
        # The server may send `stop` twice. A second cancel would cut short the wait for the process to end.
        if work.cancelled:
            return
        work.cancelled = True
        if work.share and work.share.started:
            work.share.stop()
        else:
            work.task.cancel()
        if not work.has_slot:
            del self._work[attempt]

    def _tick(self) -> None:
        self._timer = None
        self._carry_out(self._state.tick(time.monotonic()))

    def _finish(self, attempt: str, outcome: tuple[Result, float] | None) -> None:
        if self._closing:
            return
        self._work.pop(attempt, None)
        self._last_busy = time.monotonic()
        if outcome is not None:
            if isinstance(outcome[0], Fault):
                self._note_fault(outcome[0])
            self._outbox.put(_acceptable(Finished(attempt, *outcome)))
        self._carry_out(self._state.ended(attempt, time.monotonic(), has_result=outcome is not None))

    def _note_fault(self, fault: Fault) -> None:
        if self.trouble():
            self._send(
                self.heartbeat({})
            )  # Before the result, or the server would send the job straight back.
        elif fault.reason != self._last_fault:
            log.warning("A job could not be run here: %r", fault.reason)
        self._last_fault = fault.reason

    def _report(self, attempts: Iterable[str]) -> None:
        batch: list[Finished] = []
        size = 0
        for attempt in attempts:
            batch.append(self._outbox.results[attempt])
            size += len(msgspec.json.encode(batch[-1]))
            if size > MAX_FRAME_BYTES // 4:
                self._send(Report(batch))
                batch, size = [], 0
        if batch:
            self._send(Report(batch))


def _discard(message: FromAgent) -> None:
    """Stands in for sending while offline. Results are sent again on the next connection."""


def _acceptable(finished: Finished) -> Finished:
    """Turn an invalid result into a fault. The server would refuse it on every connection, for ever."""
    try:
        content = msgspec.json.encode(finished)
        if len(content) > MAX_FRAME_BYTES // 2:
            raise ValueError("it is too large")
        return msgspec.json.decode(content, type=Finished)
    except (msgspec.MsgspecError, TypeError, ValueError) as error:
        fault = Fault(clip(f"the result breaks the protocol: {error}", 1_000))
        return Finished(finished.attempt, fault, finished.seconds)

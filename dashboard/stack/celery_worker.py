"""The Celery worker, with its periodic tasks. Run as a module, it is a server's child and ends with it.

In the server's own process, one long fit would hold up every agent's heartbeat.
"""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Collection
from typing import Any

import django
from celery import signals
from django.conf import settings

from dashboard.celery import app
from dashboard.common.live import wakeups
from dashboard.stack import memory
from dashboard.stack.worker import ALIVE


class Pipes:
    """Stands in for a broker. A task is sent once until it starts, since each run reads the latest state."""

    def __init__(self, parent: int) -> None:
        self._waiting: set[tuple[str, tuple[int, ...]]] = set()
        self._lock = threading.Lock()
        self._parent = parent
        signals.task_prerun.connect(self._starting)

    def relay(self, line: str) -> None:
        if not (task := wakeups.as_task(line)):
            with contextlib.suppress(BrokenPipeError):
                os.write(self._parent, f"{line}\n".encode())
            return
        with self._lock:
            if task not in self._waiting:
                self._waiting.add(task)
                app.send_task(*task, ignore_result=True)

    def _starting(self, task: Any, args: list[int], **_: object) -> None:
        with self._lock:
            self._waiting.discard((task.name, tuple(args)))


def work(without: Collection[str] = ()) -> None:
    """`without` names periodic tasks to leave out."""
    os.environ["CELERY_SKIP_CHECKS"] = "1"
    app.loader.import_default_modules()
    signals.setup_logging.connect(lambda **_: None, weak=False)  # Django's configuration stands.
    threading.Thread(target=_keep_schedule, args=[without], daemon=True).start()
    memory.settle()
    app.WorkController(
        pool="solo", concurrency=1, without_heartbeat=True, without_mingle=True, without_gossip=True
    ).start()


def _keep_schedule(without: Collection[str]) -> None:
    """Every worker does this, so there is no single beat process to lose."""
    from dashboard.work import kinds  # Only once Django is set up.

    schedule: dict[str, Any] = kinds.schedule() | settings.CELERY_BEAT_SCHEDULE
    entries = [entry for name, entry in schedule.items() if name not in without]
    due = [0.0] * len(entries)
    while True:
        for position, entry in enumerate(entries):
            if due[position] <= time.monotonic():
                due[position] = time.monotonic() + entry["schedule"]
                wakeups.relay(f"{wakeups.TASK} {entry['task']}")
        time.sleep(max(min(due) - time.monotonic(), 0))


def _follow_parent() -> None:
    try:
        for line in sys.stdin:
            wakeups.relay(line)
    finally:
        # A task that is cut off leaves nothing behind: its transaction is rolled back.
        os._exit(0)


def _show_life(parent: int) -> None:
    with contextlib.suppress(BrokenPipeError):
        while True:
            os.write(parent, f"{ALIVE}\n".encode())
            time.sleep(1)


def _main() -> None:
    parent = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    memory.collect_rarely()
    django.setup()
    if not settings.REDIS_URL:
        wakeups.install(Pipes(parent).relay)
    threading.Thread(target=_follow_parent, daemon=True).start()
    threading.Thread(target=_show_life, args=[parent], daemon=True).start()
    work(sys.argv[1:])


if __name__ == "__main__":
    _main()

"""Messages that say "look again". They carry no state, so losing one costs only time.

Each is a line of words. With Redis every process has a relay that delivers them, and without it a stack's
processes do. Elsewhere they go nowhere, and the periodic tasks find the change in the database.
"""

from collections.abc import Callable

from django.db import transaction

DISPATCH, TASK, WATCHERS = "dispatch", "task", "watchers"

_relay: Callable[[str], None] | None = None


def install(relay: Callable[[str], None] | None) -> None:
    global _relay
    _relay = relay


def installed() -> bool:
    return _relay is not None


def dispatcher() -> None:
    """There are new jobs, or an agent's standing has changed."""
    _send(DISPATCH)


def task(name: str, subject: int | None = None) -> None:
    _send(f"{TASK} {name}" if subject is None else f"{TASK} {name} {subject}")


def watchers(group: str) -> None:
    """Something that these browsers show has changed."""
    _send(f"{WATCHERS} {group}")


def as_task(line: str) -> tuple[str, tuple[int, ...]] | None:
    """The name and arguments, if the line asks for a task."""
    kind, *words = line.split()
    return (words[0], tuple(map(int, words[1:]))) if kind == TASK else None


def relay(line: str) -> None:
    if send := _relay:
        send(line)


def _send(line: str) -> None:
    if _relay:
        transaction.on_commit(lambda: relay(line))

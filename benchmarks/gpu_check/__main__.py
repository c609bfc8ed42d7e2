"""Checks Ridgetune on this host's first NVIDIA card. It prints one JSON report, and exits 1 on any miss."""

import argparse
import json
import signal
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from .host import Check, Host, NotRun, opened
from .steps import STEPS

SECONDS = 440
"""For all steps. With the installation before them and the server's end, that is under 8 minutes."""
STEP_SECONDS = 150


class Overtime(BaseException):
    """No Exception, or a client that retries would swallow it."""


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="make gpu-check", description=__doc__)
    parser.add_argument("steps", nargs="*", metavar="STEP", help=f"only these, of {', '.join(STEPS)}")
    parser.add_argument("--report", type=Path, help="also write the report here, after every step")
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.steps if name not in STEPS]:
        parser.error(f"there is no step {unknown[0]!r}; choose from {', '.join(STEPS)}")
    if options.report and not options.report.parent.is_dir():
        parser.error(f"{options.report}: its folder does not exist")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # So that the server is stopped.
    with opened() as host:
        report = run(host, {name: STEPS[name] for name in options.steps or STEPS}, options.report)
    print(json.dumps(report, indent=1))
    counts = ", ".join(f"{count} {status}" for status, count in report["counts"].items())
    print(f"{counts}, on {report['host']['gpu'] or 'a host with no GPU'}", file=sys.stderr)
    return 0 if report["passed"] else 1


def run(host: Host, steps: Mapping[str, Callable[[Host], Iterator[Check]]], path: Path | None) -> dict:
    started = time.monotonic()
    report: dict = {"passed": False, "seconds": 0, "counts": {}, "host": host.description, "checks": []}
    signal.signal(signal.SIGALRM, _overtime)
    for name, step in steps.items():
        began = time.monotonic()
        for check in _within(min(STEP_SECONDS, started + SECONDS - began), name, step, host):
            print(f"{check.status:8} {name}: {check.name}. {check.detail}".rstrip(), file=sys.stderr)
            seconds = round(time.monotonic() - began, 1)
            report["checks"].append({"step": name, **check._asdict(), "seconds_into_step": seconds})
        report["counts"] = dict(Counter(check["status"] for check in report["checks"]))
        report["seconds"] = round(time.monotonic() - started)
        report["passed"] = name == list(steps)[-1] and "missed" not in report["counts"]
        if path:
            path.write_text(json.dumps(report, indent=1) + "\n")
    return report


def _within(
    seconds: float, name: str, step: Callable[[Host], Iterator[Check]], host: Host
) -> Iterator[Check]:
    """Whatever goes wrong in one step, the next one runs."""
    if seconds <= 0:
        yield Check(name, "missed", "No time was left for it")
        return
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        try:
            yield from step(host)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except NotRun as reason:
        yield Check(reason.args[0], "not run", reason.args[1])
    except Overtime:
        yield Check(name, "missed", f"It took more than {seconds:.0f} s", {"server": host.server_log()})
        with suppress(Exception):
            host.cancel_studies()
    except Exception as error:
        details = {"traceback": traceback.format_exc(), "server": host.server_log()}
        yield Check(name, "missed", f"{type(error).__name__}: {error}", details)


def _overtime(*_: object) -> None:
    raise Overtime


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

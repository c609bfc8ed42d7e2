"""What the commands that submit work share: their options, and following the work to its end."""

import argparse
import contextlib
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management.base import CommandError, CommandParser

import ridgetune
from dashboard.accounts.services import first_administrator
from dashboard.fleet.access import pool_for
from dashboard.fleet.hosts.agents import default_pool
from dashboard.fleet.scheduling import multi_device
from dashboard.studies.engine import hardware
from dashboard.studies.options import DEFAULT_BUDGET, MAX_BUDGET, MAX_PRIORITY, Options, default_budget
from ridgetune import git, transfers
from ridgetune.client import Client, Document, Kind, Upload, Work
from tuner.errors import InputError
from tuner.files.stores import MAX_TOTAL_BYTES, read_file
from tuner.formats.candidates import read_candidates
from tuner.problem import ProblemFiles
from tuner.search import DEFAULT_STRATEGY, STRATEGIES

from .clients import ClientCommand
from .commands import add_json_flag, whole_number
from .embedded import Embedded, add_confine_flag, allowing, confining, embedded
from .terminal import plain

_SIDE_FOLDER = "standalone"


class WorkCommand(ClientCommand):
    """Submits work and follows it. With no server, it also keeps a stack running on this host."""

    host: Embedded | None = None
    resume_command = ""
    """If set, work that is interrupted on this host is paused. Otherwise it is cancelled."""

    @contextlib.contextmanager
    def session(
        self, arguments: dict[str, Any], agent_options: Sequence[str] = (), *, probes: bool = False
    ) -> Iterator[Client]:
        if (confine := arguments.get("confine", False)) and arguments["server"]:
            raise InputError("--confine is for this host; with --server, each agent has its own --confine")
        agent_options = [*agent_options, *confining(confine)]
        with self.connect(arguments["server"]) as client, embedded(agent_options, probes=probes) as host:
            if not arguments["server"]:
                self.host = host
                if confine:
                    host.require_confined()
                if not arguments.get("resume"):  # What is resumed may have ended, and need no stack.
                    host.keep_running()
                    import_module(settings.ROOT_URLCONF)  # The API loads while the agent starts.
            yield client

    @contextlib.contextmanager
    def command_session(
        self, arguments: dict[str, Any], demands: Iterable[multi_device.Demand], slots: int
    ) -> Iterator[Client]:
        """For work that runs commands. The user runs their own file, so this host needs no --allow."""
        with self.session(arguments, [*allowing(["command"]), "--cpu-slots", str(slots)]) as client:
            if self.host:
                pool = pool_for(first_administrator(), arguments["pool"])
                self.host.wait_for_agent()
                for demand in demands:
                    if reason := multi_device.why_never(pool.id, demand):
                        if self.host.stack or pool != default_pool():
                            raise CommandError(plain(reason))
                        self._restart_in_side_folder(slots)
            yield client

    def follow(
        self, work: Work, show: Callable[[Document], None], check: Callable[[], object] = lambda: None
    ) -> Document:
        """Returns the work as it ended. `check` raises `Unavailable` if this host cannot run it."""
        try:
            if not self.host:
                self.reporter.say(f"Watch it at {work.url}")
            elif work.progress()["status"] in work.kind.active:
                self.host.wait_for_agent()
                check()
            with self.reporter.showing():
                for progress in work.follow():
                    if self.host:
                        self.host.keep_running()
                    show(progress)
        except hardware.Unavailable as lack:
            self._stop(work)  # No other host will join, so it would wait for ever.
            raise CommandError(plain(lack)) from None
        except KeyboardInterrupt:
            if self.host:
                self._stop(work)
            raise
        return work.get()

    def _stop(self, work: Work) -> None:
        with contextlib.suppress(ridgetune.InputError):  # It has already ended.
            if self.resume_command:
                work.pause()
                self.reporter.say(f"Paused. To carry on: {self.resume_command} {work.id}")
            else:
                work.cancel()

    def _restart_in_side_folder(self, slots: int) -> None:
        """Letting a running server's agent run commands would let all of that server's users run them."""
        folder = settings.DATA_DIR / _SIDE_FOLDER
        self.reporter.say(
            f"The server that is using {settings.DATA_DIR} cannot run this, so the results are kept in "
            f"{folder}. To see them on its pages, start it with --allow command --cpu-slots {slots}."
        )
        environment = {**os.environ, "RIDGETUNE_DATA": str(folder)}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)


def add_place_arguments(parser: CommandParser) -> None:
    parser.add_argument("--server", metavar="URL", help="run there, with the token in RIDGETUNE_TOKEN")
    parser.add_argument("--pool", default="", help="default: the first that you may use")
    parser.add_argument(
        "--priority", type=whole_number(-MAX_PRIORITY, MAX_PRIORITY), default=0, help="higher goes first"
    )
    add_confine_flag(parser)
    add_json_flag(parser)


def add_study_arguments(parser: CommandParser) -> None:
    parser.add_argument(
        "--budget",
        type=whole_number(1, MAX_BUDGET),
        metavar="N",
        help=f"configurations to try, the baseline included (default: {DEFAULT_BUDGET})",
    )
    parser.add_argument(
        "--time",
        dest="time_limit",
        type=seconds,
        metavar="TIME",
        help="search for this long, such as 60s or 5m; without --budget, for any number of configurations",
    )
    parser.add_argument("--seed", type=whole_number(0, 2**63 - 1), default=0)
    parser.add_argument("--strategy", choices=STRATEGIES, default=DEFAULT_STRATEGY)
    parser.add_argument(
        "--candidates",
        type=Path,
        metavar="FILE",
        help="try these configurations (CSV or JSON) first; without --budget or --time, only these",
    )
    parser.add_argument("--tag", action="append", default=[], help="label the study; repeat it")
    parser.add_argument("--cold", action="store_true", help="do not learn from earlier studies")
    parser.add_argument("--remeasure", action="store_true", help="measure again what is already known")
    parser.add_argument("--stop-at-roof", type=share, metavar="SHARE", help="end at, say, 90%% of the roof")
    parser.add_argument(
        "--stop-below-gain", type=share, metavar="SHARE", help="end once the expected gain is below, say, 1%%"
    )
    parser.add_argument(
        "--allow",
        choices=["command", "gpu-settings"],
        action="append",
        default=[],
        help="let this host run `command` problems, or change its cards' clocks and power limits",
    )
    add_place_arguments(parser)


def share(text: str) -> float:
    try:
        value = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        value = 0
    if not 0 < value <= 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a share such as 0.9 or 90%")
    return value


def seconds(text: str) -> float:
    if not (found := re.fullmatch(r"(\d+\.?\d*|\.\d+) ?(s|m|min|h|d|)", text.strip(), re.ASCII)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a time such as 60s, 5m or 1.5h")
    return float(found[1]) * {"m": 60, "min": 60, "h": 3600, "d": 86_400}.get(found[2], 1)


def options_of(arguments: dict[str, Any], **more: Any) -> Options:
    same = ("seed", "strategy", "priority", "remeasure", "stop_at_roof", "stop_below_gain", "time_limit")
    listed, time_limit = arguments["candidates"], arguments["time_limit"]
    return Options(
        budget=arguments["budget"] or (1 if listed and not time_limit else default_budget(time_limit)),
        candidates=read_candidates(read_file(listed), listed.name) if listed else (),
        tags=" ".join(arguments["tag"]),
        warm_start=not arguments["cold"],
        **{name: arguments[name] for name in same},
        **more,
    )


def provenance_of(problem: str, files: ProblemFiles) -> str:
    return json.dumps(git.provenance(Path(problem).parent, [Path(problem).name, *files.files]))


def submit_problem(
    client: Client,
    kind: Kind,
    files: ProblemFiles,
    options: Options,
    more: Sequence[Upload] = (),
    **fields: object,
) -> Work:
    form = {
        name: value for name, value in asdict(options).items() if name not in ("device", "sizes", "revision")
    }
    form["candidates"] = json.dumps(options.candidates) if options.candidates else None
    uploads = [("problem", files.name, files.text.encode()), *more]
    attached = dict(files.files)
    if sum(map(len, attached.values())) > MAX_TOTAL_BYTES:  # Too much for one request, so arrays go ahead.
        pool, arrays = str(fields.get("pool", "")), [path for path in attached if path.endswith(".npy")]
        digests = {path: transfers.send(client, pool, (memoryview(attached.pop(path)),)) for path in arrays}
        form["stored"] = json.dumps(digests)
    uploads += [("files", "file", content) for content in attached.values()]
    return client.submit(kind, {**form, "paths": list(attached), **fields}, uploads)

import os
import sys
from pathlib import Path
from typing import Any

from django.core.management.base import CommandError, CommandParser

from dashboard.console import commands, submitting
from dashboard.console.summaries import counts_text, suite_text
from dashboard.console.terminal import plain
from dashboard.suites.core import launching
from dashboard.suites.models import SuiteRun
from ridgetune.client import SUITE_RUN, Document
from tuner.errors import InputError, file_errors
from tuner.files.bundles import pack
from tuner.suites.reader import load_suite


class Command(submitting.WorkCommand):
    help = "Run a distributed test suite, on this host or on a server. It exits 1 unless the suite passed."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("suite", type=Path, help="a suite file")
        parser.add_argument("--junit", type=Path, metavar="FILE", help="also write the results there")
        parser.add_argument(
            "--cpu-slots",
            type=commands.whole_number(1, 256),
            metavar="N",
            help="ranks that this host runs at once (default: its cores, or more if one file needs more)",
        )
        submitting.add_place_arguments(parser)

    def handle(self, **arguments: Any) -> None:
        suite, content = load_suite(arguments["suite"])
        if (report := arguments["junit"]) and (report.is_dir() or not report.parent.is_dir()):
            raise InputError(f"{report}: --junit needs a file's name in a folder that exists")
        largest = max(part.devices for part in suite.parts)
        useful = min(sum(part.devices for part in suite.parts), os.cpu_count() or 1)
        demands, name = dict.fromkeys(map(launching.demand_of, suite.parts)), arguments["suite"].name
        fields = {"suite": name, "pool": arguments["pool"], "priority": arguments["priority"]}
        slots, archive = arguments["cpu_slots"] or max(largest, useful), pack({**suite.files, name: content})
        with self.command_session(arguments, demands, slots) as client:
            work = client.submit(SUITE_RUN, fields, [("files", "suite.zip", archive)])
            run = {**self.follow(work, self._show), "tests": work.get_all("/tests")}
            junit = work.download("/junit.xml") if report else b""
        if arguments["json"]:
            self.print_json(run)
        else:
            encoding = sys.stdout.encoding or "utf-8"
            self.stdout.write(suite_text(run).encode(encoding, "backslashreplace").decode(encoding))
        if report:
            with file_errors(report):
                report.write_bytes(junit)
        if run["status"] != SuiteRun.State.PASSED:
            raise CommandError(plain(run["message"] or f"run {run['run']} did not pass ({run['status']})"))

    def _show(self, run: Document) -> None:
        self.reporter.say_if_lasting(run["message"])
        self.reporter.progress(run["parts_done"], run["parts"], counts_text(run))

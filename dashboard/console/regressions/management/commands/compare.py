import argparse
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from django.core.management.base import CommandError, CommandParser

import ridgetune
from dashboard.comparisons import reports
from dashboard.comparisons.engine.advance import require_hosts
from dashboard.comparisons.models import Comparison
from dashboard.console import commands, submitting
from dashboard.console.embedded import allowing
from dashboard.console.terminal import plain, print_table
from dashboard.studies.options import MAX_BUDGET, parse_sizes
from ridgetune import git, versions
from ridgetune.client import Document
from tuner.errors import InputError, file_errors

NO_VERDICT = 125
"""`git bisect run` skips a commit that gives this status."""


class Command(submitting.WorkCommand):
    help = (
        "Set versions of a kernel against each other: files, git revisions, compilers or options. Exits 1 if "
        "one is wrong or slower than --fail-slower, 2 on bad input, and 125 if there is no verdict."
    )

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("problem", type=Path, help="the base's problem file")
        parser.add_argument(
            "others",
            nargs="*",
            type=Path,
            metavar="NEW",
            help="a problem file, a source, or a folder to rank",
        )
        parser.add_argument("--base", default="", metavar="GITREF", help="take the base from this revision")
        parser.add_argument(
            "--new", action="append", default=[], metavar="GITREF", help="instead of the work tree; repeat it"
        )
        for flag, example in ("--compiler", "clang"), ("--options", "'-O2 -ffast-math'"):
            text = f"also build with, say, {example}; if it is repeated, the first is the base's"
            parser.add_argument(flag, action="append", default=[], help=text)
        parser.add_argument(
            "--size", action="append", default=[], metavar="NAME=N[,NAME=N]", help="one case; repeat it"
        )
        parser.add_argument("--device", default="", help="part of a device model's name, or cpu or gpu")
        parser.add_argument(
            "--config",
            choices=Comparison.Config.values,
            default=Comparison.Config.AUTO,
            help="the best known configuration, or the shipped one (default: the best, where that is fair)",
        )
        parser.add_argument(
            "--retune",
            type=commands.whole_number(1, MAX_BUDGET),
            default=0,
            metavar="N",
            help="then tune each version with this budget, and compare the winners",
        )
        parser.add_argument("--rank", action="store_true", help="look for the best version, as in a folder")
        parser.add_argument(
            "--fail-slower", type=slowdown, metavar="SHARE", help="exit 1 if it takes, say, 5%% longer"
        )
        parser.add_argument("--markdown", type=Path, metavar="FILE", help="write a report for a pull request")
        parser.add_argument("--junit", type=Path, metavar="FILE", help="write JUnit XML")
        parser.add_argument(
            "--allow", choices=["command"], action="append", default=[], help="let this host run commands"
        )
        submitting.add_place_arguments(parser)

    def run_from_argv(self, argv: list[str]) -> None:
        # argparse would take the `-O2` of `--options -O2` for a flag of ours.
        words = iter(argv)
        super().run_from_argv(
            [f"{word}={next(words, '')}" if word == "--options" else word for word in words]
        )

    def handle(self, **arguments: Any) -> None:
        bisecting = git.bisecting(Path.cwd())
        if bisecting and arguments["fail_slower"] is None:
            self.reporter.say("Without --fail-slower, git bisect takes a slower commit for a good one.")
        try:
            result = self._compare(arguments)
        except (InputError, ridgetune.InputError, CommandError, ridgetune.ServerError) as error:
            with suppress(InputError):  # The reports' own place may be the trouble.
                _report_no_verdict(arguments, str(error))
            # A commit at which the problem cannot be read is neither good nor bad.
            bad_input = isinstance(error, InputError | ridgetune.InputError) and not bisecting
            raise CommandError(plain(error), returncode=2 if bad_input else NO_VERDICT) from None
        for version in (result["base"], *(() if result["ranking"] else result["versions"])):
            self.reporter.say(version["log"])
        if arguments["json"]:
            self.print_json(result)
        elif result["verdict"]:
            self._print(result)
        if not result["verdict"]:
            raise CommandError(plain(result["summary"]), returncode=NO_VERDICT)
        if bisecting and neither_good_nor_bad(result):
            sys.exit(NO_VERDICT)
        if not result["passed"]:
            sys.exit(1)

    def _compare(self, arguments: dict[str, Any]) -> Document:
        names = "problem", "others", "base", "new", "compiler", "options"
        wanted = versions.Wanted(*(arguments[name] for name in names))
        for text in arguments["size"]:
            parse_sizes([text])  # Refuses a bad size before anything starts.
        # CI must not publish an earlier run's reports, even if this one is killed.
        _report_no_verdict(arguments, "The comparison did not come to its end.")
        with self.session(arguments, allowing(arguments["allow"])) as client:
            work = versions.submit(
                client,
                wanted,
                sizes=arguments["size"],
                threshold=arguments["fail_slower"],
                ranking=arguments["rank"],
                **{name: arguments[name] for name in ("pool", "device", "config", "retune", "priority")},
            )
            result = self.follow(work, self._show, lambda: require_hosts(Comparison.objects.get(id=work.id)))
            for route, path in ("/report.md", arguments["markdown"]), ("/junit.xml", arguments["junit"]):
                if path:
                    _save(path, work.download(route))
        return result

    def _show(self, progress: Document) -> None:
        self.reporter.say_if_lasting(progress["message"])
        self.reporter.progress(progress["done"], progress["total"], "cases")

    def _print(self, result: Document) -> None:
        rows = [row for version in result["versions"] for row in reports.rows(result, version)]
        print_table(self.stdout, reports.HEADER, rows)
        lines = [*reports.notes(result), *(f"Warning: {text}" for text in result["warnings"])]
        where = f"Comparison {result['comparison']}, measured on {result['device']}."
        self.stdout.write(plain("\n".join(["", *lines, where, result["summary"]])))


def neither_good_nor_bad(result: Document) -> bool:
    """It does not build, or it looks slower than the threshold and the samples vary too much to be sure."""
    if not result["passed"]:
        return any(each["outcome"] == "build_failed" for each in result["versions"])
    return bool(result["threshold"] and result["speedup"] < 1 / (1 + result["threshold"]))


def _report_no_verdict(arguments: dict[str, Any], message: str) -> None:
    markdown, junit = reports.without_a_comparison(message)
    for path, content in (arguments["markdown"], markdown.encode()), (arguments["junit"], junit):
        # What went into a pipe, such as /dev/stdout, could not be replaced later.
        if path and (path.is_file() or not path.exists()):
            _save(path, content)


def _save(path: Path, content: bytes) -> None:
    with file_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def slowdown(text: str) -> float:
    try:
        return versions.slowdown(text)
    except ridgetune.InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from None

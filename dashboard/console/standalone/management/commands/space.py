from typing import Any

from django.core.management.base import CommandParser

from dashboard.console import commands
from dashboard.console.terminal import plain
from dashboard.studies.options import parse_sizes
from tuner.problem.reader import checked_space


class Command(commands.Command):
    help = "Count the configurations of a problem file, a T1 file or a recording."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("problem")
        parser.add_argument("--size", action="append", default=[], metavar="NAME=N", help="replace a size")
        commands.add_json_flag(parser)

    def handle(self, **arguments: Any) -> None:
        space, obstacle = checked_space(arguments["problem"], parse_sizes(arguments["size"]))
        if obstacle:
            self.stderr.write(plain(f"It can be counted, but not tuned: {obstacle}"))
        for doubt in space.doubts():
            self.stderr.write(plain(f"Warning: {doubt}"))
        counted = space.count()
        legal = space.estimate() if counted is None else counted
        if arguments["json"]:
            estimated = {"estimated": True} if counted is None else {}
            self.print_json({"total": space.total, "legal": legal, **estimated})
        else:
            about = "about " if counted is None else ""
            self.stdout.write(f"{space.total:,} combinations, of which {about}{legal:,} are legal")

from pathlib import Path
from typing import Any

from django.core.management.base import CommandError, CommandParser

import ridgetune
from dashboard.console import commands
from dashboard.console.terminal import plain
from ridgetune.triton.capture import TABLES
from ridgetune.triton.tuning import enter_sweep, tune_captured


class Command(commands.Command):
    help = "Tune what `ridgetune capture` recorded, and write the winners to FOLDER/tables."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("folder", type=Path)
        parser.add_argument("--budget", type=commands.whole_number(1), metavar="N", help="as for a study")
        parser.add_argument(
            "--sweep",
            type=commands.whole_number(1, 2**63 - 1),
            metavar="N",
            help="tune nothing, and take the answers of this sweep",
        )
        parser.add_argument("--device", default="", help="default: the model that the program ran on")
        parser.add_argument("--server", metavar="URL", help="run there, with the token in RIDGETUNE_TOKEN")
        parser.add_argument("--pool", default="", help="default: the first that you may use")
        commands.add_json_flag(parser)

    def handle(self, **arguments: Any) -> None:
        server = ridgetune.connect(arguments["server"], pool=arguments["pool"])
        rows = []
        if arguments["sweep"]:
            found = enter_sweep(server.sweep(arguments["sweep"]), arguments["folder"])
        else:
            found = tune_captured(
                server, arguments["folder"], arguments["device"], budget=arguments["budget"]
            )
        for row in found:
            rows.append(row)
            config = " ".join(f"{name}={value}" for name, value in (row["config"] or {}).items())
            lines = [f"{row['launch']}: {config or row['error']}", *(f"  {text}" for text in row["warnings"])]
            (self.stderr if arguments["json"] else self.stdout).write(plain("\n".join(lines)), str)
        tables = arguments["folder"] / TABLES
        if arguments["json"]:
            self.print_json({"tables": str(tables), "entries": rows})
        elif tables.is_dir():
            self.stdout.write(
                plain(f"To use them, call ridgetune.use_tables({str(tables)!r}) in the program.")
            )
        if failed := sum(bool(row["error"]) for row in rows):
            raise CommandError(f"{failed:,} of {len(rows):,} shapes could not be tuned")

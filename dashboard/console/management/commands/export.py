import os
import sys
from collections.abc import Iterable
from typing import Any

from django.core.management.base import CommandParser

from dashboard.console import commands
from dashboard.console.clients import ClientCommand
from dashboard.console.terminal import plain
from dashboard.exchange.exporting import SHAPE_FORMATS, STUDY_FORMATS
from ridgetune.client import STUDY, SWEEP, Work
from ridgetune.handles import Sweep
from tuner.errors import InputError


class Command(ClientCommand):
    help = "Write a study, its winner or a sweep's dispatch table to standard output."

    def add_arguments(self, parser: CommandParser) -> None:
        number = commands.whole_number(1, 2**63 - 1)
        what = parser.add_mutually_exclusive_group(required=True)
        what.add_argument("study", nargs="?", type=number)
        what.add_argument("--sweep", type=number, help="this sweep's winners, by device model and size")
        study, sweep = (
            ", ".join(f"{name} ({each.title})" for name, each in STUDY_FORMATS.items()),
            ", ".join(SHAPE_FORMATS),
        )
        parser.add_argument(
            "--trial", type=number, help="this trial in place of the winner, as c, flags or triton"
        )
        parser.add_argument("--format", default="json", help=f"{study}; of a sweep: {sweep}; default: json")
        parser.add_argument(
            "--into", metavar="FOLDER", help="for the formats cmake and vllm: write files there"
        )
        parser.add_argument(
            "--server", metavar="URL", help="read it there, with the token in RIDGETUNE_TOKEN"
        )

    def handle(self, **arguments: Any) -> None:
        kind = STUDY if arguments["study"] else SWEEP
        if arguments["trial"] and kind == SWEEP:
            raise InputError("--trial is for a study, not a sweep")
        if arguments["into"] and kind == STUDY:
            raise InputError("--into is for a sweep over shapes, not a study")
        if not arguments["into"] and arguments["format"].strip().casefold() in (
            "cmake",
            "vllm-zip",
            "vllm_zip",
        ):
            raise InputError(f"the format {arguments['format']} has several files; name a folder with --into")
        with self.connect(arguments["server"], to_read=True) as client:
            work = Work(client, kind, arguments[kind.id_key])
            if arguments["into"]:
                written = Sweep(work).export_into(arguments["into"], arguments["format"])
                pieces: Iterable[str] = [f"{plain(path)}\n" for path in written]
            elif arguments["trial"]:
                picked = work.download("/export", format=arguments["format"], trial=arguments["trial"])
                pieces = [picked.decode()]
            else:
                pieces = client.export(kind, work.id, arguments["format"])
            document = work.get("")
        # Some formats, such as compiler flags, have no place for them.
        for study in document.get("studies", [document]):
            for text in study.get("warnings", ()):
                self.stderr.write(plain(f"Warning (study {study['study']}): {text}"))
        for text in document.get("warnings", ()) if kind == SWEEP else ():
            self.stderr.write(plain(f"Warning: {text}"))
        try:
            for piece in pieces:
                self.stdout.write(piece, ending="")
            self.stdout.flush()
        except BrokenPipeError:
            # The reader closed the pipe, as `head` does. Python would report that again when it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

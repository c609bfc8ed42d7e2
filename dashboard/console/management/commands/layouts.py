import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from django.core.management.base import CommandError, CommandParser

from dashboard.common import units
from dashboard.console import commands, submitting
from dashboard.console.terminal import plain, print_table
from dashboard.layouts.models import LayoutStudy
from dashboard.layouts.studies import serializers, submission
from dashboard.layouts.studies.setup import demand_of
from ridgetune.client import LAYOUT_STUDY, Document
from tuner.errors import InputError, file_errors
from tuner.files.bundles import pack
from tuner.files.sources import Folder
from tuner.files.stores import read_file
from tuner.layouts.study.reader import MAX_LAUNCHES, Overrides, split_command

_MOST_SLOTS = 256
_RESUMED = "resumed-history.csv"


class _FolderWith(Folder):
    """A folder, and at its top some files that lie elsewhere."""

    def __init__(self, root: Path, others: Mapping[str, bytes]) -> None:
        super().__init__(root)
        self._others = others

    def entries(self, folder: str) -> Mapping[str, bool]:
        return {**super().entries(folder), **dict.fromkeys(() if folder else self._others, False)}

    def read(self, path: str) -> bytes:
        return self._others[path] if path in self._others else super().read(path)


class Command(submitting.WorkCommand):
    help = "Launch a training command with the most promising layouts, to find the fastest that fits."

    def add_arguments(self, parser: CommandParser) -> None:
        count = commands.whole_number
        parser.add_argument("file", type=Path, help="a study file, or a Paddle AutoTuner file")
        replacing = parser.add_argument_group("in place of the file's values")
        replacing.add_argument("--command", default="", help="the training command; it may also follow --")
        replacing.add_argument("--device", default="", help="cpu, gpu, or part of a model's name")
        replacing.add_argument("--nodes", type=count(1, 65_536), metavar="N")
        replacing.add_argument("--gpus-per-node", type=count(1, 1024), metavar="G")
        replacing.add_argument(
            "--launches", type=count(1, MAX_LAUNCHES), metavar="N", help="the most to make"
        )
        replacing.add_argument("--resume", type=Path, metavar="CSV", help="Paddle's history, to go on from")
        parser.add_argument(
            "--send", action="append", default=[], metavar="PATTERN", help="more files for the hosts"
        )
        parser.add_argument("--history", type=Path, metavar="CSV", help="write every launch there")
        submitting.add_place_arguments(parser)

    def run_from_argv(self, argv: list[str]) -> None:
        if "--" in argv:
            at = argv.index("--")
            argv = [*argv[:at], f"--command={shlex.join(argv[at + 1 :])}"]
        super().run_from_argv(argv)

    def handle(self, **arguments: Any) -> None:
        prepared = _prepare(arguments)
        if (history := arguments["history"]) and (history.is_dir() or not history.parent.is_dir()):
            raise InputError(f"{history}: --history needs a file's name in a folder that exists")
        same = ("command", "device", "nodes", "gpus_per_node", "launches", "pool", "priority")
        fields = {name: arguments[name] for name in same}
        fields |= {"file": prepared.file, "resume": prepared.overrides.resume}
        definition = prepared.setup.definition
        slots = min(definition.per_node, _MOST_SLOTS)
        with self.command_session(arguments, [demand_of(definition)], slots) as client:
            work = client.submit(LAYOUT_STUDY, fields, [("files", "study.zip", pack(prepared.files))])
            study = self.follow(work, self._show)
            if arguments["json"]:
                self.print_json(study)
            else:
                self._report(study)
            if history:
                content = work.download("/history.csv")
                with file_errors(history):
                    history.write_bytes(content)
        if study["status"] != LayoutStudy.State.FINISHED:
            raise CommandError(plain(study["message"] or f"layout study {study['study']} was cancelled"))

    def _show(self, study: Document) -> None:
        self.reporter.say_if_lasting(study["message"])
        now = [each["name"] for each in study["trials"] if each["outcome"] == "running"]
        best = study["best"] and f"best so far: {study['best']['name']}"
        text = "; ".join(filter(None, [f"running {', '.join(now)}" if now else "", best]))
        self.reporter.progress(study["launches"], study["launch_limit"], text)

    def _report(self, study: Document) -> None:
        def figure(value: float | None) -> str:
            return "" if value is None else units.number(value)

        rows = [
            [
                each["number"],
                each["name"],
                each["outcome"],
                *map(figure, (each["value"], each["peak_gib"])),
                each["origin"],
            ]
            for each in study["trials"]
        ]
        print_table(self.stdout, ["", "layout", "outcome", "metric", "peak GiB", "origin"], rows)
        lines = [*study["assumptions"], study["message"] * (study["status"] == LayoutStudy.State.FINISHED)]
        if best := study["best"]:
            lines += [f"Best: {best['name']}, with {study['metric']} at {units.number(best['value'])}"]
            lines += [serializers.shell_line(study["winner"])]
            lines += [f"with this {path}:\n{text}" for path, text in study["winner"]["files"].items()]
        self.stdout.write(plain("\n".join(filter(None, lines))))


def _prepare(arguments: dict[str, Any]) -> submission.Submission:
    file, resume = arguments["file"], arguments["resume"]
    read_file(file)
    file = file.resolve()
    # Paddle's paths start where its launcher is run, and a study file's at its own folder.
    root = Path.cwd() if file.suffix.lower() == ".json" and file.is_relative_to(Path.cwd()) else file.parent
    overrides = Overrides(
        split_command(arguments["command"], "--command"),
        arguments["send"],
        per_node=arguments["gpus_per_node"],
        **{name: arguments[name] for name in ("device", "nodes", "launches")},
        resume=_RESUMED if resume else "",
    )
    source = _FolderWith(root, {_RESUMED: read_file(resume)} if resume else {})
    return submission.prepare(file.relative_to(root).as_posix(), source, overrides)

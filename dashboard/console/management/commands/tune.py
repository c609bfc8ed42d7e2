import argparse
import math
from dataclasses import dataclass
from typing import Any

from django.core.management.base import CommandError, CommandParser

from dashboard.console import commands, submitting, summaries
from dashboard.console.embedded import allowing
from dashboard.console.terminal import plain
from dashboard.rooflines import calibrations
from dashboard.studies.engine import hardware
from dashboard.studies.models import Study, Trial
from dashboard.studies.options import parse_sizes
from ridgetune.client import STUDY, Document, Work
from tuner.errors import InputError
from tuner.problem import load_problem, parse_problem
from tuner.problem.editing import with_goal


class Command(submitting.WorkCommand):
    help = "Tune a problem to the end, on this host or on a server."
    resume_command = "ridgetune tune --resume"

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("problem", nargs="?", help="a problem file, or a recording to replay")
        parser.add_argument("--device", default="", help="part of a device model's name, or cpu or gpu")
        parser.add_argument("--size", action="append", default=[], metavar="NAME=N", help="replace a size")
        parser.add_argument(
            "--roofline", action="store_true", help="measure the roofs first, if not yet known"
        )
        parser.add_argument(
            "--resume", type=commands.whole_number(1), metavar="STUDY", help="carry on with an earlier study"
        )
        parser.add_argument(
            "--fail-below",
            type=threshold,
            metavar="LEAST",
            help="exit 1 if the winner is below this speed-up (1.5 or 1.5x) or share of the roof (70%%)",
        )
        parser.add_argument("--objectives", metavar="NAME,NAME", help="such as time_ms,energy_j")
        parser.add_argument(
            "--bound", action="append", default=[], metavar="TEXT", help='such as "time_ms within 5%%"'
        )
        submitting.add_study_arguments(parser)

    def handle(self, **arguments: Any) -> None:
        if bool(arguments["problem"]) == bool(arguments["resume"]):
            raise InputError("give either a problem file or --resume STUDY")
        if arguments["resume"] and (arguments["budget"] or arguments["time_limit"]):
            raise InputError("a resumed study keeps its budget; add to it on its page or through the API")
        if arguments["resume"] and (arguments["stop_at_roof"] or arguments["stop_below_gain"]):
            self.reporter.say("A resumed study keeps its stop rules, so the new one is not used.")
        options = submitting.options_of(
            arguments, device=arguments["device"], sizes=parse_sizes(arguments["size"])
        )
        files = load_problem(arguments["problem"]) if arguments["problem"] else None
        objectives = arguments["objectives"].split(",") if arguments["objectives"] is not None else []
        if files:
            files = with_goal(files, objectives, arguments["bound"])
            parse_problem(files, options.sizes)  # A mistake shows at once, before anything starts.
        elif objectives or arguments["bound"]:
            raise InputError("a resumed study keeps its objectives and bounds")
        for note in files.notes if files else ():
            self.reporter.say(note)
        least = arguments["fail_below"]
        roofs = bool(arguments["roofline"] or options.stop_at_roof or (least and least.of_roof))
        with self.session(arguments, allowing(arguments["allow"])) as client:
            if files:
                place = {"pool": arguments["pool"], "devices": [options.device], "sizes": arguments["size"]}
                place["provenance"] = submitting.provenance_of(arguments["problem"], files)
                work = submitting.submit_problem(client, STUDY, files, options, **place)
            else:
                work = Work(client, STUDY, arguments["resume"])
                status = work.progress()["status"]
                if status in ("paused", Study.State.FAILED) or (
                    self.host and status == Study.State.CANCELLED
                ):
                    work.resume()
            study = self.follow(work, self._show, lambda: _prepare_devices(work, roofs=roofs))
            study["trials"] = work.get_all("/trials")
            if study["baseline"] and study["baseline"]["value"] is None:
                self.reporter.say(work.get(f"/trials/{Trial.BASELINE}")["log"])
        if arguments["json"]:
            self.print_json(study)
        elif study["status"] == Study.State.FINISHED:
            self.stdout.write(summaries.study_text(study))
        if study["status"] != Study.State.FINISHED:
            raise CommandError(plain(study["message"] or f"study {study['study']} was {study['status']}"))
        if least and (complaint := least.complaint(study)):
            raise CommandError(complaint)

    def _show(self, progress: Document) -> None:
        self.reporter.say_if_lasting(progress["message"])
        self.reporter.progress(progress["done"], progress["budget"], summaries.progress_text(progress))


def _prepare_devices(work: Work, *, roofs: bool) -> None:
    study = Study.objects.get(id=work.id)
    try:
        devices = hardware.devices_for(study)
    except hardware.Unavailable:
        if not study.run_need:  # It never started, so there is nothing to resume.
            work.cancel()
        raise
    for device in devices[:1]:
        if roofs and calibrations.can_compile_probe(device) and not calibrations.current_roofs(device.id):
            calibrations.request(device)


@dataclass(frozen=True)
class Threshold:
    """The least that a winner has to reach for `--fail-below` to pass."""

    least: float
    of_roof: bool

    def complaint(self, study: Document) -> str:
        if not self.of_roof:
            speedup = study["speedup"]["estimate"] if study["verdict"] == "faster" else 1.0
            return f"the speed-up is {speedup:.3f}x, below {self.least:g}x" if speedup < self.least else ""
        if not (position := study["best"]["roofline"]):
            return "the winner has no place on a roofline; that takes `flops` and a measured device"
        share = position["share"]
        return (
            f"the winner reaches {share:.1%} of the roof, below {self.least:.1%}"
            if share < self.least
            else ""
        )


def threshold(text: str) -> Threshold:
    of_roof = text.endswith("%")
    try:
        least = float(text.removesuffix("%" if of_roof else "x"))
    except ValueError:
        least = 0
    if not 0 < least < math.inf:
        raise argparse.ArgumentTypeError(
            f"{text!r} is neither a speed-up such as 1.5x nor a share such as 70%"
        )
    return Threshold(least / 100 if of_roof else least, of_roof)

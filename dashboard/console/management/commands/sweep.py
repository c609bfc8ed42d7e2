from pathlib import Path
from typing import Any

from django.core.management.base import CommandError, CommandParser

from dashboard.common import units
from dashboard.console import submitting
from dashboard.console.commands import whole_number
from dashboard.console.embedded import allowing
from dashboard.console.shapes import print_shapes
from dashboard.console.terminal import plain, print_table
from dashboard.studies.engine import hardware
from dashboard.studies.models import Study, Sweep
from dashboard.studies.options import Options, parse_sizes
from dashboard.studies.shape_models import ShapeSearch
from dashboard.studies.shapes.stored import as_study
from ridgetune.client import SWEEP, Document
from tuner.errors import InputError
from tuner.files.stores import read_file
from tuner.problem import ProblemFiles, load_problem
from tuner.shapes.file import read_shapes
from tuner.shapes.plan import DEFAULT_VARIANTS, MAX_VARIANTS


class Command(submitting.WorkCommand):
    help = "Tune a problem for several sizes and device models, or find a few variants for a file of shapes."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("problem")
        parser.add_argument(
            "--size", action="append", default=[], metavar="NAME=N[,NAME=N]", help="one case; repeat it"
        )
        parser.add_argument("--device", action="append", default=[], help="a device model; repeat it")
        parser.add_argument(
            "--shapes", type=Path, metavar="FILE", help="tune all of its rows (CSV or JSON) together"
        )
        parser.add_argument(
            "--variants",
            type=whole_number(1, MAX_VARIANTS),
            metavar="K",
            help=f"with --shapes: choose at most K (default: {DEFAULT_VARIANTS})",
        )
        parser.add_argument(
            "--vllm",
            type=Path,
            action="append",
            default=[],
            metavar="FILE",
            help="with --shapes: start from this table of vLLM's",
        )
        submitting.add_study_arguments(parser)

    def handle(self, **arguments: Any) -> None:
        files, options = load_problem(arguments["problem"]), submitting.options_of(arguments)
        for text in arguments["size"]:
            parse_sizes([text])  # Refuses a bad size before anything starts.
        cases = {"pool": arguments["pool"], "devices": arguments["device"], "sizes": arguments["size"]}
        cases["provenance"] = submitting.provenance_of(arguments["problem"], files)
        if arguments["shapes"]:
            self._over_shapes(arguments, files, options, cases)
            return
        if arguments["variants"] or arguments["vllm"]:
            raise InputError("--variants and --vllm need --shapes")
        with self.session(
            arguments, allowing(arguments["allow"]), probes=bool(options.stop_at_roof)
        ) as client:
            work = submitting.submit_problem(client, SWEEP, files, options, **cases)
            studies = Study.objects.active().filter(sweep=work.id)
            result = self.follow(work, self._show, lambda: list(map(hardware.devices_for, studies)))
        if arguments["json"]:
            self.print_json(result)
        else:
            self._print(result)
        for study in result["studies"]:
            if study["status"] != Study.State.FINISHED:
                raise CommandError(plain(f"study {study['study']} {study['status']}. {study['message']}"))
        if result.get("state") == Sweep.State.CANCELLED:
            raise CommandError(f"sweep {result['sweep']} was cancelled")

    def _over_shapes(
        self, arguments: dict[str, Any], files: ProblemFiles, options: Options, cases: dict[str, Any]
    ) -> None:
        uploads = [("shapes", arguments["shapes"].name, content := read_file(arguments["shapes"]))]
        read_shapes(content, arguments["shapes"].name, files)  # Refuses a bad file before anything starts.
        uploads += [("vllm", each.name, read_file(each)) for each in arguments["vllm"]]

        def show(sweep: Document) -> None:
            self.reporter.say(sweep["message"])
            self.reporter.progress(*(sweep["shapes"][name] for name in ("done", "total", "stage")))

        def check() -> None:
            search = ShapeSearch.objects.get(pk=work.id)
            hardware.choose(as_study(search), more_features=search.features)

        with self.session(arguments, allowing(arguments["allow"])) as client:
            work = submitting.submit_problem(
                client, SWEEP, files, options, uploads, variants=arguments["variants"], **cases
            )
            if not work.get().get("shapes"):
                work.cancel()
                raise InputError("this server is too old for a sweep over shapes")
            result = self.follow(work, show, check)
            if arguments["json"]:
                self.print_json(result | {"rows": work.get_all("/shapes")})
            else:
                print_shapes(self.stdout, result)
        if result["state"] != Sweep.State.FINISHED:
            raise CommandError(plain(f"sweep {work.id} {result['state']}. {result['message']}"))
        if missing := len(result["missing"]):
            raise CommandError(f"{missing:,} of {result['shapes']['count']:,} shapes have no variant")

    def _show(self, sweep: Document) -> None:
        studies = sweep["studies"]
        if all(study["status"] not in ("running", "judging") for study in studies):
            waiting = (each["message"] for each in studies if each["status"] == "waiting")
            self.reporter.say_if_lasting(next(waiting, ""))
        else:
            self.reporter.say_if_lasting("")
        done, budget = (sum(study[name] for study in studies) for name in ("done", "budget"))
        self.reporter.progress(done, budget, sweep["status"])

    def _print(self, sweep: Document) -> None:
        rows = [
            (
                study["device"],
                units.settings_text(study["sizes"]),
                f"{units.measurement(study['best']['value'], study['unit'])} ({study['origin']})",
                f"{study['speedup']:.2f}x" if study["verdict"] == "faster" else "tie",
                units.settings_text(study["best"]["config"]),
            )
            for study in sweep["studies"]
            if study["best"]
        ]
        print_table(self.stdout, ["Device", "Sizes", "Best", "Speed-up", "Configuration"], rows)
        if shared := sweep["all_rounder"]:
            config = plain(units.settings_text(shared["config"]))
            cases = "the cases above" if sweep.get("missing") else "all"
            self.stdout.write(f"\nOne for {cases}, at most {shared['worst_loss']:.1%} behind: {config}")
        elif rows and sweep.get("state") != Sweep.State.CANCELLED:
            self.stdout.write("\nNo configuration ran correctly in every case.")
        for each in sweep.get("missing", ()):
            case = f"{each['device']} {units.settings_text(each['sizes'])}".strip()
            self.stdout.write(plain(f"Missing ({case}): {each['why']}."))
        for study in sweep["studies"]:
            case = f"{study['device']} {units.settings_text(study['sizes'])}".strip()
            for text in study.get("warnings", ()):
                self.stdout.write(plain(f"Warning ({case}): {text}"))

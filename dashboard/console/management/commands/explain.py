import time
from pathlib import Path
from typing import Any

from django.core.management.base import CommandError, CommandParser

from dashboard.common import units
from dashboard.console import commands, submitting
from dashboard.console.embedded import allowing
from dashboard.console.terminal import plain, print_table
from dashboard.studies.explaining import pairs
from ridgetune.client import STUDY, Client, Document, Work
from tuner.errors import InputError
from tuner.files.stores import read_file

_POLL_SECONDS = 0.2


class Command(submitting.WorkCommand):
    help = "Say why a trial is slow, or what could make a study's winner faster."

    def add_arguments(self, parser: CommandParser) -> None:
        number = commands.whole_number(1, 2**31 - 1)
        parser.add_argument("study", type=number)
        parser.add_argument("trial", type=number, nargs="?", help="default: the winner")
        parser.add_argument(
            "--against", type=number, metavar="TRIAL", help="default: the winner, or the baseline"
        )
        parser.add_argument("--assembly", action="store_true", help="also show how their assembly differs")
        parser.add_argument("--profile", action="store_true", help="first run both under hardware counters")
        parser.add_argument("--ncu", type=Path, metavar="CSV", help="first import this profile of the trial")
        parser.add_argument("--kernel", default="", metavar="NAME", help="which of that file's kernels")
        parser.add_argument(
            "--allow", choices=["gpu-settings"], action="append", default=[], help="as for tune"
        )
        parser.add_argument("--server", metavar="URL", help="ask there, with the token in RIDGETUNE_TOKEN")
        commands.add_json_flag(parser)

    def handle(self, **arguments: Any) -> None:
        kinds = [kind for kind, flag in (("listings", "assembly"), ("profile", "profile")) if arguments[flag]]
        if arguments["ncu"] and arguments["profile"]:
            raise InputError("give either --profile or --ncu")
        if arguments["kernel"] and not arguments["ncu"]:
            raise InputError("--kernel picks one from the file given with --ncu")
        if kinds:
            session = self.session(arguments, allowing(arguments["allow"]))
        else:
            session = self.connect(arguments["server"], to_read=not arguments["ncu"])  # type: ignore[assignment]
        with session as client:
            document = self._explanation(client, arguments, kinds)
        if arguments["json"]:
            self.print_json(document)
        else:
            self._print(document)
        asked = [side[kind] for side in _sides(document) for kind in kinds if side[kind]]
        if failures := dict.fromkeys(each["message"] for each in asked if each["state"] == "failed"):
            raise CommandError(plain(" ".join(failures)))

    def _explanation(self, client: Client, arguments: dict[str, Any], kinds: list[str]) -> Document:
        work = Work(client, STUDY, arguments["study"])
        work.progress()  # It says so if there is no such study.
        query = {name: arguments[name] for name in ("trial", "against") if arguments[name]}
        document = work.get("/explanation", **query)
        if not (kinds or arguments["ncu"]):
            return document
        if not (numbers := [side["number"] for side in _sides(document)]):
            raise InputError(f"study {work.id} has no trial that ran correctly")
        if path := arguments["ncu"]:
            upload = ("file", path.name, read_file(path))
            client.post(
                f"studies/{work.id}/trials/{numbers[0]}/ncu", {"kernel": arguments["kernel"]}, [upload]
            )
        if self.host:
            self.host.wait_for_agent()
        for kind in kinds:
            client.post(f"studies/{work.id}/inspections", {"kind": kind, "trials": numbers})
        # The best trial of a running study may change meanwhile.
        fixed = dict(zip(("trial", "against"), numbers, strict=False))
        while waiting := [
            side[kind]
            for side in _sides(work.get("/explanation", **fixed))
            for kind in kinds
            if side[kind]["state"] == "waiting"
        ]:
            self.reporter.say(waiting[0]["message"])
            if self.host:
                self.host.keep_running()
            time.sleep(_POLL_SECONDS)
        running = work.progress()["status"] in STUDY.active
        return work.get("/explanation", **(fixed if running else query), listings=arguments["assembly"])

    def _print(self, document: Document) -> None:
        if not (sides := _sides(document)):
            self.stdout.write(f"Study {document['study']} has no result yet.")
            return
        unit = document["unit"]
        results = [units.measurement(each["value"], unit) if each["value"] else "–" for each in sides]
        rows = [["Result", *results]]
        rows += [
            [row["name"], *map(str, row["values"])]
            for row in pairs.rows([each["config"] for each in sides])
            if row["differs"] or not sides[1:]
        ]
        for columns in [each["figures"] for each in sides], list(map(pairs.counters_of, sides)):
            rows += [
                [row["title"], *(units.figure(each, row["name"]) for each in row["values"])]
                for row in pairs.rows(columns)
            ]
        titles = [
            f"Trial {each['number']}" + f", {each['name']}" * ("trial" not in each["name"]) for each in sides
        ]
        print_table(self.stdout, ["", *titles], rows)
        for side in sides:
            for point in side["roofline"]:
                speed = units.metric(point["gflops"] * 1e9, "FLOP/s")
                rates = f"{units.number(point['intensity'])} FLOP/byte at {speed}"
                self.stdout.write(
                    f"Trial {side['number']}, {point['level'].upper()}: {rates} ({point['origin']})"
                )
        texts = [f"- {each['text']}" for each in document["findings"]] or [
            "No findings: nothing in its facts or counters stands out."
        ]
        self.stdout.write(plain("\n".join(["", *texts])))
        listings = document["diffs"] or (sides[0]["listings"] or {}).get("content", {})
        if name := next((name for name in listings if listings[name]), None):
            self.stdout.write(plain(f"\n{name}:\n{listings[name]}"))
        elif listings:
            self.stdout.write("\nTheir assembly is the same.")


def _sides(document: Document) -> list[Document]:
    return [each for each in (document["trial"], document["against"]) if each]

import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from django.core.management.base import CommandError, CommandParser

from dashboard.common import units
from dashboard.console import commands
from dashboard.rooflines import calibrations, report
from dashboard.rooflines.models import Calibration
from tuner.errors import InputError, file_errors
from tuner.files.stores import read_file
from tuner.formats.profiles.program import Program, read_program
from tuner.messages import quote
from tuner.roofline import RankedOperator, Roof, datasheet, rank_operators

from ...embedded import Embedded, embedded
from ...terminal import Reporter, plain, print_table

TRIES = 2

_SHOWN = 30


class Command(commands.Command):
    help = "Measure what this host's devices can do."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--threads", type=commands.whole_number(1, 4_096), metavar="N", help="default: one, and all"
        )
        parser.add_argument("--device", default="", help="only those whose name has this in it")
        parser.add_argument(
            "--datasheet", metavar="GPU", help="use its published figures, and measure nothing"
        )
        parser.add_argument(
            "--operators",
            type=Path,
            metavar="FILE",
            help="rank a table's, an ncu CSV's or a PyTorch trace's under the first roof",
        )
        parser.add_argument("--html", type=Path, metavar="FILE", help="also write a standalone report")
        commands.add_json_flag(parser)

    def handle(self, **arguments: Any) -> None:
        table = arguments["operators"]
        program = read_program(read_file(table), table.name) if table else Program()
        if arguments["html"] and not arguments["html"].parent.is_dir():
            raise InputError(f"{arguments['html']}: its folder does not exist")
        self.reporter = Reporter()
        devices = [_published(arguments["datasheet"])] if arguments["datasheet"] else self._measure(arguments)
        roof = report.roof_of(devices[0])
        program = program.under(roof)
        ranked = rank_operators(program.operators, roof)
        if arguments["html"]:
            with file_errors(arguments["html"]):
                arguments["html"].write_text(report.render(devices, ranked, program.notes), encoding="utf-8")
        if arguments["json"]:
            ranking = {"operators": list(map(asdict, ranked)), "notes": program.notes}
            self.print_json({"devices": devices, **(ranking if table else {})})
        else:
            self._print(devices, ranked)
            for note in program.notes:
                self.stdout.write(plain(note))

    def _measure(self, arguments: dict[str, Any]) -> list[dict[str, Any]]:
        self.open_data()
        threads = [arguments["threads"]] if arguments["threads"] else []
        with embedded() as host:
            agent = host.wait_for_agent()
            devices = [
                device
                for device in agent.devices.filter(present=True).order_by("-kind", "id")
                if calibrations.can_compile_probe(device)
                and arguments["device"].casefold() in f"{device.kind} {device.model}".casefold()
            ]
            if not devices:
                lack = agent.missing.get("c") or f"no device matches {quote(arguments['device'])}"
                raise CommandError(plain(f"there is nothing to measure: {lack}"))
            results = []
            for device in devices:
                self.reporter.say(f"Measuring {device.model}")
                for _ in range(TRIES):
                    calibration = self._wait(host, calibrations.request(device, threads))
                    if calibration.state != Calibration.State.DISTURBED:
                        break
                self.reporter.say(
                    calibration.note and f"{calibration.state.capitalize()}: {calibration.note}"
                )
                results += [report.device_document(calibration)] if calibration.roofs else []
        if not results:
            raise CommandError("no device could be measured")
        return results

    def _wait(self, host: Embedded, calibration: Calibration) -> Calibration:
        while calibration.state == Calibration.State.PENDING:
            time.sleep(0.25)
            host.keep_running()
            calibration.refresh_from_db()
        return calibration

    def _print(self, devices: list[dict[str, Any]], ranked: list[RankedOperator]) -> None:
        rows = [
            (
                f"{device['name']} ({'disturbed' if record['disturbances'] else device['origin']})",
                record["threads"] or "all",
                "  ".join(f"{name} {units.number(peak)}" for name, peak in record["compute_gflops"].items()),
                "  ".join(f"{name} {units.number(gbs)}" for name, gbs in record["bandwidth_gbs"].items()),
            )
            for device in devices
            for record in device["roofs"]
        ]
        print_table(self.stdout, ["Device", "Threads", "GFLOP/s", "GB/s"], rows)
        for device in devices:
            if device["shortfall"]:
                self.stdout.write(plain(f"{device['name']}: {device['shortfall']}"))
        if ranked:
            self.stdout.write("")
            operators = [
                (
                    each.operator.name,
                    units.measurement(each.operator.total_seconds * 1000),
                    each.position.limit,
                    f"{each.position.share:.0%}" + " (above the roof)" * each.position.above_roof,
                    units.measurement(each.saving_seconds * 1000),
                )
                for each in ranked[:_SHOWN]
            ]
            print_table(self.stdout, ["Operator", "Time", "Limit", "Of the roof", "Could save"], operators)
        if rest := ranked[_SHOWN:]:
            saving = units.measurement(sum(each.saving_seconds for each in rest) * 1000)
            self.stdout.write(f"{len(rest):,} more could save {saving} in all. --json and --html list them.")


def _published(name: str) -> dict[str, Any]:
    roof: Roof | None = datasheet(name)
    if roof is None:
        raise InputError(f"there is no datasheet for {quote(name)}")
    return report.datasheet_document(roof)

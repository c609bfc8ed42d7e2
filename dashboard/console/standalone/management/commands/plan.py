import os
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from django.core.management.base import CommandParser

from dashboard.console.commands import Command as BaseCommand
from dashboard.console.commands import add_json_flag, whole_number
from dashboard.layouts.planner import report
from tuner.errors import InputError, file_errors
from tuner.files.stores import read_file
from tuner.layouts import (
    PRECISIONS,
    PRESETS,
    PROFILES,
    RECOMPUTE,
    Cluster,
    LayoutCostModel,
    Plan,
    cost_model,
    describe_cluster,
    preset,
    read_setups,
)
from tuner.layouts.cost.runs import evidence
from tuner.layouts.frameworks.flags import FRAMEWORKS, launch_files, usual_framework
from tuner.layouts.hardware import GPUS, SPECS, usual_gpus_per_node, usual_nvlink_domain
from tuner.layouts.nccl_tests import read_all_nccl_tests
from tuner.layouts.profiles import find_profile
from tuner.layouts.sizing import budget_of, fewest_gpus, scaling, sizing_json
from tuner.layouts.sources import ModelSource, read_model
from tuner.layouts.space import DEGREES

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


class Command(BaseCommand):
    help = "Rank the parallel layouts for training a model on a cluster."

    def add_arguments(self, parser: CommandParser) -> None:
        count = whole_number(1)
        parser.add_argument(
            "model",
            metavar="MODEL",
            help=f"a config.json, a Paddle AutoTuner file, or one of {', '.join(PRESETS)}",
        )
        parser.add_argument("--gpu", required=True, metavar="NAME", help=f"one of {', '.join(GPUS)}")
        parser.add_argument("--nodes", type=count, default=1, help="default: 1")
        parser.add_argument("--gpus-per-node", type=count, help="default: 8, or 4 for a GB200 or GB300")
        parser.add_argument("--seq", type=count, help="tokens in a sequence")
        parser.add_argument("--global-batch", type=count, help="sequences in a step")
        parser.add_argument("--precision", choices=PRECISIONS, default="bf16")
        parser.add_argument("--no-flash-attention", action="store_true")
        parser.add_argument("--lora-rank", type=whole_number(0), metavar="N", help="train only adapters")
        parser.add_argument(
            "--imbalance", type=float, metavar="X", help="tokens on the busiest expert rank, over the mean"
        )
        parser.add_argument(
            "--mtp-layers", type=whole_number(0), metavar="N", help="layers of multi-token prediction"
        )
        add_model_options(parser)
        sizing = parser.add_argument_group("time, cost and the size of the cluster")
        sizing.add_argument("--tokens", metavar="N", help="to train on, such as 300B or 1.4T")
        sizing.add_argument("--price", type=float, metavar="X", help="of one GPU for an hour")
        sizing.add_argument("--fewest-gpus", action="store_true", help="find the smallest cluster that fits")
        sizing.add_argument("--scaling", action="store_true", help="plan on fewer and on more nodes too")
        hardware = parser.add_argument_group("figures that replace the datasheet's")
        for figure in SPECS:
            hardware.add_argument(
                f"--{figure.replace('_', '-')}", type=float, metavar="X", help=SPECS[figure]
            )
        hardware.add_argument(
            "--nccl-tests",
            type=Path,
            action="append",
            default=[],
            metavar="FILE",
            help="all_reduce_perf's output, for the last two; may be repeated",
        )
        hardware.add_argument("--nvlink-domain", type=count, metavar="N", help="GPUs in an NVLink rack")
        space = parser.add_argument_group("values to consider")
        for degree in DEGREES:
            space.add_argument(f"--{degree.replace('_', '-')}", type=count, nargs="+", metavar="N")
        space.add_argument("--zero-stage", type=int, choices=range(4), nargs="+")
        space.add_argument("--recompute", choices=RECOMPUTE, nargs="+")
        space.add_argument("--sequence-parallel", type=int, choices=(0, 1), nargs="+")
        parser.add_argument(
            "--top", type=whole_number(1, 10_000), help="how many to show (default: 10, or 100 as JSON)"
        )
        parser.add_argument(
            "--flags",
            choices=FRAMEWORKS,
            help="whose settings to print; only layouts that it can run are ranked",
        )
        parser.add_argument(
            "--write", type=Path, metavar="FOLDER", help="write the first layout's launch files"
        )
        parser.add_argument(
            "--dropped", action="store_true", help="list everything that was dropped, and why"
        )
        add_json_flag(parser)

    def handle(self, *args: Any, **options: Any) -> None:
        source, profile = _source(options["model"]), find_profile(options["framework"])
        budget = budget_of(options["tokens"], options["price"])
        cluster, bandwidth_notes = _cluster(options)
        job, assumptions = source.job(
            cluster,
            options["seq"],
            options["global_batch"],
            options["precision"],
            not options["no_flash_attention"],
            options["lora_rank"],
            options["imbalance"],
            options["mtp_layers"],
        )
        flags = options["flags"] or ("paddlenlp" if source.paddle else usual_framework(profile.name, job))
        if options["flags"] or options["write"]:
            source = replace(source, launcher=flags)
        path = options["calibrate"]
        runs, run_notes = source.runs(read_file(path), str(path), job) if path else ([], [])
        model = cost_model(profile, runs)
        asked = {name: options[name] for name in (*DEGREES, "zero_stage", "recompute") if options[name]}
        if options["sequence_parallel"]:
            asked["sequence_parallel"] = [bool(each) for each in options["sequence_parallel"]]
        top = options["top"] or (100 if options["json"] else 10)
        ranked, remarks = source.plan(job, model, asked, top)
        assumptions += bandwidth_notes + run_notes + remarks
        if options["write"]:
            written = _write(ranked, flags, options["write"], source.config)
            self.stderr.write(f"Wrote {', '.join(written)}.", str)
        sized = job, model, partial(source.choices, asked=asked)
        if options["json"]:
            document = ranked.to_json(options["dropped"]) | {"assumptions": assumptions}
            document = budget.billed(ranked, document) if budget else document
            self.print_json(
                document | sizing_json(*sized, budget, options["fewest_gpus"], options["scaling"])
            )
            return
        sections = [report.ranking(ranked, assumptions, budget)]
        if options["fewest_gpus"] or (ranked.too_large and not ranked.best):
            sections.append(report.fewest(fewest_gpus(*sized)))
        if options["scaling"]:
            sections.append(report.scaling(scaling(*sized), budget))
        sections += [report.first_layout(ranked, flags), report.dropped(ranked, options["dropped"])]
        self.stdout.write("\n\n".join("\n".join(lines) for lines in sections if lines))


def add_model_options(parser: CommandParser) -> None:
    parser.add_argument("--framework", default="default", help=f"one of {', '.join(PROFILES)}")
    parser.add_argument("--calibrate", type=Path, metavar="MEASURED.csv", help="runs to calibrate on")


def chosen_model(options: dict[str, Any], note: Callable[[str], object] = str) -> LayoutCostModel:
    """For a table of runs that stands alone. `note` is told how it was read."""
    if not (path := options["calibrate"]):
        return cost_model(options["framework"])
    setups = read_setups(read_file(path), str(path))
    runs = setups.runs()
    for each in (*setups.notes, evidence(str(path), runs)):
        note(each)
    return cost_model(options["framework"], runs)


def _cluster(options: dict[str, Any]) -> tuple[Cluster, list[str]]:
    gpu, domain = options["gpu"], options["nvlink_domain"]
    logs = ((read_file(path), str(path)) for path in options["nccl_tests"])
    measured, notes = read_all_nccl_tests(logs, domain or usual_nvlink_domain(gpu))
    size = options["nodes"], options["gpus_per_node"] or usual_gpus_per_node(gpu)
    given = {figure: options[figure] for figure in SPECS}
    try:
        return describe_cluster(gpu, *size, measured=measured, given=given, nvlink_domain=domain), notes
    except InputError as error:
        named = re.sub("|".join(SPECS), lambda figure: f"--{figure[0].replace('_', '-')}", str(error))
        raise InputError(named) from None


def _source(model: str) -> ModelSource:
    path = Path(model)
    if os.path.isdir(path):
        path /= "config.json"
    elif not os.path.exists(path) and "/" not in model and path.suffix.lower() != ".json":
        return ModelSource(preset(model))
    elif not os.path.exists(path) and _HUB_NAME.fullmatch(model) and path.suffix.lower() != ".json":
        raise InputError(
            f"{model}: there is no such file or folder. Nothing is downloaded: "
            "for a model on Hugging Face, give its config.json, or name a preset"
        )
    return read_model(read_file(path), str(path))


def _write(ranked: Plan, framework: str, folder: Path, own_config: str) -> list[str]:
    if not ranked.best:
        raise InputError(
            f"{folder}: nothing was written, as no layout fits; without --write, the plan says why"
        )
    layout = ranked.best[0][0].layout
    texts = launch_files(framework, ranked.job, layout, own_config)
    files = {folder / path: text for path, text in texts.items()}
    with file_errors(folder):
        for path, text in files.items():
            if path.exists() and path.read_bytes() != text.encode():
                raise InputError(f"{path} exists, and would change: remove it, or name another folder")
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
    return list(map(str, files))

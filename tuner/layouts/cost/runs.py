"""Tables of training runs: one row for each, with the model's shape, the hardware and the layout."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any, Literal

from tuner.errors import InputError
from tuner.files.table import Row, Table, fold, read_table
from tuner.messages import quote, suggest

from ..hardware import MAX_GPUS, SPECS, Cluster, describe_cluster, usual_gpus_per_node
from ..job import MAX_BATCH, PRECISIONS, Job, Layout, TrainingRun
from ..shapes import COSTED_SIZES, REQUIRED_SIZES, ModelShape, preset
from .columns import COLUMNS, SHAPE_SWITCHES, SPEC_COLUMNS, meaning

REQUIRED = ("layers", "hidden", "heads", "gpu", "micro_batch", "seq")
ASSUMED_VOCAB = 51200
MAX_RUNS = 200_000
MAX_CHUNKS = 8192

_TRUTHS = {"1": True, "true": True, "yes": True, "y": True, "on": True}
_TRUTHS |= {"0": False, "false": False, "no": False, "n": False, "off": False}
_RECOMPUTE = dict.fromkeys(("none", "", "0", "false", "no", "off"), "none")
_RECOMPUTE |= dict.fromkeys(("full", "1", "true", "yes", "on"), "full")
_RECOMPUTE |= {
    "selective": "selective",
    "core_attn": "selective",
    "attention": "attention",
    "full_attn": "attention",
}
_PRECISIONS = {
    "float8": "fp8",
    "fp4": "nvfp4",
    "bfloat16": "bf16",
    "float16": "fp16",
    "half": "fp16",
    "float32": "fp32",
    "tf32": "fp32",
}
_PRECISIONS |= {name: name for name in PRECISIONS}
_STATUSES: dict[str, Literal["ok", "oom", "error"]] = {
    **dict.fromkeys(("ok", "success", "completed", "finished", "passed", "succeeded", "done"), "ok"),
    **dict.fromkeys(("oom", "out_of_memory", "cuda_oom", "cuda_out_of_memory"), "oom"),
    **dict.fromkeys(("error", "failed", "fail", "crashed", "timeout", "cancelled", "no_metric"), "error"),
}
_STAGES = {f"{word}{stage}": stage for word in ("", "zero", "zero_", "stage", "stage_") for stage in range(4)}
_STAGES |= dict.fromkeys(("", "none", "off", "no", "false"), 0)
_MIB = 1024
_MEASUREMENTS = [name for name in COLUMNS if name.startswith(("tokens_", "step_time", "peak_", "score"))]


@dataclass(frozen=True)
class Setups:
    table: Table
    jobs: list[Job]
    layouts: list[Layout]
    notes: list[str] = field(default_factory=list)
    """What was read under another name, taken from the plan, or not used."""

    def runs(self) -> list[TrainingRun]:
        """Each row with its outcome, for calibration."""
        runs = list(map(_run, self.table.rows, self.jobs, self.layouts))
        if all(run.status == "error" for run in runs):
            raise InputError(
                f"{self.table.name}: no row has a status of ok or oom, a step time, a throughput or a memory "
                f"peak{_unused(self.table, '; ')}"
            )
        return runs


def read_setups(data: bytes, name: str, planned: Job | None = None) -> Setups:
    """What each row launched. Its outcome is not read.

    A table with no model of its own is of the `planned` job, in all that it does not state.
    """
    table = read_table(data, name, ["micro_batch"], meaning=meaning)
    if not planned:
        required = REQUIRED[3:] if table.position("model") is not None else REQUIRED
        if any(table.position(column) is None for column in required):
            read_table(data, name, required, meaning=meaning)  # For its message.
    if len(table.rows) > MAX_RUNS:
        raise InputError(f"{name}: there are more than {MAX_RUNS:,} runs")
    layouts = [_layout(row, _whole_job(table, planned)) for row in table.rows]
    jobs = [_job(row, layout, planned) for row, layout in zip(table.rows, layouts, strict=True)]
    return Setups(table, jobs, layouts, _notes(table, planned))


def read_runs(data: bytes, name: str, planned: Job | None = None) -> list[TrainingRun]:
    return read_setups(data, name, planned).runs()


def evidence(name: str, runs: Sequence[TrainingRun]) -> str:
    """What there is to learn from, so that a table that teaches little does not pass for one that does."""
    working = [run for run in runs if run.status == "ok"]
    timed = sum(bool(run.tokens_per_s_per_gpu or run.score) for run in working)
    read = sum(bool(run.peak_reserved_gib or run.peak_alloc_gib) for run in working)
    exhausted = sum(run.status == "oom" for run in runs)
    return (
        f"{name}: of {len(runs):,} runs, {len(working):,} worked ({timed:,} with a speed, {read:,} with a "
        f"memory peak) and {exhausted:,} ran out of memory."
    )


def _whole_job(table: Table, planned: Job | None) -> Job | None:
    return planned if table.position("layers") is None else None


def _notes(table: Table, planned: Job | None) -> list[str]:
    notes = []
    if table.headings:
        pairs = (f"{quote(heading)} as {column}" for column, heading in table.headings.items())
        notes.append(f"{table.name}: read {', '.join(pairs)}.")
    if _whole_job(table, planned):
        notes.append(f"{table.name}: its runs are taken to be of this job, in all that it does not state.")
    elif planned and (absent := [column for column in REQUIRED if table.position(column) is None]):
        notes.append(f"{table.name}: taken to be as in this plan: {', '.join(absent)}.")
    if unused := _unused(table, ": "):
        notes.append(f"{table.name}{unused}.")
    return notes


def _unused(table: Table, lead: str) -> str:
    used = set(map(table.position, COLUMNS))
    absent = [column for column in COLUMNS if table.position(column) is None]
    named = [
        quote(heading)
        + "".join(f" (did you mean {each}?)" for each in get_close_matches(heading, absent, 1, 0.8))
        for position, heading in enumerate(table.columns)
        if position not in used
    ]
    return f"{lead}columns not used: {', '.join(named)}" if named else ""


def _layout(row: Row, planned: Job | None) -> Layout:
    tp, pp, cp, vpp, ep, etp = (_count(row, name, 1) for name in ("tp", "pp", "cp", "vpp", "ep", "etp"))
    dp, gpus = _count(row, "dp", 0), _count(row, "gpus", 0)
    paddle = fold(row.table.headings.get("shard", "")).startswith("sharding")
    if paddle:
        # Paddle's dp_degree leaves out the ranks that shard.
        dp *= _count(row, "shard", 1)
    if not gpus and not dp:
        per_node = _count(row, "gpus_per_node", usual_gpus_per_node(row["gpu"]))
        gpus = _count(row, "nodes", 0) * per_node or (planned.cluster.gpus if planned else 0)
    dp = dp or max(gpus // (tp * pp * cp), 1)
    if gpus and gpus != dp * tp * pp * cp:
        raise row.error("gpus", f"dp x tp x pp x cp is {dp * tp * pp * cp}, not {gpus}")
    if dp * tp * cp % (ep * etp):
        raise row.error("ep", f"ep x etp is {ep * etp}, which does not divide dp x tp x cp, {dp * tp * cp}")
    micro_batch, accumulation = _count(row, "micro_batch"), _count(row, "grad_accum", 0)
    batch = _count(row, "global_batch", planned.global_batch if planned and not accumulation else 0)
    accumulation = accumulation or max(batch // (dp * micro_batch), 1)
    if row["global_batch"] and batch and batch != dp * micro_batch * accumulation:
        raise row.error(
            "global_batch", f"dp x micro_batch x grad_accum is {dp * micro_batch * accumulation}, not {batch}"
        )
    stage = _word(row, "zero_stage", _STAGES)
    shard = _count(row, "shard", dp * cp) if stage else 1
    if dp * cp % shard:
        raise row.error("shard", f"{shard} does not divide dp x cp, which is {dp * cp}")
    stage *= shard > 1 or not paddle
    split = _word(row, "sequence_parallel", _TRUTHS | {"": True}) and tp > 1
    recompute = _word(row, "recompute", _RECOMPUTE)
    if recompute != "none" or row.table.position("recompute") is None:
        recompute = _word(row, "recompute_granularity", _RECOMPUTE | {"": recompute})
    return Layout(dp, tp, pp, cp, vpp, micro_batch, accumulation, stage, shard, split, recompute, (), ep, etp)


def _job(row: Row, layout: Layout, planned: Job | None) -> Job:
    def usual(column: str, default: Any) -> Any:
        return getattr(_whole_job(row.table, planned), column, default)

    precisions = _PRECISIONS | {"": usual("precision", "bf16")}
    settings = (
        _count(row, "seq", planned.seq if planned else None),
        layout.dp * layout.micro_batch * layout.grad_accum,
        _word(row, "precision", precisions, ignore=r"^(amp|pure|mixed)_|_mixed$"),
        _word(row, "flash_attention", _TRUTHS | {"": usual("flash_attention", True)}),
        _count(row, "lora_rank", usual("lora_rank", 0), least=0),
        _positive(row, "imbalance") or usual("imbalance", 1.0),
    )
    try:
        job = Job(_model(row, planned), _cluster(row, layout, planned), *settings)
    except InputError as error:
        place = f"{row.table.name}, line {row.line}"
        cause = str(error).replace("memory_gib", "gpu_mem_gb")
        raise InputError(cause if cause.startswith(place) else f"{place}: {cause}") from None
    if layout.ep * layout.etp > 1 and not job.model.experts:
        raise row.error("ep" if layout.ep > 1 else "etp", "the model has no experts")
    if job.model.experts % layout.ep:
        raise row.error("ep", f"{layout.ep} does not divide the {job.model.experts} experts")
    if layout.pp * layout.vpp > MAX_CHUNKS:
        raise row.error("pp", f"pp x vpp is more than {MAX_CHUNKS:,}")
    return job


def _model(row: Row, planned: Job | None) -> ModelShape:
    """The preset that the row names, or else the planned model, if the row's sizes agree with it."""
    sizes: dict[str, Any] = {
        name: size for name in COSTED_SIZES if (size := _count(row, name, 0, int(name in REQUIRED_SIZES)))
    }
    sizes |= {
        name: on for name in SHAPE_SWITCHES if (on := _word(row, name, _TRUTHS | {"": None})) is not None
    }
    # A row with every size is taken at its word, whatever it is called, and is dense unless it has experts.
    complete = REQUIRED_SIZES.keys() <= sizes.keys()
    known = (
        [planned.model]
        if planned and not (complete and planned.model.experts > sizes.get("experts", 0))
        else []
    )
    if row["model"] and not complete:
        with contextlib.suppress(InputError):
            known = [preset(row["model"])]
    for model in known:
        if all(getattr(model, name) == value for name, value in sizes.items()):
            return model
    for name in REQUIRED[:3]:
        if name not in sizes:
            raise row.error(
                name,
                "a value is needed"
                + f", as {quote(row['model'])} is no preset" * bool(row["model"] and not sizes),
            )
    sizes = {"ffn": 4 * sizes["hidden"], "vocab": ASSUMED_VOCAB} | sizes
    sizes.setdefault("gated_mlp", sizes["ffn"] != 4 * sizes["hidden"] or "experts" in sizes)
    sizes.setdefault("tied_embeddings", not sizes["gated_mlp"])
    return ModelShape(row["model"], **sizes)


def _cluster(row: Row, layout: Layout, planned: Job | None) -> Cluster:
    gpus, nodes = layout.dp * layout.tp * layout.pp * layout.cp, _count(row, "nodes", 0)
    given = {spec: value for spec, column in SPEC_COLUMNS.items() if (value := _positive(row, column))}
    gpu, per_node, domain = row["gpu"], usual_gpus_per_node(row["gpu"]), 0
    if planned and gpu.casefold() in ("", planned.cluster.gpu.casefold()):
        own = planned.cluster
        gpu, per_node, domain = own.gpu, own.gpus_per_node, own.nvlink_domain
        given = {spec: getattr(own, spec) for spec in SPECS if own.origins[spec] != "datasheet"} | given
    per_node = _count(row, "gpus_per_node", -(-gpus // nodes) if nodes else min(gpus, per_node))
    domain = _count(row, "nvlink_domain", domain, least=0)
    return describe_cluster(gpu, -(-gpus // per_node), per_node, given=given, nvlink_domain=domain or None)


def _run(row: Row, job: Job, layout: Layout) -> TrainingRun:
    # People write OOM where the measurement would have stood.
    if any(_STATUSES.get(row[column].casefold().replace(" ", "_")) == "oom" for column in _MEASUREMENTS):
        return TrainingRun(job, layout, "oom")
    allocated, reserved = (
        _positive(row, f"peak_{kind}_gib") or (_positive(row, f"peak_{kind}_mib") or 0) / _MIB or None
        for kind in ("alloc", "reserved")
    )
    gpus = layout.dp * layout.tp * layout.pp * layout.cp
    rate = _positive(row, "tokens_per_s_per_gpu")
    if not rate and (
        seconds := _positive(row, "step_time_s") or (_positive(row, "step_time_ms") or 0) / 1000
    ):
        rate = job.global_batch * job.seq / gpus / seconds
    rate = rate or (_positive(row, "tokens_per_s") or 0) / gpus or None
    score = None if rate else _positive(row, "score")
    exhausted, fits = (_word(row, column, _TRUTHS | {"": None}) for column in ("oom", "fits"))
    worked = rate or score or allocated or reserved or fits or exhausted is False
    implied = "oom" if exhausted or fits is False else "ok" if worked else "error"
    status = _word(row, "status", {**_STATUSES, "": implied})
    if not _word(row, "speed_usable", _TRUTHS | {"": True}):
        rate = score = None
    return TrainingRun(job, layout, "oom" if exhausted else status, rate, score, allocated, reserved)


def _count(row: Row, column: str, default: int | None = None, least: int = 1) -> int:
    value = row.number(column)
    if value is None:
        if default is None:
            raise row.error(column, "a value is needed")
        return default
    if value != int(value) or not least <= value <= max(MAX_BATCH, MAX_GPUS):
        raise row.error(column, f"{quote(row[column])} is not a whole number from {least} to {MAX_BATCH:,}")
    return int(value)


def _positive(row: Row, column: str) -> float | None:
    """Logs write 0 for what they did not measure."""
    value = row.number(column)
    if value is not None and value < 0:
        raise row.error(column, f"{quote(row[column])} is negative")
    return float(value) if value else None


def _word(row: Row, column: str, meanings: dict[str, Any], ignore: str = "^$") -> Any:
    if not row[column]:
        return meanings[""]
    word = re.sub(r"[\s-]+", "_", row[column].casefold())
    word = re.sub(ignore, "", re.sub(r"^([0-9])[.,]0+$", r"\1", word))
    if word in ("_", "na", "n/a", "#n/a", "nan", "null"):
        word = ""
    if word not in meanings:
        raise row.error(
            column, f"{quote(row[column])} is not understood{suggest(word, filter(None, meanings))}"
        )
    return meanings[word]

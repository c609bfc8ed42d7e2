"""A question to the planner, as the page and the API both put it, and its answer."""

import functools
from dataclasses import dataclass, field
from typing import Any

from ninja import Field, Schema

from dashboard.accounts.models import User
from tuner.errors import InputError
from tuner.layouts import (
    Cluster,
    Job,
    LayoutCostModel,
    ModelShape,
    Plan,
    TrainingRun,
    cost_model,
    describe_cluster,
    preset,
)
from tuner.layouts.hardware import SPECS, usual_gpus_per_node, usual_nvlink_domain
from tuner.layouts.nccl_tests import read_all_nccl_tests
from tuner.layouts.sizing import Budget, ChoicesFor, budget_of, sizing_json
from tuner.layouts.sources import ModelSource, read_model
from tuner.layouts.space import DIMENSIONS

from .. import hardware

MAX_TOP = 200
MAX_FILE_BYTES = 1024**2


class Shape(Schema):
    layers: int
    hidden: int
    ffn: int
    heads: int
    vocab: int
    kv_heads: int = Field(0, description="Default: as many as `heads`.")
    head_dim: int = Field(0, description="Default: `hidden / heads`.")
    gated_mlp: bool = True
    tied_embeddings: bool = False
    experts: int = Field(0, description="Routed experts in a layer.")
    top_k: int = 0
    expert_ffn: int = Field(0, description="Default: `ffn`.")
    shared_expert_ffn: int = Field(0, description="The width of all the shared experts together.")
    dense_layers: int = Field(0, description="The first layers of a mixture, which have no experts.")
    kv_lora_rank: int = Field(0, description="Above 0, attention is latent.")
    q_lora_rank: int = 0
    qk_rope_dim: int = 0
    v_head_dim: int = 0
    window: int = 0
    windowed_layers: int = Field(0, description="Default: all, if there is a window.")


class TextFile(Schema):
    model_config = {"frozen": True}

    name: str = Field("the file", max_length=200)
    text: str = Field(max_length=MAX_FILE_BYTES)
    undecoded: bool = Field(default=False, description="Each character of `text` is one byte of the file.")

    def content(self) -> bytes:
        return self.text.encode("latin-1" if self.undecoded else "utf-8", errors="replace")


class Question(Schema):
    """Give one of `preset`, `shape` and `file`. A dimension that is left out is up to the planner."""

    model_config = {"extra": "forbid"}

    preset: str | None = Field(None, max_length=200, examples=["llama3-8b"])
    shape: Shape | None = None
    file: TextFile | None = Field(
        None, description="A Hugging Face `config.json` or a Paddle AutoTuner file."
    )
    gpu: str = Field(
        "", max_length=200, examples=["H100"], description="With `pool`, part of its name will do."
    )
    pool: str = Field("", description="Use what has been measured of this pool's GPUs and links.")
    nodes: int = 1
    gpus_per_node: int = Field(8, description="If it is left out, a GB200 or GB300 has 4.")
    nvlink_domain: int | None = Field(None, description="GPUs in an NVLink rack.")
    nccl_tests: TextFile | list[TextFile] | None = Field(
        None, description="The output of `all_reduce_perf`, in one file or two."
    )
    memory_gib: float | None = None
    matmul_tflops: float | None = None
    dram_gbs: float | None = None
    link_gbs: float | None = None
    network_gbs: float | None = None
    seq: int | None = Field(None, ge=1, le=2**24)
    global_batch: int | None = Field(None, ge=1)
    precision: str = "bf16"
    flash_attention: bool = True
    lora_rank: int | None = None
    imbalance: float | None = Field(None, description="Tokens on the busiest expert rank, over the mean.")
    mtp_layers: int | None = None
    tokens: float | str | None = Field(
        None, description="To train on, such as `1.4T`. Each layout then has days and GPU-hours."
    )
    price: float | None = Field(None, description="Of one GPU for an hour.")
    fewest_gpus: bool = Field(False, description="Find the smallest cluster on which the job fits.")
    scaling: bool = Field(False, description="Plan on fewer and on more nodes too.")
    framework: str = Field("default", max_length=200)
    runs: TextFile | None = Field(None, description="Measured runs to calibrate on, as CSV.")
    dp: list[int] = Field([], max_length=64)
    tp: list[int] = Field([], max_length=64)
    pp: list[int] = Field([], max_length=64)
    cp: list[int] = Field([], max_length=64)
    vpp: list[int] = Field([], max_length=64)
    micro_batch: list[int] = Field([], max_length=64)
    shard: list[int] = Field([], max_length=64)
    ep: list[int] = Field([], max_length=64)
    etp: list[int] = Field([], max_length=64)
    zero_stage: list[int] = Field([], max_length=64)
    recompute: list[str] = Field([], max_length=64)
    sequence_parallel: list[bool] = Field([], max_length=64)
    top: int = Field(10, ge=1, le=MAX_TOP)


@dataclass(frozen=True)
class Reading:
    """A question whose files have been read, and whose runs have been learned from."""

    source: ModelSource = field(compare=False)
    job: Job
    model: LayoutCostModel = field(compare=False)
    asked: dict[str, list[Any]] = field(compare=False)
    budget: Budget | None = field(compare=False)
    assumptions: list[str] = field(compare=False)
    key: str
    """With the job, all that the ranking depends on. Equal readings share their plans."""

    @property
    def for_sizing(self) -> tuple[Job, LayoutCostModel, ChoicesFor]:
        return self.job, self.model, functools.partial(self.source.choices, asked=self.asked)


@dataclass(frozen=True)
class Answer:
    question: Question
    plan: Plan
    assumptions: list[str]
    from_paddle: bool
    budget: Budget | None = None


def read(user: User, question: Question) -> Reading:
    source, budget = _source(question), budget_of(question.tokens, question.price)
    cluster, bandwidth_notes = _cluster(user, question)
    training = ("seq", "global_batch", "precision", "flash_attention", "lora_rank", "imbalance", "mtp_layers")
    job, assumptions = source.job(cluster, **{name: getattr(question, name) for name in training})
    runs, run_notes = _runs(question.file, question.runs, job) if question.runs else ((), [])
    asked = {name: values for name in DIMENSIONS if (values := getattr(question, name))}
    model = _calibrated(question.framework, runs)
    key = repr((question.file, question.runs, question.framework, asked, cluster.origins))
    return Reading(source, job, model, asked, budget, assumptions + bandwidth_notes + run_notes, key)


def answer(user: User, question: Question) -> Answer:
    return _answer(question, read(user, question))


def document(user: User, question: Question, with_dropped: bool) -> dict[str, Any]:
    """That of `plan --json`."""
    reading = read(user, question)
    found, budget = _answer(question, reading), reading.budget
    plan = found.plan.to_json(with_dropped) | {"assumptions": found.assumptions}
    sizes = sizing_json(*reading.for_sizing, budget, question.fewest_gpus, question.scaling)
    return (budget.billed(found.plan, plan) if budget else plan) | sizes


def _answer(question: Question, reading: Reading) -> Answer:
    ranked, remarks = _ranked(reading, question.top)
    from_paddle = reading.source.paddle is not None
    return Answer(question, ranked, reading.assumptions + remarks, from_paddle, reading.budget)


@functools.lru_cache(maxsize=2)
def _ranked(reading: Reading, top: int) -> tuple[Plan, list[str]]:
    """Opening a layout, or typing the tokens or a price, asks for the same plan again. A plan is large."""
    return reading.source.plan(reading.job, reading.model, reading.asked, top)


def _cluster(user: User, question: Question) -> tuple[Cluster, list[str]]:
    pool_id, gpu = (
        hardware.find_gpu(user, question.pool, question.gpu) if question.pool else (0, question.gpu)
    )
    per_node = (
        question.gpus_per_node if "gpus_per_node" in question.model_fields_set else usual_gpus_per_node(gpu)
    )
    given, domain = {name: getattr(question, name) for name in SPECS}, question.nvlink_domain
    logs = [question.nccl_tests] if isinstance(question.nccl_tests, TextFile) else question.nccl_tests or []
    measured, notes = read_all_nccl_tests(
        ((log.content(), log.name) for log in logs), domain or usual_nvlink_domain(gpu)
    )
    if question.pool:
        return hardware.pool_cluster(pool_id, gpu, question.nodes, per_node, given, measured, domain), notes
    return describe_cluster(
        gpu, question.nodes, per_node, measured=measured, given=given, nvlink_domain=domain
    ), notes


def _source(question: Question) -> ModelSource:
    match question.preset, question.shape, question.file:
        case str() as name, None, None:
            return ModelSource(preset(name))
        case None, Shape() as shape, None:
            return ModelSource(ModelShape("your model", **shape.model_dump()))
        case None, None, TextFile() as file:
            return read_model(file.content(), file.name)
    raise InputError("give the model as exactly one of preset, shape and file")


@functools.lru_cache(maxsize=16)
def _runs(model: TextFile | None, table: TextFile, job: Job) -> tuple[tuple[TrainingRun, ...], list[str]]:
    source = read_model(model.content(), model.name) if model else ModelSource(job.model)
    runs, notes = source.runs(table.content(), table.name, job)
    return tuple(runs), notes


@functools.lru_cache(maxsize=16)
def _calibrated(framework: str, runs: tuple[TrainingRun, ...]) -> LayoutCostModel:
    """A fit takes far longer than a plan, and the page asks again with every keystroke."""
    return cost_model(framework, runs)

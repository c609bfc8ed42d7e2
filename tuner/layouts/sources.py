"""From a preset's name or a user's file to a job."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tuner.files.json_document import read_json_object
from tuner.files.table import read_table

from .cost.model import LayoutCostModel
from .cost.runs import evidence, read_setups
from .frameworks.flags import runnable
from .frameworks.huggingface import read_config
from .frameworks.paddle import PaddleFile, paddle_file
from .frameworks.paddle_history import read_history
from .hardware import Cluster, lacks_bf16
from .job import QUANTISED, Job, TrainingRun
from .planning import Plan, plan
from .shapes import ModelShape
from .space import Choices

USUAL_SEQ = 4096
USUAL_BATCH_TOKENS = 2**22
LEAST_SEQUENCES_PER_GPU = 0.25


@dataclass(frozen=True)
class ModelSource:
    shape: ModelShape
    seq: int | None = None
    paddle: PaddleFile | None = None
    assumptions: list[str] = field(default_factory=list)
    lora_rank: int = 0
    launcher: str = ""
    """The framework that must be able to run every layout."""
    config: str = ""
    """The `config.json` that it was read from, as plain JSON."""

    def job(
        self,
        cluster: Cluster,
        seq: int | None = None,
        global_batch: int | None = None,
        precision: str = "bf16",
        flash_attention: bool = True,
        lora_rank: int | None = None,
        imbalance: float | None = None,
        mtp_layers: int | None = None,
    ) -> tuple[Job, list[str]]:
        """The job, and a sentence for each thing that had to be assumed."""
        assumed = list(self.assumptions)
        if not (seq := seq or self.seq):
            seq = USUAL_SEQ if self.shape.gated_mlp else USUAL_SEQ // 2
            assumed.append(f"The sequence length is taken to be {seq}.")
        if not (global_batch := global_batch or (self.paddle.global_batch if self.paddle else None)):
            per_gpu = max(USUAL_BATCH_TOKENS / seq / cluster.gpus, LEAST_SEQUENCES_PER_GPU)
            per_gpu = 2 ** min(round(math.log2(per_gpu)), 5)
            global_batch = int(cluster.gpus * per_gpu) if cluster.gpus * per_gpu % 1 == 0 else cluster.gpus
            assumed.append(f"The global batch is taken to be {global_batch} sequences.")
        if imbalance is None:
            imbalance = 1.0
            if self.shape.experts:
                assumed.append("Tokens are taken to spread evenly over the experts: an imbalance of 1.")
        elif imbalance > 1 and not self.shape.experts:
            assumed.append("The imbalance changes nothing, as the model has no experts.")
        shape = self.shape if mtp_layers is None else replace(self.shape, mtp_layers=mtp_layers)
        if shape.mtp_layers and mtp_layers is None:
            assumed.append("Multi-token prediction is trained too, as the model has layers for it.")
        if precision in QUANTISED and cluster.narrow_peaks is None:
            assumed.append(f"The GPU has no datasheet, and is taken to compute in {precision}.")
        if precision == "bf16" and lacks_bf16(cluster.gpu):
            assumed.append("This GPU has no bf16, so the figures are fp16's. Choose fp16 before you launch.")
        rank = self.lora_rank if lora_rank is None else lora_rank
        return Job(shape, cluster, seq, global_batch, precision, flash_attention, rank, imbalance), assumed

    def choices(self, job: Job, asked: Mapping[str, Any]) -> Choices:
        """What is `asked` for a dimension replaces what a Paddle file says of it."""
        choices = replace(self.paddle.choices(job) if self.paddle else Choices(), **asked)
        return runnable(self.launcher, job, choices)

    def runs(self, data: bytes, name: str, job: Job) -> tuple[list[TrainingRun], list[str]]:
        """Measured runs to calibrate this job's plan on, and notes on how they were read."""
        if (
            self.paddle
            and self.paddle.metric
            and read_table(data, name, []).position(self.paddle.metric.name)
        ):
            return read_history(data, name, self.paddle, job), []
        setups = read_setups(data, name, job)
        runs = setups.runs()
        return runs, [*setups.notes, evidence(name, runs)]

    def plan(
        self, job: Job, model: LayoutCostModel, asked: Mapping[str, Sequence[Any]], top: int
    ) -> tuple[Plan, list[str]]:
        """The ranking, and notes on what it ignores."""
        ranked = plan(job, model, self.choices(job, asked), top)
        if limit := self.paddle and self.paddle.memory_limit_gib:
            return ranked, [
                f"The file's limit of {limit:g} GiB binds a study's winner, and not this ranking."
            ]
        return ranked, []


def read_model(data: bytes, name: str) -> ModelSource:
    """A Hugging Face `config.json` or a Paddle AutoTuner file."""
    document = read_json_object(data, name)
    if "model_cfg" in document:
        paddle = paddle_file(document, name)
        return ModelSource(paddle.shape, paddle.seq, paddle, paddle.assumptions, paddle.lora_rank)
    shape, context, notes = read_config(document, name)
    seq = context if context and context <= USUAL_SEQ else None
    return ModelSource(shape, seq, assumptions=notes, config=json.dumps(document, indent=2) + "\n")

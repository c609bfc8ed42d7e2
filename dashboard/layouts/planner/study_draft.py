"""A study file that would confirm a plan."""

import json
import posixpath
from dataclasses import MISSING, fields
from typing import Any

from tuner.layouts import Job, ModelShape
from tuner.layouts.frameworks.flags import usual_framework
from tuner.layouts.frameworks.launch import megatron, paddlenlp
from tuner.layouts.frameworks.launch.model_config import MODEL_FOLDER
from tuner.layouts.hardware import SPECS
from tuner.layouts.space import DIMENSIONS

from .questions import Question

COMMAND = "torchrun /path/to/Megatron-LM/pretrain_gpt.py {megatron_flags}"
_PADDLE = (
    "python -m paddle.distributed.launch --master {MASTER_ADDR}:{MASTER_PORT} --nnodes {NNODES} "
    "--rank {NODE_RANK} /path/to/PaddleNLP/llm/run_pretrain.py {paddlenlp_flags} "
    f"--model_name_or_path {MODEL_FOLDER} "
    f"--tokenizer_name_or_path /path/to/tokenizer --input_dir /path/to/corpus {paddlenlp.TRIAL_FLAGS}"
)


def study_draft(question: Question, job: Job, framework: str) -> str:
    """A profile that has no launch files of its own gets the usual framework's command and metric."""
    cluster = job.cluster
    # What a pool has measured, the study finds for itself.
    kept = ("given",) if question.pool else ("given", "measured")
    given = {figure: getattr(cluster, figure) for figure in SPECS if cluster.origins[figure] in kept}
    if cluster.nvlink_domain:
        given["nvlink_domain"] = cluster.nvlink_domain
    # A datasheet's name need not be part of the name that a driver reports.
    device = cluster.gpu if question.pool else "gpu"
    command, metric, environment = _launch(job, usual_framework(framework, job))
    calibration = {"calibrate": posixpath.basename(question.runs.name)} if question.runs else {}
    training = ["seq", "global_batch", "precision", "flash_attention"]
    training += ["lora_rank"] * bool(job.lora_rank) + ["imbalance"] * (job.imbalance != 1)
    tables: dict[str, dict[str, Any]] = {
        "": {"command": command, "framework": framework, **calibration},
        "environment": environment,
        "model": {"preset": job.model.name}
        if question.preset and question.mtp_layers is None
        else _shape(job.model),
        "job": {key: getattr(job, key) for key in training},
        "cluster": {"device": device, "nodes": cluster.nodes, "per_node": cluster.gpus_per_node, **given},
        "space": {key: values for key in DIMENSIONS if (values := getattr(question, key, None))},
        "metric": metric,
    }
    return "\n".join(_table(title, keys) for title, keys in tables.items() if keys)


def _launch(job: Job, framework: str) -> tuple[str, dict[str, str], dict[str, str]]:
    """The command, the metric that its log has, and its environment."""
    fastest = {"goal": "maximise"}
    match framework:
        case "torchtitan":
            metric = {"name": "tps", **fastest, "memory": "memory", "memory_unit": "GiB"}
            return "torchrun {torchtitan_recipe}", metric, {"HF_ASSETS_PATH": "/path/to/tokenizer"}
        case "deepspeed":
            metric = {"name": "tokens/s", **fastest, "memory": "peak GiB", "memory_unit": "GiB"}
            return "torchrun {deepspeed_trainer}", metric, {}
        case "paddlenlp":
            return _PADDLE, {"name": "interval_samples_per_second", **fastest}, {}
    metric = {"name": "elapsed time per iteration", "goal": "minimise"}
    return (
        f"{COMMAND} {megatron.trial_flags(job.model)}",
        metric | {"memory": "max reserved", "memory_unit": "MiB"},
        {},
    )


def _shape(model: ModelShape) -> dict[str, Any]:
    return {
        each.name: getattr(model, each.name)
        for each in fields(model)
        if each.name != "name" and (each.default is MISSING or getattr(model, each.name) != each.default)
    }


def _table(title: str, keys: dict[str, Any]) -> str:
    lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in keys.items())
    return f"[{title}]\n" * bool(title) + "".join(lines)

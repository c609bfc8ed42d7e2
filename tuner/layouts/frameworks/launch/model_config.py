"""A model's shape as the `config.json` from which `transformers` and PaddleNLP build it."""

import functools
import json
from typing import Any

from ...shapes import ModelShape

MODEL_FOLDER = "ridgetune-model"
OWN_CONFIG_NOTE = f"It needs the model's own config.json in {MODEL_FOLDER}/."
_LLAMA_STYLE = ("llama", "mistral", "qwen2", "qwen3", "mixtral", "qwen2_moe", "qwen3_moe", "gpt_oss")


def family_of(model: ModelShape) -> str:
    """For a model that was given by its sizes alone, the family that has its features."""
    if model.family:
        return model.family
    if not model.gated_mlp:
        return "gpt2"
    if model.kv_lora_rank:
        return "deepseek_v3"
    if model.experts:
        return "qwen2_moe" if model.shared_expert_ffn else "qwen3_moe" if model.qk_norm else "mixtral"
    if model.qk_norm or (model.qkv_bias and not model.linear_bias):
        return "qwen3" if model.qk_norm else "qwen2"
    return "mistral" if model.window else "llama"


@functools.lru_cache(maxsize=16)
def model_config(model: ModelShape, seq: int, architecture: str = "") -> str | None:
    """None for a family whose keys are not known here, or that cannot have this shape."""
    family = family_of(model)
    if not _fits_family(model, family):
        return None
    config: dict[str, Any] = {
        "model_type": family,
        **({"architectures": [architecture]} if architecture else {}),
        "vocab_size": model.vocab,
        "tie_word_embeddings": model.tied_embeddings,
        "use_cache": False,
    }
    config |= _gpt2(model, seq) if family == "gpt2" else _rotary(model, seq) | _experts(model, family)
    return json.dumps(config, indent=2) + "\n"


def model_files(model: ModelShape, seq: int, architecture: str = "") -> dict[str, str]:
    config = model_config(model, seq, architecture)
    return {f"{MODEL_FOLDER}/config.json": config} if config else {}


def model_notes(model: ModelShape, seq: int) -> list[str]:
    return [] if model_config(model, seq) else [OWN_CONFIG_NOTE]


def _fits_family(model: ModelShape, family: str) -> bool:
    if model.norms != 2 or model.alibi or (model.extra_attention and family != "gpt_oss"):
        return False
    if model.embedding_width not in (0, model.hidden):
        return False
    if family == "gpt2":
        plain = model.kv_heads * model.head_dim == model.hidden and model.kv_heads == model.heads
        return plain and model.linear_bias and not (model.experts or model.window or model.qk_norm)
    if family not in (*_LLAMA_STYLE, "deepseek_v2", "deepseek_v3") or model.positions or model.norm != "rms":
        return False
    deepseek, qwen = family.startswith("deepseek"), family.startswith("qwen")
    return (
        model.qk_norm == family.startswith("qwen3")
        and (family == "llama" or model.linear_bias == (family == "gpt_oss"))
        and model.qkv_bias == (model.linear_bias or family.startswith("qwen2"))
        and (model.expert_layers in (0, model.layers) or qwen or (deepseek and model.expert_every == 1))
        and not (deepseek and model.shared_expert_ffn % (model.expert_ffn or 1))
    )


def _gpt2(model: ModelShape, seq: int) -> dict[str, Any]:
    return {
        "n_layer": model.layers,
        "n_embd": model.hidden,
        "n_inner": model.ffn,
        "n_head": model.heads,
        "activation_function": model.activation,
        "n_positions": max(model.positions, seq),
        **dict.fromkeys(("attn_pdrop", "embd_pdrop", "resid_pdrop"), 0.0),
    }


def _rotary(model: ModelShape, seq: int) -> dict[str, Any]:
    config: dict[str, Any] = {
        "num_hidden_layers": model.layers,
        "hidden_size": model.hidden,
        "intermediate_size": model.ffn,
        "num_attention_heads": model.heads,
        "num_key_value_heads": model.kv_heads,
        "hidden_act": model.activation,
        "rms_norm_eps": model.norm_eps,
        "rope_theta": model.rope_theta,
        "max_position_embeddings": seq,
        "sliding_window": model.window or None,
    }
    if model.linear_bias:
        config |= {"attention_bias": True, "mlp_bias": True}
    if model.window and family_of(model).startswith("qwen"):
        config |= {"use_sliding_window": True, "max_window_layers": model.layers - model.windowed_layers}
    if not model.kv_lora_rank:
        return config | {"head_dim": model.head_dim}
    return config | {
        "q_lora_rank": model.q_lora_rank or None,
        "kv_lora_rank": model.kv_lora_rank,
        "qk_nope_head_dim": model.head_dim,
        "qk_rope_head_dim": model.qk_rope_dim,
        "v_head_dim": model.v_head_dim,
    }


def _experts(model: ModelShape, family: str) -> dict[str, Any]:
    if not model.experts:
        return {"first_k_dense_replace": model.layers} if model.kv_lora_rank else {}
    config: dict[str, Any] = {"num_experts_per_tok": model.top_k}
    if family in ("mixtral", "gpt_oss"):
        return config | {"num_local_experts": model.experts, "intermediate_size": model.expert_ffn}
    config["moe_intermediate_size"] = model.expert_ffn
    if family.startswith("qwen"):
        shared = {"shared_expert_intermediate_size": model.shared_expert_ffn} if family == "qwen2_moe" else {}
        layers = {
            "decoder_sparse_step": model.expert_every,
            "mlp_only_layers": list(range(model.dense_layers)),
        }
        return config | {"num_experts": model.experts} | shared | layers
    return config | {
        "n_routed_experts": model.experts,
        "n_shared_experts": model.shared_expert_ffn // model.expert_ffn,
        "first_k_dense_replace": model.dense_layers,
        "num_nextn_predict_layers": model.mtp_layers,
        "n_group": 1,
        "topk_group": 1,
    }

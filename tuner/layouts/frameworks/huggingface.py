"""A model's shape from its Hugging Face `config.json`."""

import re
from dataclasses import fields
from typing import Any

from tuner.errors import InputError
from tuner.files.json_document import truth, whole
from tuner.messages import quote

from ..shapes import REQUIRED_SIZES, ModelShape
from .families import DECODER_SIZES, FAMILIES, SAME_AS

# Our name for each value, and the keys that hold it. The first that the file has counts.
_COUNTS = {
    "layers": "num_hidden_layers n_layer n_layers num_layers",
    "hidden": "hidden_size n_embd n_embed d_model",
    "heads": "num_attention_heads n_head n_heads num_heads",
    "vocab": "vocab_size",
    "ffn": "intermediate_size_mlp intermediate_size n_inner ffn_dim ffn_hidden_size",
    "kv_heads": "num_key_value_heads num_kv_heads n_head_kv kv_n_heads",
    "head_dim": "head_dim",
    "context": "max_position_embeddings n_positions max_seq_len seq_length",
    "embedding_width": "word_embed_proj_dim",
    "experts": "num_local_experts num_experts n_routed_experts moe_num_experts",
    "top_k": "num_experts_per_tok experts_per_token moe_topk moe_top_k moe_k",
    "expert_ffn": "moe_intermediate_size",
    "shared_experts": "n_shared_experts num_shared_experts moe_num_shared_experts num_shared_expert",
    "shared_expert_ffn": "shared_expert_intermediate_size shared_intermediate_size",
    "dense_layers": "first_k_dense_replace num_dense_layers moe_layer_start_index",
    "expert_every": "decoder_sparse_step interleave_moe_layer_step moe_layer_interval moe_layer_freq",
    "kv_lora_rank": "kv_lora_rank",
    "q_lora_rank": "q_lora_rank",
    "nope_dim": "qk_nope_head_dim",
    "qk_rope_dim": "qk_rope_head_dim",
    "v_head_dim": "v_head_dim",
    "index_heads": "index_n_heads",
    "index_dim": "index_head_dim",
    "window": "attention_chunk_size sliding_window window_size",
    "full_every": "sliding_window_pattern global_attn_every_n_layers",
    "full_layers": "max_window_layers",
    "mtp_layers": "num_nextn_predict_layers num_mtp_modules",
}
_SWITCHES = {
    "tied_embeddings": "tie_word_embeddings",
    "qkv_bias": "qkv_bias use_qkv_bias attention_bias",
    "linear_bias": "mlp_bias use_bias bias enable_bias",
    "qk_norm": "use_qk_norm qk_layernorm",
    "use_window": "use_sliding_window",
    "multi_query": "multi_query",
    "new_decoder": "new_decoder_architecture",
    "alibi": "alibi",
}
_NUMBERS = {
    "norm_eps": "rms_norm_eps layer_norm_eps layer_norm_epsilon norm_eps norm_epsilon",
    "rope_theta": "rope_theta rotary_emb_base",
    "expansion_ratio": "expansion_ratio",
}
_ACTIVATION = ("hidden_activation", "hidden_act", "activation_function")
_DECODER = ("thinker_config", "text_config", "language_config", "llm_config")
_OTHER_MODALITIES = re.compile(r"(vision|visual|audio|image|img|talker|speech)\w*_(config|processor)")
_LAYER_TYPES = ("full_attention", "sliding_attention", "chunked_attention", "indexed_attention")
_NOT_MODELLED = {
    "is_encoder_decoder": "an encoder-decoder model",
    **dict.fromkeys(
        ("state_size", "mamba_d_state", "ssm_cfg", "ssm_state_size", "hybrid_override_pattern"),
        "a state-space model",
    ),
    **dict.fromkeys(
        ("linear_num_key_heads", "linear_attn_config", "attn_type_list"), "a model with linear attention"
    ),
    **dict.fromkeys(("per_layer_config", "block_configs"), "a model whose layers differ in size"),
}


def shape_from_config(config: dict[str, Any], name: str) -> tuple[ModelShape, int | None]:
    """The shape, and the longest sequence that the model takes if the file says."""
    return read_config(config, name)[:2]


def read_config(whole_config: dict[str, Any], name: str) -> tuple[ModelShape, int | None, list[str]]:
    """As `shape_from_config`, with a sentence for each part that is left out or costed as another."""
    config, left_out = _decoder(whole_config)
    family = _family(config, name, whole_config)
    usual: dict[str, Any] = FAMILIES[family] | (DECODER_SIZES.get(family, {}) if left_out else {})
    found = usual | _values(config, name)
    for field in ("layers", "hidden", "heads", "vocab", *["ffn"] * found["gated_mlp"]):
        if not found.get(field) and not (field == "ffn" and found.get("expert_ffn")):
            raise InputError(f"{name}: {quote(_key(field))} is missing")
    if found["layers"] > REQUIRED_SIZES["layers"]:
        raise InputError(f"{name}: there are more than {REQUIRED_SIZES['layers']:,} layers")
    notes = [found["note"]] if "note" in found else []
    if left_out:
        notes.append(f"Only the text decoder is planned. Left out: {', '.join(left_out)}.")
    found["ffn"] = (
        found.get("ffn")
        or found.get("expert_ffn")
        or round(found.get("expansion_ratio", 4) * found["hidden"])
    )
    if found.get("embedding_width") == found["hidden"]:
        del found["embedding_width"]
    if "learned_positions" in found:
        found["positions"] = found["context"] + found["learned_positions"]
    _attention(found, config, usual)
    _windows(found, config)
    notes += _experts(found, config, name)
    known = {each.name for each in fields(ModelShape)}
    try:
        shape = ModelShape(family, family=family, **{key: found[key] for key in known if key in found})
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    return shape, found.get("context") or None, notes


def _decoder(config: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The text decoder's keys in one level, and the parts of a multimodal model that are not in it."""
    left_out: list[str] = []
    for key in ("", *_DECODER):
        if isinstance(inner := config.get(key) if key else config, dict):
            config = {name: config[name] for name in ["tie_word_embeddings"] if name in config} | inner
            left_out += [name for name, part in config.items() if part and _OTHER_MODALITIES.fullmatch(name)]
            left_out += [f"all that is outside {key}"] * bool(key and not left_out)
    for key in ("attn_config", "ffn_config", "rope_parameters"):
        if isinstance(inner := config.get(key), dict):
            config = inner | config
    return config, left_out


def _family(config: dict[str, Any], name: str, whole_config: dict[str, Any]) -> str:
    def names(config: dict[str, Any]) -> tuple[str, str]:
        listed = config.get("architectures")
        architecture = str(listed[0]) if isinstance(listed, list) and listed else ""
        return str(config.get("model_type") or architecture.partition("For")[0]).strip().lower(), architecture

    family, architecture = names(config)
    if not family:
        raise InputError(
            f'{name}: there is no "model_type", as in a config.json, '
            'or "model_cfg", as in a Paddle AutoTuner file'
        )
    outer, outer_architecture = names(whole_config)
    called = quote(outer or family) + f" ({quote(outer_architecture)})" * bool(outer_architecture)
    called = f"the text decoder {quote(family)} of {called}" if outer not in ("", family) else called
    for key, kind in _NOT_MODELLED.items():
        if config.get(key):
            raise InputError(f"{name}: {called} is {kind}, which is not modelled")
    # A model under a name of its own is often another's architecture.
    by_letters = {known.replace("_", ""): known for known in FAMILIES}
    borrowed = by_letters.get(architecture.partition("For")[0].lower())
    known = SAME_AS.get(family) or (family if family in FAMILIES else borrowed)
    for kind in _listed(config, "layer_types"):
        if kind not in _LAYER_TYPES and not (known and "index_n_heads" in config):
            raise InputError(f"{name}: {called} has layers of {quote(kind)}, which are not modelled")
    if not known:
        raise InputError(
            f"{name}: {called} is not modelled. The architectures that are: {', '.join(sorted(FAMILIES))}"
        )
    return known


def _key(field: str) -> str:
    return "intermediate_size" if field == "ffn" else _COUNTS[field].split()[0]


def _listed(config: dict[str, Any], key: str) -> list[Any]:
    return value if isinstance(value := config.get(key), list) else []


def _values(config: dict[str, Any], name: str) -> dict[str, Any]:
    """A count that is null is 0: the family's own does not stand in for it."""
    found: dict[str, Any] = {}
    for field, spellings in (_COUNTS | _SWITCHES | _NUMBERS).items():
        present = [key for key in spellings.split() if key in config]
        key = next((key for key in present if config[key] is not None), None)
        if key is None:
            found |= {field: 0} if present and field in _COUNTS and field != "context" else {}
            continue
        value, place = config[key], f"{name}, {key}"
        if field in _SWITCHES:
            found[field] = truth(value, place)
        elif field in _NUMBERS:
            if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < 1e12:
                raise InputError(f"{place}: expected a number above 0, not {quote(value, 60)}")
            found[field] = value
        elif field == "full_every" and isinstance(value, str) and value.isalpha():
            found[field] = len(value)
        elif not (field == "expert_every" and isinstance(value, list)):
            # Some give a size for each layer.
            same = isinstance(value, list) and value and value.count(value[0]) == len(value)
            found[field] = whole(value[0] if same else value, place, int(field in REQUIRED_SIZES), 2**31)
    if activation := next((config[key] for key in _ACTIVATION if isinstance(config.get(key), str)), None):
        found["activation"] = activation
    return found


def _attention(found: dict[str, Any], config: dict[str, Any], usual: dict[str, Any]) -> None:
    if found.get("new_decoder"):
        found["norms"] = 2
    elif "multi_query" in usual:
        found["kv_heads"] = int(found["multi_query"])
    if not found.get("kv_lora_rank"):
        found |= {"q_lora_rank": 0, "qk_rope_dim": 0}
    else:
        found |= {"head_dim": found.get("nope_dim", 0), "kv_heads": 0}
    if found.get("attention_gate"):
        found["extra_attention"] = found["hidden"] * found["heads"] * found["head_dim"]
    if heads := found.get("index_heads"):
        # Sparse attention's indexer, which some layers borrow from the one before.
        width, kinds = found.get("index_dim", 0), _listed(config, "indexer_types") or ["full"]
        indexer = found.get("q_lora_rank", 0) * heads * width + found["hidden"] * (width + heads)
        found["extra_attention"] = indexer * kinds.count("full") // len(kinds)


def _windows(found: dict[str, Any], config: dict[str, Any]) -> None:
    layers = found["layers"]
    if kinds := _listed(config, "layer_types")[:layers]:
        windowed = kinds.count("sliding_attention") + kinds.count("chunked_attention")
    elif every := found.get("full_every"):
        windowed = layers - layers // every
    else:
        windowed = found.get("use_window", True) * max(layers - found.get("full_layers", 0), 0)
    on = bool(windowed and found.get("window"))
    found |= {"window": on * found.get("window", 0), "windowed_layers": on * windowed}


def _experts(found: dict[str, Any], config: dict[str, Any], name: str) -> list[str]:
    layers, first, every = found["layers"], found.get("dense_layers", 0), found.get("expert_every") or 1
    if kinds := _listed(config, "mlp_layer_types") or _listed(config, "moe_layer_freq"):
        sparse = [kind not in ("dense", 0) for kind in kinds[:layers]]
    elif numbers := _listed(config, "moe_layers"):
        sparse = [layer in numbers[:layers] for layer in range(layers)]
    else:
        # DeepSeek counts its interval from the first layer, and the others up to the last.
        shift, dense = "moe_layer_freq" not in config, _listed(config, "mlp_only_layers")[:layers]
        sparse = [at >= first and (at + shift) % every == 0 and at not in dense for at in range(layers)]
    if found.get("experts", 0) < 2 or not any(sparse):
        for field in ("experts", "top_k", "expert_ffn", "shared_expert_ffn", "dense_layers", "expert_every"):
            found.pop(field, None)
        return []
    if not found.get("top_k"):
        raise InputError(f"{name}: {quote(_key('top_k'))} is missing")
    if not found.get("expert_ffn"):
        own = config.get("intermediate_size") if "intermediate_size_mlp" in config else None
        found["expert_ffn"] = whole(own, f"{name}, intermediate_size") if own else found["ffn"]
    found["shared_expert_ffn"] = (
        found.get("shared_expert_ffn") or found.get("shared_experts", 0) * found["expert_ffn"]
    )
    first = sparse.index(True)
    for step in (1, every):
        if sparse == [at >= first and (at + 1) % step == 0 for at in range(layers)]:
            found |= {"dense_layers": first * (first >= step), "expert_every": step}
            return []
    found |= {"dense_layers": layers - sum(sparse), "expert_every": 1}
    return ["The layers without experts are taken to come first."]

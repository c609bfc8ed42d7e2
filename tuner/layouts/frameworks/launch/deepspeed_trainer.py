"""Trains a `transformers` model on random tokens under DeepSpeed. Put your data in `batches`."""

import argparse
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def batches(engine: Any, vocab: int, seq: int) -> Iterator[Any]:
    import torch

    # The ranks of one tensor-parallel group must see the same tokens.
    generator = torch.Generator().manual_seed(torch.distributed.get_rank(engine.data_parallel_group))
    while True:
        yield torch.randint(vocab, (engine.train_micro_batch_size_per_gpu(), seq), generator=generator)


def build(arguments: argparse.Namespace, config: dict[str, Any]) -> Any:
    import deepspeed
    import torch
    import transformers

    shape = transformers.AutoConfig.from_pretrained(arguments.model)
    dtype = torch.bfloat16 if "bf16" in config else torch.float16 if "fp16" in config else torch.float32
    # This imports the model's code, which cannot be done once zero.Init has replaced PyTorch's functions.
    transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(shape)]
    torch.manual_seed(0)
    sharded = config["zero_optimization"]["stage"] == 3
    with deepspeed.zero.Init(config_dict_or_path=config, enabled=sharded):
        model = transformers.AutoModelForCausalLM.from_config(
            shape, dtype=dtype, attn_implementation=arguments.attention
        )
    # The model's own initialisation found its weights already sharded, and so left them unset.
    for name, weight in model.named_parameters() if sharded else ():
        with deepspeed.zero.GatheredParameters(weight, modifier_rank=0):
            if weight.ndim > 1 or "sinks" in name:
                weight.data.normal_(std=0.02)
    if arguments.recompute:
        model.gradient_checkpointing_enable()
    if arguments.lora_rank:
        import peft

        model = peft.get_peft_model(
            model, peft.LoraConfig(r=arguments.lora_rank, target_modules="all-linear")
        )
    return model.train()


def main() -> None:
    import deepspeed
    import torch

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", type=Path, required=True, help="DeepSpeed's config")
    parser.add_argument("--model", required=True, help="the folder of the model's config.json")
    parser.add_argument("--seq", type=int, required=True)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--attention", default="sdpa")
    parser.add_argument("--recompute", action="store_true")
    parser.add_argument("--lora-rank", type=int, default=0)
    parser.add_argument("--lr", type=float, default=1e-4)
    arguments = parser.parse_args()

    config = json.loads(arguments.config.read_text())
    adam = {"lr": arguments.lr, "torch_adam": True, "fused": True}
    config.setdefault("optimizer", {"type": "AdamW", "params": adam})
    deepspeed.init_distributed()
    model = build(arguments, config)
    vocab = model.get_input_embeddings().num_embeddings
    engine, *_ = deepspeed.initialize(model=model, config=config)

    data = batches(engine, vocab, arguments.seq)
    replicas = torch.distributed.get_world_size(engine.data_parallel_group)
    sequences = replicas * engine.train_micro_batch_size_per_gpu() * engine.gradient_accumulation_steps()
    for step in range(1, arguments.steps + 1):
        began = time.perf_counter()
        for _ in range(engine.gradient_accumulation_steps()):
            tokens = next(data).to(engine.device)
            loss = engine(input_ids=tokens, labels=tokens).loss
            engine.backward(loss)
            engine.step()
        value = loss.item()  # This waits for the device.
        rate = sequences * arguments.seq / (time.perf_counter() - began)
        if torch.distributed.get_rank() == 0:
            peak = torch.cuda.max_memory_reserved() / 2**30 if torch.cuda.is_available() else 0
            print(
                f"step {step} | sequences: {sequences} | loss: {value:.3f} | tokens/s: {rate:.1f} | "
                f"peak GiB: {peak:.2f}",
                flush=True,
            )
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()

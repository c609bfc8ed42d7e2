"""What torch and Triton measure by themselves. `python -m ...peers NAME JSON_ARGUMENTS` prints the answer."""

import json
import os
import sys
import tempfile
import time
from contextlib import redirect_stdout
from functools import partial
from importlib.util import find_spec
from statistics import median

import torch
import triton
from triton import testing

import ridgetune
from tuner.examples.matmul_triton import matmul

from .problems import chain, doubling

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CHAIN_LENGTH, DOUBLING_LENGTH = 128, 262_144
"""As in the problem files."""
GEMM_SIZE = 8192
COPIED_BYTES = 1024**3
_OPTIONS = ("num_warps", "num_stages")


def short_kernels(targets: list[float]) -> dict:
    """For each target in µs, how many turns make the Triton kernel take that long, and what it then takes."""
    x = torch.rand(CHAIN_LENGTH, device=DEVICE)
    y = torch.empty_like(x)

    def microseconds(turns: int) -> float:
        return _microseconds(partial(chain.run, {"turns": turns}, y, x))

    longest = microseconds(20_000)  # First, so that the card's clocks have risen for the other.
    shortest = microseconds(1)
    chosen = [0]
    for target in targets:
        chosen.append(max(round(20_000 * (target - shortest) / (longest - shortest)), chosen[-1] + 1))
    found: dict = {"triton": [(turns, microseconds(turns)) for turns in chosen[1:]]}

    source = torch.rand(DOUBLING_LENGTH, device=DEVICE)
    tensors = torch.empty_like(source), source
    found["torch"] = _microseconds(partial(doubling.run, {"way": "plain"}, *tensors))
    if find_spec("cupy"):
        import cupy

        arrays = list(map(cupy.from_dlpack, tensors))

        def on_torchs_stream() -> None:
            with cupy.cuda.ExternalStream(torch.cuda.current_stream().cuda_stream):
                doubling.run({"way": "plain"}, *arrays)

        found["cupy"] = _microseconds(on_torchs_stream)
    return found


def library_rates() -> dict[str, float]:
    """GFLOP/s and GB/s, by the names of our roofs. float32 products do not use TF32 unless asked to."""
    found = {}
    for name, dtype in ("tensor_float16", torch.float16), ("float32", torch.float32):
        a, b, c = torch.randn(3, GEMM_SIZE, GEMM_SIZE, dtype=dtype, device=DEVICE)
        found[name] = 2 * GEMM_SIZE**3 / _microseconds(partial(torch.mm, a, b, out=c)) / 1e3
    target, source = torch.rand(2, COPIED_BYTES // 4, device=DEVICE)
    return found | {"dram": 2 * COPIED_BYTES / _microseconds(partial(target.copy_, source)) / 1e3}


def tuned_matmul(tuner: str, configs: list[dict], n: int) -> dict:
    """From the first launch to its result, with nothing compiled before."""
    listed = [
        triton.Config(
            {name: each[name] for name in each if name not in _OPTIONS},
            **{name: each[name] for name in _OPTIONS},
        )
        for each in configs
    ]
    decorator = triton.autotune if tuner == "triton" else partial(ridgetune.autotune, progress=False)
    kernel = decorator(configs=listed, key=["m", "n", "K"])(matmul.tiles)
    c, a, b = _matrices(n)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TRITON_CACHE_DIR"] = cache
        started = time.perf_counter()
        kernel[lambda meta: (triton.cdiv(n, meta["BLOCK_M"]) * triton.cdiv(n, meta["BLOCK_N"]),)](
            c, a, b, n, n, n
        )
        c[0, 0].item()
        seconds = time.perf_counter() - started
    best = kernel.best_config.all_kwargs()
    is_right = torch.allclose(c.float(), a.float() @ b.float(), rtol=2e-3)
    return {"seconds": seconds, "config": {name: best[name] for name in configs[0]}, "is_right": is_right}


def matmul_microseconds(configs: list[dict], n: int) -> list[float]:
    """In turns, because the card's clocks sink as it warms."""
    matrices = _matrices(n)
    rounds = [[_microseconds(partial(matmul.matmul, each, *matrices)) for each in configs] for _ in range(3)]
    return [median(times) for times in zip(*rounds, strict=True)]


def _matrices(n: int) -> list:
    return [torch.rand(n, n, dtype=torch.float16, device=DEVICE) for _ in range(3)]


def _microseconds(call) -> float:
    return testing.do_bench_cudagraph(call, return_mode="median") * 1e3


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        answer = globals()[sys.argv[1]](*json.loads(sys.argv[2]))
    print(json.dumps(answer))

"""The search on a space like Helion's: 30 parameters, of which 12 matter only under a switch.

The kernel is a matmul whose time comes from a formula, with effects drawn anew for each of several variants.
The space is too large to list, so a score is against the best that many long local searches find.
"""

import argparse
from collections.abc import Callable
from math import ceil, exp, log2

import numpy as np
import optuna
import scipy.linalg  # noqa: F401  (its BLAS must be loaded to be limited)
from search_kernels import GPUS, Gpu
from threadpoolctl import threadpool_limits

from tuner.expressions import Expression
from tuner.search import Observation, SearchState, get_strategy
from tuner.space import Config, Space

MARKS = (20, 50, 100, 200)
IN_FLIGHT = 8
NOISE = 0.01
SIZE = 4096
_LOOP = {"unroll": [0, 1, 2, 3, 4], "stages": [0, 1, 2, 3, 4], "buffer": [0, 1], "flatten": [0, 1]}
PARAMETERS = {
    **{f"block_{axis}": [16, 32, 64, 128, 256] for axis in "mnk"},
    "warps": [1, 2, 4, 8, 16],
    "stages": range(1, 9),
    "order": ["mn", "nm"],
    "l2_grouping": [1, 2, 4, 8, 16, 32, 64],
    **{f"indexing_{array}": ["pointer", "block_ptr", "descriptor"] for array in "abc"},
    **{f"inner_{name}": values for name, values in _LOOP.items()},
    "pid": ["flat", "xyz", "blocked", "interleaved"],
    "specialise": [0, 1],
    "split_k": [1, 2, 4, 8],
    "bias_eviction": ["", "first", "last"],
}
_PERSISTENT = "pid == 'blocked' or pid == 'interleaved'"
CONDITIONAL = {
    **{f"outer_{name}": (values, _PERSISTENT) for name, values in _LOOP.items()},
    "programs": ([1, 2, 4, 8], _PERSISTENT),
    "registers": ([255, 128, 64, 32], _PERSISTENT),
    **{f"eviction_{array}": (["", "first", "last"], f"indexing_{array} == 'pointer'") for array in "ab"},
    "subtile": ([1, 2, 4], "indexing_c == 'descriptor'"),
    "producers": ([1, 2, 4], "specialise == 1"),
    "reduction": (["atomic", "second_pass"], "split_k > 1"),
    "reduction_block": ([32, 64, 128, 256], "split_k > 1"),
}
VALUES = PARAMETERS | {name: values for name, (values, _) in CONDITIONAL.items()}
SPACE = Space(VALUES, conditions={name: Expression(when) for name, (_, when) in CONDITIONAL.items()})

Kernel = Callable[[Config], float | None]


def matmul(gpu: Gpu, variant: int) -> Kernel:
    rng = np.random.default_rng(variant)
    # Most of the small choices hardly matter, and a few do.
    effects = {
        name: dict(zip(values, rng.normal(0, 0.01 * rng.lognormal(0, 1), len(values)), strict=True))
        for name, values in list(VALUES.items())[5:]
    }

    def time_ms(given: Config) -> float | None:
        c = SPACE.config(tuple(SPACE.canonical(np.array([_point(given)]))[0].tolist()))
        m, n, k, persistent = c["block_m"], c["block_n"], c["block_k"], c["pid"] in ("blocked", "interleaved")
        threads, stages = gpu.warp * c["warps"], c["inner_stages"] or c["stages"]
        registers = 32 + m * n // threads + 8 * c["inner_unroll"]
        blocks = SIZE**2 / (m * n) * c["split_k"]
        slowdown = gpu.slowdown(threads, registers, (m + n) * k * (stages + c["inner_buffer"]), blocks)
        if not slowdown:
            return None
        copied = sum(c[f"indexing_{array}"] == "descriptor" for array in "ab")
        traffic = gpu.flops_per_byte * (1 / m + 1 / n) * (1 + 0.05 * abs(log2(c["l2_grouping"]) - 3))
        loop = 1 + (8 - 2 * copied) / k / (1 + c["inner_unroll"] / 2) + traffic * (1 + 2 / stages)
        if c["specialise"]:
            loop *= 0.88 + 0.04 * abs(log2(c["producers"]) - 1) if copied == 2 else 1.2
        if persistent:
            spills = max(min(registers, 255) - c["registers"], 0) / 60
            loop *= 1.03 - 0.1 * c["outer_flatten"] + 0.02 * abs(log2(c["programs"]) - 1) + spills
        epilogue = 0.06 / c["subtile"] + 0.03 * ceil(log2(c["split_k"])) * (1 + (c["reduction"] == "atomic"))
        return slowdown * (loop + epilogue) * exp(sum(each[c[name]] for name, each in effects.items()))

    return time_ms


def _point(config: Config) -> list[int]:
    return [values.index(config[name]) for name, values in zip(SPACE.names, SPACE.values, strict=True)]


def best_known(kernel: Kernel) -> float:
    """By iterated local search, with tens of thousands of evaluations."""
    rng, best, lowest = np.random.default_rng(0), [0] * len(VALUES), np.inf
    for _ in range(60):
        point = np.where(rng.random(len(best)) < 0.3, rng.integers([*map(len, SPACE.values)]), best).tolist()
        for axis in [*rng.permutation(len(best))] * 3:
            moves = [[*point[:axis], to, *point[axis + 1 :]] for to in range(len(SPACE.values[axis]))]
            cost, point = min((kernel(SPACE.config(tuple(each))) or np.inf, each) for each in moves)
        lowest, best = min((lowest, best), (cost, point))
    return lowest


def ours(space: Space, strategy: str) -> Callable[[Kernel, int], list[Config]]:
    def run(kernel: Kernel, seed: int) -> list[Config]:
        history: list[Observation] = []
        while len(history) < MARKS[-1]:
            proposals = get_strategy(strategy).propose(SearchState(space, (*history,), seed=seed), IN_FLIGHT)
            history += [Observation(each.point, kernel(space.config(each.point))) for each in proposals]
        return [space.config(seen.point) for seen in history]

    return run


def tpe(kernel: Kernel, seed: int) -> list[Config]:
    """One at a time. As Optuna takes conditions, it is asked only for the parameters that matter."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study, configs = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed)), []
    for _ in range(MARKS[-1]):
        trial, point = study.ask(), np.zeros((1, len(VALUES)), int)
        for axis, (name, values) in enumerate(zip(SPACE.names, SPACE.values, strict=True)):
            point[0, axis] = 1
            if SPACE.canonical(point)[0, axis] == 0:
                point[0, axis] = 0
            elif isinstance(values[0], str):
                point[0, axis] = trial.suggest_categorical(name, range(len(values)))
            else:
                point[0, axis] = trial.suggest_int(name, 0, len(values) - 1)
        configs.append(SPACE.config(tuple(point[0].tolist())))
        study.tell(trial, kernel(configs[-1]) or np.inf)
    return configs


def _noisy(kernel: Kernel, seed: int) -> Kernel:
    rng = np.random.default_rng(seed)
    return lambda config: (time_ms := kernel(config)) and time_ms * rng.lognormal(0, NOISE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--variants", type=int, default=3, help="for each of two GPUs")
    parser.add_argument("--seeds", type=int, default=2)
    options = parser.parse_args()
    kernels = [matmul(gpu, variant) for gpu in GPUS.values() for variant in range(options.variants)]
    bests = [best_known(kernel) for kernel in kernels]
    methods = {
        "Random": ours(SPACE, "random"),
        "Optuna TPE": tpe,
        "Ridgetune, not told the conditions": ours(Space(VALUES), "gp"),
        "Ridgetune": ours(SPACE, "gp"),
    }
    print(f"| Method | {' | '.join(f'@{mark}' for mark in MARKS)} |\n{'| --- ' * (len(MARKS) + 1)}|")
    for label, method in methods.items():
        curves = [
            best / np.minimum.accumulate([kernel(each) or np.inf for each in method(_noisy(kernel, s), s)])
            for kernel, best in zip(kernels, bests, strict=True)
            for s in range(options.seeds)
        ]
        print(
            f"| {label} | {' | '.join(f'{np.mean(curves, 0)[mark - 1]:.3f}' for mark in MARKS)} |", flush=True
        )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()

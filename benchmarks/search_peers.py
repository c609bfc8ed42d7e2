"""Kernel Tuner and Optuna on a recording. Each gives the distinct points that it evaluated, in order."""

import json
import random
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import kernel_tuner
import numpy as np
import optuna
from constraint import FunctionConstraint

from tuner.formats.recording import Recording
from tuner.space import Point

STRATEGIES = tuple(kernel_tuner.interface.strategy_map)


def kernel_tuner_runs(recording: Recording, budget: int, seeds: int, strategy: str) -> Iterator[list[Point]]:
    """Its own simulation mode, on the recording written as one of its cache files."""
    space = recording.space
    parameters = {name: list(values) for name, values in zip(space.names, space.values, strict=True)}
    legal, cache = set(), {}
    for point, result in recording.results.items():
        config = space.config(point)
        legal.add(tuple(config.values()))
        cache[",".join(map(str, config.values()))] = {
            **config,
            "time": result.time_ms or "RuntimeFailedConfig",
        }
    header = {"device_name": "recorded", "kernel_name": "kernel", "tune_params_keys": space.names}
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = Path(folder, "cache.json")
        path.write_text(json.dumps({**header, "cache": cache}, indent=""))
        for seed in range(seeds):
            random.seed(seed)
            np.random.seed(seed)
            results, _ = kernel_tuner.tune_kernel(
                "kernel",
                "",
                1,
                [],
                parameters,
                restrictions=[FunctionConstraint(lambda *values: values in legal)],
                lang="C",
                cache=path,
                simulation_mode=True,
                strategy=strategy,
                strategy_options={} if strategy == "brute_force" else {"max_fevals": budget},
                quiet=True,
            )
            points = dict.fromkeys(map(space.point, results))
            yield [point for point in points if point in recording.results]


def optuna_runs(recording: Recording, budget: int, seeds: int, sampler: str) -> Iterator[list[Point]]:
    """A sampler with its defaults. A suggestion that is illegal or a repeat costs it nothing: it is moved to
    the nearest untried legal point. It is told the logarithm of the time, which suits a Gaussian process. A
    failure counts as infinitely slow, so that it is learned from."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    space, legal = recording.space, np.array(list(recording.results))
    sizes = np.array([len(values) for values in space.values])
    scaled = legal / sizes
    for seed in range(seeds):
        study = optuna.create_study(sampler=getattr(optuna.samplers, sampler)(seed=seed))
        tried: list[int] = []
        for _ in range(min(budget, len(legal))):
            trial = study.ask()
            wish = [
                trial.suggest_categorical(name, range(len(values)))
                if any(isinstance(value, str) for value in values)
                else trial.suggest_int(name, 0, len(values) - 1)
                for name, values in zip(space.names, space.values, strict=True)
            ]
            distance = np.abs(scaled - wish / sizes) @ np.ones(len(sizes))
            distance[tried] = np.inf
            tried.append(int(distance.argmin()))
            study.tell(trial, np.log(recording.results[tuple(legal[tried[-1]].tolist())].time_ms or np.inf))
        yield list(map(tuple, legal[tried].tolist()))

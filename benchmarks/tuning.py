"""Wall time to come within 5% of the best known configuration, against Kernel Tuner, on four kernels.

Both use the same source, compiler options, cores and number of launches, check every output, and start with
nothing cached. A clock starts when the work is handed over: to a running `ridgetune serve`, or to
`tune_kernel`. Neither tuner's own timings are trusted. A referee times every configuration that was ever a
run's best, in interleaved rounds, and a run has arrived once its best is within 5% of the best of them all.

Where its samples are noisy, Ridgetune also times its leaders again, and that counts on its clock.

A run that has not arrived within its kernel's time limit counts as arriving at the limit.
"""

import argparse
import json
import math
import multiprocessing
import os
import random
import sqlite3
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir, closing, suppress
from pathlib import Path
from statistics import geometric_mean, median
from typing import NamedTuple

import numpy as np
from tuning_kernels import ROOT, Kernel, kernels

sys.path.insert(0, str(ROOT))
from tests.e2e.processes import Site

WITHIN = 1.05
OURS = "Ridgetune"
STRATEGIES = ("adaptive_tabu_greywolf", "dual_annealing", "bayes_opt")

POLL_SECONDS = 0.05
_LEADER = "select t.config, s.leader_value from studies_study s join studies_trial t on t.id = s.leader_id"


class Run(NamedTuple):
    leaders: list[tuple[float, tuple, float]]
    """When each became the best so far, its parameters' values, and its milliseconds."""
    configurations: int


def run_ours(kernel: Kernel, seed: int, limit: float) -> Run:
    """It watches the leader, since the stored times of earlier trials may be corrected later."""
    with tempfile.TemporaryDirectory() as folder, closing(Site(folder, {"POCL_CACHE_DIR": folder})) as site:
        site.serve("--no-probes")
        site.wait_for_agents(1)
        sources = {name: content.decode() for name, content in kernel.files.files.items()}
        began, leaders = time.monotonic(), []
        site.submit(kernel.files.text, sources, seed=seed, time_limit=limit)
        with closing(sqlite3.connect(site.data / "ridgetune.sqlite3", timeout=30)) as database:
            while time.monotonic() < began + limit:
                for config, value in database.execute(_LEADER).fetchall():
                    key = tuple(json.loads(config).values())
                    if not leaders or leaders[-1][1] != key:
                        leaders.append((time.monotonic() - began, key, value))
                time.sleep(POLL_SECONDS)
        if not leaders:
            sys.exit(f"{kernel.name}: nothing was measured: {site.sql('select message from studies_study')}")
        return Run(leaders, site.sql("select count(*) from studies_trial where value is not null")[0][0])


class TimeIsUp(BaseException):
    pass


def run_peer(folder: Path, name: str, strategy: str, seed: int, limit: float) -> Run:
    """In a process of its own, so that PoCL starts with nothing cached."""
    import kernel_tuner

    kernel, results = kernels(folder)[name], []

    def watch(result: dict) -> float:
        if (seconds := time.monotonic() - began) > limit:
            raise TimeIsUp
        results.append((seconds, tuple(result[each] for each in kernel.problem.space.names), result["time"]))
        return seconds

    random.seed(seed)
    np.random.seed(seed)
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch), warnings.catch_warnings(action="ignore"):
        os.environ |= {"POCL_CACHE_DIR": scratch, "PYOPENCL_NO_CACHE": "1"}
        arguments = kernel.for_kernel_tuner(Path(scratch))
        began = time.monotonic()
        with suppress(TimeIsUp):
            kernel_tuner.tune_kernel(
                **arguments,
                strategy=strategy,
                strategy_options={"max_fevals": kernel.problem.space.count()},
                metrics={"seconds": watch},
                quiet=True,
            )
    so_far = np.minimum.accumulate([math.inf, *(each[2] for each in results)])
    leaders = [each for each, before in zip(results, so_far, strict=False) if each[2] < before]
    return Run(leaders, len({key for _, key, _ in results}))


def referee(kernel: Kernel, runs: list[Run]) -> set[tuple]:
    """The configurations that are within 5% of the best."""
    arguments, names = kernel.arguments(), kernel.problem.space.names
    # What its own tuner found twice as slow as its best needs no second opinion.
    keys = {key for run in runs for _, key, ms in run.leaders if ms < 2 * run.leaders[-1][2]}
    timers = {key: kernel.timer(dict(zip(names, key, strict=True)), arguments) for key in keys}
    times: dict[tuple, float] = {}
    for rounds, kept in (5, 1.4), (60, WITHIN):
        samples: dict[tuple, list[float]] = {key: [] for key in keys}
        for _ in range(rounds):
            for key in random.sample(sorted(keys), len(keys)):
                samples[key].append(min(timers[key]() for _ in range(2)))
        times = {key: median(each) for key, each in samples.items()}
        keys = {key for key in keys if times[key] <= kept * min(times.values())}
    say(f"{kernel.name}: the best takes {min(times.values()):.3f} ms, and {len(keys)} found are within 5%")
    return keys


def race(kernel: Kernel, options: argparse.Namespace) -> dict[str, list[float]]:
    """For each tuner, the seconds that each seed took."""
    limit = options.limit or kernel.seconds
    runs: dict[str, list[Run]] = {name: [] for name in (OURS, *options.strategies)}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as apart:
        for seed in range(options.seeds):
            runs[OURS].append(run_ours(kernel, seed, limit))
            for strategy in options.strategies:
                job = apart.submit(run_peer, options.folder, kernel.name, strategy, seed, limit)
                runs[strategy].append(job.result())
    good = referee(kernel, [run for each in runs.values() for run in each])
    arrivals = {}
    for name, each in runs.items():
        arrivals[name] = [min([limit, *(at for at, key, _ in run.leaders if key in good)]) for run in each]
        say(
            f"  {name:<24}{geometric_mean(arrivals[name]):5.1f} s, of "
            + " ".join(f"{one:.1f}" if one < limit else "-" for one in arrivals[name])
            + f"; {sum(run.leaders[-1][1] in good for run in each if run.leaders)} end within 5%"
            + f"; {sum(run.configurations for run in each) / len(each):.0f} configurations a run"
        )
    return arrivals


def say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=ROOT.parent / "shared" / "data" / "kernels")
    parser.add_argument("--kernels", nargs="+", choices=["matmul", "xgemm", "tiled", "reduction"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--limit", type=float, help="seconds that a run may take, in place of each kernel's")
    parser.add_argument("--strategies", nargs="+", default=STRATEGIES, help="Kernel Tuner's")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    known = kernels(options.folder)
    races = [race(known[name], options) for name in options.kernels or known]

    logs = {name: np.log([each[name] for each in races]) for name in races[0]}
    ours = logs.pop(OURS)
    strategy = min(logs, key=lambda name: logs[name].mean())
    rng = np.random.default_rng(0)
    drawn = [
        rng.choice(each, (2_000, options.seeds), axis=1).mean(axis=(0, 2)) for each in (logs[strategy], ours)
    ]
    result = {
        "strategy": strategy,
        "each": np.exp((logs[strategy] - ours).mean(axis=1)).round(2).tolist(),
        "interval": np.exp(np.quantile(drawn[0] - drawn[1], [0.05, 0.95])).round(2).tolist(),
        "ours": math.exp(ours.mean()),
        "peer": math.exp(logs[strategy].mean()),
        "ratio": math.exp((logs[strategy] - ours).mean()),
    }
    text = "{ratio:.2f} times as fast as {strategy} (90% interval: {interval}); on each kernel: {each}"
    print(json.dumps(result) if options.json else text.format(**result))


if __name__ == "__main__":
    main()

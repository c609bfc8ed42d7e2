"""Measurements to a near-best configuration, for Ridgetune, Kernel Tuner and Optuna, on recorded kernels.

A score is the optimum's time over the best time found after N distinct evaluations, failures included.
"""

import argparse
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from functools import cache
from pathlib import Path

import numpy as np
import scipy.linalg  # noqa: F401  (its BLAS must be loaded to be limited)
import search_priors
from search_cost import proposal_costs
from search_kernels import simulated_recordings
from threadpoolctl import threadpool_limits

from tuner.errors import InputError
from tuner.formats.recording import Recording, read_recording
from tuner.replay import replay
from tuner.search import DEFAULT_STRATEGY, Observation, SearchState, explain
from tuner.search.stopping import FEWEST_TRIALS_TO_STOP, settled
from tuner.space import Point

PARTS = ("cold", "left-out", "peers", "warm", "stop", "cost")
SUITE = ("convolution__", "gemm__", "dedispersion__MI250X", "dedispersion__W")
MARKS = (20, 50, 100, 200)
HISTORY = 200
WARM_BUDGET = 100
STOP_GAIN = 0.01

Runs = Callable[[str], Iterable[list[Point]]]


def kernel_of(name: str) -> str:
    return name.split("__")[0]


class Benchmark:
    def __init__(
        self, recordings: dict[str, Recording], judged: list[str], options: argparse.Namespace
    ) -> None:
        self.recordings, self.judged, self.options = recordings, judged, options
        self.seeds = range(options.seeds)
        self.cold = cache(lambda name, seed: self.search(name, seed, options.budget))
        self.priors_without = cache(
            lambda kernel: search_priors.fit({n: r for n, r in recordings.items() if kernel_of(n) != kernel})
        )
        self.best = {
            name: min(result.time_ms or np.inf for result in recording.results.values())
            for name, recording in recordings.items()
        }

    def search(
        self,
        name: str,
        seed: int,
        budget: int,
        warm: Iterable[Recording] = (),
        strategy: str = DEFAULT_STRATEGY,
    ) -> list[Point]:
        settings = {"strategy": strategy, "budget": budget, "in_flight": self.options.in_flight}
        return replay(self.recordings[name], seed=seed, warm=list(warm), **settings)

    def left_out(self, name: str) -> list[list[Point]]:
        """With priors that were fitted without this kernel, on any device."""
        recording = Recording(copy(self.recordings[name].space), self.recordings[name].results)
        settings = {"budget": self.options.budget, "in_flight": self.options.in_flight}
        with search_priors.using(self.priors_without(kernel_of(name))):
            return [replay(recording, strategy=DEFAULT_STRATEGY, seed=s, **settings) for s in self.seeds]

    def history(self, name: str, seed: int, kind: str) -> Iterable[Recording]:
        """200 measurements of the same kernel on each other device."""
        rng = np.random.default_rng(seed)
        for other, recording in self.recordings.items():
            if other == name or kernel_of(other) != kernel_of(name):
                continue
            if kind == "sampled":
                points = list(map(tuple, recording.space.sample(rng, HISTORY).tolist()))
            else:
                points = self.cold(other, (seed + 1) % len(self.seeds))
            results = [recording.results[point] for point in points]
            if kind == "shuffled":
                results = [results[index] for index in rng.permutation(len(results))]
            yield Recording(recording.space, dict(zip(points, results, strict=True)))

    def curve(self, name: str, points: list[Point], budget: int) -> np.ndarray:
        times = [self.recordings[name].results[point].time_ms or np.inf for point in points[:budget]]
        return np.pad(self.best[name] / np.minimum.accumulate(times), (0, budget - len(times)), "edge")

    def report(self, method: str, runs: Runs, most: int = MARKS[-1]) -> float:
        """Print a row of the table, and return its median evaluations to within 5%."""
        budget = min(most, self.options.budget)
        curves = {
            name: np.array([self.curve(name, run, budget) for run in runs(name)]) for name in self.judged
        }
        if self.options.each:
            for name, rows in curves.items():
                self._row(f"{method}: {name}", rows)
        return self._row(method, np.concatenate(list(curves.values())))

    def _row(self, label: str, curves: np.ndarray) -> float:
        budget = curves.shape[1]
        median = float(np.median((curves < 1 / 1.05).sum(axis=1) + 1))
        scores = [f"{curves[:, mark - 1].mean():.3f}" if mark <= budget else "" for mark in MARKS]
        self.say(
            f"| {label} | {' | '.join(scores)} | {f'over {budget}' if median > budget else f'{median:g}'} |"
        )
        return median

    def stopping(self) -> None:
        """Where each cold run would have ended, had it asked `explain` after every eight results."""
        ends = []
        for name in self.judged:
            recording = self.recordings[name]
            for seed in self.seeds:
                points = self.cold(name, seed)
                history = [Observation(point, recording.results[point].time_ms) for point in points]
                for end in range(FEWEST_TRIALS_TO_STOP, len(history) + 1, 8):
                    if not settled(history[:end], 0, STOP_GAIN):
                        continue
                    gain = explain(SearchState(recording.space, history[:end], seed=seed)).expected_gain
                    if settled(history[:end], gain, STOP_GAIN):
                        ends.append((end, self.curve(name, points, end)[-1]))
                        break
        runs = len(self.judged) * len(self.seeds)
        self.say(f"\nAt a threshold of {STOP_GAIN:.0%}, {len(ends)} of {runs} runs stopped.")
        if ends:
            trials, scores = np.array(ends).T
            self.say(
                f"They stopped after a median of {np.median(trials):g}, "
                f"at a mean score of {scores.mean():.3f}; {np.sum(scores < 1 / 1.05)} were over 5% "
                f"from the optimum, and the worst scored {scores.min():.3f}."
            )

    def say(self, line: str) -> None:
        print(line, file=sys.stderr if self.options.json else sys.stdout, flush=True)


def peers(bench: Benchmark) -> Iterator[float]:
    # Kernel Tuner takes seconds to import.
    from search_peers import STRATEGIES, kernel_tuner_runs, optuna_runs

    options, size = bench.options, (bench.options.budget, len(bench.seeds))
    for strategy in STRATEGIES if "all" in options.kernel_tuner_strategy else options.kernel_tuner_strategy:
        label = f"Kernel Tuner `{strategy}`"
        try:
            yield bench.report(
                label,
                lambda name, strategy=strategy: kernel_tuner_runs(bench.recordings[name], *size, strategy),
            )
        except Exception as error:  # Some strategies cannot search every space.
            bench.say(f"| {label} | fails: {error!r:.100} |")
    for sampler in options.optuna_sampler:
        yield bench.report(
            f"Optuna `{sampler}`",
            lambda name, sampler=sampler: optuna_runs(bench.recordings[name], *size, sampler),
        )


def run(bench: Benchmark, parts: list[str]) -> dict[str, float]:
    seeds, medians = bench.seeds, {}
    bench.say(f"{len(bench.judged)} recordings, {len(seeds)} seeds, {bench.options.in_flight} in flight\n")
    bench.say(f"| Method | {' | '.join(f'@{mark}' for mark in MARKS)} | Median to within 5% |")
    bench.say("| --- " * (len(MARKS) + 2) + "|")
    if "cold" in parts:
        bench.report("Random", lambda name: (bench.search(name, s, MARKS[-1], (), "random") for s in seeds))
        medians["ours"] = bench.report("Ridgetune", lambda name: (bench.cold(name, s) for s in seeds))
    if "left-out" in parts:
        bench.report("Ridgetune, each kernel left out", bench.left_out)
    for kind in ("searched", "sampled", "shuffled") if "warm" in parts else ():

        def warm(name: str, kind: str = kind) -> Iterable[list[Point]]:
            return (bench.search(name, s, WARM_BUDGET, bench.history(name, s, kind)) for s in seeds)

        bench.report(f"Ridgetune, {kind} history", warm, WARM_BUDGET)
    if "peers" in parts:
        medians["peer"] = min(peers(bench))
    if "stop" in parts:
        bench.stopping()
    if "cost" in parts:
        bench.say("\n| Proposal | First call, ms of CPU | Later calls |\n| --- | --- | --- |")
        for case, first, later in proposal_costs():
            bench.say(f"| {case} | {first:.0f} | {later:.0f} |")
    return medians


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(__file__).resolve().parents[2] / "shared" / "data" / "spaces"
    parser.add_argument(
        "folder", nargs="?", type=Path, default=default, help="of KERNEL__DEVICE.csv[.gz] files"
    )
    parser.add_argument("--on", choices=["suite", "others", "simulated"], default="suite")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seeds", type=int, default=15)
    parser.add_argument("--budget", type=int, choices=MARKS, default=MARKS[-1])
    parser.add_argument("--in-flight", type=int, default=8)
    parser.add_argument(
        "--kernel-tuner-strategy", nargs="*", default=["adaptive_tabu_greywolf"], help="or all"
    )
    parser.add_argument("--optuna-sampler", nargs="*", default=["TPESampler"], help="such as GPSampler")
    parser.add_argument("--each", action="store_true", help="also a row for each recording")
    parser.add_argument("--json", action="store_true", help="the median evaluations to within 5%%")
    options = parser.parse_args()
    if min(options.seeds, options.in_flight) < 1:
        parser.error("--seeds and --in-flight are at least 1")
    if options.json and not {"cold", "peers"} <= set(options.parts):
        parser.error("--json compares the parts cold and peers, so it needs both")
    if options.on == "simulated":
        judged = list(recordings := simulated_recordings())
    else:
        paths = sorted(options.folder.glob("*.csv*"))
        try:
            recordings = {p.name.split(".csv")[0]: read_recording(p.read_bytes(), p.name) for p in paths}
        except InputError as error:
            parser.error(str(error))
        judged = [name for name in recordings if name.startswith(SUITE) == (options.on == "suite")]
    if not judged:
        parser.error(f"{options.folder} has no recordings for --on {options.on}")
    with threadpool_limits(1):
        medians = run(Benchmark(recordings, judged, options), options.parts)
    if options.json:
        print(json.dumps({**medians, "ratio": medians["peer"] / medians["ours"]}))


if __name__ == "__main__":
    main()

"""Seconds to come within 5% of the optimum, on a simulated clock with one GPU and eight build cores.

Every build and measurement takes the time that was recorded for it. The peers are Kernel Tuner's serial loop,
whose own thinking is counted as free, and the search of Ridgetune 0.1.0, which is taken from git.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from clock_simulation import MOST_TRIALS, Costed
from search import SUITE
from search_peers import kernel_tuner_runs

ROOT = Path(__file__).resolve().parents[1]
RELEASE = "a265c8b30283a6bea29352465e99d0bbd2f0df95"


def simulated(code: Path, paths: list[Path], seeds: int) -> np.ndarray:
    """The seconds of each recording's runs, with the search and the pacing of the checkout `code`."""
    [pacing] = (code / "dashboard" / "studies").rglob("pacing.py")
    command = [sys.executable, Path(__file__).with_name("clock_simulation.py"), pacing, str(seeds), *paths]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(code)})
    return np.array(json.loads(output))[:, :, 0]


def released(paths: list[Path], seeds: int) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        return simulated(Path(folder), paths, seeds)


def serial(kernel: Costed, seeds: int, strategy: str) -> Iterator[float]:
    for points in kernel_tuner_runs(kernel.recording, MOST_TRIALS, seeds, strategy):
        count = next((n for n, point in enumerate(points, 1) if kernel.arrived(point)), len(points))
        yield sum(sum(kernel.seconds[point]) for point in points[:count])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=ROOT.parent / "shared" / "data" / "spaces")
    parser.add_argument("--seeds", type=int, default=15)
    parser.add_argument("--strategies", nargs="+", default=["adaptive_tabu_greywolf"], help="Kernel Tuner's")
    options = parser.parse_args()
    paths = [path for path in sorted(options.folder.glob("*.csv*")) if path.name.startswith(SUITE)]
    if not paths:
        parser.error(f"{options.folder} has none of the suite's recordings")
    seconds = {"Ridgetune": simulated(ROOT, paths, options.seeds), "0.1.0": released(paths, options.seeds)}
    for strategy in options.strategies:
        seconds[strategy] = np.array(
            [[*serial(Costed.read(path), options.seeds, strategy)] for path in paths]
        )

    logs, rng = {name: np.log(each) for name, each in seconds.items()}, np.random.default_rng(0)
    print("Geometric means, in seconds:", *logs, sep="\t")
    for row, path in enumerate(paths):
        print(f"{path.name:<28}", *(f"{np.exp(each[row].mean()):.1f}" for each in logs.values()), sep="\t")
    print(f"{'All':<28}", *(f"{np.exp(each.mean()):.1f}" for each in logs.values()), sep="\t")
    ours = logs.pop("Ridgetune")
    for name, peer in logs.items():
        drawn = np.mean([rng.choice(row, (2_000, options.seeds)) for row in peer - ours], axis=(0, 2))
        low, high = np.exp(np.quantile(drawn, [0.05, 0.95]))
        print(f"{np.exp((peer - ours).mean()):.2f} times as fast as {name} (90%: {low:.2f} to {high:.2f})")


if __name__ == "__main__":
    main()

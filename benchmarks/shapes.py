"""A sweep over 60 shapes of a C matrix product, against a separate study of each shape.

The sweep is given 60 random shapes, and never sees 20 more. Each of those gets a study of its own, with the
same budget, which may learn from the studies before it. Neither side's timings are trusted: a referee times
each study's winner, and the variant that the sweep's exported look-up picks, in turns.

A measurement is one configuration, checked and timed on one shape, whether in a search or in a final
comparison. Without --all, the cost of studying the 60 shapes is taken to be 60 times the mean of the 20.
"""

import argparse
import ctypes
import functools
import json
import random
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import fmean, geometric_mean, median

import numpy as np

sys.path.insert(0, str(ROOT := Path(__file__).resolve().parents[1]))
import ridgetune
from tests.e2e.processes import Site
from tuner.problem import load_problem, parse_problem

FILE = ROOT / "docs" / "examples" / "shapes" / "problem.toml"
PROBLEM = parse_problem(load_problem(FILE))
MOST_MULTIPLICATIONS = 3_000_000
ROUNDS = 31
TIMED = """
#include <time.h>
double timed(float *c, const float *a, const float *b, int m, int n, int k, int count) {
    __typeof__(&gemm) volatile entry = gemm;
    struct timespec from, to;
    entry(c, a, b, m, n, k);
    clock_gettime(CLOCK_MONOTONIC, &from);
    for (int i = 0; i < count; i++) entry(c, a, b, m, n, k);
    clock_gettime(CLOCK_MONOTONIC, &to);
    return 1e9 * (to.tv_sec - from.tv_sec) + (to.tv_nsec - from.tv_nsec);
}
"""
Sizes = dict[str, int]


def random_shapes(seed: int, count: int) -> list[Sizes]:
    """Each size is uniform in its logarithm: m from 1 to 256, n and k from 8 to 512."""
    rng, found = random.Random(seed), {}
    while len(found) < count:
        m, n, k = (round(2 ** rng.uniform(*bounds)) for bounds in ((0, 8), (3, 9), (3, 9)))
        if m * n * k <= MOST_MULTIPLICATIONS:
            found[m, n, k] = {"m": m, "n": n, "k": k}
    return list(found.values())


@functools.cache
def compiled(settings: tuple[tuple[str, int], ...]):
    source = (FILE.parent / PROBLEM.source).read_text() + TIMED
    with tempfile.TemporaryDirectory() as folder:
        library, macros = f"{folder}/gemm.so", [f"-D{name}={value}" for name, value in settings]
        command = ["cc", "-shared", "-fPIC", *PROBLEM.compiler_options, *macros, "-xc", "-", "-o", library]
        subprocess.run(command, input=source, text=True, check=True)
        function = ctypes.CDLL(library).timed
    function.restype = ctypes.c_double
    return function


def aligned(rows: int, columns: int) -> np.ndarray:
    """On a cache line, as an agent's arrays are."""
    room = np.random.default_rng(rows).random(rows * columns + 16, np.float32)
    return room[-room.ctypes.data % 64 // 4 :][: rows * columns].reshape(rows, columns)


def referee(sizes: Sizes, configs: list[dict]) -> list[float]:
    """Each one's time over the first one's: the median of rounds in random order."""
    m, n, k = sizes.values()
    arrays = c, a, b = aligned(m, n), aligned(m, k), aligned(k, n)
    arguments = *(ctypes.c_void_p(each.ctypes.data) for each in arrays), m, n, k
    functions = [compiled(tuple(each.items())) for each in configs]
    for function in functions:
        c[:] = np.nan
        function(*arguments, 1)
        assert np.allclose(c, a @ b, rtol=1e-3)
    count = max(1, round(1e7 / functions[0](*arguments, 10)))
    rounds = []
    for _ in range(ROUNDS):
        times = {
            at: functions[at](*arguments, count) for at in random.sample(range(len(configs)), len(configs))
        }
        rounds.append([times[at] / times[0] for at in range(len(configs))])
    return [median(each) for each in zip(*rounds, strict=True)]


def measurements_of(site: Site, study: int) -> int:
    trials = site.sql(f"select 1 from studies_trial where study_id = {study} and origin = 'measured'")
    comparisons = site.sql(f"select numbers from studies_comparison where study_id = {study}")
    return len(trials) + sum(len(json.loads(numbers)) for (numbers,) in comparisons)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--shapes", type=int, default=60)
    parser.add_argument("--left-out", type=int, default=20)
    parser.add_argument("--variants", type=int, default=8)
    parser.add_argument("--budget", type=int, default=50, help="of a study, and so of the sweep")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--all", action="store_true", help="also study each of the sweep's shapes")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    shapes = random_shapes(options.seed, options.shapes + options.left_out)
    given, left_out = shapes[: options.shapes], shapes[options.shapes :]
    shared = {"budget": options.budget, "seed": options.seed, "progress": False}

    with tempfile.TemporaryDirectory() as folder, closing(Site(folder)) as site:
        site.serve("--no-probes")
        site.wait_for_agents(1)
        server, began = ridgetune.connect(site.url, site.token), time.monotonic()
        sweep = server.sweep(FILE, shapes=given, variants=options.variants, **shared)
        summary, sweep_seconds = sweep.shapes, time.monotonic() - began
        exec(sweep.export("python"), exported := {})
        print(f"The sweep took {summary['measurements']:,} measurements.", file=sys.stderr)
        began = time.monotonic()
        studies = [server.tune(FILE, sizes=each, **shared) for each in left_out + given * options.all]
        study_seconds = (time.monotonic() - began) / len(studies)
        counts = [measurements_of(site, each.id) for each in studies]
        winners = [each.best.config for each in studies]

    ratios = [
        referee(sizes, [winner, exported["lookup"](**sizes), PROBLEM.baseline])[1:]
        for sizes, winner in zip(left_out, winners, strict=False)
    ]
    separate = sum(counts[len(left_out) :]) if options.all else round(fmean(counts) * len(given))
    result = {
        "variants": len(summary["variants"]),
        "loss": geometric_mean(ours for ours, _ in ratios) - 1,
        "worst_loss": max(ours for ours, _ in ratios) - 1,
        "baseline_loss": geometric_mean(baseline for _, baseline in ratios) - 1,
        "stated_loss": summary["held_out_loss"],
        "seconds": {"ours": sweep_seconds, "peer": study_seconds * len(given)},
        "peer_extrapolated": not options.all,
        "ours": summary["measurements"],
        "peer": separate,
        "ratio": separate / summary["measurements"],
    }
    if options.json:
        print(json.dumps(result))
        return
    print(f"Measurements: {result['ours']:,} against {separate:,}, which is {result['ratio']:.1f}x as many")
    print(f"Seconds: {sweep_seconds:.0f} against {result['seconds']['peer']:.0f}")
    print(f"On {len(left_out)} other shapes, behind their own studies' winners:")
    print(f"  {result['variants']} variants: {result['loss']:.1%}, and {result['worst_loss']:.1%} at worst")
    print(f"  the baseline: {result['baseline_loss']:.1%}")
    if stated := summary["held_out_loss"]:
        print(f"The sweep stated {stated['estimate']:.1%} ({stated['low']:.1%} to {stated['high']:.1%}).")


if __name__ == "__main__":
    main()

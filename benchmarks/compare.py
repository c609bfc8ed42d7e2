"""How often `ridgetune compare` raises a false alarm, and how often it finds a slowdown of 5%.

The two versions always have different binaries: each has its own amount of dead code before the kernel, and
a constant of its own. A kernel repeats its work 20 times, and the slower version 21 times.

Beside it stands what nvbench_compare, asv and the like do: the same sources are timed one after the other,
for as long in all, and are judged by the same margin and confidence. Their functions are aligned as ours
are, so that only the way of timing differs.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
import ridgetune
from tests.e2e.processes import Site
from tuner.statistics.comparison import CONFIDENCE, MARGIN

N = 16_384
# Each is one repetition, bound by something else: latency, the second-level cache, arithmetic.
KERNELS = {
    "chain": "for (int i = 0; i < 40000; i++) s = s * 6364136223846793005UL + (s >> 7);",
    "stream": f"for (int k = 0; k < 16; k++) {{ for (int i = 0; i < {N}; i++) y[i] = x[i] * 3 + 1; KEEP; }}",
    "matmul": "for (int i = 0; i < 64; i++) for (int k = 0; k < 64; k++) for (int j = 0; j < 64; j++)"
    " y[i * 64 + j] += x[i * 64 + k] * x[k * 64 + j];",
}
SOURCE = """
#define KEEP __asm__ volatile("" : "+r"(s) : : "memory")
// Compilers may put a dead function after the kernel, but they put this first.
__asm__(".pushsection .text; .skip {padding}; .popsection");
static volatile int repetitions = {repetitions};
static volatile unsigned long seed = {seed};
__attribute__((noinline)) void work(float *restrict y, const float *restrict x) {{
    unsigned long s = seed;
    for (int r = repetitions; r > 0; r--) {{
        for (int i = 0; i < {n}; i++) y[i] = 0;
        {body}
        KEEP;
    }}
}}
"""
PROBLEM = f"""
name = "compare"
backend = "c"
source = "base.c"
entry = "work"
compiler_options = ["-O3"]
arguments = [
    {{name = "y", type = "float32", shape = [{N}], role = "out"}},
    {{name = "x", type = "float32", shape = [{N}]}},
]
"""
TIMER = f"""
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
static float y[{N}] __attribute__((aligned(4096))), x[{N}] __attribute__((aligned(4096)));
void work(float *, const float *);
static double now(void) {{
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}}
int main(int count, char **words) {{
    for (int i = 0; i < {N}; i++) x[i] = rand() / (float)RAND_MAX;
    for (int i = 0; i < 10; i++) work(y, x);
    for (double end = now() + atof(words[1]), began; (began = now()) < end;) {{
        work(y, x);
        printf("%g\\n", now() - began);
    }}
}}
"""
# Real neighbours come and go, which is what timing one after the other cannot see.
FITFUL = """
import random, time
while True:
    end = time.monotonic() + random.uniform(0.1, 1)
    while time.monotonic() < end:
        bytes(20_000_000).count(1)
    time.sleep(random.uniform(0, 0.5))
"""


def write_versions(folder: Path, number: int, *, slower: bool) -> None:
    chance, body = random.Random(number), list(KERNELS.values())[number % len(KERNELS)]
    for name, repetitions in ("base.c", 20), ("new.c", 20 + slower):
        own = {"padding": chance.randrange(1, 4096), "seed": chance.getrandbits(60)}
        (folder / name).write_text(SOURCE.format(body=body, n=N, repetitions=repetitions, **own))
    (folder / "problem.toml").write_text(PROBLEM)


def one_after_the_other(folder: Path, seconds: float) -> str:
    """Yuen's interval for the trimmed means, which is the unpaired form of ours."""
    builds = [
        subprocess.Popen(
            ["cc", "-O3", "-falign-functions=64", f"{name}.c", "timer.o", "-o", name], cwd=folder
        )
        for name in ("base", "new")
    ]
    if [build.wait() for build in builds] != [0, 0]:
        raise RuntimeError("the peer's timer did not build")
    base, new = (
        np.log(np.array(subprocess.check_output([folder / name, str(seconds / 2)]).split(), float))
        for name in ("base", "new")
    )
    low, high = stats.ttest_ind(new, base, equal_var=False, trim=0.2).confidence_interval(CONFIDENCE)
    return "slower" if low > np.log1p(MARGIN) else "faster" if high < -np.log1p(MARGIN) else "tie"


def run_pass(
    server: ridgetune.Connection, folder: Path, comparisons: int, neighbours: int
) -> list[dict[str, Any]]:
    """Equal and slower code alternate, so the counts that it prints on the way are fair at any point."""
    rows = {side: {"false_alarms": 0, "found": 0} for side in ("ours", "peer")}
    began = time.perf_counter()
    for number in range(comparisons):
        for slower in False, True:
            write_versions(folder, number, slower=slower)
            ours = server.compare(folder / "problem.toml", folder / "new.c", progress=False)
            if ours.verdict is None:  # It was cancelled, as by Ctrl-C.
                sys.exit(str(ours))
            peer = one_after_the_other(folder, 2 * ours.versions[0]["device_seconds"])
            kernel = list(KERNELS)[number % len(KERNELS)]
            print(kernel, "slower" if slower else "equal", ours, "The peer:", peer, file=sys.stderr)
            for side, verdict in ("ours", ours.verdict), ("peer", peer):
                rows[side]["found"] += slower and verdict == "slower"
                rows[side]["false_alarms"] += not slower and verdict != "tie"
        if (done := number + 1) % 10 == 0 or done == comparisons:
            counts = "; ".join(
                f"{side} {row['false_alarms']} false alarms, {row['found']} found"
                for side, row in rows.items()
            )
            seconds = time.perf_counter() - began
            print(f"{neighbours} busy, {done} of {comparisons}, {seconds:.0f} s: {counts}", flush=True)
    return [{"neighbours": neighbours, "side": side, **row} for side, row in rows.items()]


def command_seconds(folder: Path, *, first_use: bool) -> float:
    """The whole command, with no server running. Its first use also creates the database."""
    write_versions(folder, 0, slower=False)
    with closing(Site(folder / f"alone-{first_use}", fresh=first_use)) as site:
        began = time.perf_counter()
        found = site.json("compare", folder / "problem.toml", folder / "new.c")
        seconds = time.perf_counter() - began
    time_ms, data = found["versions"][0]["cases"][0]["time_ms"], "an empty" if first_use else "a used"
    print(
        f"The command takes {seconds:.1f} s for {time_ms:.2f} ms kernels, on {data} data folder.", flush=True
    )
    return seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--comparisons", type=int, default=100)
    parser.add_argument(
        "--neighbours", type=int, nargs="*", default=[0, 1], help="busy processes in each pass"
    )
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    rows, total = [], options.comparisons
    with tempfile.TemporaryDirectory() as name, closing(Site(name)) as site:
        folder = Path(name)
        seconds, first_seconds = (command_seconds(folder, first_use=each) for each in (False, True))
        (folder / "timer.c").write_text(TIMER)
        subprocess.run(["cc", "-O3", "-c", "timer.c"], cwd=folder, check=True)
        site.serve("--no-probes")
        server = ridgetune.connect(site.url, site.token)
        for neighbours in options.neighbours:
            with ExitStack() as exits:
                for _ in range(neighbours):
                    exits.callback(exits.enter_context(subprocess.Popen([sys.executable, "-c", FITFUL])).kill)
                rows += run_pass(server, folder, total, neighbours)
    if options.json:
        times = {"command_seconds": seconds, "first_use_seconds": first_seconds}
        print(json.dumps({"comparisons": total, **times, "passes": rows}))
    ours = [row for row in rows if row["side"] == "ours"]
    missed = any(row["false_alarms"] > 0.01 * total or row["found"] < 0.95 * total for row in ours)
    return int(missed or max(seconds, first_seconds) >= 10)


if __name__ == "__main__":
    sys.exit(main())

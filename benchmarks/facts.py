"""What collecting facts adds to a whole study, in CPU time.

Each example is tuned by `ridgetune tune`, and the CPU time of all its processes is counted. That of a study
of one trial is taken off, so that starting the server does not dilute the share. The facts are then collected
again from the very binaries that the study built.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from agents.backends.c.source import DRIVER_SYMBOL
from agents.facts import library

EXAMPLES = Path(__file__).resolve().parents[1] / "tuner" / "examples"
LIMIT = 0.05


def cpu_seconds(work: Callable[[], object]) -> float:
    def used() -> float:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime

    before = used()
    work()
    return used() - before


def study(example: str, budget: int) -> tuple[float, float]:
    """The CPU seconds of the study, and of the facts in it."""
    command = [str(Path(sys.executable).with_name("ridgetune")), "tune", "--budget", str(budget)]
    with tempfile.TemporaryDirectory() as data:
        environment = os.environ | {"RIDGETUNE_DATA": data}
        problem = str(EXAMPLES / example / "problem.toml")
        whole = cpu_seconds(
            lambda: subprocess.run([*command, problem], env=environment, capture_output=True, check=True)
        )
        files = {path.read_bytes() for path in Path(data).rglob("*") if path.is_file()}
    binaries = [each for each in files if each.startswith(b"\x7fELF")]
    # Configurations with equal binaries are each built, so the count is the budget's.
    seconds = cpu_seconds(lambda: [library.facts(each, DRIVER_SYMBOL) for each in binaries])
    return whole, seconds / len(binaries) * budget


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("examples", nargs="*", default=["matmul_c", "stencil_c", "reduction_c"])
    parser.add_argument("--budget", type=int, default=40)
    options = parser.parse_args()
    print("| Example | A trial, ms | Its facts, ms | Added |\n| --- | --- | --- | --- |")
    shares = []
    for example in options.examples:
        many, one = study(example, options.budget), study(example, 1)
        whole, facts = ((a - b) * 1e3 / (options.budget - 1) for a, b in zip(many, one, strict=True))
        shares.append(facts / (whole - facts))
        print(f"| `{example}` | {whole:.0f} | {facts:.1f} | {shares[-1]:.1%} |", flush=True)
    if not all(0 < share < LIMIT for share in shares):
        sys.exit(f"Facts should add under {LIMIT:.0%}.")


if __name__ == "__main__":
    main()

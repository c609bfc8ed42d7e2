"""Seconds from starting `ridgetune tune` on the demo, with no server running, to its first result."""

import argparse
import sys
import tempfile
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.e2e.processes import EXAMPLES, Site

TARGET_SECONDS = 2


def first_result(*, fresh: bool) -> float:
    """Nothing is cached, and a `fresh` data folder does not even have a database."""
    with tempfile.TemporaryDirectory() as folder, closing(Site(folder, fresh=fresh)) as site:
        began = datetime.now(UTC).replace(tzinfo=None)
        # As many as any study builds before its first result.
        site.run("tune", EXAMPLES / "matmul_c" / "problem.toml", "--budget", 6)
        [(finished,)] = site.sql("select min(finished_at) from studies_trial")
    return (datetime.fromisoformat(finished) - began).total_seconds()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=7)
    runs, medians = parser.parse_args().runs, []
    for label, fresh in ("With a database", False), ("In a new data folder", True):
        seconds = [first_result(fresh=fresh) for _ in range(runs)]
        medians.append(median(seconds))
        print(f"{label}: {medians[-1]:.2f} s ({min(seconds):.2f} to {max(seconds):.2f})")
    sys.exit(max(medians) >= TARGET_SECONDS)


if __name__ == "__main__":
    main()

"""Seeded faults on a real stack. It exits 1 if a trial is lost or doubled, an optimum missed, or work stuck.

Each seed is a run of its own, so a long run can be split: `--seed 0 --runs 2`, then `--seed 2 --runs 3`.
"""

import argparse
import json
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.e2e.faults import disks
from tests.e2e.faults.run import FaultRun
from tests.e2e.processes import Site
from tests.e2e.services import running_services

DATABASES = ("sqlite", "postgresql")


def run(database: str, seed: int, faults: int | None, verbose: bool) -> dict[str, Any]:
    """The logs are shown if it goes wrong."""
    began, audit = time.monotonic(), None
    with ExitStack() as exits:
        folder = Path(exits.enter_context(tempfile.TemporaryDirectory()))
        log = sys.stderr if verbose else exits.enter_context(open(folder / "log", "a"))
        services = exits.enter_context(running_services()) if database == "postgresql" else None
        site = Site(folder, services and services.environment(), fresh=True)
        try:
            audit = FaultRun(site, services, seed, log).run(faults)
        finally:
            if not verbose and (audit is None or any(audit["wrong"].values())):
                print((folder / "log").read_text(), file=sys.stderr)
    return {"database": database, "seed": seed, **audit, "seconds": round(time.monotonic() - began)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database", choices=DATABASES, help="default: both; postgresql comes with Redis")
    parser.add_argument("--seed", type=int, default=0, help="of the first run")
    parser.add_argument("--runs", type=int, help="for each database; default: 5")
    parser.add_argument("--faults", type=int, default=100, help="in each run")
    parser.add_argument("--each-once", action="store_true", help="one run, with one fault of each kind")
    parser.add_argument("--verbose", action="store_true", help="show the logs as they are written")
    options = parser.parse_args()
    disks.enter_own_mount_namespace()
    total: Counter[str] = Counter()
    wrong: Counter[str] = Counter()
    for seed in range(options.seed, options.seed + (options.runs or (1 if options.each_once else 5))):
        for database in [options.database] if options.database else DATABASES:
            audit = run(database, seed, None if options.each_once else options.faults, options.verbose)
            print(json.dumps(audit), flush=True)
            total.update(
                faults=sum(audit["faults"].values()), studies=audit["studies"], trials=audit["trials"]
            )
            wrong.update(audit["wrong"])
    print(json.dumps({**total, "wrong": wrong}))
    return int(any(wrong.values()))


if __name__ == "__main__":
    sys.exit(main())

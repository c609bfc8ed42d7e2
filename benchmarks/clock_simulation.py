"""A study on a simulated clock: the real search and pacing, with a recording's build and measuring times.

`clock.py` runs this file against today's code and against the released code, so it uses little else of
Ridgetune: `clock_simulation.py PACING.py SEEDS RECORDING...` prints each recording's runs as JSON.
"""

import csv
import gzip
import heapq
import json
import runpy
import sys
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from statistics import fmean

import scipy.linalg  # noqa: F401  (its BLAS must be loaded to be limited)
from threadpoolctl import threadpool_limits

from tuner.formats.recording import Recording, read_recording
from tuner.search import Observation, SearchState, get_strategy
from tuner.space import Point

BUILD_SLOTS = 8
STEP_SECONDS = 0.05
"""From a result to the jobs that follow from it: recording, proposing and dispatch."""
WITHIN = 1.05
MOST_TRIALS = 400
_RECENT = 16
_BUILT_BESIDE_BASELINE = 5


@dataclass
class Costed:
    recording: Recording
    seconds: dict[Point, tuple[float, float]]
    """To build, and to measure."""
    goal_ms: float

    @classmethod
    def read(cls, path: Path) -> "Costed":
        recording = read_recording(path.read_bytes(), path.name)
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
            costs = [
                (float(row["compile_ms"] or 0) / 1e3, float(row["bench_ms"] or 0) / 1e3)
                for row in csv.DictReader(file)
            ]
        best = min(each.time_ms for each in recording.results.values() if each.time_ms)
        return cls(recording, dict(zip(recording.results, costs, strict=True)), WITHIN * best)

    def arrived(self, point: Point) -> bool:
        return 0 < (self.recording.results[point].time_ms or 0) <= self.goal_ms


def simulate(kernel: Costed, seed: int, in_flight: Callable[..., int]) -> tuple[float, int]:
    """The seconds and the measurements until one is within 5%, or until `MOST_TRIALS`."""
    space, results = kernel.recording.space, kernel.recording.results
    timed = "seconds" in {each.name for each in fields(SearchState)}
    spent: dict[Point, float] = {}
    history: list[Observation] = []
    pending: set[Point] = set()
    slots, device_free = [0.0] * BUILD_SLOTS, 0.0
    events: list[tuple[float, bool, Point]] = []
    recent: deque[tuple[float, float]] = deque(maxlen=_RECENT)

    def build(points: list[Point], now: float) -> None:
        for point in points:
            pending.add(point)
            heapq.heappush(slots, done := max(heapq.heappop(slots), now) + kernel.seconds[point][0])
            heapq.heappush(events, (done, False, point))

    def propose(count: int) -> list[Point]:
        state = SearchState(
            space, tuple(history), frozenset(pending), seed, **{"seconds": spent} if timed else {}
        )
        return [each.point for each in get_strategy("gp").propose(state, count)]

    # As in a replayed study, the baseline is the first row that ran, and nothing is measured before it.
    baseline = next(point for point, result in results.items() if result.time_ms)
    build([baseline], 0)
    build(propose(_BUILT_BESIDE_BASELINE), STEP_SECONDS)
    events[:] = [(max(at, kernel.seconds[baseline][0] + 1e-9 * (p != baseline)), m, p) for at, m, p in events]
    heapq.heapify(events)
    while True:
        now, measured, point = heapq.heappop(events)
        build_seconds, measure_seconds = kernel.seconds[point]
        if not measured:
            device_free = max(device_free, now) + measure_seconds
            heapq.heappush(events, (device_free, True, point))
            continue
        pending.remove(point)
        recent.append(kernel.seconds[point])
        if point != baseline:
            spent[point] = build_seconds / BUILD_SLOTS + measure_seconds
        history.append(Observation(point, results[point].time_ms))
        if kernel.arrived(point) or len(history) == MOST_TRIALS:
            return now, len(history)
        building, measuring = map(fmean, zip(*recent, strict=True))
        wanted = in_flight(
            runners=1, build_slots=BUILD_SLOTS, measure_seconds=measuring, build_seconds=building, learns=True
        )
        # As in a study, it waits until there is room for several.
        if (room := wanted - len(pending)) > (wanted - 1) // 4:
            build(propose(room), now + STEP_SECONDS)


if __name__ == "__main__":
    pacing, seeds, *paths = sys.argv[1:]
    rule = runpy.run_path(pacing)["in_flight"]
    with threadpool_limits(1):
        kernels = (Costed.read(Path(path)) for path in paths)
        print(json.dumps([[simulate(each, seed, rule) for seed in range(int(seeds))] for each in kernels]))

"""Starting a run."""

import math
from collections.abc import Mapping

import msgspec

from dashboard.accounts.models import User
from dashboard.common.live import wakeups
from dashboard.fleet.models import Pool
from dashboard.fleet.scheduling import multi_device
from tuner.errors import InputError
from tuner.suites import launches
from tuner.suites.model import Suite
from tuner.suites.progress import Progress, begin, resumed

from ..core import launching, records
from ..kind import SUITES
from ..models import Part, SuiteRun


def submit(owner: User, pool: Pool, suite: Suite, priority: int = 0, request_id: str = "") -> SuiteRun:
    """The caller has checked that `owner` may use `pool`. A repeated `request_id` gives the first run."""
    files = multi_device.store_bundle(pool.id, suite.files | launches.support_files(suite.files))
    rules = msgspec.to_builtins(suite.rules)
    run = SuiteRun(pool=pool, owner=owner, name=suite.name, request_id=request_id, files=files, rules=rules)
    return _start(run, suite, priority)


def run_again(user: User, earlier: SuiteRun, only_failed: bool = False, request_id: str = "") -> SuiteRun:
    """With the same files. With `only_failed`, every result but a failure is carried over."""
    if earlier.active:
        raise InputError(f"suite run {earlier.id} has not ended yet")
    if only_failed and earlier.state == SuiteRun.State.PASSED:
        raise InputError(f"no test of suite run {earlier.id} has failed")
    parts = list(earlier.parts.all())
    run = SuiteRun(
        pool=earlier.pool,
        owner=user,
        name=earlier.name,
        request_id=request_id,
        files=earlier.files
        | multi_device.store_bundle(earlier.pool_id, launches.support_files(earlier.files)),
        rules=earlier.rules,
        series=earlier.series,
        repeats=earlier if only_failed else None,
    )
    kept = {part.name: resumed(part.definition, records.load_progress(part)) for part in parts if only_failed}
    suite = Suite(earlier.name, tuple(part.definition for part in parts), {}, ())
    return _start(run, suite, earlier.queue.priority, kept)


def _start(run: SuiteRun, suite: Suite, priority: int, kept: Mapping[str, Progress] = {}) -> SuiteRun:
    def start() -> None:
        parts = [run.parts.create(name=each.name, settings=msgspec.to_builtins(each)) for each in suite.parts]
        for part in _longest_first(run, parts, suite):
            progress = kept.get(part.name) or begin(part.definition)
            if progress.cases:
                records.save_progress(part, progress, {})
                part.results.update(carried=part.name in kept)
            if not progress.complete:
                launching.launch(run, part, progress)
        run.series = run.series or records.namesakes(run).values_list("series", flat=True).first() or run.id
        run.counts = records.count_outcomes(run)
        run.save(update_fields=["series", "counts"])
        wakeups.dispatcher()

    return SUITES.submit(run, start, priority)


def _longest_first(run: SuiteRun, parts: list[Part], suite: Suite) -> list[Part]:
    """By the last run's times. New parts might be long, so they go first, the largest file ahead."""
    previous = records.namesakes(run).filter(state__in=["passed", "failed"], repeats=None).first()
    seconds = dict(previous.parts.filter(seconds__gt=0).values_list("name", "seconds")) if previous else {}

    def length(part: Part) -> tuple[float, int]:
        return seconds.get(part.name, math.inf), len(suite.files.get(part.definition.file, b""))

    return sorted(parts, key=length, reverse=True)

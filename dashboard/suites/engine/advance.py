"""Taking in a launch's result, launching what is left, and ending a run."""

from collections.abc import Sequence

import msgspec
from django.db import transaction
from django.utils import timezone

from agents.protocol.runs import Ran
from dashboard.common.live import wakeups
from dashboard.fleet.scheduling.handlers import Completion, handles
from tuner.suites.comparison import compare, stale_rules
from tuner.suites.model import Outcome, Rule
from tuner.suites.settling import settle

from ..core import launching, records
from ..kind import SUITES
from ..models import Launch, SuiteRun

NOTHING_EXECUTED = "No test was executed, so the run has failed."


@handles(launching.KIND, Ran)
def launches_ended(completions: Sequence[Completion]) -> None:
    """Journals can be large, so the worker reads them."""
    for completion in completions:
        launch = Launch.objects.filter(id=completion.subject, state=Launch.State.OPEN)
        if run_id := launch.values_list("part__run_id", flat=True).first():
            result = msgspec.json.encode(completion.result).decode()
            launch.update(state=Launch.State.REPORTED, result=result, seconds=completion.seconds)
            SUITES.wake(run_id)


def advance(run_id: int) -> None:
    """Safe to repeat, and to run twice at once."""
    if not (run := SuiteRun.objects.filter(id=run_id, state=SuiteRun.State.RUNNING).first()):
        return
    for launch in Launch.objects.filter(part__run=run, state=Launch.State.REPORTED).select_related("part"):
        _settle(run, launch)
    if not run.parts.filter(complete=False).exists():
        _finish(run)


def _settle(run: SuiteRun, launch: Launch) -> None:
    part, progress = launch.part, records.load_progress(launch.part)
    known = dict(progress.cases)
    settle(part.definition, progress, launching.read_result(run.pool_id, part.definition, launch.result))
    with transaction.atomic():
        running = SuiteRun.objects.filter(id=run.id, state=SuiteRun.State.RUNNING)
        reported = Launch.objects.filter(id=launch.id, state=Launch.State.REPORTED)
        if not running.select_for_update().exists() or not reported.update(
            state=Launch.State.SETTLED, result=""
        ):
            return
        part.seconds += launch.seconds
        records.save_progress(part, progress, known)
        if not progress.complete:
            launching.launch(run, part, progress, urgent=True)
            wakeups.dispatcher()
        running.update(counts=records.count_outcomes(run))
        wakeups.watchers(run.group)


def _finish(run: SuiteRun) -> None:
    results = records.cases_by_part(run)
    previous = records.previous_run(run, results)
    # It joined a series by its files' names. Its tests may now show that it is another suite.
    unrelated = not previous and records.namesakes(run).exclude(state__in=["running", "cancelled"]).exists()
    counts = records.count_outcomes(run)
    executed = any(outcome != Outcome.SKIPPED for outcome in counts)
    parts = [part.definition for part in run.parts.all()]
    SuiteRun.objects.filter(id=run.id, state=SuiteRun.State.RUNNING).update(
        state=SuiteRun.State.PASSED if executed and Outcome.FAILED not in counts else SuiteRun.State.FAILED,
        message="" if executed else NOTHING_EXECUTED,
        counts=counts,
        previous=previous,
        series=previous.series if previous else run.id if unrelated else run.series,
        changes=msgspec.to_builtins(compare(results, records.cases_by_part(previous))) if previous else {},
        stale_rules=msgspec.to_builtins(stale_rules(msgspec.convert(run.rules, list[Rule]), parts, results)),
        ended_at=timezone.now(),
    )
    wakeups.watchers(run.group)

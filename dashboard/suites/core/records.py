"""A part's progress and a run's results, to and from the database."""

from dataclasses import asdict

import msgspec
from django.db.models import Count, Exists, OuterRef, QuerySet

from tuner.suites.comparison import Results, same_suite
from tuner.suites.model import Case
from tuner.suites.progress import Progress

from ..models import Part, Result, SuiteRun

_CONSIDERED = 20


def load_progress(part: Part) -> Progress:
    progress = msgspec.convert(part.progress, Progress, str_keys=True)
    progress.cases = {result.position: result.case for result in part.results.all()}
    progress.complete = part.complete
    return progress


def save_progress(part: Part, progress: Progress, known: dict[int, Case]) -> None:
    """`known` are the cases that the database has already."""
    launch = part.launches.count()
    changed = [
        Result(part=part, position=position, launch=launch, **asdict(case))
        for position, case in progress.cases.items()
        if known.get(position) != case
    ]
    Result.objects.bulk_create(
        changed,
        update_conflicts=True,
        unique_fields=["part", "position"],
        update_fields=["launch", "name", "outcome", "seconds", "message", "details"],
    )
    remaining = Progress(
        done=progress.done, failures=progress.failures, names=progress.names, only=progress.only
    )
    part.progress = {} if progress.complete else msgspec.to_builtins(remaining, str_keys=True)
    part.complete = progress.complete
    part.save(update_fields=["progress", "complete", "seconds"])


def cases_by_part(run: SuiteRun) -> dict[str, list[Case]]:
    names = dict(run.parts.values_list("id", "name"))
    cases: dict[str, list[Case]] = {name: [] for name in names.values()}
    for result in Result.objects.filter(part__run=run).iterator():
        cases[names[result.part_id]].append(result.case)
    return cases


def count_outcomes(run: SuiteRun) -> dict[str, int]:
    return dict(Result.objects.filter(part__run=run).order_by().values_list("outcome").annotate(Count("id")))


def namesakes(run: SuiteRun) -> QuerySet[SuiteRun]:
    """Earlier runs in its pool that have its name and one of its files or commands, newest first."""
    shared = Part.objects.filter(run=OuterRef("pk"), name__in=run.parts.values("name"))
    alike = SuiteRun.objects.filter(Exists(shared), pool_id=run.pool_id, name=run.name, id__lt=run.id)
    return alike.defer("files", "rules", "changes").order_by("-id")


def previous_run(run: SuiteRun, results: Results | None = None) -> SuiteRun | None:
    """The last run of the same suite that ran to its end. `results` saves reading the run's own."""
    results = results or cases_by_part(run)
    ended = namesakes(run).filter(state__in=[SuiteRun.State.PASSED, SuiteRun.State.FAILED])
    return next((each for each in ended[:_CONSIDERED] if same_suite(results, cases_by_part(each))), None)

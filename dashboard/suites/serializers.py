"""A run as the API and `ridgetune suite` give it."""

from typing import Any

from django.db.models import F

from tuner.suites.junit import write_junit
from tuner.suites.model import Case, Outcome
from tuner.suites.progress import WHOLE_FILE

from .core import records
from .kind import SUITES
from .models import Result, SuiteRun

Document = dict[str, Any]


def progress(run: SuiteRun) -> Document:
    return {
        "run": run.id,
        "name": run.name,
        "status": run.state,
        "message": SUITES.message(run),
        **run.totals,
        "parts": run.parts.count(),
        "parts_done": run.parts.filter(complete=True).count(),
        "seconds": run.seconds,
    }


def run_document(run: SuiteRun) -> Document:
    return {
        **progress(run),
        "previous": run.previous_id,
        "changes": run.changes,
        "stale_rules": run.stale_rules,
    }


def test_documents(run: SuiteRun, offset: int = 0, limit: int | None = None) -> list[Document]:
    results = Result.objects.filter(part__run=run).annotate(file=F("part__name"))
    rows = results.values("file", "name", "outcome", "seconds", "message", "details")
    return [dict(row) for row in rows[offset : offset + limit if limit else None]]


def junit(run: SuiteRun) -> bytes:
    """A run that has not passed never exports as one that has, since CI systems read only this."""
    results = records.cases_by_part(run)
    for name in run.parts.filter(complete=False).values_list("name", flat=True):
        message = f"not finished: the run is {run.state}"
        results[name].append(Case(WHOLE_FILE, Outcome.FAILED, message=message))
    if run.message:
        results.setdefault(run.name, []).append(Case("(suite)", Outcome.FAILED, message=run.message))
    return write_junit(run.name, results)

"""One test over the runs of its suite, and how often it has failed for no reason in the code."""

from dataclasses import dataclass

from tuner.suites.launches import FOLDER
from tuner.suites.model import Outcome

from ..models import Result

MOST_RUNS = 50


@dataclass(frozen=True)
class History:
    results: list[Result]
    """Newest first."""
    executed: int
    failed: int
    flaky: int
    """Runs in which it passed only on a retry, or failed although it passed in a run of the same files."""

    @property
    def flakiness(self) -> float:
        return self.flaky / self.executed if self.executed else 0.0


def history_of(result: Result) -> History:
    part = result.part
    same = Result.objects.filter(part__run__series=part.run.series, part__name=part.name, name=result.name)
    own = same.filter(carried=False).select_related("part__run").defer("details", "part__progress")
    results = list(own.order_by("-part__run_id")[:MOST_RUNS])
    # Tests in a folder of the hosts can change without our knowing.
    passing = [
        _version(each) for each in results if each.outcome == Outcome.PASSED and not part.definition.directory
    ]
    failed = [each for each in results if each.outcome == Outcome.FAILED]
    retried = sum(each.outcome == Outcome.FLAKY for each in results)
    executed = sum(each.outcome != Outcome.SKIPPED for each in results)
    return History(
        results, executed, len(failed), retried + sum(_version(each) in passing for each in failed)
    )


def _version(result: Result) -> object:
    files = {path: each for path, each in result.part.run.files.items() if not path.startswith(FOLDER)}
    return files, result.part.settings

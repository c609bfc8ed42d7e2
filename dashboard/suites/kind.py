from django.db.models import QuerySet

from dashboard.accounts.models import User
from dashboard.work.kinds import Kind, State

from .models import SuiteRun


class Suites(Kind[SuiteRun]):
    model = SuiteRun
    name, route, page = "suite", "suites/<int:run_id>/", "dashboard.suites.web.pages.SuitePage"
    navigation = {"Suites": "suite-list"}
    position = 3
    step = "dashboard.suites.engine.advance.advance"
    again, deletable = "dashboard.suites.engine.control.run_again", True

    def visible(self, user: User) -> QuerySet[SuiteRun]:
        return super().visible(user).defer("files", "rules", "changes", "stale_rules")

    def summary(self, work: SuiteRun) -> str:
        counts = "{passed} passed, {failed} failed, {skipped} skipped".format(**work.totals)
        return work.message or (counts if work.counts else "")

    def end(self, work: SuiteRun, state: State, message: str = "") -> None:
        from .core.stopping import keep_ended_tests

        if state == State.CANCELLED:
            keep_ended_tests(work)
        super().end(work, state, message)

    def waits_for(self, work: SuiteRun) -> str:
        from .core.launching import obstacle  # On first use, so that a worker starts sooner.

        return obstacle(work) or super().waits_for(work)


SUITES = Suites()

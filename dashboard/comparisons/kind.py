from datetime import datetime
from typing import Any

from django.db.models import Model, Q, QuerySet

from dashboard.accounts.models import User
from dashboard.studies.kind import STUDIES
from dashboard.studies.models import Study
from dashboard.work.kinds import Kind, State, Status

from .models import Comparison


class Comparisons(Kind[Comparison]):
    model = Comparison
    name, route = "comparison", "comparisons/<int:comparison_id>/"
    page = "dashboard.comparisons.web.pages.ComparisonPage"
    step, period_seconds = "dashboard.comparisons.engine.advance.advance", 1
    again = "dashboard.comparisons.sources.compare_again"
    position, deletable = 3, True

    def status_cases(self) -> list[tuple[Any, Status]]:
        return [*super().status_cases(), (Q(run_need="") & ~Q(message=""), Status.WAITING)]

    def waits_for(self, work: Comparison) -> str:
        return work.queue.pause_reason or work.message

    def summary(self, work: Comparison) -> str:
        speedup = f", {work.speedup:.3f}×" if work.speedup else ""
        return work.verdict + speedup or work.message

    def ended(self, user: User, since: datetime) -> QuerySet[Comparison]:
        """A watch reports on its own checks."""
        return super().ended(user, since).filter(only_device=None)

    def holding(self, part: Model) -> Comparison | None:
        number = part.provenance.get("comparison") if isinstance(part, Study) else None
        return Comparison.objects.filter(id=number).first() if number else None

    def end(self, work: Comparison, state: State, message: str = "") -> None:
        STUDIES.cancel_all(Study.objects.filter(id__in=work.cases.filter(retuned=True).values("study")))
        work.batches.all().delete()
        super().end(work, state, message)


COMPARISONS = Comparisons()

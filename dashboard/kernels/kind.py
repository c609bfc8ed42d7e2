from typing import Any

from django.db.models import Q

from dashboard.comparisons.kind import COMPARISONS
from dashboard.work.kinds import Kind, State, Status

from .models import Watch


class Watches(Kind[Watch]):
    model = Watch
    name, route, page = "watch", "watches/<int:watch_id>/", "dashboard.kernels.pages.WatchPage"
    navigation = {"Kernels": "kernel-list"}
    step, period_seconds = "dashboard.kernels.checks.advance", 5
    position = 1
    on_overview = False  # It always runs. The overview shows its slowdowns.

    def status_cases(self) -> list[tuple[Any, Status]]:
        return [*super().status_cases(), (~Q(message=""), Status.WAITING)]

    def waits_for(self, work: Watch) -> str:
        return work.queue.pause_reason or work.message

    def end(self, work: Watch, state: State, message: str = "") -> None:
        for check_id in work.targets.filter(pending__isnull=False).values_list("pending", flat=True):
            COMPARISONS.finish(check_id, State.CANCELLED)
        super().end(work, state, message)


WATCHES = Watches()

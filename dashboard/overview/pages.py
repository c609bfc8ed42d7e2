from collections import Counter
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.urls import reverse
from django.utils import timezone

from dashboard.common.live.pages import LivePage
from dashboard.fleet.hosts import activity
from dashboard.fleet.models import Device
from dashboard.kernels import watching
from dashboard.kernels.models import page_of
from dashboard.rooflines import calibrations
from dashboard.studies.kind import STUDIES
from dashboard.studies.models import Study
from dashboard.studies.web import listing
from dashboard.work.kinds import Kind, all_kinds
from dashboard.work.states import Status

MOST_ROWS = 8
MOST_CONCERNS = 200
FAILURES_STAY = timedelta(days=1)


@dataclass(frozen=True)
class Concern:
    tone: str
    word: str
    subject: str
    link: str
    detail: str


class OverviewPage(LivePage):
    template = "overview/overview.html"
    panel_templates = {"overview": "overview/_overview.html"}

    def context(self) -> dict[str, Any]:
        studies = Study.objects.visible_to(self.user)
        active = list(listing.rows(studies.active().order_by("-id")))
        waiting = [study for study in active if study.status in ("waiting", "paused")]
        running = [study for study in active if study.status not in ("waiting", "paused")]
        won = (
            studies.filter(verdict=Study.Verdict.FASTER, archived=False, excluded=False)
            .exclude(ended_at=None)
            .order_by("-ended_at")
        )
        kinds = [kind for kind in all_kinds() if kind.on_overview]
        others = [(kind, work) for kind in kinds for work in kind.with_status(kind.running(self.user))]
        held_up = [(kind, work) for kind, work in others if kind.status(work) != Status.RUNNING]
        hosts = activity.hosts(self.user)
        devices = [device for host in hosts for device in host.devices if device.measures]
        usable = [device for device in devices if device.state in ("busy", "idle")]
        busy = Counter(device.row.model for device in usable if device.state == "busy")
        concerns = [
            *self._slowdowns(),
            *self._work_concerns(waiting, kinds),
            *self._waits(held_up),
            *self._fleet_concerns(hosts),
        ]
        return {
            "running": running[:MOST_ROWS],
            "others": [(kind.noun, kind.subject(work), work) for kind, work in others[:MOST_ROWS]],
            "running_count": len(running) + len(others) - len(held_up),
            "waiting": waiting[:MOST_ROWS],
            "waiting_count": len(waiting) + len(held_up),
            "more_active": max(len(running), len(waiting), len(others)) > MOST_ROWS,
            "won": listing.rows(won)[:MOST_ROWS],
            "queued_jobs": activity.queued_jobs(self.user),
            "hosts": len(hosts),
            "online": sum(host.agent.status != "offline" for host in hosts),
            "busy": busy.total(),
            "usable": len(usable),
            "models": [
                (model, busy[model], count)
                for model, count in Counter(device.row.model for device in usable).most_common(MOST_ROWS)
            ],
            "concerns": concerns[:MOST_ROWS],
            "more_concerns": concerns[MOST_ROWS:MOST_CONCERNS],
            "concern_count": len(concerns),
        }

    def _slowdowns(self) -> list[Concern]:
        return [
            Concern("error", each.word, each.target.watch.name, page_of(each.target.watch.name), each.text)
            for each in watching.open_slowdowns(self.user)
        ]

    def _work_concerns(self, waiting: list[Study], kinds: list[Kind[Any]]) -> list[Concern]:
        since = timezone.now() - FAILURES_STAY
        stuck = [study for study in waiting if study.message and not study.paused and not study.follows_id]
        failed = listing.rows(STUDIES.failed(self.user, since).filter(archived=False))[:MOST_ROWS]
        found = [("waiting", study, study.message) for study in stuck]
        found += [("failed", study, study.message) for study in failed]
        found += [
            ("failed", kind.subject(work), kind.message(work) or kind.summary(work))
            for kind in kinds
            for work in kind.failed(self.user, since)[:MOST_ROWS]
        ]
        return [Concern(state, state, str(each), each.get_absolute_url(), why) for state, each, why in found]

    def _waits(self, held_up: list[tuple[Kind[Any], Any]]) -> list[Concern]:
        """Of each kind, the one that has waited longest: finding a reason takes several queries."""
        reasons = [(kind.subject(work), kind.waits_for(work)) for kind, work in dict(held_up).items()]
        return [
            Concern("waiting", "waiting", str(each), each.get_absolute_url(), why)
            for each, why in reasons
            if why
        ]

    def _fleet_concerns(self, hosts: list[activity.Host]) -> list[Concern]:
        fleet = reverse("fleet")
        concerns = [
            Concern(
                "error", "offline", host.agent.name, f"{fleet}#host-{host.agent.id}", activity.OFFLINE_ADVICE
            )
            for host in hosts
            if host.agent.status == "offline" and host.agent.online_until
        ]
        devices = [device.row.id for host in hosts for device in host.devices]
        concerns += [
            Concern("error", each.word, each.subject, f"{fleet}#host-{host.agent.id}", each.detail)
            for host in hosts
            for each in host.problems
        ]
        roofs = calibrations.latest_roofs(Device.objects.filter(id__in=devices))
        return concerns + [
            Concern("warning", "low", str(device), reverse("device", args=[device.id]), shortfall)
            for device, _, shortfall in roofs
            if shortfall
        ]

"""The live list of studies, and the page of a sweep."""

import re
from typing import Any

from django.core.paginator import Paginator
from django.db.models import Count, Q
from django.http import QueryDict

from dashboard.accounts.models import User
from dashboard.common.live.pages import LivePage
from dashboard.fleet import access

from ..core import warnings
from ..engine import sweeps
from ..kind import SWEEPS
from ..models import Study, Sweep, Trial
from . import listing, shapes_page

STUDIES_PER_PAGE = 50


class StudyListPage(LivePage):
    template = "studies/list.html"
    panel_templates = {"studies": "studies/_studies.html"}
    SHOWN = {
        "active": Q(state__in=Study.ACTIVE),
        "finished": Q(state=Study.State.FINISHED, archived=False),
        "failed": Q(state=Study.State.FAILED, archived=False),
        "cancelled": Q(state=Study.State.CANCELLED, archived=False),
        "archived": Q(archived=True),
        "excluded": Q(excluded=True),
    }

    def context(self) -> dict[str, Any]:
        words, tag, shown = (
            self.query.get(key, "").replace("\0", "").strip()[:200] for key in ("q", "tag", "show")
        )
        studies = Study.objects.visible_to(self.user)
        # Whoever asks for a tag or a word wants all that have it.
        usual = Q() if tag or words else Q(archived=False) | self.SHOWN["active"]
        studies = studies.filter(self.SHOWN.get(shown, usual))
        for word in words.split()[:8]:
            fields = ("name", "device_model", "tags", "notes", "owner__username")
            studies = studies.filter(Q(*((f"{field}__icontains", word) for field in fields), _connector=Q.OR))
        if tag:
            studies = studies.filter(tags__regex=rf"(^| ){re.escape(tag.lower())}( |$)")
        page = Paginator(listing.rows(studies.order_by("-id")), STUDIES_PER_PAGE).get_page(
            self.query.get("page")
        )
        return {"page": page, "words": words, "tag": tag, "shown": shown, "choices": self.SHOWN}


class SweepPage(LivePage):
    template = "studies/sweep.html"
    panel_templates = {"sweep": "studies/_sweep.html"}

    def __init__(self, user: User, query: QueryDict, sweep_id: int) -> None:
        super().__init__(user, query)
        self.sweep = access.visible(user, Sweep, sweep_id)
        if self.sweep.over_shapes:
            self.template, self.panel_templates = "studies/shapes.html", {"sweep": "studies/_shapes.html"}

    def cursor(self) -> object:
        if self.sweep.over_shapes:
            return shapes_page.cursor(self.sweep)
        return self.sweep.state, list(self.sweep.studies.order_by("id").values_list("revision"))

    def context(self) -> dict[str, Any]:
        if self.sweep.over_shapes:
            return shapes_page.context(self.sweep, self.query)
        studies = list(listing.rows(self.sweep.studies.order_by("id")).select_related("winner"))
        status = SWEEPS.status(self.sweep)
        shared = sweeps.all_rounder(studies) if status in sweeps.COMPARED else None
        unmeasured = Trial.objects.filter(study__sweep=self.sweep).unmeasured()
        counts = dict(unmeasured.values_list("study").annotate(Count("id")).order_by())
        return {
            "warnings": [
                f"Study {study.id}: {text}"
                for study in studies
                for text in warnings.texts(study, counts.get(study.id, 0))
            ],
            "work": self.sweep,
            "status": status,
            "missing": [] if self.sweep.active else sweeps.missing(studies),
            "rows": [(study, shared and shared.losses.get(study.id)) for study in studies],
            "all_rounder": shared,
        }

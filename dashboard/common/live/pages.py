"""Pages that keep themselves up to date.

A page is a frame around named panels and figures. The same code renders them for the first request and
for every push over the socket. The content security policy allows no inline script, style or handler.
"""

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse, QueryDict
from django.middleware.csrf import get_token
from django.shortcuts import render
from django.template.loader import render_to_string
from django.urls import URLPattern, path

from ..web import once
from ..web.charts import Figure as Figure


class LivePage:
    template: str
    panel_templates: dict[str, str] = {}
    """By the id of the element that each fills."""
    group = ""
    """Its wake-ups. Without any, the page is looked at every few seconds."""

    def __init__(self, user: Any, query: QueryDict, **arguments: int) -> None:
        """Raises `Http404` if the user may not see it. A socket makes a new one for every look."""
        self.user = user
        self.query = query

    def cursor(self) -> object:
        """Something cheap to read that changes whenever the page does. None means that it may have."""
        return None

    def context(self) -> dict[str, Any]:
        return {}

    def figures(self) -> dict[str, Figure | None]:
        return {}

    def analyses(self, csrf_token: str = "") -> dict[str, str]:
        """Panels that cost too much to render with every change. They travel with the figures."""
        return {}

    def frame(self, context: dict[str, Any]) -> dict[str, Any]:
        """More context for `template` alone. `context` has the rendered `panels`."""
        return {}

    def panel_context(self, context: dict[str, Any], csrf_token: str) -> dict[str, Any]:
        return {**context, "user": self.user, "query": self.query, "csrf_token": csrf_token}

    def panels(self, context: dict[str, Any], csrf_token: str) -> dict[str, str]:
        context = self.panel_context(context, csrf_token)
        return {name: render_to_string(template, context) for name, template in self.panel_templates.items()}

    @classmethod
    def respond(cls, request: HttpRequest, **arguments: int) -> HttpResponse:
        page = cls(request.user, request.GET, **arguments)
        csrf_token = get_token(request)
        context = page.panel_context(page.context() | once.submission_id(request), csrf_token)
        context["panels"] = page.panels(context, csrf_token)
        return render(request, page.template, context | page.frame(context))


def live_path(route: str, page: type[LivePage], name: str) -> URLPattern:
    """A page's URL. `dashboard.sockets` finds it, and serves its socket at the same route under `/live`."""
    view: Any = login_required(page.respond)
    view.page = page
    return path(route, view, name=name)


def changed_query(query: QueryDict, changes: Mapping[str, object]) -> str:
    """A link to the same page. None removes a key."""
    changed = {**query.dict(), **changes}
    return "?" + urlencode({key: value for key, value in changed.items() if value is not None})

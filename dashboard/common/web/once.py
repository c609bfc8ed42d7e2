"""A form acts once, however often it is clicked, reloaded or sent again after a lost answer.

Each page gives its forms an id. The same fields and files under the same id are one submission, and a
repeat leads where the first one led. A refused submission is forgotten, so it can be tried again.
"""

import hashlib
import json
import secrets
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils import timezone
from django.utils.http import url_has_allowed_host_and_scheme

from ..models import Submission

FIELD = "submission_id"
WAIT_SECONDS = 10
_UNANSWERED = "This form was sent before, and has had no answer yet. Look for its result in another tab."


def submission_id(request: HttpRequest) -> dict[str, str]:
    """A context processor."""
    return {FIELD: secrets.token_hex(16)}


def page_of(request: HttpRequest) -> str:
    """The page that the form was on."""
    page = request.headers.get("Referer", "")
    return page if url_has_allowed_host_and_scheme(page, request.get_host()) else "/"


def refused(response: HttpResponse) -> HttpResponse:
    """Marks a refusal whose status does not show it."""
    response["X-Refused"] = "true"
    return response


def forget_old() -> None:
    Submission.objects.filter(at__lt=timezone.now() - timedelta(days=1)).delete()


class SubmitOnce:
    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self._get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        response = self._get_response(request)
        if claim := getattr(request, "submission", None):
            if _is_refusal(request, response):
                claim.delete()
            else:
                claim.location = response.get("Location") or request.get_full_path()
                claim.save()
        return response

    def process_view(self, request: HttpRequest, view: Any, *_: Any) -> HttpResponse | None:
        # The API's views are exempt: they read their own bodies, and have `request_id`.
        from_page = request.method == "POST" and not getattr(view, "csrf_exempt", False)
        if not (from_page and request.POST.get(FIELD) and request.user.is_authenticated):
            return None
        digest, deadline = _digest(request), time.monotonic() + WAIT_SECONDS
        while time.monotonic() < deadline:
            submission, first = Submission.objects.get_or_create(digest=digest)
            if first:
                request.submission = submission  # type: ignore[attr-defined]
                return None
            if submission.location:
                messages.info(request, "That form had already been sent, so nothing was done twice.")
                return redirect(submission.location)
            time.sleep(0.1)
        return HttpResponse(_UNANSWERED, "text/plain", 409)


def _is_refusal(request: HttpRequest, response: HttpResponse) -> bool:
    # The admin panel redirects when it has acted, and answers 200 with a form's errors or a question.
    in_admin = request.resolver_match is not None and request.resolver_match.app_name == "admin"
    return response.status_code >= 400 or "X-Refused" in response or (in_admin and "Location" not in response)


def _digest(request: HttpRequest) -> str:
    fields = [each for each in request.POST.lists() if each[0] != "csrfmiddlewaretoken"]
    digest = hashlib.sha256(json.dumps([request.user.pk, request.path, sorted(fields)]).encode())
    for name in sorted(request.FILES):
        for upload in request.FILES.getlist(name):
            digest.update(json.dumps([name, upload.name, upload.size]).encode())
            for chunk in upload.chunks():
                digest.update(chunk)
            upload.seek(0)
    return digest.hexdigest()

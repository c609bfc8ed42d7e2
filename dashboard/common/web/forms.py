"""Pages with a form, and the answers that `forms.js` expects."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

from django import forms
from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render, resolve_url

from tuner.errors import InputError

from . import once

F = TypeVar("F", bound=forms.BaseForm)
_SIGNED_OUT = "You are signed out. Sign in again in another tab, and then send this form again."


def form_page(
    request: HttpRequest, template: str, form: F, submit: Callable[[F], Any], **context: Any
) -> HttpResponse:
    """`submit` takes the valid form, and returns where to go or raises `InputError`.

    The template includes `_refusal.html`.
    """
    error = None
    if form.is_valid():
        try:
            return redirect(submit(form))
        except InputError as refusal:
            error = refusal
    status = 400 if form.is_bound else 200
    return render(request, template, {**context, "form": form, "error": error}, status=status)


def refuse(request: HttpRequest, error: InputError) -> HttpResponse:
    """For a form that is part of another view's page."""
    if _in_background(request):
        context = {"error": sentence(error), "newer": getattr(error, "newer", {})}
        return render(request, "refused.html", context, status=400)
    messages.error(request, sentence(error))
    return once.refused(redirect(once.page_of(request)))


def sentence(error: object) -> str:
    """With a capital, unless it starts with the name of a file or a key."""
    return re.sub(r"^[a-z](?=[a-z']* )", lambda first: first[0].upper(), str(error))


def middleware(get_response: Callable[[HttpRequest], HttpResponse]) -> Callable[[HttpRequest], HttpResponse]:
    """A script cannot read a redirect, and following it would use up the next page's messages."""

    def respond(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        if _in_background(request) and response.status_code == 302:
            if response["Location"].startswith(resolve_url(settings.LOGIN_URL)):
                return HttpResponse(_SIGNED_OUT, "text/plain", 400)
            response.status_code, response["X-Location"] = 200, response["Location"]
        return response

    return respond


def _in_background(request: HttpRequest) -> bool:
    return "X-Form" in request.headers

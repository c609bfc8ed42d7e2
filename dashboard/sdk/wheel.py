"""The server offers the Python client that matches it, as a wheel."""

from pathlib import Path

from django.http import HttpRequest, HttpResponse
from django.views.decorators.http import require_safe

import ridgetune
from dashboard.common import wheels

PACKAGE = "ridgetune_client"
PATH = wheels.address(PACKAGE, ridgetune.__version__)


@require_safe
def download(request: HttpRequest, version: str = "") -> HttpResponse:
    """Open to all: pip has no account, and the wheel holds no secret."""
    return HttpResponse(wheels.pack(Path(ridgetune.__file__).parent, version), "application/zip")

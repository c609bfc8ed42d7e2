"""Joining a host with one line: the server offers the agent that matches it, as a wheel."""

import functools
import shlex
from pathlib import Path

from django.http import HttpRequest, HttpResponse
from django.views.decorators.http import require_safe

import agents
from dashboard.common import wheels

PACKAGE = "ridgetune_agent"
WHEEL_PATH = wheels.address(PACKAGE, agents.__version__)


def command(server: str, token: str) -> str:
    install = f"python3 -m pip install {shlex.quote(f'{server}/{WHEEL_PATH}')}"
    enrol = f"python3 -m {PACKAGE} enrol {shlex.quote(server)} {token}"
    return f"{install} && {enrol} && python3 -m {PACKAGE} run"


@require_safe
def download(request: HttpRequest, version: str = "") -> HttpResponse:
    """Open to all: pip has no account, and the wheel holds no secret."""
    return HttpResponse(wheel(version), "application/zip")


@functools.cache
def wheel(version: str = "") -> bytes:
    return wheels.pack(Path(agents.__file__).parent, version)

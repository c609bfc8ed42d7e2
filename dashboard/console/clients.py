"""The client that a command works through: of a server, or of the same API on this host's data."""

import contextlib
from collections.abc import Iterable, Mapping
from typing import IO, Any

import httpx
from django.conf import settings
from django.core.handlers.wsgi import WSGIHandler

from dashboard.accounts.services import create_process_token, first_administrator
from dashboard.exchange import exporting, importing
from dashboard.fleet.access import pool_for
from dashboard.studies.models import Study, Sweep
from ridgetune import NotFoundError
from ridgetune.client import STUDY, Client, Document, Kind

from . import commands
from .terminal import Reporter


class LocalClient(Client):
    """Calls the API in this process, as the first administrator, whichever process runs the stack.

    Imports and exports call the routes' own services: a request would hold the whole file in memory.
    """

    def __init__(self, reporter: Reporter) -> None:
        self.user, self._reporter = first_administrator(), reporter
        transport = httpx.WSGITransport(WSGIHandler())
        # With RIDGETUNE_URL set to an https address, plain http would be redirected.
        super().__init__("https://localhost", create_process_token(self.user), transport=transport)

    def import_results(self, file: IO[bytes], name: str, pool: str, labels: Mapping[str, str]) -> Document:
        def show(doing: str, share: float) -> None:
            self._reporter.progress(round(100 * share), 100, doing)

        with self._reporter.showing():
            chosen = pool_for(self.user, pool)
            return importing.import_results(self.user, chosen, file, name, importing.Labels(**labels), show)

    def export(self, kind: Kind, work_id: int, format: str) -> Iterable[str]:
        if kind == STUDY:
            if study := Study.objects.filter(id=work_id).first():
                return _text(exporting.export_study(self.user, study, format))
        elif sweep := Sweep.objects.filter(id=work_id).first():
            return _text(exporting.export_sweep(self.user, sweep, format))
        raise NotFoundError(f"there is no {kind.id_key} {work_id}")


def _text(export: exporting.Export) -> Iterable[str]:
    return (each if isinstance(each, str) else each.decode(errors="replace") for each in export.pieces)


class ClientCommand(commands.Command):
    """A command that takes `--server`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.reporter = Reporter()

    def connect(self, server: str | None, *, to_read: bool = False) -> contextlib.closing[Client]:
        if server:
            return contextlib.closing(Client(server, settings.API_TOKEN, self.reporter.say))
        self.open_data(to_read=to_read)
        return contextlib.closing(LocalClient(self.reporter))

"""The browser socket. A wake-up only says "look again": what is sent always comes from the database."""

import asyncio
import contextlib
import json
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from channels.consumer import get_handler_name
from channels.generic.websocket import AsyncWebsocketConsumer
from django.conf import settings
from django.contrib.auth import get_user
from django.core.exceptions import PermissionDenied, TooManyFieldsSent
from django.http import Http404, QueryDict

from ..db.database import query
from .pages import LivePage

log = logging.getLogger(__name__)

# Channel layers drop messages and forget groups, so the page is also looked at unprompted.
POLL_SECONDS = 2.0
LEAST_PAUSE_SECONDS = 0.05
MAX_QUERY_CHARACTERS = 8_000
_MALFORMED, _FORBIDDEN, _BROKEN = 4400, 4403, 4500

Parts = dict[str, dict[str, Any]]


@dataclass
class _Stream:
    """Parts of a page that are sent together. Costly ones have their own, so that they delay no result."""

    render: Callable[[LivePage], Parts]
    least_pause: float
    most_share_of_a_core: float
    delay: float = 0.0
    """Before each look. Side by side with the cheap panels, a costly stream would hold them up."""
    cursor: object = None
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    asked: asyncio.Event = field(default_factory=asyncio.Event)
    """The reader has changed the query, and should not wait out the pause."""


class LiveConsumer(AsyncWebsocketConsumer):
    def __init__(self, page_class: type[LivePage]) -> None:
        super().__init__()
        self._page_class = page_class
        self._group = ""
        self._query = QueryDict()
        self._sent: dict[tuple[str, str], object] = {}
        self._streams = [_Stream(self._panels, LEAST_PAUSE_SECONDS, 0.2)]
        if (page_class.figures, page_class.analyses) != (LivePage.figures, LivePage.analyses):
            self._streams.append(_Stream(self._figures, 1.5, 0.03, delay=LEAST_PAUSE_SECONDS))
        self._pushers: list[asyncio.Task[None]] = []

    async def dispatch(self, message: dict[str, Any]) -> None:
        # Channels' version first visits a thread that all consumers share.
        await getattr(self, get_handler_name(message))(message)

    async def connect(self) -> None:
        try:
            self._query = QueryDict(self.scope["query_string"])
            self._group = (await query(self._open_page)).group
        except (Http404, PermissionDenied, TooManyFieldsSent):
            await self.close()
            return
        if self._group:
            await self.channel_layer.group_add(self._group, self.channel_name)
        await self.accept()
        self._pushers = [asyncio.create_task(self._push(stream)) for stream in self._streams]

    async def disconnect(self, code: int) -> None:
        for pusher in self._pushers:
            pusher.cancel()
        if self._group:
            await self.channel_layer.group_discard(self._group, self.channel_name)

    async def receive(self, text_data: str | None = None, bytes_data: bytes | None = None) -> None:
        """The one thing that a browser sends is its new query string."""
        if text_data is None or len(text_data) > MAX_QUERY_CHARACTERS or text_data.count("&") >= 1_000:
            await self._end(_MALFORMED)
            return
        self._query = QueryDict(text_data)
        for stream in self._streams:
            stream.changed.set()
            stream.asked.set()

    async def changed(self, message: dict[str, Any]) -> None:
        for stream in self._streams:
            stream.changed.set()

    async def _push(self, stream: _Stream) -> None:
        while True:
            await asyncio.sleep(stream.delay)
            stream.changed.clear()
            stream.asked.clear()
            try:
                update, seconds = await query(self._look, stream)
            except Exception as error:
                if not (forbidden := isinstance(error, Http404 | PermissionDenied)):
                    log.exception("A live page could not be rendered")
                await self._end(_FORBIDDEN if forbidden else _BROKEN)
                return
            if update:
                await self.send(update)
            pause = max(stream.least_pause, seconds / stream.most_share_of_a_core - seconds)
            await asyncio.sleep(LEAST_PAUSE_SECONDS)
            await _wait(stream.asked, pause - LEAST_PAUSE_SECONDS)
            await _wait(stream.changed, POLL_SECONDS)

    async def _end(self, code: int) -> None:
        for pusher in self._pushers:
            if pusher is not asyncio.current_task():
                pusher.cancel()
        await self.close(code)

    def _open_page(self) -> LivePage:
        """Rights are read anew every time, so signing out or leaving a pool ends the stream."""
        key = self.scope["cookies"].get(settings.SESSION_COOKIE_NAME)
        session = import_module(settings.SESSION_ENGINE).SessionStore(key)
        user = get_user(SimpleNamespace(session=session))  # type: ignore[arg-type]
        if not user.is_authenticated:
            raise PermissionDenied
        return self._page_class(user, self._query, **self.scope["url_route"]["kwargs"])

    @property
    def _csrf_token(self) -> str:
        return self.scope["cookies"].get(settings.CSRF_COOKIE_NAME, "")

    def _panels(self, page: LivePage) -> Parts:
        return {"panels": page.panels(page.context(), self._csrf_token)}

    def _figures(self, page: LivePage) -> Parts:
        return {"figures": page.figures(), "panels": page.analyses(self._csrf_token)}

    def _look(self, stream: _Stream) -> tuple[str, float]:
        """What has changed since the last look, and the CPU time that finding out took."""
        began = time.thread_time()
        page = self._open_page()
        cursor = page.cursor()
        if cursor is not None and (cursor, page.query) == stream.cursor:
            return "", 0.0
        first, stream.cursor = stream.cursor is None, (cursor, page.query)
        update: Parts = {}
        for kind, parts in stream.render(page).items():
            for name, part in parts.items():
                if self._sent.get((kind, name), ()) != part:
                    self._sent[kind, name] = update.setdefault(kind, {})[name] = part
        # A first look fills caches, and says nothing of what the next will cost.
        return json.dumps(update) if update else "", 0.0 if first else time.thread_time() - began


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), max(seconds, 0))

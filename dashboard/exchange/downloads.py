"""An export as an HTTP response."""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from typing import IO

from django.http import HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.utils.http import content_disposition_header

from .exporting import Export
from .shape_exports import ZIP

PIECE_BYTES = 8 * 1024**2


def download(export: Export) -> HttpResponseBase:
    """It is written out first, so that a failure half-way is an error and not a file that is cut short."""
    file = tempfile.SpooledTemporaryFile(PIECE_BYTES)  # noqa: SIM115 - the response closes it
    for piece in export.pieces:
        file.write(piece.encode() if isinstance(piece, str) else piece)
    size = file.tell()
    file.seek(0)
    headers = {
        "Content-Type": export.media_type + "; charset=utf-8" * (export.media_type != ZIP),
        "Content-Length": size,
        "Content-Disposition": content_disposition_header(True, export.file_name),
    }
    if size > PIECE_BYTES:
        return StreamingHttpResponse(_pieces(file), headers=headers)
    with file:
        return HttpResponse(file.read(), headers=headers)


async def _pieces(file: IO[bytes]) -> AsyncIterator[bytes]:
    """Under ASGI, Django would gather an ordinary iterator in memory."""
    with file:
        while piece := await asyncio.to_thread(file.read, PIECE_BYTES):
            yield piece

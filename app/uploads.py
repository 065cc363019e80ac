"""Files from a request, raw or multipart, streamed to disk."""

from collections.abc import AsyncIterator
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from fastapi import Request
from multipart import (
    MultipartError,
    MultipartSegment,
    ParserError,
    PushMultipartParser,
    parse_options_header,
)
from starlette.concurrency import run_in_threadpool

from app.body import chunks
from app.service import service_of
from app.web.routing import binary
from engine.core.errors import InputError
from engine.table.files.archives import MAX_PARTS, Part

WRITE_BYTES = 2**21


def file_body() -> dict[str, Any]:
    """The `openapi_extra` of a route that takes a file."""
    field = {"type": "string", "format": "binary"}
    form = {"type": "object", "required": ["file"], "properties": {"file": field}}
    content = {"multipart/form-data": {"schema": form}} | binary("application/octet-stream")
    return {"requestBody": {"required": True, "content": content}}


async def receive_files(request: Request, folder: Path, most: int = MAX_PARTS) -> list[Part]:
    limit = service_of(request).settings.max_upload_bytes
    body = chunks(request, limit, "CATE_MAX_UPLOAD_BYTES")
    media, parameters = parse_options_header(request.headers.get("content-type", ""))
    is_form, parts = media == "multipart/form-data", list[Part]()
    pending: list[tuple[Path, bytes]] = []
    size = total = 0
    async for event in (
        _fields(body, parameters.get("boundary", ""), most) if is_form else _whole(body)
    ):
        if isinstance(event, str):
            parts.append(Part(event or f"file {len(parts) + 1}", folder / f"upload-{len(parts)}"))
            event = b""
        pending.append((parts[-1].path, event))
        if (size := size + len(event)) >= WRITE_BYTES:
            await run_in_threadpool(_append, pending)
            pending, size, total = [], 0, total + size
    await run_in_threadpool(_append, pending)
    if not total + size:
        raise InputError(
            "empty_file",
            "The file is empty. Send it as the body (curl --data-binary @FILE) or as the "
            "multipart field `file` (curl -F file=@FILE).",
        )
    return parts


def _append(pending: list[tuple[Path, bytes]]) -> None:
    for path, pieces in groupby(pending, itemgetter(0)):
        with path.open("ab") as file:
            file.writelines(piece for _, piece in pieces)


async def _whole(body: AsyncIterator[bytes]) -> AsyncIterator[str | bytes]:
    yield ""
    async for chunk in body:
        yield chunk


async def _fields(
    body: AsyncIterator[bytes], boundary: str, most: int
) -> AsyncIterator[str | bytes]:
    """Each file's name, then its bytes as they arrive. Starlette's parser would spool a copy."""
    try:
        with PushMultipartParser(boundary, max_segment_count=most) as parser:
            async for chunk in body:
                for event in parser.parse(chunk):
                    if isinstance(event, MultipartSegment) and event.name != "file":
                        raise ParserError(f"It has a field {event.name!r}")
                    if event is not None:
                        yield event.filename or "" if isinstance(event, MultipartSegment) else event
    except MultipartError as error:
        raise InputError(
            "invalid_form",
            f"The multipart body must be complete, and have only fields named `file`, {most:,} at "
            f"most. Options go in the query string. ({error})",
        ) from None

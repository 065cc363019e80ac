"""A file from a request, raw or multipart, streamed to disk."""

from collections.abc import AsyncIterator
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

WRITE_BYTES = 2**21


def file_body() -> dict[str, Any]:
    """The `openapi_extra` of a route that takes a file."""
    field = {"type": "string", "format": "binary"}
    form = {"type": "object", "required": ["file"], "properties": {"file": field}}
    content = {"multipart/form-data": {"schema": form}} | binary("application/octet-stream")
    return {"requestBody": {"required": True, "content": content}}


async def receive_file(request: Request, target: Path) -> None:
    limit = service_of(request).settings.max_upload_bytes
    body = chunks(request, limit, "CATE_MAX_UPLOAD_BYTES")
    media, parameters = parse_options_header(request.headers.get("content-type", ""))
    if media == "multipart/form-data":
        body = _file_field(body, parameters.get("boundary", ""))
    with open(target, "wb") as file:
        pending, size = [], 0
        async for chunk in body:
            pending.append(chunk)
            size += len(chunk)
            if size >= WRITE_BYTES:
                await run_in_threadpool(file.writelines, pending)
                pending, size = [], 0
        await run_in_threadpool(file.writelines, pending)
        if not file.tell():
            raise InputError(
                "empty_file",
                "The file is empty. Send it as the body (curl --data-binary @FILE) or as the "
                "multipart field `file` (curl -F file=@FILE).",
            )


async def _file_field(body: AsyncIterator[bytes], boundary: str) -> AsyncIterator[bytes]:
    """The field `file` as it arrives. Starlette's parser would spool a copy."""
    try:
        with PushMultipartParser(boundary, max_segment_count=1) as parser:
            async for chunk in body:
                for event in parser.parse(chunk):
                    if isinstance(event, MultipartSegment) and event.name != "file":
                        raise ParserError(f"It has a field {event.name!r}")
                    if isinstance(event, bytes):
                        yield event
    except MultipartError as error:
        raise InputError(
            "invalid_form",
            "The multipart body must be complete and have one field only, named `file`. Options "
            f"go in the query string. ({error})",
        ) from None

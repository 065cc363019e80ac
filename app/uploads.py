"""A file from a request, raw or multipart, streamed to disk."""

from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

from fastapi import Request
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.concurrency import run_in_threadpool

from app.body import chunks
from app.service import service_of
from app.web.routing import binary
from engine.core.errors import InputError

WRITE_BYTES = 2**21


def file_body(**content: Any) -> dict[str, Any]:
    """The `openapi_extra` of a route that takes a file."""
    field = {"type": "string", "format": "binary"}
    form = {"type": "object", "required": ["file"], "properties": {"file": field}}
    content |= binary("application/octet-stream") | {"multipart/form-data": {"schema": form}}
    return {"requestBody": {"required": True, "content": content}}


async def receive_file(request: Request, target: Path) -> None:
    limit = service_of(request).settings.max_upload_bytes
    media, parameters = parse_options_header(request.headers.get("content-type"))
    with open(target, "wb") as file:
        try:
            form = None
            if media.lower() == b"multipart/form-data":
                form = _Form(file, parameters.get(b"boundary", b""))
            write = form.write if form else file.writelines
            pending, size = [], 0
            async for chunk in chunks(request, limit, "CATE_MAX_UPLOAD_BYTES"):
                pending.append(chunk)
                size += len(chunk)
                if size >= WRITE_BYTES or not chunk:
                    await run_in_threadpool(write, pending)
                    pending, size = [], 0
        except FormParserError as error:
            raise InputError("invalid_form", f"The multipart body is malformed: {error}") from None
        if form and not (form.ended and form.files):
            raise InputError(
                "invalid_form", "The multipart body must be complete and have a field named `file`."
            )
        if not file.tell():
            raise InputError(
                "empty_file",
                "The file is empty. Send it as the body (curl --data-binary @FILE) or as the "
                "multipart field `file` (curl -F file=@FILE).",
            )


class _Form:
    """Writes the field `file` straight to its place. Starlette's parser would spool a copy."""

    def __init__(self, file: IO[bytes], boundary: bytes) -> None:
        self.files = 0
        self.ended = False
        self._header = [b"", b""]
        self._field: bytes | None = None
        self._parser = MultipartParser(
            boundary,
            {
                "on_header_field": lambda data, start, end: self._extend(0, data[start:end]),
                "on_header_value": lambda data, start, end: self._extend(1, data[start:end]),
                "on_header_end": self._end_header,
                "on_headers_finished": self._begin_part,
                "on_part_data": lambda data, start, end: file.writelines([data[start:end]]),
                "on_end": self._end,
            },
        )

    def write(self, parts: Iterable[bytes]) -> None:
        for part in parts:
            self._parser.write(part)

    def _extend(self, place: int, text: bytes) -> None:
        self._header[place] += text

    def _end_header(self) -> None:
        name, value = self._header
        if name.lower() == b"content-disposition":
            self._field = parse_options_header(value)[1].get(b"name")
        self._header = [b"", b""]

    def _begin_part(self) -> None:
        if self._field != b"file" or self.files:
            raise InputError(
                "invalid_form",
                f"The multipart body has a field {(self._field or b'').decode('latin-1')!r}, but "
                "takes one field only, named `file`. Options go in the query string.",
            )
        self.files += 1

    def _end(self) -> None:
        self.ended = True

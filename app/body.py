"""Request bodies and JSON replies, within the limits on size and depth."""

import codecs
from collections.abc import AsyncIterator, Mapping
from typing import Any

import numpy as np
import orjson
from fastapi import Request, Response
from pydantic import ByteSize

from engine.core.errors import InputError
from store.errors import TooLarge
from store.problems import Failure, problem
from store.settings import Settings

NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


async def chunks(request: Request, limit: int, setting: str) -> AsyncIterator[bytes]:
    """The body as it arrives. One that says it is too large is refused before it is read."""
    size = int(request.headers.get("content-length", 0))
    if size <= limit:
        size = 0
        async for chunk in request.stream():
            size += len(chunk)
            if size > limit:
                break
            yield chunk
    if size > limit:
        allowed = ByteSize(limit).human_readable()
        raise TooLarge(
            "body_too_large",
            f"The body is larger than {allowed} ({setting}). Send less, or raise the limit.",
        )


async def read_body(request: Request, settings: Settings) -> bytes:
    if request.headers.get("content-encoding", "identity") != "identity":
        detail = "This route takes no Content-Encoding. Send the body uncompressed."
        raise Failure(problem(415, "compressed_body", detail))
    parts = chunks(request, settings.max_request_bytes, "CATE_MAX_REQUEST_BYTES")
    return b"".join([part async for part in parts])


def parse_json(body: bytes, settings: Settings) -> Any:
    check_depth(body, settings.max_json_depth)
    try:
        return orjson.loads(body.removeprefix(codecs.BOM_UTF8))
    except orjson.JSONDecodeError as error:
        near = error.doc[error.pos : error.pos + 20]
        hint = " Send null for a missing value." if near.startswith(("NaN", "Inf", "-Inf")) else ""
        raise InputError(
            "invalid_json",
            f"The body is not valid JSON at line {error.lineno}, column {error.colno}: "
            f"{error.msg}.{hint}",
        ) from None


def check_depth(text: bytes, limit: int) -> None:
    if len(text) < 4096 and text.count(b"[") + text.count(b"{") <= limit:
        return
    if b"\\" in text:
        text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    # Dropping two adjacent quotes leaves every bracket inside or outside a string as it was.
    marks = text.translate(STEPS, NOT_STRUCTURE).replace(b'""', b"")
    steps = np.frombuffer(marks, np.int8)
    quotes = steps == ord('"')
    outside = steps[~(np.logical_xor.accumulate(quotes) | quotes)]
    if outside.cumsum(dtype=np.int32).max(initial=0) > limit:
        raise InputError(
            "json_too_deep", f"The JSON nests more than {limit} levels deep (CATE_MAX_JSON_DEPTH)."
        )


def json_reply(
    content: Any,
    status: int = 200,
    headers: Mapping[str, str] | None = None,
    media_type: str = "application/json",
) -> Response:
    """A reply that skips pydantic. NumPy arrays must be in C order; NaN becomes null."""
    body = orjson.dumps(content, default=str, option=orjson.OPT_SERIALIZE_NUMPY)
    return Response(body, status, headers, media_type)

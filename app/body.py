"""A request's body, within the limit on its size."""

from collections.abc import AsyncIterator, Callable

from fastapi import Request
from pydantic import ByteSize

from store.errors import TooLarge
from store.problems import Failure, problem

# From here on a body is worth a thread.
LARGE_BYTES = 2**15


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


async def read_body(
    request: Request, limit: int, setting: str, if_large: Callable[[], None] = lambda: None
) -> bytearray:
    """`if_large` is called as soon as the body turns out to be so, and may refuse it."""
    headers = request.headers
    if headers.get("content-encoding", "identity") != "identity":
        detail = "This route takes no Content-Encoding. Send the body uncompressed."
        raise Failure(problem(415, "compressed_body", detail))
    if LARGE_BYTES <= int(headers.get("content-length", 0)) <= limit:
        if_large()
    body = bytearray()
    async for part in chunks(request, limit, setting):
        body += part
        if len(body) >= LARGE_BYTES:
            if_large()
    return body

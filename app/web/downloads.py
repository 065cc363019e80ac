"""Replies that are sent as they are made or read."""

from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from itertools import chain, islice

from anyio import CapacityLimiter, to_thread
from fastapi import Response
from fastapi.responses import StreamingResponse

from store.files import CHUNK_BYTES

Bytes = bytes | memoryview
# Writing holds the GIL, so more threads would only keep the event loop from it for longer.
_WRITING = CapacityLimiter(1)


def streamed(
    parts: Iterable[Bytes], media_type: str, headers: Mapping[str, str] | None = None
) -> StreamingResponse:
    """The parts are made in a thread, and only as fast as the caller reads."""

    async def chunks() -> AsyncIterator[bytes]:
        evened = _evened(parts)
        while chunk := await to_thread.run_sync(next, evened, b"", limiter=_WRITING):
            yield chunk

    return StreamingResponse(chunks(), headers=headers, media_type=media_type)


def bytes_reply(parts: list[Bytes], media_type: str, headers: Mapping[str, str] = {}) -> Response:
    if (size := sum(map(len, parts))) <= 4 * CHUNK_BYTES:
        return Response(b"".join(parts), 200, headers, media_type)
    return streamed(parts, media_type, {**headers, "Content-Length": str(size)})


def download(chunks: Iterator[bytes], size: int, save_as: str) -> StreamingResponse:
    # Before the status is sent, so that a missing or damaged file gets its own.
    first = list(islice(chunks, 1))
    headers = {
        "Content-Length": str(size),
        "Content-Disposition": f'attachment; filename="{save_as}"',
    }
    return StreamingResponse(chain(first, chunks), 200, headers, "application/octet-stream")


def _evened(parts: Iterable[Bytes]) -> Iterator[bytes]:
    """Each chunk costs a passage between threads, and a huge one would hold up the event loop."""
    waiting, size = [], 0
    for part in parts:
        for start in range(0, len(part), CHUNK_BYTES):
            waiting.append(memoryview(part)[start : start + CHUNK_BYTES])
            if (size := size + len(waiting[-1])) >= CHUNK_BYTES:
                yield b"".join(waiting)
                waiting, size = [], 0
    yield b"".join(waiting)

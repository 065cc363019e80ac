"""JSON replies that skip pydantic. NumPy arrays must be in C order; NaN becomes null."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import orjson
from fastapi import Response

from app.web.downloads import streamed

# Written in about a quarter of a millisecond.
PIECE_VALUES = 2**13
# Up to this many numbers, a reply is written at once.
AT_ONCE = 2**16


def json_reply(
    content: Any,
    status: int = 200,
    headers: Mapping[str, str] | None = None,
    media_type: str = "application/json",
) -> Response:
    return Response(dumps(content), status, headers, media_type)


def rows_reply(content: Any, numbers: int) -> Response:
    """For arrays with about so many numbers in all. Long ones are written as they are sent."""
    return (
        json_reply(content) if numbers <= AT_ONCE else streamed(pieces(content), "application/json")
    )


def dumps(content: Any) -> bytes:
    return orjson.dumps(content, default=_listed, option=orjson.OPT_SERIALIZE_NUMPY)


def pieces(content: Any) -> Iterator[bytes]:
    if isinstance(content, dict) and content:
        for at, (key, value) in enumerate(content.items()):
            yield (b"," if at else b"{") + dumps(key) + b":"
            yield from pieces(value)
        yield b"}"
    elif isinstance(content, list) and content and isinstance(content[0], dict):
        for at, value in enumerate(content):
            yield b"," if at else b"["
            yield from pieces(value)
        yield b"]"
    elif isinstance(content, list | np.ndarray) and len(content):
        step = max(PIECE_VALUES // getattr(content[0], "size", 1), 1)
        for at in range(0, len(content), step):
            yield (b"," if at else b"[") + dumps(content[at : at + step])[1:-1]
        yield b"]"
    else:
        yield dumps(content)


def _listed(value: Any) -> Any:
    """orjson leaves arrays of labels, and errors inside problems, to us."""
    return value.tolist() if isinstance(value, np.ndarray) else str(value)

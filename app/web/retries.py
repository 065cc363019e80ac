"""The `Idempotency-Key` header."""

import hashlib
from pathlib import Path
from typing import Annotated

from fastapi import Header, Request

from app.web.prefix import route_path
from store.receipts import Receipt

IdempotencyKey = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        description="Any text. A retry with the same key returns what the first request made.",
    ),
]


def receipt_for(request: Request, key: str | None, content: bytes | list[Path]) -> Receipt | None:
    if not key:
        return None
    fingerprint = hashlib.sha256(content if isinstance(content, bytes) else b"")
    for path in () if isinstance(content, bytes) else content:
        with open(path, "rb") as file:
            hashlib.file_digest(file, lambda: fingerprint)
    query = request.scope["query_string"]
    fingerprint.update(b"\n%b?%b" % (route_path(request.scope).encode(), query))
    return Receipt(hashlib.sha256(key.encode()).hexdigest(), fingerprint.hexdigest())

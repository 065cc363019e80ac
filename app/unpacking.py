"""Decoding the Arrow or Parquet body of a request."""

import io
import struct

import polars as pl
import pyarrow as pa

from engine.core.errors import InputError
from engine.table.files.columnar import ARROW_FILE, ARROW_STREAM, DAMAGE, PARQUET
from store.errors import TooLarge
from store.settings import Settings

# Every compressed Arrow buffer starts with the mark of Zstandard or of LZ4. Plain numbers may
# hold one by chance, which costs only time.
COMPRESSED = tuple(struct.pack("<I", mark) for mark in (0xFD2FB528, 0x184D2204))


def is_table(body: bytes) -> bool:
    return body.startswith((PARQUET, ARROW_FILE, ARROW_STREAM))


def is_packed(body: bytes) -> bool:
    return body.startswith(PARQUET) or any(mark in body for mark in COMPRESSED)


def check_rows(rows: int, settings: Settings) -> None:
    if rows > settings.max_request_rows:
        raise TooLarge(
            "too_many_rows",
            f"The request has {rows:,} rows, and the limit is {settings.max_request_rows:,} "
            "(CATE_MAX_REQUEST_ROWS). Send it in parts, or upload it and use `scores`.",
        )


def unpack(settings: Settings, body: bytes) -> bytes:
    """The table as an uncompressed Arrow stream."""
    if body.startswith(PARQUET):
        check_rows(pl.scan_parquet(io.BytesIO(body)).select(pl.len()).collect().item(), settings)
        frame = pl.read_parquet(io.BytesIO(body))
    else:
        frame = read_arrow(body, settings)
    if frame.estimated_size() > settings.max_request_bytes:
        raise TooLarge(
            "body_too_large", "Unpacked, the body is larger than CATE_MAX_REQUEST_BYTES allows."
        )
    return frame.write_ipc_stream(None).getvalue()


def read_arrow(body: bytes, settings: Settings) -> pl.DataFrame:
    open_table = pa.ipc.open_file if body.startswith(ARROW_FILE) else pa.ipc.open_stream
    try:
        table = open_table(body).read_all()
        check_rows(table.num_rows, settings)
        # Arrow trusts a table's offsets until asked to check them.
        table.validate(full=True)
        # As a stream, a wide table crosses in one call and not in one per column.
        return pl.DataFrame(table.to_reader())
    except DAMAGE as error:
        raise InputError("unreadable_table", f"The Arrow body cannot be read: {error}") from None

"""Decoding the Arrow or Parquet body of a request."""

import struct
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet

from engine.core.arrays import Array
from engine.core.errors import InputError
from engine.core.kernel import kernel
from engine.table.files.columnar import ARROW_FILE, ARROW_STREAM, DAMAGE, PARQUET, to_frame
from store.errors import TooLarge
from store.settings import Settings

# Every compressed Arrow buffer starts with the mark of Zstandard or of LZ4. Plain numbers may
# hold one by chance, which costs only time.
COMPRESSED = tuple(tuple(struct.pack("<I", mark)) for mark in (0xFD2FB528, 0x184D2204))


def is_table(body: bytearray) -> bool:
    return body.startswith((PARQUET, ARROW_FILE, ARROW_STREAM))


def is_packed(body: bytearray) -> bool:
    text = np.frombuffer(body, np.uint8)
    return body.startswith(PARQUET) or any(_holds(text, mark) for mark in COMPRESSED)


@kernel
def _holds(text: Array, mark: tuple[int, ...]) -> bool:
    """Ten times as fast as `bytes.find` on numbers, and without the GIL."""
    a, b, c, d = np.array(mark, np.uint8)
    found = False
    for at in range(len(text) - 3):
        found |= (text[at] == a) & (text[at + 1] == b) & (text[at + 2] == c) & (text[at + 3] == d)
    return found


def warm_up() -> None:
    is_packed(bytearray(1))


def check_rows(rows: int, settings: Settings) -> None:
    if rows > settings.max_request_rows:
        raise TooLarge(
            "too_many_rows",
            f"The request has {rows:,} rows, and the limit is {settings.max_request_rows:,} "
            "(CATE_MAX_REQUEST_ROWS). Send it in parts, or upload it and use `scores`.",
        )


def unpack(settings: Settings, path: Path) -> None:
    """Write the table again as an uncompressed Arrow stream."""
    body = path.read_bytes()
    if body.startswith(PARQUET):
        file = pyarrow.parquet.ParquetFile(pa.py_buffer(body), coerce_int96_timestamp_unit="us")
        check_rows(file.metadata.num_rows, settings)
        table = file.read()
    else:
        table = _open(pa.py_buffer(body)).read_all()
    if table.nbytes > settings.max_request_bytes:
        raise _too_large()
    with pa.ipc.new_stream(str(path), table.schema) as writer:
        writer.write_table(table)


def _too_large() -> TooLarge:
    message = "Unpacked, the body is larger than CATE_MAX_REQUEST_BYTES allows."
    return TooLarge("body_too_large", message)


def _open(body: pa.Buffer) -> Any:
    is_file = memoryview(body)[: len(ARROW_FILE)] == ARROW_FILE
    return pa.ipc.open_file(body) if is_file else pa.ipc.open_stream(body)


def read_arrow(body: pa.Buffer, settings: Settings) -> pl.DataFrame:
    try:
        table = _open(body).read_all()
        check_rows(table.num_rows, settings)
        # A few bytes of run lengths can stand for any number of cells.
        runs = sum(map(pa.types.is_run_end_encoded, table.schema.types))
        if 8 * runs * table.num_rows > settings.max_request_bytes:
            raise _too_large()
        # Arrow trusts a table's offsets until asked to check them.
        table.validate(full=True)
        return to_frame(table)
    except DAMAGE as error:
        raise InputError("unreadable_table", f"The Arrow body cannot be read: {error}") from None

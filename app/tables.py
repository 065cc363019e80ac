"""Arrow and Parquet as the body of a request or reply."""

from typing import Any

import orjson
import polars as pl
import pyarrow as pa
from fastapi import Response

from app.reading import capped
from app.unpacking import is_packed, read_arrow, unpack
from app.web.downloads import bytes_reply
from store.store import Store

ARROW_STREAM = "application/vnd.apache.arrow.stream"
TABLE_TYPES = (ARROW_STREAM, "application/vnd.apache.arrow.file", "application/vnd.apache.parquet")


def read_table(store: Store, body: bytearray) -> pl.DataFrame:
    """A few bytes can unpack to gigabytes, so whatever is compressed goes to a capped child."""
    if not is_packed(body):
        return read_arrow(pa.py_buffer(body), store.settings)
    # Through a file, since pickling either way would hold the GIL.
    with store.scratch.folder() as scratch:
        (path := scratch / "table").write_bytes(body)
        capped(store.settings, unpack, path)
        with pa.OSFile(str(path)) as file:
            return read_arrow(file.read_buffer(), store.settings)


def arrow_reply(columns: dict[str, Any], metadata: dict[str, Any]) -> Response:
    """An Arrow stream of NumPy arrays. NaN becomes null, and each metadata value is JSON."""
    frame = pl.DataFrame(columns, nan_to_null=True)
    table = frame.to_arrow().replace_schema_metadata(
        {name: orjson.dumps(value) for name, value in metadata.items()}
    )
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return bytes_reply([memoryview(sink.getvalue()).cast("B")], ARROW_STREAM)

"""Arrow and Parquet as the body of a request or reply."""

from typing import Any

import orjson
import polars as pl
import pyarrow as pa
from fastapi import Response

from app.reading import capped
from app.unpacking import is_packed, read_arrow, unpack
from store.settings import Settings

ARROW_STREAM = "application/vnd.apache.arrow.stream"
TABLE_TYPES = (ARROW_STREAM, "application/vnd.apache.arrow.file", "application/vnd.apache.parquet")


def read_table(settings: Settings, body: bytes) -> pl.DataFrame:
    """A few bytes can unpack to gigabytes, so whatever is compressed goes to a capped child."""
    return read_arrow(capped(settings, unpack, body) if is_packed(body) else body, settings)


def arrow_reply(columns: dict[str, Any], metadata: dict[str, Any]) -> Response:
    """An Arrow stream of NumPy arrays. NaN becomes null, and each metadata value is JSON."""
    frame = pl.DataFrame(columns, nan_to_null=True)
    table = frame.to_arrow().replace_schema_metadata(
        {name: orjson.dumps(value) for name, value in metadata.items()}
    )
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return Response(sink.getvalue().to_pybytes(), media_type=ARROW_STREAM)

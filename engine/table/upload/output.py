"""The Parquet file that an upload is kept as."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import polars as pl
import pyarrow as pa
from pyarrow.parquet import ParquetWriter


def write_parquet(frames: Iterator[pl.DataFrame], target: Path) -> None:
    with ExitStack() as stack:
        writer = None
        for frame in (frame for frame in frames if frame.width):
            # Column by column, Arrow takes the memory as it is.
            table = pa.Table.from_arrays([*map(pa.chunked_array, frame)], frame.columns)
            writer = writer or stack.enter_context(_open_writer(target, table.schema))
            writer.write_table(table)


def _open_writer(target: Path, schema: pa.Schema) -> ParquetWriter:
    """Text gets a dictionary and whole numbers are packed. Floats seldom repeat or shrink."""
    text = [one.name for one in schema if pa.types.is_string_view(one.type)]
    whole = [one.name for one in schema if one.type == pa.int64() or pa.types.is_temporal(one.type)]
    return ParquetWriter(
        target,
        schema,
        use_dictionary=text,
        dictionary_pagesize_limit=2**16,
        compression=dict.fromkeys(text, "snappy") or "none",
        column_encoding=dict.fromkeys(whole, "DELTA_BINARY_PACKED"),
        write_batch_size=2**14,
        write_statistics=False,
    )

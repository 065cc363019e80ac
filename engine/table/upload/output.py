"""A Parquet file written batch by batch on a thread of its own."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

import polars as pl
import pyarrow as pa
import pyarrow.parquet

_WORTH_FLUSHING = 2**22


class Output:
    def __init__(self, target: Path) -> None:
        self._file = pa.OSFile(str(target), "wb")
        self._writer: pyarrow.parquet.ParquetWriter | None = None
        self._pool = ThreadPoolExecutor(1)
        self._written = self._pool.submit(lambda: None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown()
        with self._file:
            if self._writer:
                self._writer.close()
        self._written.result()

    def add(self, frame: pl.DataFrame) -> None:
        if not frame.width:
            return
        self._written.result()
        self._written = self._pool.submit(self._write, frame)

    def _write(self, frame: pl.DataFrame) -> None:
        # Column by column, Arrow takes the memory as it is.
        table = pa.Table.from_arrays([*map(pa.chunked_array, frame)], frame.columns)
        if self._writer is None:
            self._writer = _open_writer(self._file, table.schema)
        self._writer.write_table(table)
        # The disk works while the next batch is parsed, so a later sync has little to wait for.
        if table.nbytes > _WORTH_FLUSHING:
            os.fsync(self._file.fileno())


def _open_writer(file: pa.OSFile, schema: pa.Schema) -> pyarrow.parquet.ParquetWriter:
    """Text gets a dictionary and whole numbers are packed. Floats seldom repeat or shrink."""
    text = [field.name for field in schema if pa.types.is_string_view(field.type)]
    whole = [
        field.name
        for field in schema
        if field.type == pa.int64() or pa.types.is_temporal(field.type)
    ]
    return pyarrow.parquet.ParquetWriter(
        file,
        schema,
        use_dictionary=text,
        dictionary_pagesize_limit=2**16,
        compression=dict.fromkeys(text, "snappy") or "none",
        column_encoding=dict.fromkeys(whole, "DELTA_BINARY_PACKED"),
        write_batch_size=2**14,
        write_statistics=False,
    )

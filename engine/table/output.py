"""A Parquet file written batch by batch on a thread of its own, and summarised on the way."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

import polars as pl
import pyarrow as pa
import pyarrow.parquet

from engine.table.summary import ColumnSummary, summarize_column

_WORTH_FLUSHING = 2**22


class Output:
    def __init__(self, target: Path) -> None:
        self.columns: dict[str, ColumnSummary] = {}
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
        self._written = self._pool.submit(self._write, frame.to_arrow())
        for column in frame.iter_columns():
            self.columns[column.name] = summarize_column(column, self.columns.get(column.name))

    def _write(self, table: pa.Table) -> None:
        if self._writer is None:
            # Floats seldom repeat or shrink, and trying takes longer than the rest of the writing.
            others = [field.name for field in table.schema if field.type != pa.float64()]
            self._writer = pyarrow.parquet.ParquetWriter(
                self._file,
                table.schema,
                use_dictionary=others,
                dictionary_pagesize_limit=2**16,
                compression=dict.fromkeys(others, "snappy") or "none",
                write_statistics=False,
            )
        self._writer.write_table(table)
        # The disk works while the next batch is parsed, so a later sync has little to wait for.
        if table.nbytes > _WORTH_FLUSHING:
            os.fsync(self._file.fileno())

"""Parquet and Arrow files, a batch at a time."""

from collections.abc import Callable, Iterator
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.ipc
import pyarrow.parquet

from engine.core.limits import Limits
from engine.table.files.source import Source, check_size, name_columns, unreadable_file
from engine.table.options import ReadOptions
from engine.table.wording import brief

# How each kind of file starts.
PARQUET, ARROW_FILE, ARROW_STREAM = b"PAR1", b"ARROW1\0", b"\xff\xff\xff\xff"
_BATCH_CELLS = 2**21
# Arrow reports damage as any of these, with OSError for a bad footer or page.
DAMAGE = (
    pa.ArrowException,
    OSError,
    ValueError,
    pl.exceptions.PolarsError,
    pl.exceptions.PanicException,
)


def open_parquet(path: Path, options: ReadOptions, limits: Limits | None) -> Source:
    def read() -> Iterator[pa.RecordBatch]:
        with pyarrow.parquet.ParquetFile(
            pa.OSFile(str(path)), pre_buffer=False, buffer_size=2**20
        ) as file:
            about = file.metadata
            size = sum(about.row_group(n).total_byte_size for n in range(about.num_row_groups))
            check_size(limits, about.num_rows, about.num_columns, size)
            yield from file.iter_batches(_batch_rows(about.num_columns))

    return _source("Parquet", read, options, limits)


def open_arrow(path: Path, options: ReadOptions, limits: Limits | None) -> Source:
    def read() -> Iterator[pa.RecordBatch]:
        with pa.OSFile(str(path)) as file:
            magic = file.read(len(ARROW_FILE))
            file.seek(0)
            if magic == ARROW_FILE:
                reader = pyarrow.ipc.open_file(file)
                yield from map(reader.get_batch, range(reader.num_record_batches))
            else:
                yield from pyarrow.ipc.open_stream(file)

    return _source("Arrow", read, options, limits)


def _batch_rows(columns: int) -> int:
    return max(4096, _BATCH_CELLS // max(columns, 1))


def _source(
    kind: str,
    read: Callable[[], Iterator[pa.RecordBatch]],
    options: ReadOptions,
    limits: Limits | None,
) -> Source:
    def batches() -> Iterator[pl.DataFrame]:
        size = 0
        try:
            for table in _regrouped(read()):
                # A few bytes of run lengths can stand for any number of cells.
                size += max(table.nbytes, table.num_rows * table.num_columns)
                check_size(limits, table.num_rows, table.num_columns, size)
                table.validate(full=True)
                names, unnamed = name_columns(table.column_names, options)
                source.unnamed = unnamed
                yield pl.DataFrame(table.rename_columns(names))
        except MemoryError:
            raise
        except DAMAGE as error:
            cause = f"it is damaged or cut short as {kind} ({brief(error)})"
            raise unreadable_file(cause) from error

    source = Source(batches)
    return source


def _regrouped(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Small batches joined, since each costs the same work per column."""
    waiting, rows = [], 0
    for batch in batches:
        waiting.append(batch)
        rows += batch.num_rows
        if rows >= _batch_rows(batch.num_columns):
            yield pa.Table.from_batches(waiting)
            waiting, rows = [], 0
    if waiting:
        yield pa.Table.from_batches(waiting)

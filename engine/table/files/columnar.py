"""Parquet and Arrow files, a batch at a time, and any Arrow table as a polars frame."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.ipc
import pyarrow.parquet

from engine.core.limits import Limits
from engine.table.columns import whole_numbers
from engine.table.files.pieces import BLOCK, holds, in_batches
from engine.table.files.source import (
    Source,
    check_size,
    joined_files,
    name_columns,
    no_rows,
    unreadable_file,
)
from engine.table.options import ReadOptions
from engine.table.wording import brief

# How each kind of file starts.
PARQUET, ARROW_FILE, ARROW_STREAM = b"PAR1", b"ARROW1\0", b"\xff\xff\xff\xff"
# Where one file ends and another starts. A reader would see only the last.
_PARQUET_SEAM, _ARROW_SEAM = b"\0PAR1PAR1\x15", b"\0ARROW1ARROW1\0\0"
_BATCH_CELLS = 2**21
# Arrow reports damage as any of these, with OSError for a bad footer or page.
DAMAGE = (
    pa.ArrowException,
    OSError,
    ValueError,
    pl.exceptions.PolarsError,
    pl.exceptions.PanicException,
)
_TEXT = {pa.string(), pa.large_string(), pa.string_view()}
_OTHER_PLAIN = {pa.null(), pa.binary(), pa.large_binary(), pa.binary_view()}


def to_frame(table: pa.Table) -> pl.DataFrame:
    """A column of no use, or one whose name repeats, is one that `tidy` refuses."""
    distinct = len(set(table.column_names)) == table.num_columns
    if distinct and all(map(_is_plain, set(table.schema.types))):
        # As a stream, a wide table crosses in one call and not in one per column.
        return pl.DataFrame(table.to_reader())
    columns: dict[str, pl.Series] = {}
    for field, column in zip(table.schema, table.columns, strict=True):
        # What an extension stores, such as the count of a period, is not what it means.
        unknown = field.name in columns or b"ARROW:extension:name" in (field.metadata or {})
        columns[field.name] = _unusable(len(column)) if unknown else _series(column)
    return pl.DataFrame(columns)


def _is_plain(kind: pa.DataType) -> bool:
    """Whether polars takes the type as it is."""
    if pa.types.is_dictionary(kind):
        return kind.value_type in _TEXT
    if pa.types.is_decimal(kind):
        return kind.bit_width == 128 and 0 <= kind.scale <= kind.precision
    if pa.types.is_timestamp(kind):
        return kind.tz is None and kind.unit != "s"
    simple = pa.types.is_primitive(kind) and not pa.types.is_interval(kind)
    return simple or kind in _TEXT or kind in _OTHER_PLAIN


def _series(column: pa.Array | pa.ChunkedArray) -> pl.Series:
    kind = column.type
    if _is_plain(kind) or pa.types.is_fixed_size_binary(kind):
        return pl.Series(column)
    if pa.types.is_timestamp(kind):
        # The values are in UTC whatever the zone, which polars may not know.
        counts = pl.Series(column.cast(pa.int64()))
        if kind.unit == "s":  # polars has no seconds, and would let a far one wrap around.
            return (counts.clip(-(2**50), 2**50) * 1000).cast(pl.Datetime("ms"))
        return counts.cast(pl.Datetime(kind.unit))
    if pa.types.is_decimal(kind):
        with suppress(pa.ArrowInvalid):  # Some value has a fraction.
            return whole_numbers(pl.Series(column.cast(pa.decimal256(76, 0)).cast(pa.string())))
        return pl.Series(column.cast(pa.string())).cast(pl.Float64)
    if not (pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind)):
        return _unusable(len(column))
    with suppress(pa.ArrowNotImplementedError):
        array = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
        # Gathered by polars, a long text is held once however many rows have it.
        if pa.types.is_dictionary(kind):
            return _series(array.dictionary).gather(pl.Series(array.indices))
        rows = pl.int_range(array.offset, array.offset + len(array), eager=True)
        runs = pl.Series(array.run_ends).cast(pl.Int64).search_sorted(rows, "right")
        return _series(array.values).gather(runs)
    return _unusable(len(column))


def _unusable(rows: int) -> pl.Series:
    return pl.Series(dtype=pl.List(pl.Null)).clear(rows)


def open_columnar(path: Path, start: bytes, options: ReadOptions, limits: Limits | None) -> Source:
    parquet = start.startswith(PARQUET)
    kind, seam = ("Parquet", _PARQUET_SEAM) if parquet else ("Arrow", _ARROW_SEAM)
    if holds(path, seam):
        raise joined_files(kind)
    open_arrow = pyarrow.ipc.open_file if start.startswith(ARROW_FILE) else pyarrow.ipc.open_stream
    with _opened(path, kind) as file:
        header = (pyarrow.parquet.read_schema(file) if parquet else open_arrow(file).schema).names
    check_size(limits, columns=len(header))
    columns = name_columns(header, options)
    names = list(columns)
    # Parquet picks its columns by name, and so reads both of a repeated one.
    wanted = {header[at] for at, name in enumerate(names) if name not in options.skip_columns}
    fields = [at for at, name in enumerate(header) if name in wanted]
    if not fields:
        raise no_rows()

    def arrow_batches(file: pa.OSFile) -> Iterator[pa.RecordBatch]:
        reader = open_arrow(file, options=pyarrow.ipc.IpcReadOptions(included_fields=fields))
        if start.startswith(ARROW_FILE):
            yield from map(reader.get_batch, range(reader.num_record_batches))
        else:
            yield from reader
            if file.read(1):
                raise joined_files(kind)

    def batches() -> Iterator[pl.DataFrame]:
        size = 0
        with _opened(path, kind) as file:
            parts = _parquet_batches(file, wanted, limits) if parquet else arrow_batches(file)
            for table in in_batches(pa.Table.from_batches([part]) for part in parts):
                # A few bytes of run lengths can stand for any number of cells.
                size += max(table.nbytes, table.num_rows * table.num_columns)
                check_size(limits, rows=table.num_rows, size=size)
                table.validate(full=True)
                yield to_frame(table.rename_columns([names[at] for at in fields]))

    return Source(batches, columns, typed=True)


@contextmanager
def _opened(path: Path, kind: str) -> Iterator[pa.OSFile]:
    try:
        with pa.OSFile(str(path)) as file:
            yield file
    except MemoryError:
        raise
    except DAMAGE as error:
        raise unreadable_file(f"it is damaged or cut short as {kind} ({brief(error)})") from error


def _parquet_batches(
    file: pa.OSFile, wanted: set[str], limits: Limits | None
) -> Iterator[pa.RecordBatch]:
    # As nanoseconds, Spark's INT96 times would wrap around outside the years 1678 to 2261.
    reader = pyarrow.parquet.ParquetFile(
        file, pre_buffer=False, buffer_size=BLOCK, coerce_int96_timestamp_unit="us"
    ).reader
    groups = range(reader.num_row_groups)
    size = sum(reader.metadata.row_group(group).total_byte_size for group in groups)
    check_size(limits, rows=reader.metadata.num_rows, size=size)
    leaves = [leaf for leaf, path in enumerate(reader.column_paths) if path[0] in wanted]
    yield from reader.iter_batches(max(4096, _BATCH_CELLS // len(leaves) + 1), groups, leaves)

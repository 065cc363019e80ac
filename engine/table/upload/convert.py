"""Turn an uploaded file into clean Parquet, in memory that does not grow with the file.

The types are guessed from the first batch and the file is converted as it is read. If the whole
file then says otherwise, as with a first decimal far down, it is converted once more.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from engine.core.errors import Notice, notice
from engine.core.limits import Limits
from engine.table.columns import tidy
from engine.table.files.formats import open_source
from engine.table.files.source import Source, check_size, no_rows
from engine.table.options import ReadOptions
from engine.table.summary import ColumnSummary, TableSummary, summarize_column
from engine.table.upload.cells import Entries, Expected, read_cells
from engine.table.upload.clues import Clues
from engine.table.upload.grid import Batch, counts_rows, without_empty_rows, without_totals
from engine.table.upload.inference import decide
from engine.table.upload.output import Output
from engine.table.upload.reading import Reading
from engine.table.wording import listed, quoted, unknown_column

_MOST_WARNINGS = 100
_FORMAT_OPTIONS = (
    *("encoding", "separator", "quotes", "ragged", "sheet"),
    *("header", "skip_rows", "header_rows", "keep_totals"),
)


def convert(
    source: Path, target: Path, options: ReadOptions, limits: Limits | None = None
) -> TableSummary:
    """Read any supported file and write `target`, or raise InputError and write nothing."""
    with TemporaryDirectory(dir=target.parent) as folder:
        scratch = Path(folder)
        table = open_source(source, scratch, options, limits)
        conversion = _Conversion(table, options, limits)
        summary = conversion.run(scratch / "table")
        (scratch / "table").replace(target)
    warnings = table.notices + summary.warnings + _unused_options(table, options)
    if (more := len(warnings) - _MOST_WARNINGS) > 0:
        warnings[_MOST_WARNINGS:] = [notice("more_warnings", f"There are {more:,} more warnings.")]
    return summary.model_copy(update={"warnings": warnings})


class _Conversion:
    def __init__(self, source: Source, options: ReadOptions, limits: Limits | None) -> None:
        self.source, self.options, self.limits = source, options, limits
        self.evidence: dict[str, Clues] = {}
        self.skipped: set[str] = set()

    def run(self, target: Path) -> TableSummary:
        summary, guessed = self._write(target, None)
        for name in (
            *self.options.text_columns,
            *self.options.number_columns,
            *self.options.skip_columns,
        ):
            if name not in self.evidence and name not in self.skipped:
                raise unknown_column(name, list(self.evidence))
        columns, notices = self._kept_columns()
        if not summary.rows or not any(seen.first or seen.seen for seen in columns.values()):
            raise no_rows()
        decisions = decide(columns, self.source, self.options)
        decisions.refuse_doubts(self.source)
        readings = decisions.readings
        if _settled(readings) != _settled(guessed):
            summary, _ = self._write(target, readings)
        for column in summary.columns:
            column.spelling = readings[column.name].spelling
        summary.warnings += notices + decisions.notices
        return summary

    def _write(
        self, target: Path, known: dict[str, Reading] | None
    ) -> tuple[TableSummary, dict[str, Reading]]:
        """One pass over the file. Without known readings it also gathers the evidence."""
        readings = known
        notices: list[Notice] = []
        summaries: dict[str, ColumnSummary] = {}
        rows = 0
        with Output(target) as output:
            for frame, positions in _read_ahead(self._batches(notices)):
                cells = {
                    name: self._cells(frame, name, (readings or {}).get(name), known is not None)
                    for name in known or frame.columns
                }
                if known is None:
                    for name, column in cells.items():
                        self._observe(name, column, positions, rows)
                if readings is None:
                    readings = decide(self._kept_columns()[0], self.source, self.options).readings
                rows += frame.height
                output.add(_converted(cells, readings, summaries))
        summary = TableSummary(rows=rows, columns=list(summaries.values()), warnings=notices)
        return summary, readings or {}

    def _batches(self, notices: list[Notice]) -> Iterator[Batch]:
        batches = self._numbered()
        if self.source.grid:
            batches = without_empty_rows(batches, notices)
            if not self.options.keep_totals:
                batches = without_totals(batches, notices)
        return batches

    def _numbered(self) -> Iterator[Batch]:
        rows = 0
        skip = set(self.options.skip_columns)
        for frame in self.source.batches():
            check_size(self.limits, rows + frame.height, frame.width)
            self.skipped |= skip.intersection(frame.columns)
            if columns := [
                tidy(column) for column in frame.iter_columns() if column.name not in skip
            ]:
                yield pl.DataFrame(columns), pl.int_range(rows, rows + frame.height, eager=True)
            rows += frame.height

    def _cells(
        self, frame: pl.DataFrame, name: str, reading: Reading | None, final: bool
    ) -> pl.Series | Entries:
        # A key may first appear far into a file of JSON records.
        column = frame.get_column(name, default=None)
        if column is None:
            column = pl.repeat(None, frame.height, dtype=pl.String, eager=True)
        expected = _expected(reading, self.evidence.get(name), final)
        return read_cells(column, self.options.missing_values, expected)

    def _observe(
        self, name: str, cells: pl.Series | Entries, positions: pl.Series, rows: int
    ) -> None:
        seen = self.evidence.setdefault(name, Clues())
        seen.add(cells, positions)
        if (plain := seen.plain_numbers) and name not in self.options.text_columns:
            self.source.numbers[name] = plain
        else:
            self.source.numbers.pop(name, None)
        if name in self.source.unnamed and self.options.header is not False:
            column = cells.by_row(cells.text) if isinstance(cells, Entries) else cells
            seen.counts_from = counts_rows(column, rows, seen.counts_from)

    def _kept_columns(self) -> tuple[dict[str, Clues], list[Notice]]:
        """Without the unnamed columns that are empty or only count the rows."""
        kept, renamed, notices = {}, [], []
        for name, seen in self.evidence.items():
            if name in self.source.unnamed:
                if seen.counts_from is not None:
                    notices.append(
                        notice("index_skipped", "Skipped an unnamed column of row numbers.")
                    )
                if seen.counts_from is not None or not any(seen.seen.values()):
                    continue
                renamed.append(name)
            kept[name] = seen
        if renamed and self.options.header is not False:
            notices.append(
                notice("unnamed_columns", f"Columns with no usable name became {listed(renamed)}.")
            )
        return kept, notices


def _converted(
    batch: dict[str, pl.Series | Entries],
    readings: dict[str, Reading],
    summaries: dict[str, ColumnSummary],
) -> pl.DataFrame:
    """A batch as it is stored, which is also added to the summaries."""
    columns = {}
    for name, reading in readings.items():
        cells = batch[name]
        values = reading.apply(cells).rename(name)
        counts = cells.counts if isinstance(cells, Entries) else None
        summaries[name] = summarize_column(values, summaries.get(name), counts)
        columns[name] = cells.by_row(values) if isinstance(cells, Entries) else values
    return pl.DataFrame(columns)


def _expected(reading: Reading | None, seen: Clues | None, final: bool) -> Expected:
    if reading is None or seen is None or reading.dtype == pl.Int64:
        return "whole"
    if reading.dtype == pl.Float64:
        return "comma" if reading.decimal == "comma" and "comma" in seen.first else "point"
    return "labels" if reading.dtype == pl.String and (final or seen.surely_text) else "spelt"


def _settled(readings: dict[str, Reading]) -> list[tuple[str, Reading]]:
    return [(name, reading.settled()) for name, reading in readings.items()]


def _read_ahead(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Parse the next batch on another core while this one is converted."""
    # What the first batch shows of the columns makes the second quicker to parse, so that waits.
    yield from islice(batches, 1)
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, batches, None)
        while batch := coming.result():
            coming = pool.submit(next, batches, None)
            yield batch


def _unused_options(source: Source, options: ReadOptions) -> list[Notice]:
    given = options.model_dump(exclude_defaults=True)
    return [
        notice("option_unused", f"The option {quoted(name)} does not apply to this kind of file.")
        for name in _FORMAT_OPTIONS
        if name in given and name not in source.options
    ]

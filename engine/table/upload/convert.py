"""Turn an uploaded file into clean Parquet, in memory that does not grow with the file.

The types are guessed from the first batch and the file is converted as it is read. If the whole
file then says otherwise, as with a first decimal far down, it is converted once more.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import polars as pl

from engine.core.errors import Notice, notice
from engine.core.limits import Limits
from engine.table.files.archives import Part, Unpacker
from engine.table.files.source import no_rows
from engine.table.options import ReadOptions
from engine.table.summary import ColumnSummary, TableSummary, summarize_column
from engine.table.upload import grid
from engine.table.upload.cells import Cells, Reading
from engine.table.upload.clues import Clues
from engine.table.upload.inference import decide
from engine.table.upload.output import write_parquet
from engine.table.upload.parts import Parts
from engine.table.wording import listed, quoted, unknown_column

Item = TypeVar("Item")

_MOST_WARNINGS = 100
_FORMAT_OPTIONS = (
    *("encoding", "separator", "quotes", "escape", "ragged", "sheet"),
    *("header", "skip_rows", "header_rows", "keep_totals"),
)


def convert(
    source: Path | Sequence[Part], target: Path, options: ReadOptions, limits: Limits | None = None
) -> TableSummary:
    """Read any supported files and write `target`, or raise InputError and write nothing."""
    with TemporaryDirectory(dir=target.parent) as folder:
        scratch = Path(folder)
        unpacker, uploads = (
            Unpacker(scratch, limits),
            [Part("", source)] if isinstance(source, Path) else source,
        )
        table = Parts([part for each in uploads for part in unpacker.parts(each)], options, limits)
        summary = _Conversion(table, options, limits).run(scratch / "table")
        (scratch / "table").replace(target)
    given = options.model_dump(exclude_defaults=True)
    unused = [
        notice("option_unused", f"The option {quoted(name)} does not apply to this kind of file.")
        for name in _FORMAT_OPTIONS
        if name in given and name not in table.options
    ]
    warnings = table.notices + summary.warnings + unused
    if (more := len(warnings) - _MOST_WARNINGS) > 0:
        warnings[_MOST_WARNINGS:] = [notice("more_warnings", f"There are {more:,} more warnings.")]
    return summary.model_copy(update={"warnings": warnings, "parts": table.count})


class _Conversion:
    def __init__(self, source: Parts, options: ReadOptions, limits: Limits | None) -> None:
        self.source, self.options, self.limits = source, options, limits
        self.evidence: dict[str, Clues] = {}
        self.readings: dict[str, Reading] = {}

    def run(self, target: Path) -> TableSummary:
        options = self.options
        summary = self._write(target, guessing=True)
        for name in (*options.text_columns, *options.number_columns, *options.skip_columns):
            if name not in self.source.columns:
                raise unknown_column(name, list(self.evidence))
        columns, notices = self._kept_columns()
        if not any(seen.seen for seen in columns.values()):
            raise no_rows()
        decisions = decide(columns, self.source, options)
        decisions.refuse_doubts(self.source)
        guessed, self.readings = self.readings, decisions.readings
        if _effects(guessed) != _effects(self.readings):
            summary = self._write(target, guessing=False)
        for column in summary.columns:
            column.spelling = self.readings[column.name].spelling
        summary.warnings += notices + decisions.notices
        return summary

    def _write(self, target: Path, guessing: bool) -> TableSummary:
        """One pass over the file. The first also gathers the evidence."""
        summary = TableSummary(rows=0, columns=[])
        summaries: dict[str, ColumnSummary] = {}

        def converted() -> Iterator[pl.DataFrame]:
            for frame, rows in _ahead(self.source.batches(summary.warnings)):
                cells = self._observe(frame, rows, summary.rows) if guessing else {}
                if guessing and not summary.rows:
                    guess = decide(self._kept_columns()[0], self.source, self.options)
                    self.readings, cells = guess.readings, {}
                columns = [
                    reading.apply(cells.get(name) or self._cells(frame, name)).rename(name)
                    for name, reading in self.readings.items()
                ]
                for column in columns:
                    summaries[column.name] = summarize_column(column, summaries.get(column.name))
                summary.rows += frame.height
                yield pl.DataFrame(columns)

        write_parquet(_ahead(converted()), target)
        summary.columns = list(summaries.values())
        return summary

    def _cells(self, frame: pl.DataFrame, name: str) -> Cells:
        # A key may first appear far into a file of JSON records.
        column = frame.get_column(name, default=None)
        if column is None:
            column = pl.repeat(None, frame.height, dtype=pl.String, eager=True)
        return self.readings.get(name, Reading(pl.Int64)).cells(column, self.options.missing_values)

    def _observe(self, frame: pl.DataFrame, rows: pl.Series, before: int) -> dict[str, Cells]:
        batch = {name: self._cells(frame, name) for name in frame.columns}
        for name, cells in batch.items():
            seen = self.evidence.setdefault(name, Clues())
            seen.add(cells, rows)
            if self.source.columns[name] and self.options.header is not False:
                seen.counts_from = grid.counts_rows(cells.values, before, seen.counts_from)
        return batch

    def _kept_columns(self) -> tuple[dict[str, Clues], list[Notice]]:
        """Without the unnamed columns that are empty or only count the rows."""
        kept, notices = {}, []
        for name, seen in self.evidence.items():
            if seen.counts_from is not None:
                notices.append(notice("index_skipped", "Skipped an unnamed column of row numbers."))
            elif not self.source.columns[name] or any(seen.seen.values()):
                kept[name] = seen
        renamed = [name for name in kept if self.source.columns[name]]
        if renamed and self.options.header is not False:
            message = f"Columns with no usable name became {listed(renamed)}."
            notices.append(notice("unnamed_columns", message))
        return kept, notices


def _effects(readings: dict[str, Reading]) -> list[object]:
    return [(name, reading.effect) for name, reading in readings.items()]


def _ahead(items: Iterator[Item]) -> Iterator[Item]:
    """Make the next item on another core while this one is used."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item

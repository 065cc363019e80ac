"""What spreadsheets and data frames leave around a table: empty rows, totals and an index."""

import re
from collections.abc import Iterator

import polars as pl

from engine.core.errors import Notice, notice
from engine.table.wording import counted, quoted

_TOTAL = re.compile(r"(?i)(?:(?:grand|overall) )?(?:totals?|totaal|totale|sum|summe|gesamt)\s?:?")

# A batch, and the position in the file of each of its rows.
Batch = tuple[pl.DataFrame, pl.Series]


def without_empty_rows(batches: Iterator[Batch], notices: list[Notice]) -> Iterator[Batch]:
    dropped = 0
    for frame, rows in batches:
        # Nearly always one column rules out every row, and one that is no text does so cheaply.
        empty = pl.repeat(True, frame.height, eager=True)
        for column in sorted(frame, key=lambda column: column.dtype == pl.String):
            text = column.dtype == pl.String
            empty &= (column.str.strip_chars() == "").fill_null(True) if text else column.is_null()
            if not empty.any():
                break
        else:
            dropped += int(empty.sum())
            frame, rows = frame.filter(~empty), rows.filter(~empty)
        if frame.height:
            yield frame, rows
    if dropped:
        notices.append(
            notice("empty_rows", f"Skipped {counted(dropped, 'empty row')}.", count=dropped)
        )


def without_totals(batches: Iterator[Batch], notices: list[Notice]) -> Iterator[Batch]:
    """Drop the last row if its first cell says "Total" and no row near it says the same."""
    held: Batch | None = None
    for batch in batches:
        if held:
            yield held
        # Only a batch that may be cut waits to see whether another follows.
        held = batch if (label := _total_label(batch[0])) else None
        if not held:
            yield batch
    if held:
        message = (
            f"Skipped the last row, which is labelled {quoted(label)}. `keep_totals=true` keeps it."
        )
        notices.append(notice("totals_skipped", message, option="keep_totals"))
        frame, rows = held
        if frame.height > 1:
            yield frame.head(-1), rows.head(-1)


def _total_label(frame: pl.DataFrame) -> str | None:
    for column in frame.iter_columns():
        cell = column[-1]
        if isinstance(cell, str) and cell.strip():
            return cell if _TOTAL.fullmatch(cell.strip()) and (column == cell).sum() == 1 else None
    return None


def counts_rows(column: pl.Series, rows_before: int, start: int | None) -> int | None:
    """0 or 1 while the column, over all batches so far, counts the rows from there."""
    if column.dtype not in (pl.String, pl.Int64) or (rows_before and start is None):
        return None
    offsets = column.cast(pl.Int64, strict=False) - pl.int_range(len(column), eager=True)
    for first in (0, 1) if start is None else (start,):
        if offsets.eq_missing(first + rows_before).all():
            return first
    return None

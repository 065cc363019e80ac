"""What spreadsheets and data frames leave in a table: headers, empty rows, totals and an index."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import polars as pl

from engine.core.errors import InputError, Notice, notice
from engine.table.upload.cells import PADDING
from engine.table.wording import counted, quoted

_TOTAL = re.compile(r"(?i)(?:(?:grand|overall) )?(?:totals?|totaal|totale|sum|summe|gesamt)\s?:?")

# A batch, and the position in the file of each of its rows.
Batch = tuple[pl.DataFrame, pl.Series]


def without_fillers(
    batches: Iterator[Batch], header: list[str], locate: Callable[[int], str], notices: list[Notice]
) -> Iterator[Batch]:
    """Drop the empty rows, and those that repeat the header, as files joined end to end do."""
    names = [name.strip(PADDING) for name in header]
    # Values may well equal the name of a lone column, or names that are numbers.
    if sum(map(bool, names)) < 2 or not any(map(str.isalpha, "".join(names))):
        names = []
    dropped: Counter[str] = Counter()
    for frame, rows in batches:
        for cells, found in _rows_among(frame, rows, ["", *names]):
            if any(cells) and (sorted(cells) != sorted(names) or _usual(cells, frame, len(found))):
                continue
            if any(cells) and cells != names:
                raise InputError(
                    "joined_files",
                    f"The column names come again in another order ({locate(found[0])}). Give "
                    "the joined tables one order of columns.",
                )
            dropped["repeated header" if any(cells) else "empty row"] += len(found)
            kept = ~rows.is_in(found)
            frame, rows = frame.filter(kept), rows.filter(kept)
        if frame.height:
            yield frame, rows
    for kind, count in dropped.items():
        code = kind.replace(" ", "_") + "s"
        notices.append(notice(code, f"Skipped {counted(count, kind)}.", count=count))


def _rows_among(frame: pl.DataFrame, rows: pl.Series, texts: list[str]) -> list[tuple[Any, ...]]:
    """Each distinct row whose cells are all among the texts, with the positions that hold it."""
    cell = pl.all().cast(pl.String).str.strip_chars(PADDING).fill_null("")
    # Nearly always the first column rules out every row.
    for position in range(frame.width):
        fits = frame[:, [position]].select(cell.is_in(texts)).to_series()
        if not fits.any():
            return []
        frame, rows = frame.filter(fits), rows.filter(fits)
    found = frame.select(cells=pl.concat_list(cell), row=rows)
    return found.group_by("cells", maintain_order=True).agg("row").rows()


def _usual(cells: list[str], frame: pl.DataFrame, rows: int) -> bool:
    """Whether each cell is in its column in more than that many rows, as a value would be."""
    pairs = zip(frame, cells, strict=True)
    return all((column.cast(pl.String) == cell).sum() > rows for column, cell in pairs if cell)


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

"""One batch of one column, trimmed and with the user's missing values blanked."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

_PADDING = " \t\r\n\0\u00a0\u200b\ufeff"


@dataclass(frozen=True)
class Cells:
    """Text, with its plain numbers already read: only the other cells need a closer look."""

    text: pl.Series
    # None when the column is known to hold labels.
    numbers: pl.Series | None = None

    @property
    def plain(self) -> bool:
        return self.numbers is not None and self.numbers.null_count() == self.text.null_count()


def read_cells(column: pl.Series, missing: Sequence[str], labels: bool) -> pl.Series | Cells:
    """Cells for text; a column that its file gave a type stays a series."""
    missing = [value.strip() for value in missing]
    codes = pl.Series(missing, dtype=pl.String).cast(pl.Float64, strict=False).drop_nulls()
    if column.dtype != pl.String:
        if len(codes) and column.dtype.is_numeric():
            return blank(column, column.cast(pl.Float64).is_in(codes.to_list()))
        return column
    cells = _parsed(column, labels)
    if not cells.plain:
        text = column.str.strip_chars(_PADDING)
        text = blank(text, text.is_in(["", *missing]))
        cells = _parsed(text, labels)
    # -999 also stands for -999.0.
    if len(codes) and cells.numbers is not None:
        coded = cells.numbers.is_in(codes.to_list())
        cells = Cells(blank(cells.text, coded), blank(cells.numbers, coded))
    return cells


def blank(column: pl.Series, where: pl.Series) -> pl.Series:
    return column.set(where.fill_null(False), None) if where.any() else column


def _parsed(text: pl.Series, labels: bool) -> Cells:
    return Cells(text, None if labels else text.cast(pl.Float64, strict=False))

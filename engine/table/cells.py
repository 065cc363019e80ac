"""One batch of one column, trimmed and with the user's missing values blanked."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from engine.table.spelling import DecimalMark

_PADDING = " \t\r\n\0\u00a0\u200b\ufeff"


@dataclass(frozen=True)
class Cells:
    """Text, with its plain numbers already read: only the other cells need a closer look."""

    text: pl.Series
    # None when the column is known to hold labels.
    numbers: pl.Series | None
    # The decimal mark that counted as plain.
    decimal: DecimalMark

    @property
    def plain(self) -> bool:
        return self.numbers is not None and self.numbers.null_count() == self.text.null_count()


def read_cells(
    column: pl.Series, missing: Sequence[str], decimal: DecimalMark | None, whole: bool
) -> pl.Series | Cells:
    """Cells for text; a column that its file gave a type stays a series.

    The rest are hints: no numbers are read if `decimal` is None, and integers first if `whole`.
    """
    missing = [value.strip() for value in missing]
    codes = [*pl.Series(missing).cast(pl.Float64, strict=False).drop_nulls()] if missing else []
    if column.dtype != pl.String:
        if codes and column.dtype.is_numeric():
            return blank(column, column.cast(pl.Float64).is_in(codes))
        return column
    if whole and not missing:
        cells = Cells(column, column.cast(pl.Int64, strict=False), "point")
        if cells.plain:
            return cells
    cells = _parsed(column, decimal)
    if missing or not cells.plain:
        text = column.str.strip_chars(_PADDING)
        text = blank(text, text.is_in(["", *missing]))
        # Gaps such as NA leave the text as it is, and then it need not be read again.
        if not text.equals(column):
            cells = _parsed(text, decimal)
    # -999 also stands for -999.0.
    if codes and cells.numbers is not None:
        coded = cells.numbers.is_in(codes)
        cells = Cells(blank(cells.text, coded), blank(cells.numbers, coded), cells.decimal)
    return cells


def blank(column: pl.Series, where: pl.Series) -> pl.Series:
    return column.set(where.fill_null(False), None) if where.any() else column


def _parsed(text: pl.Series, decimal: DecimalMark | None) -> Cells:
    if decimal is None:
        return Cells(text, None, "point")
    plain = text
    if decimal == "comma":
        plain = blank(text, text.str.contains(".", literal=True)).str.replace(
            ",", ".", literal=True
        )
    return Cells(text, plain.cast(pl.Float64, strict=False), decimal)

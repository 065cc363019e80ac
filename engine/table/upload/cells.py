"""One batch of one column, and how it is read once its type is decided."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from engine.core.arrays import Ints
from engine.table.columns import blank, prefer, without_nan
from engine.table.dates import read_dates
from engine.table.distinct import factorize
from engine.table.spelling import DateOrder, DecimalMark, Spelling, read_booleans, read_numbers

PADDING = " \t\r\n\0\u00a0\u200b\ufeff"


@dataclass(frozen=True)
class Cells:
    # Typed by the file, or trimmed text. The user's missing values are blanked.
    values: pl.Series
    # Text that is a plain number with this decimal mark, read. Only the rest needs a closer look.
    numbers: pl.Series
    decimal: DecimalMark
    # Labels and dates that repeat are held once, and each row has its place among them.
    places: Ints | None

    def entries(self, rows: pl.Series) -> pl.DataFrame:
        """Each `text`, with the first of the `rows` that holds it and the `count` that do."""
        if self.places is None:
            return pl.DataFrame({"text": self.values, "row": rows}).with_columns(count=1)
        firsts, counts = np.full(len(self.values), len(rows)), np.bincount(self.places)
        np.minimum.at(firsts, self.places, np.arange(len(rows)))
        return pl.DataFrame({"text": self.values, "row": rows.gather(firsts), "count": counts})


@dataclass(frozen=True)
class Reading:
    dtype: type[pl.DataType]
    # For the values that read two ways. Left open, a point and the day first.
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    # The words that mean missing in a text column. In others, all that is no value does.
    gaps: tuple[str, ...] = ()

    @property
    def spelling(self) -> Spelling | None:
        settled = self.decimal or self.date_order
        return Spelling(decimal=self.decimal, date_order=self.date_order) if settled else None

    @property
    def effect(self) -> tuple[object, ...]:
        """The same for readings that give the same values."""
        return self.dtype, self.decimal == "comma", self.date_order == "month_first", self.gaps

    def cells(self, column: pl.Series, missing: Sequence[str]) -> Cells:
        """The cells of a column that is expected to be read this way."""
        numbers, places = column, None
        if column.dtype == pl.String:
            if not self.dtype.is_numeric() and column.head(1000).is_duplicated().any():
                column, places = factorize(column)
            numbers = self._plain_numbers(column)
            if numbers.null_count() > column.null_count():
                text = column.str.strip_chars(PADDING)
                # Gaps such as NA leave the text as it is, and then it need not be read again.
                numbers = numbers if text.equals(column) else self._plain_numbers(text)
                column = blank(text, text == "")
        if missing:
            words = pl.Series(missing).str.strip_chars()
            gone = column.is_in([*words]) if column.dtype == pl.String else column.is_null()
            if numbers.dtype.is_numeric():
                # -999 also stands for -999.0.
                gone |= numbers.cast(pl.Float64).is_in([*words.cast(pl.Float64, strict=False)])
            column, numbers = blank(column, gone), blank(numbers, gone)
        return Cells(column, numbers, self.decimal or "point", places)

    def apply(self, cells: Cells) -> pl.Series:
        if cells.values.dtype != pl.String:
            return self._typed(cells.values)
        values = self._text(cells.values, cells.numbers)
        return values if cells.places is None else values.gather(cells.places)

    def _text(self, text: pl.Series, numbers: pl.Series) -> pl.Series:
        if self.dtype == pl.String:
            return blank(text, text.is_in(self.gaps))
        if self.dtype == pl.Boolean:
            return read_booleans(text)
        if self.dtype.is_temporal():
            return prefer(read_dates(text), self.date_order).cast(self.dtype)
        if self.dtype == pl.Int64:
            return numbers if numbers.dtype == pl.Int64 else text.cast(pl.Int64, strict=False)
        if numbers.count() == text.count():
            return numbers
        spelt, places = factorize(blank(text, numbers.is_not_null()))
        return numbers.fill_null(prefer(read_numbers(spelt), self.decimal).gather(places))

    def _typed(self, column: pl.Series) -> pl.Series:
        if self.dtype == pl.String:
            return column.cast(pl.String).str.strip_suffix(".0")
        # Only a first guess can be this far off, and the file is then read again.
        fits = column.dtype.is_temporal() == self.dtype.is_temporal()
        return (column if fits else column.clear(len(column))).cast(self.dtype, strict=False)

    def _plain_numbers(self, text: pl.Series) -> pl.Series:
        if self.dtype == pl.Int64:
            whole = text.cast(pl.Int64, strict=False)
            if whole.null_count() == text.null_count():
                return whole
        if self.decimal == "comma":
            # One search of the whole column is the cheapest way to rule a point out.
            if "." in text.str.join().item():
                text = blank(text, text.str.contains(".", literal=True))
            text = text.str.replace(",", ".", literal=True)
        return without_nan(text.cast(pl.Float64, strict=False))

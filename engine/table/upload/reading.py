"""How one column is read once its type is decided, and the reading itself."""

from dataclasses import dataclass, replace

import polars as pl

from engine.table.columns import blank, prefer, without_nan
from engine.table.dates import read_dates
from engine.table.distinct import factorize
from engine.table.spelling import DateOrder, DecimalMark, Spelling, read_booleans, read_numbers
from engine.table.upload.cells import Entries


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

    def settled(self) -> "Reading":
        """The same reading with nothing left open, so that two can be compared."""
        decimal, order = self.decimal or "point", self.date_order or "day_first"
        return replace(self, decimal=decimal, date_order=order)

    def apply(self, column: pl.Series | Entries) -> pl.Series:
        """A value for each row of a typed column, or for each entry of its text."""
        return self._typed(column) if isinstance(column, pl.Series) else self._text(column)

    def _text(self, cells: Entries) -> pl.Series:
        text = cells.text
        if self.dtype == pl.String:
            return blank(text, text.is_in(self.gaps)) if self.gaps else text
        if self.dtype == pl.Boolean:
            return read_booleans(text)
        if self.dtype == pl.Float64:
            return self._numbers(cells)
        if self.dtype != pl.Int64:
            return prefer(read_dates(text), self.date_order).cast(self.dtype)
        if cells.numbers is not None and cells.numbers.dtype == pl.Int64:
            return cells.numbers
        return text.cast(pl.Int64, strict=False)

    def _typed(self, column: pl.Series) -> pl.Series:
        if column.dtype == self.dtype:
            return column
        if self.dtype == pl.String:
            return column.cast(pl.String).str.strip_suffix(".0")
        # Only a first guess can be this far off, and the file is then read again.
        fits = column.dtype.is_temporal() == self.dtype.is_temporal()
        return (column if fits else column.clear(len(column))).cast(self.dtype, strict=False)

    def _numbers(self, cells: Entries) -> pl.Series:
        text = cells.text
        numbers = text.cast(pl.Float64, strict=False) if cells.numbers is None else cells.numbers
        numbers = numbers.cast(pl.Float64)
        # Then 1.234 was taken for a plain number, and is not one.
        grouped = self.decimal == "comma" and cells.decimal == "point"
        if grouped or not cells.plain:
            rest = numbers.is_null() | (grouped and text.str.contains(".", literal=True))
            at = (rest & text.is_not_null()).arg_true()
            if len(at):
                distinct, places = factorize(text.gather(at))
                values = prefer(read_numbers(distinct), self.decimal).gather(places)
                numbers = numbers.clone().scatter(at, values)
        return without_nan(numbers)

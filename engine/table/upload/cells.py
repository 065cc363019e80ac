"""One batch of one text column, trimmed and with the user's missing values blanked."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl

from engine.core.arrays import Ints
from engine.table.columns import blank
from engine.table.distinct import factorize, repeats
from engine.table.spelling import DecimalMark, PlainNumbers

# What earlier batches suggest that a column holds. "spelt" is dates and booleans. Only "labels"
# changes the result, since no numbers are then read.
Expected = PlainNumbers | Literal["spelt", "labels"]

_PADDING = " \t\r\n\0\u00a0\u200b\ufeff"


@dataclass(frozen=True)
class Entries:
    """Text, with its plain numbers already read: only the other entries need a closer look."""

    text: pl.Series
    # None when the column is known to hold labels.
    numbers: pl.Series | None
    # The decimal mark that counted as plain.
    decimal: DecimalMark = "point"
    # Where text repeats it is held once, in order of first appearance, and each row has a place.
    places: Ints | None = None

    @property
    def plain(self) -> bool:
        return self.numbers is not None and self.numbers.null_count() == self.text.null_count()

    def by_row(self, values: pl.Series) -> pl.Series:
        """From a value for each entry of `text` to one for each row."""
        return values if self.places is None else values.gather(self.places)

    @cached_property
    def counts(self) -> pl.Series | None:
        """How many rows hold each entry, where that is not one."""
        return None if self.places is None else pl.Series(np.bincount(self.places))

    def entries(self, rows: pl.Series) -> pl.DataFrame:
        """Each `text`, with the first of the `rows` that holds it and the `count` that do."""
        if self.places is None:
            return pl.DataFrame({"text": self.text, "row": rows, "count": 1})
        firsts = np.full(len(self.text), len(rows))
        np.minimum.at(firsts, self.places, np.arange(len(rows)))
        return pl.DataFrame({"text": self.text, "row": rows.gather(firsts), "count": self.counts})


def read_cells(
    column: pl.Series, missing: Sequence[str], expected: Expected
) -> pl.Series | Entries:
    """Entries for text; a column that its file gave a type stays a series."""
    missing = [value.strip() for value in missing]
    # -999 also stands for -999.0.
    codes = [*pl.Series(missing).cast(pl.Float64, strict=False).drop_nulls()] if missing else []
    if column.dtype != pl.String:
        return (
            blank(column, _among(column, codes)) if codes and column.dtype.is_numeric() else column
        )
    decimal: DecimalMark = "comma" if expected == "comma" else "point"
    numbers = (
        None if missing or expected in ("spelt", "labels") else _plain_numbers(column, expected)
    )
    if numbers is not None and numbers.null_count() == column.null_count():
        return Entries(column, numbers, decimal)
    # Numbers with a gap here and there are quicker to read one by one than to match.
    mostly_plain = numbers is not None and numbers.count() > len(column) / 2
    raw, places = factorize(column) if not mostly_plain and repeats(column) else (column, None)
    text = raw.str.strip_chars(_PADDING)
    text = blank(text, text.is_in(["", *missing]))
    if expected == "labels":
        return Entries(text, None, decimal, places)
    # Gaps such as NA leave the text as it is, and then it need not be read again.
    if numbers is None or not text.equals(column):
        numbers = _plain_numbers(text, decimal)
    if codes:
        coded = _among(numbers, codes)
        text, numbers = blank(text, coded), blank(numbers, coded)
    return Entries(text, numbers, decimal, places)


def _among(numbers: pl.Series, codes: list[float]) -> pl.Series:
    return numbers.cast(pl.Float64).is_in(codes)


def _plain_numbers(text: pl.Series, spelling: Expected) -> pl.Series:
    if spelling == "whole":
        whole = text.cast(pl.Int64, strict=False)
        if whole.null_count() == text.null_count():
            return whole
    if spelling == "comma":
        undotted = blank(text, text.str.contains(".", literal=True))
        text = undotted.str.replace(",", ".", literal=True)
    return text.cast(pl.Float64, strict=False)

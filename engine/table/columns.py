"""The four column types, and any column read as the numbers of one of them."""

import math
from contextlib import suppress
from typing import Literal, TypeVar

import numpy as np
import polars as pl

from engine.core.arrays import Floats, Ints
from engine.core.errors import InputError
from engine.table.dates import MICROSECONDS_A_DAY, read_dates, within_calendar
from engine.table.spelling import Spelling, is_gap, read_booleans, read_numbers
from engine.table.wording import quoted

ColumnType = Literal["number", "boolean", "date", "text"]
Table = TypeVar("Table", pl.Series, pl.DataFrame)

# Past this a square overflows in the fits, so such a value counts as infinite.
LARGEST = 1e100


def tidy(column: pl.Series) -> pl.Series:
    """The column as Int64, Float64, Boolean, Date, Datetime (UTC) or String, with NaN as null."""
    dtype = column.dtype
    if dtype == pl.Float64:
        return without_nan(column)
    if dtype in (pl.Int64, pl.Boolean, pl.String):
        return column
    if dtype.is_integer():
        return whole_numbers(column)
    if isinstance(dtype, pl.Decimal):
        # Warehouses keep ids as decimals, and a float would run the long ones together.
        digits, unit = column.to_physical(), pl.Series([10**dtype.scale], dtype=pl.Int128)
        whole = (digits % unit == 0).all()
        return whole_numbers(digits // unit) if whole else column.cast(pl.Float64)
    if dtype.is_float() or dtype == pl.Null:
        return without_nan(_as_printed(column))
    if isinstance(dtype, pl.Datetime):
        # Whatever the zone, the counts are in UTC.
        utc = column.to_physical().cast(pl.Datetime(dtype.time_unit))
        return within_calendar(utc.cast(pl.Datetime("us"), strict=False))
    if dtype == pl.Date:
        return within_calendar(column)
    if dtype == pl.Duration:
        return column.dt.total_microseconds() / 1e6
    if dtype in (pl.Categorical, pl.Enum, pl.Time, pl.Binary):
        with suppress(pl.exceptions.PolarsError):  # Bytes that are not UTF-8.
            return column.cast(pl.String)
    raise unsupported_column(column.name)


def whole_numbers(column: pl.Series) -> pl.Series:
    """Integers or their digits as Int64 if all of them fit, and else as text."""
    narrow = column.cast(pl.Int64, strict=False)
    return narrow if narrow.null_count() == column.null_count() else column.cast(pl.String)


def _as_printed(column: pl.Series) -> pl.Series:
    """Each narrow float as the shortest decimal that gives it: 0.1, not 0.10000000149."""
    if column.dtype != pl.Float16:
        return column.cast(pl.String).cast(pl.Float64)
    # polars prints these with the digits of a Float32.
    distinct, places = np.unique(column.to_numpy(), return_inverse=True)
    return pl.Series(column.name, distinct.astype(str).astype(np.float64)[places])


def unsupported_column(name: str) -> InputError:
    return InputError(
        "unsupported_column",
        f"Column {quoted(name)} holds lists, objects, bytes or the like. A column must hold "
        "numbers, booleans, dates or text: flatten it, or upload with `skip_columns` to leave "
        "it out.",
        column=name,
        option="skip_columns",
    )


def blank(column: pl.Series, where: pl.Series) -> pl.Series:
    return column.set(where.fill_null(False), None) if where.any() else column


def take(table: Table, rows: Ints | None) -> Table:
    """Some rows, given in rising order; None is all of them."""
    if rows is None:
        return table
    if not len(rows):
        return table.clear()
    span = table.slice(int(rows[0]), int(rows[-1] + 1 - rows[0]))
    if len(span) == len(rows):
        return span
    # A filter runs through memory in order, at several times the speed of a gather.
    wanted = np.zeros(len(span), bool)
    wanted[rows - rows[0]] = True
    return span.filter(pl.Series(wanted))


def without_nan(numbers: pl.Series) -> pl.Series:
    # A sum is the cheapest way to rule NaN out.
    return numbers.fill_nan(None) if math.isnan(numbers.sum()) else numbers


def column_type(column: pl.Series) -> ColumnType:
    """The type of a tidy column."""
    if column.dtype == pl.String:
        return "text"
    if column.dtype == pl.Boolean:
        return "boolean"
    return "date" if column.dtype.is_temporal() else "number"


def as_numbers(
    column: pl.Series, wanted: ColumnType = "number", spelling: Spelling | None = None
) -> Floats:
    """A column as floats: NaN for a gap, 0 and 1 for booleans, days since 1970 for dates."""
    if column.dtype == pl.Float64 and wanted != "date":
        return column.to_numpy()
    column = tidy(column)
    if column.dtype == pl.String:
        column = _read_text(column, wanted, spelling or Spelling())
    elif (wanted == "date") != (column_type(column) == "date") and column.count():
        raise unreadable(column.name, column.drop_nulls()[0], wanted, column.is_null().arg_min())
    if column.dtype.is_temporal():
        return column.cast(pl.Datetime("us")).to_physical().to_numpy() / MICROSECONDS_A_DAY
    return column.cast(pl.Float64).to_numpy()


def unreadable(name: str, value: object, wanted: str, row: int | None) -> InputError:
    return InputError(
        "unreadable_value",
        f"Column {quoted(name)} needs a {wanted}, but row {row} holds {quoted(value)}. "
        "Correct the value, or send null if it is missing.",
        column=name,
        row=row,
    )


def _read_text(column: pl.Series, wanted: ColumnType, spelling: Spelling) -> pl.Series:
    text = column.str.strip_chars()
    if wanted == "date":
        values = _settle(text, read_dates(text), spelling.date_order, "as 2024-01-31")
    else:
        readings = read_numbers(text)
        if spelling.decimal is None:
            # As in a file that shows no decimal comma, 1.234 is what it seems.
            readings = readings.with_columns(comma=pl.when(text.str.contains(",")).then("comma"))
        values = _settle(text, readings, spelling.decimal, "as a plain number")
        values = (
            values.fill_null(read_booleans(text).cast(pl.Float64))
            if wanted == "boolean"
            else values
        )
    row = (values.is_null() & ~is_gap(text)).arg_true().first()
    if isinstance(row, int):
        raise unreadable(column.name, text[row], wanted, row)
    return values


def prefer(readings: pl.DataFrame, known: str | None) -> pl.Series:
    """Of two readings, the known one (by default the first), or else the only one there is."""
    first, second = readings.get_columns()
    return second.fill_null(first) if known == second.name else first.fill_null(second)


def _settle(text: pl.Series, readings: pl.DataFrame, known: str | None, remedy: str) -> pl.Series:
    first, second = readings.get_columns()
    row = None if known else (first != second).arg_true().first()
    if isinstance(row, int):
        raise InputError(
            "ambiguous_value",
            f"Row {row} of column {quoted(text.name)} holds {quoted(text[row])}, which could be "
            f"{first[row]} or {second[row]}. Write it {remedy}.",
            column=text.name,
            row=row,
        )
    return prefer(readings, known)

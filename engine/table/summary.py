"""What is known of a table without reading it again: enough to check a model spec."""

from collections import Counter
from collections.abc import Iterable

import polars as pl
from pydantic import BaseModel, Field

from engine.errors import Notice
from engine.table.columns import LARGEST, ColumnType, column_type, tidy
from engine.table.labels import count_labels
from engine.table.spelling import Spelling

# A column's values are listed while it has no more than this many.
LISTED_VALUES = 256


class ColumnSummary(BaseModel):
    name: str
    type: ColumnType
    missing: int = Field(description="Rows without a value.")
    infinite: int = Field(0, description="Rows with an infinite value, or one beyond ±1e100.")
    minimum: float | None = Field(None, description="The least finite value of a number column.")
    maximum: float | None = Field(None, description="The greatest.")
    values: dict[str, int] | None = Field(
        None, description=f"Rows per value; null when there are more than {LISTED_VALUES} values."
    )
    spelling: Spelling | None = Field(None, description="How the column's text was read.")


class TableSummary(BaseModel):
    rows: int
    columns: list[ColumnSummary]
    warnings: list[Notice] = []


def summarize(frame: pl.DataFrame) -> TableSummary:
    columns = [summarize_column(column) for column in frame.iter_columns()]
    return TableSummary(rows=frame.height, columns=columns)


def summarize_column(column: pl.Series, before: ColumnSummary | None = None) -> ColumnSummary:
    """The summary of a column, or of one more part of the column that `before` describes."""
    column = tidy(column)
    kind = column_type(column)
    before = before or ColumnSummary(name=column.name, type=kind, missing=0, values={})
    missing = before.missing + column.null_count()
    infinite = before.infinite
    ends = [before.minimum, before.maximum]
    if kind == "number":
        low, high = _ends(column)
        if max(abs(low or 0), abs(high or 0)) > LARGEST:
            finite = column.filter(column.abs() <= LARGEST)
            infinite += column.count() - len(finite)
            column = finite
            low, high = _ends(column)
        ends += [low, high]
    return ColumnSummary(
        name=column.name,
        type=kind,
        missing=missing,
        infinite=infinite,
        minimum=min(_known(ends), default=None),
        maximum=max(_known(ends), default=None),
        values=None if before.values is None else _add_values(column, before.values),
    )


def _ends(column: pl.Series) -> tuple[float | None, float | None]:
    low, high = column.min(), column.max()
    if isinstance(low, int | float) and isinstance(high, int | float):
        return low, high
    return None, None


def _known(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]


def _add_values(column: pl.Series, before: dict[str, int]) -> dict[str, int] | None:
    # Most columns with many values show it in their first rows, which saves hashing the rest.
    if len(set(column.head(2 * LISTED_VALUES).to_list()) - {None}) > LISTED_VALUES:
        return None
    if column.dtype == pl.String and (column.str.len_bytes() > 1000).any():
        return None
    counts = Counter(before) + Counter(count_labels(column, 100 * LISTED_VALUES))
    return dict(sorted(counts.items())) if len(counts) <= LISTED_VALUES else None

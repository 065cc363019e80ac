"""What is known of a table without reading it again: enough to check a model spec."""

import polars as pl
from pydantic import BaseModel, Field

from engine.core.errors import Notice
from engine.table.columns import LARGEST, ColumnType, blank, column_type, tidy
from engine.table.distinct import count_values
from engine.table.labels import add_labels
from engine.table.spelling import Spelling

# A column's values are listed while it has no more than this many.
LISTED_VALUES = 256
_LONGEST_LISTED = 1000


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
    parts: int = 1


def summarize(frame: pl.DataFrame) -> TableSummary:
    columns = [summarize_column(column) for column in frame.iter_columns()]
    return TableSummary(rows=frame.height, columns=columns)


def summarize_column(column: pl.Series, before: ColumnSummary | None = None) -> ColumnSummary:
    """The summary of a column, or of one more part of the column that `before` describes."""
    column = tidy(column)
    kind = column_type(column)
    start = before or ColumnSummary(name=column.name, type=kind, missing=0, values={})
    summary = start.model_copy()
    summary.missing += column.null_count()
    if kind == "number":
        ends = _ends(column)
        if max(map(abs, ends), default=0) > LARGEST:
            infinite = column.abs() > LARGEST
            summary.infinite += int(infinite.sum())
            column = blank(column, infinite)
            ends = _ends(column)
        ends += [end for end in (summary.minimum, summary.maximum) if end is not None]
        summary.minimum, summary.maximum = min(ends, default=None), max(ends, default=None)
    if summary.values is not None:
        summary.values = _add_values(summary.values, column)
    return summary


def _ends(column: pl.Series) -> list[float]:
    return [float(end) for end in (column.min(), column.max()) if isinstance(end, int | float)]


def _add_values(before: dict[str, int], column: pl.Series) -> dict[str, int] | None:
    # Most columns with many values show it in their first rows, which saves hashing the rest.
    if len(set(column.head(2 * LISTED_VALUES).to_list()) - {None}) > LISTED_VALUES:
        return None
    column, counts = count_values(column)
    # Spellings that differ in spaces are one value, but there are never a hundred of each.
    if len(column) > 100 * LISTED_VALUES:
        return None
    if column.dtype == pl.String and (column.str.len_bytes() > _LONGEST_LISTED).any():
        return None
    totals = add_labels(before, column, counts)
    return dict(sorted(totals.items())) if len(totals) <= LISTED_VALUES else None

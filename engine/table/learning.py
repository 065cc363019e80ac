"""Describe a training column as a feature."""

import numpy as np
import polars as pl

from engine.core.errors import Notice, notice
from engine.table.columns import ColumnType, as_numbers, column_type, tidy
from engine.table.feature import Feature
from engine.table.labels import count_labels, is_hidden, merge_spellings, seal
from engine.table.spelling import Spelling
from engine.table.wording import quoted

# A label's code must fit a byte beside the bin for missing values.
MAX_LABELS = 254
# A feature with more labels than this is an id; listing them all would bloat the model.
MOST_LISTED = 100_000


def learn_feature(
    column: pl.Series,
    categorical: bool = False,
    spelling: Spelling | None = None,
    most: int = MOST_LISTED,
    sealed: bool = True,
) -> tuple[Feature, list[Notice]]:
    """Past the `most` commonest labels, the rest share one code."""
    column = tidy(column)
    name, kind = column.name, column_type(column)
    if kind != "text" and not (categorical and kind == "number"):
        return _learn_number(column, kind, spelling), []
    counts, notices = merge_spellings(name, count_labels(column))
    labels = list(counts)
    many = len(labels) > MAX_LABELS
    if many and (rare := labels[most:]):
        rows = sum(counts[label] for label in rare)
        message = (
            f"Column {quoted(name)} has {len(counts):,} labels. The {len(rare):,} rarest "
            f"({rows:,} rows) are pooled and count as one."
        )
        notices.append(notice("labels_pooled", message, column=name, labels=len(rare), count=rows))
    if sealed:
        labels = [seal(label, name, counts[label]) for label in labels[:most]]
    return Feature(
        name=name,
        type=kind,
        had_missing=sum(counts.values()) < len(column),
        labels=labels[: MAX_LABELS - many],
        rare_labels=None if many else [],
        further_labels=labels[MAX_LABELS - many : most],
        hidden_labels=sum(map(is_hidden, labels)),
        spelling=spelling,
    ), notices


def _learn_number(column: pl.Series, kind: ColumnType, spelling: Spelling | None) -> Feature:
    values = as_numbers(column, kind)
    known = values[~np.isnan(values)] if column.has_nulls() else values.copy()
    feature = Feature(
        name=column.name, type=kind, had_missing=column.has_nulls(), spelling=spelling
    )
    if not len(known):
        return feature
    middle = len(known) // 2
    known.partition(middle)
    below = known[middle] if len(known) % 2 else known[:middle].max()
    ends = {"minimum": known.min(), "maximum": known.max(), "median": (below + known[middle]) / 2}
    return feature.model_copy(update={name: float(value) for name, value in ends.items()})

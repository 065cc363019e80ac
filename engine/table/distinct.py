"""A column as its distinct values, so that each is read once however often it repeats."""

import numpy as np
import polars as pl
import pyarrow.compute

from engine.arrays import Ints
from engine.table.columns import tidy

_SAMPLE = 1024


def factorize(column: pl.Series) -> tuple[pl.Series, Ints]:
    """The distinct values as they first appear, null included, and each row's place among them."""
    # Arrow does this in a third of polars' time, and the newest layout spares a copy of text.
    cells = column.to_arrow(compat_level=pl.CompatLevel.newest())
    encoded = pyarrow.compute.dictionary_encode(cells, null_encoding="encode")
    return pl.Series(column.name, encoded.dictionary), np.from_dlpack(encoded.indices).astype(
        np.int64
    )


def distinct_values(column: pl.Series) -> tuple[pl.Series, Ints]:
    """The same with the values tidy and in order."""
    values, places = factorize(tidy(column))
    ordered = values.unique().sort()
    return ordered, ordered.search_sorted(values).to_numpy().astype(np.int64)[places]


def count_values(column: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The distinct values in no order, null included, and how many rows hold each."""
    values, counts = column.rename("value").value_counts().get_columns()
    return values, counts


def repeats(column: pl.Series) -> bool:
    """Whether a sample holds some value twice, as ids and measurements seldom do."""
    sample = column.sample(min(len(column), _SAMPLE), seed=0).drop_nulls()
    return sample.n_unique() < len(sample)

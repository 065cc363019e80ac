"""A column as its distinct values, so that each is read once however often it repeats."""

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute

from engine.core.arrays import Ints
from engine.table.columns import tidy


def factorize(column: pl.Series) -> tuple[pl.Series, Ints]:
    """The distinct values as they first appear, then any null, and each row's place among them."""
    if not column.count():
        return column.head(1), np.zeros(len(column), np.int64)
    # Arrow hashes in half of polars' time. Nulls stay out of it: among text they come back as "".
    parts = pyarrow.compute.dictionary_encode(pa.chunked_array(column)).chunks
    values = pl.Series(column.name, parts[-1].dictionary)
    places = pl.Series(pa.chunked_array([part.indices for part in parts]))
    if places.has_nulls():
        places, values = places.fill_null(len(values)), values.extend_constant(None, 1)
    return values, places.to_numpy().astype(np.int64)


def distinct_values(column: pl.Series) -> tuple[pl.Series, Ints]:
    """The same with the values tidy and in order."""
    values, places = factorize(tidy(column))
    ordered = values.unique().sort()
    return ordered, ordered.search_sorted(values).to_numpy().astype(np.int64)[places]


def count_values(column: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The distinct values in no order, without null, and how many rows hold each."""
    known = column.drop_nulls() if column.has_nulls() else column
    values, counts = pyarrow.compute.value_counts(pa.chunked_array(known)).flatten()
    return pl.Series(column.name, values), pl.Series(counts)

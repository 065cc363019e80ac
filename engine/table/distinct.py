"""A column as its distinct values, so that each is read once however often it repeats."""

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute

from engine.arrays import Ints
from engine.table.columns import tidy

_SAMPLE = 1024


def factorize(column: pl.Series) -> tuple[pl.Series, Ints]:
    """The distinct values as they first appear, null included, and each row's place among them."""
    if column.is_empty():
        return column, np.empty(0, np.int64)
    # Arrow hashes in half of polars' time, and takes its memory as it is.
    parts = pyarrow.compute.dictionary_encode(pa.chunked_array(column), "encode").chunks
    places = np.concatenate([np.from_dlpack(part.indices) for part in parts], dtype=np.int64)
    return pl.Series(column.name, parts[-1].dictionary), places


def distinct_values(column: pl.Series) -> tuple[pl.Series, Ints]:
    """The same with the values tidy and in order."""
    values, places = factorize(tidy(column))
    ordered = values.unique().sort()
    return ordered, ordered.search_sorted(values).to_numpy().astype(np.int64)[places]


def count_values(column: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The distinct values in no order, null included, and how many rows hold each."""
    values, counts = pyarrow.compute.value_counts(pa.chunked_array(column)).flatten()
    return pl.Series(column.name, values), pl.Series(counts)


def repeats(column: pl.Series) -> bool:
    """Whether a sample holds some value twice, as ids and measurements seldom do."""
    sample = column.sample(min(len(column), _SAMPLE), seed=0).drop_nulls()
    return sample.n_unique() < len(sample)

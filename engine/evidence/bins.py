"""Cut a number at its quantiles, and average scores within the bins."""

import numpy as np

from engine.core.arrays import Floats, Ints
from engine.core.sampling import Json, Sampling, number

# Quantiles are read from about this many rows.
_ENOUGH = 50_000


def quantile_edges(values: Floats, weight: Floats, count: int) -> Floats:
    """The inner edges of at most `count` bins, each bin holding the values up to its edge.

    A column with no more than `count` values gets a bin for each.
    """
    known = np.flatnonzero(~np.isnan(values))
    if not len(known):
        return np.empty(0)
    if len(known) > _ENOUGH:
        known = known[np.random.default_rng(0).integers(len(known), size=_ENOUGH)]
    distinct, position = np.unique(values[known], return_inverse=True)
    if len(distinct) <= count:
        return distinct[:-1]
    mass = np.cumsum(np.bincount(position, weight[known]))
    cuts = np.searchsorted(mass, mass[-1] * (np.arange(1, count) / count - 1e-12))
    return distinct[np.unique(cuts.clip(max=len(distinct) - 2))]


def short_edges(values: Floats, edges: Floats) -> Floats:
    """Edges that cut these values in the same places, with as few digits as will do."""
    distinct = np.append(np.unique(values[~np.isnan(values)]), np.inf)
    following = distinct[np.searchsorted(distinct, edges, side="right")]
    return np.array([_shortest(*pair) for pair in zip(edges, following, strict=True)])


def _shortest(low: float, high: float) -> float:
    if not float(low).is_integer():
        for digits in range(1, 16):
            for near in (low, (low + high) / 2):
                if low <= (rounded := float(f"{near:.{digits}g}")) < high:
                    return rounded
    return float(low)


def quantile_bins(values: Floats, sampling: Sampling, count: int) -> Ints:
    return np.searchsorted(quantile_edges(values, sampling.weight, count), values)


def averages_by_bin(bins: Ints, scores: Floats, sampling: Sampling, **means: Floats) -> list[Json]:
    """Per occupied bin: the scores' average with its error, and the mean of each named array."""
    found = []
    for position in np.flatnonzero(np.bincount(bins)):
        rows = np.flatnonzero(bins == position)
        part = sampling.take(rows)
        named = {name: number(part.share @ values[rows]) for name, values in means.items()}
        found.append({"rows": len(rows), **named, **part.mean(scores[rows], 1.0)})
    return found

"""Standard errors from rows' influences, with no, one-way or two-way clustering."""

import math
from functools import lru_cache

import numpy as np
from scipy.special import stdtrit

from engine.arrays import Floats, Ints


def covariance(influence: Floats, clusters: Ints) -> Floats:
    """The covariance of the column sums of (rows, k) influences, which have mean zero.

    Two-way: the two one-way matrices less that of their intersection (Cameron, Gelbach and
    Miller 2011), with negative eigenvalues set to zero.
    """
    if clusters.shape[1] < 2:
        return _one_way(influence, clusters[:, 0] if clusters.shape[1] else None)
    first, second = clusters.T
    both = np.unique(first * (second.max() + 1) + second, return_inverse=True)[1]
    one_way = _one_way(influence, first) + _one_way(influence, second)
    # On the scale of correlations, so that the repair does not depend on units.
    spread = np.sqrt(np.diag(one_way)) + np.finfo(float).tiny ** 0.25
    units = np.outer(spread, spread)
    sizes, axes = np.linalg.eigh((one_way - _one_way(influence, both)) / units)
    return (axes * sizes.clip(0)) @ axes.T * units


def _one_way(influence: Floats, cluster: Ints | None) -> Floats:
    count = len(influence)
    if cluster is not None:
        count = int(np.count_nonzero(np.bincount(cluster)))
        influence = np.column_stack([np.bincount(cluster, column) for column in influence.T])
    return influence.T @ influence * count / max(count - 1, 1)


def ratio(numerator: Floats, denominator: Floats, clusters: Ints) -> tuple[float, float]:
    """Σ numerator / Σ denominator over rows, and its standard error."""
    total = denominator.sum()
    value = numerator.sum() / total
    influence = (numerator - value * denominator) / total
    return float(value), math.sqrt(covariance(influence[:, None], clusters)[0, 0])


def degrees_of_freedom(clusters: Ints) -> float:
    counts = [int(np.count_nonzero(np.bincount(column))) for column in clusters.T]
    return float(max(min(counts) - 1, 1)) if counts else math.inf


@lru_cache(maxsize=256)
def critical_value(level: float, dof: float) -> float:
    """The standard errors on each side of a two-sided interval."""
    return float(stdtrit(min(dof, 1e9), (1 + level) / 2))

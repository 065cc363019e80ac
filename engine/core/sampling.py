"""How rows were sampled, and the standard errors that follow from it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field
from scipy.special import stdtr, stdtrit

from engine.core.arrays import Array, Floats, Ints

Json = dict[str, Any]
LEVEL = 0.95
# See `Sampling.cross_fitted`.
CROSS_FITTED = 2.0
Level = Annotated[float, Field(gt=0, lt=1, strict=True, description="The intervals' coverage.")]


def number(value: Any) -> float | None:
    """A JSON number, with null for what is not finite."""
    return float(value) if math.isfinite(value) else None


@lru_cache(maxsize=256)
def critical_value(level: float, dof: float) -> float:
    """The standard errors on each side of a two-sided interval."""
    return float(stdtrit(min(dof, 1e9), (1 + level) / 2))


class Interval(NamedTuple):
    estimate: float
    std_error: float
    dof: float = math.inf
    level: float = LEVEL

    def json(self) -> Json:
        """With its bounds, and the two-sided p-value against zero."""
        estimate, error, dof, level = self
        if not math.isfinite(estimate) or dof < 1:
            error = math.nan
        margin = critical_value(level, max(dof, 1)) * error
        p_value = math.nan if error else float(estimate == 0)
        if error > 0:
            p_value = 2 * stdtr(dof, -abs(estimate) / error)
        found = {"estimate": estimate, "std_error": error, "lower": estimate - margin}
        found |= {"upper": estimate + margin, "p_value": p_value}
        return {name: number(value) for name, value in found.items()}


UNKNOWN = Interval(math.nan, math.nan).json()


def verdict(difference: Json) -> str:
    """What a paired difference's interval says about the first of the pair."""
    if difference["lower"] is not None and difference["lower"] > 0:
        return "better"
    if difference["upper"] is not None and difference["upper"] < 0:
        return "worse"
    return "inconclusive"


@dataclass(frozen=True)
class Sampling:
    weight: Floats
    # (rows, 0 to 2): cluster codes.
    clusters: Ints
    level: float = LEVEL
    # A factor on every variance.
    inflation: float = 1.0

    @property
    def rows(self) -> int:
        return len(self.weight)

    @cached_property
    def share(self) -> Floats:
        """The weights, summing to 1."""
        return self.weight / self.weight.sum()

    @cached_property
    def cluster_dof(self) -> float:
        counts = [np.count_nonzero(np.bincount(column)) for column in self.clusters.T]
        return float(min(counts, default=math.inf)) - 1

    @property
    def dof(self) -> float:
        return max(min(self.cluster_dof, self.rows - 1.0), 0.0)

    @cached_property
    def cells(self) -> tuple[Ints, "Sampling"]:
        """Each row's combination of clusters, and those combinations as rows of their own."""
        joint = self.clusters @ (self.clusters.max() + 1) ** np.arange(self.clusters.shape[1])
        _, first, cell = np.unique(joint, return_index=True, return_inverse=True)
        return cell, self.take(first)

    @property
    def units(self) -> Ints:
        """What a split keeps whole: the first cluster column, or the row."""
        return self.clusters[:, 0] if self.clusters.shape[1] else np.arange(self.rows)

    def take(self, rows: Array) -> "Sampling":
        return replace(self, weight=self.weight[rows], clusters=self.clusters[rows])

    def cross_fitted(self) -> "Sampling":
        """For a statistic that multiplies scores by out-of-fold predictions.

        Row i helps to predict row j, and j helps to predict i. With no true heterogeneity the sum
        then holds each product of two rows' noise twice, which as much as doubles its variance.
        """
        return replace(self, inflation=CROSS_FITTED * self.inflation)

    def covariance_of_sums(self, influence: Floats, textbook: bool = False) -> Floats:
        """Of the column sums of (rows, k) influences, which have mean zero.

        Two-way: the two one-way matrices less that of their intersection (Cameron, Gelbach and
        Miller 2011), with negative eigenvalues set to zero. That difference is noisy, so no
        variance is left under a one-way variance. The `textbook` form raises only one that is 0.
        """
        parts = [_one_way(influence, column) for column in self.clusters.T]
        if len(parts) < 2:
            return self.inflation * (parts[0] if parts else _one_way(influence, None))
        # On the scale of correlations, so that the repair does not depend on units.
        spread = np.sqrt(np.diag(sum(parts))) + np.finfo(float).tiny ** 0.25
        units = np.outer(spread, spread)
        sizes, axes = np.linalg.eigh((sum(parts) - _one_way(influence, self.cells[0])) / units)
        found, least = (axes * sizes.clip(0)) @ axes.T * units, np.diag(np.maximum(*parts))
        short = np.diag(found) < (1e-9 if textbook else 1) * least
        return self.inflation * (found + np.diag(short * (least - np.diag(found))))

    def covariance(self, influence: Floats) -> Floats:
        """Of the weighted means of `influence`, (rows, k), whose columns are centred."""
        if self.dof < 1:
            return np.full((influence.shape[1],) * 2, np.nan)
        return self.covariance_of_sums(influence * self.share[:, None])

    def interval(self, estimate: float, influence: Floats) -> Interval:
        variance = self.covariance((influence - self.share @ influence)[:, None])[0, 0]
        return Interval(float(estimate), math.sqrt(max(variance, 0.0)), self.dof, self.level)

    def ratio(self, numerator: Floats, denominator: Floats | None = None) -> Interval:
        """Of two weighted means. Without a denominator, the first mean itself."""
        if denominator is None:
            return self.interval(float(self.share @ numerator), numerator)
        value = self.share @ numerator / (total := self.share @ denominator)
        return self.interval(float(value), (numerator - value * denominator) / total)

    def mean(self, values: Floats) -> Json:
        return self.ratio(values).json() if self.rows else dict(UNKNOWN)


def _one_way(influence: Floats, cluster: Ints | None) -> Floats:
    count = len(influence)
    if cluster is not None:
        count = int(np.count_nonzero(np.bincount(cluster)))
        influence = np.column_stack([np.bincount(cluster, column) for column in influence.T])
    return influence.T @ influence * count / max(count - 1, 1)


def effective_size(weight: Floats) -> float:
    """The equally weighted rows that would be as precise."""
    return float(weight.sum() ** 2 / (weight @ weight)) if weight.any() else 0.0

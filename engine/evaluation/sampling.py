"""How rows were sampled, and the standard errors that follow from it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from pydantic import Field
from scipy.special import stdtr

from engine.arrays import Array, Floats, Ints
from engine.inference.sandwich import covariance, critical_value, degrees_of_freedom

Json = dict[str, Any]
LEVEL = 0.95
Level = Annotated[float, Field(gt=0, lt=1, strict=True, description="The intervals' coverage.")]


def number(value: Any) -> float | None:
    """A JSON number, with null for what is not finite."""
    return float(value) if math.isfinite(value) else None


def summary(estimate: float, std_error: float, dof: float, level: float = LEVEL) -> Json:
    """An estimate with its interval, and the two-sided p-value against zero."""
    if not math.isfinite(estimate) or dof < 1:
        std_error = math.nan
    margin = critical_value(level, max(dof, 1)) * std_error
    p_value = math.nan if std_error else float(estimate == 0)
    if std_error > 0:
        p_value = 2 * stdtr(dof, -abs(estimate) / std_error)
    return {
        "estimate": number(estimate),
        "std_error": number(std_error),
        "lower": number(estimate - margin),
        "upper": number(estimate + margin),
        "p_value": number(p_value),
    }


UNKNOWN = summary(math.nan, math.nan, math.inf)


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
    def dof(self) -> float:
        if self.rows < 2 or (self.clusters == self.clusters[0]).all(axis=0).any():
            return 0.0
        return min(degrees_of_freedom(self.clusters), self.rows - 1.0)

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
        return replace(self, inflation=2.0)

    def covariance(self, influence: Floats) -> Floats:
        """Of the weighted means of `influence`, (rows, k), whose columns are centred."""
        if self.dof < 1:
            return np.full((influence.shape[1],) * 2, np.nan)
        return self.inflation * covariance(influence * self.share[:, None], self.clusters)

    def summary(self, estimate: float, influence: Floats) -> Json:
        variance = self.covariance((influence - self.share @ influence)[:, None])[0, 0]
        return summary(estimate, math.sqrt(max(variance, 0.0)), self.dof, self.level)

    def mean(self, values: Floats) -> Json:
        return self.summary(float(self.share @ values), values) if self.rows else dict(UNKNOWN)

"""How rows were sampled, and the standard errors that follow from it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field
from scipy.special import stdtr, stdtrit

from engine.core.arrays import Array, Floats, Ints

Json = dict[str, Any]
Loading = Floats | float | None
LEVEL = 0.95
# See `Sampling.cross_fitted`.
CROSS_FITTED = 2.0
# A 95% score interval for a count reaches about this far beyond it, even from none.
_MISSED = 4.0
# With more degrees of freedom, a variance is good to a fifth.
_FEW = 50
# A shift's variance over that of the noise, in the mean of a cluster of the usual size.
_SHIFTS = np.geomspace(0.01, 100, 9)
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


def fieller(top: Interval, bottom: Interval, correlation: float) -> Json | None:
    """Their ratio, and every value that a test would not reject. None if `bottom` may be 0."""
    critical = critical_value(top.level, max(min(top.dof, bottom.dof), 1))
    reach, doubt = critical * top.std_error, critical * bottom.std_error
    square = bottom.estimate**2 - doubt**2
    if not (square > 0 and math.isfinite(reach)):
        return None
    middle = (top.estimate * bottom.estimate - correlation * reach * doubt) / square
    margin = math.sqrt(max(middle**2 - (top.estimate**2 - reach**2) / square, 0))
    ends = {"lower": float(middle - margin), "upper": float(middle + margin)}
    return {"estimate": float(top.estimate / bottom.estimate), **ends}


def verdict(difference: Json) -> str:
    """What a paired difference's interval says about the first of the pair."""
    if difference["lower"] is not None and difference["lower"] > 0:
        return "better"
    if difference["upper"] is not None and difference["upper"] < 0:
        return "worse"
    return "inconclusive"


class Events(NamedTuple):
    """Of an outcome that is mostly one value. Its variance rests on the few rows that are not.

    Rows that happen to hold none of those would claim to be exact. So their variance is raised
    towards what the outcome model expects, by as many events as they could have missed.
    """

    pull: Floats  # (rows, effects): how far a score moves with the outcome
    shortfall: Floats  # the expected squared residual, less the one seen
    size: float  # an event's squared residual

    def take(self, rows: Array) -> "Events":
        return Events(self.pull[rows], self.shortfall[rows], self.size)

    def unseen(self, loading: Floats, group: Ints | None = None) -> Floats:
        """Per group, the variance to add to that of Σ loading × outcome."""
        squares = loading**2
        missed, fourth, second = (
            np.bincount(group, each) if group is not None else each.sum(keepdims=True)
            for each in (squares * self.shortfall, squares**2, squares)
        )
        return missed.clip(0, _MISSED * self.size * fourth / (second + 1e-300))


@dataclass(frozen=True)
class Sampling:
    weight: Floats
    # (rows, 0 to 2): cluster codes.
    clusters: Ints
    level: float = LEVEL
    # A factor on every variance.
    inflation: float = 1.0
    events: Events | None = None

    @property
    def rows(self) -> int:
        return len(self.weight)

    @cached_property
    def share(self) -> Floats:
        """The weights, summing to 1."""
        return self.weight / self.weight.sum()

    @cached_property
    def cluster_dof(self) -> float:
        each = (freedom(sums_by(column, self.share)) for column in self.clusters.T)
        return float(min(each, default=math.inf))

    @cached_property
    def dof(self) -> float:
        return self.cluster_dof if self.clusters.size else float(freedom(self.share))

    @cached_property
    def cells(self) -> tuple[Ints, "Sampling"]:
        """Each row's combination of clusters, and those combinations as rows of their own."""
        joint = self.clusters @ (self.clusters.max() + 1) ** np.arange(self.clusters.shape[1])
        _, first, cell = np.unique(joint, return_index=True, return_inverse=True)
        return cell, replace(self.take(first), weight=sums_by(cell, self.weight))

    @property
    def units(self) -> Ints:
        """What a split keeps whole: the first cluster column, or the row."""
        return self.clusters[:, 0] if self.clusters.shape[1] else np.arange(self.rows)

    def take(self, rows: Array) -> "Sampling":
        events = self.events and self.events.take(rows)
        return replace(self, weight=self.weight[rows], clusters=self.clusters[rows], events=events)

    def about(self, effect: int) -> "Sampling":
        """For statistics of one effect's scores."""
        events = self.events and self.events._replace(pull=self.events.pull[:, effect, None])
        return replace(self, events=events)

    def cross_fitted(self) -> "Sampling":
        """For a statistic that multiplies scores by out-of-fold predictions.

        Row i helps to predict row j, and j helps to predict i. With no true heterogeneity the sum
        then holds each product of two rows' noise twice, which as much as doubles its variance.
        """
        return replace(self, inflation=CROSS_FITTED * self.inflation)

    def covariance_of_sums(
        self,
        influence: Floats,
        textbook: bool = False,
        shares: Floats | None = None,
        pooled: bool = True,
    ) -> Floats:
        """Of the column sums of (rows, k) influences, which have mean zero.

        `shares` are the rows' shares of each column's weight, if not those of all rows.
        For `pooled`, see `_pooled`.

        Two-way: the two one-way matrices less that of their intersection (Cameron, Gelbach and
        Miller 2011), with negative eigenvalues set to zero. That difference is noisy, so no
        variance is left under a one-way variance. The `textbook` form raises only one that is 0.
        """
        shares = self.share[:, None] if shares is None else shares
        one_way = partial(_one_way, influence, shares, pooled and not textbook)
        parts = [one_way(column) for column in self.clusters.T]
        if len(parts) < 2:
            return self.inflation * (parts[0] if parts else one_way(None))
        # On the scale of correlations, so that the repair does not depend on units.
        spread = np.sqrt(np.diag(sum(parts))) + np.finfo(float).tiny ** 0.25
        units = np.outer(spread, spread)
        sizes, axes = np.linalg.eigh((sum(parts) - one_way(self.cells[0])) / units)
        found, least = (axes * sizes.clip(0)) @ axes.T * units, np.diag(np.maximum(*parts))
        short = np.diag(found) < (1e-9 if textbook else 1) * least
        return self.inflation * (found + np.diag(short * (least - np.diag(found))))

    def covariance(self, influence: Floats, pooled: bool = True) -> Floats:
        """Of the weighted means of `influence`, (rows, k), whose columns are centred."""
        if self.dof < 1:
            return np.full((influence.shape[1],) * 2, np.nan)
        return self.covariance_of_sums(influence * self.share[:, None], pooled=pooled)

    def interval(self, estimate: float, influence: Floats, loading: Loading = None) -> Interval:
        """`loading` is the influence's factor on each row's scores, for its `events`."""
        variance = self.covariance((influence - self.share @ influence)[:, None])[0, 0]
        variance += self.unseen(self.events, loading)
        return Interval(float(estimate), math.sqrt(max(variance, 0.0)), self.dof, self.level)

    def unseen(self, events: Events | None, loading: Loading) -> float:
        """What events that these rows happen to lack add to a mean's variance."""
        if events is None or loading is None:
            return 0.0
        pull = (events.pull.T * np.transpose(loading)).sum(axis=0)
        return float(self.inflation * events.unseen(self.share * pull)[0])

    def ratio(
        self, numerator: Floats, denominator: Floats | None = None, loading: Loading = None
    ) -> Interval:
        """Of two weighted means. Without a denominator, the first mean itself."""
        if denominator is None:
            return self.interval(float(self.share @ numerator), numerator, loading)
        value = self.share @ numerator / (total := self.share @ denominator)
        return self.interval(float(value), (numerator - value * denominator) / total)

    def mean(self, values: Floats, loading: Loading = None) -> Json:
        return self.ratio(values, loading=loading).json() if self.rows else dict(UNKNOWN)


def _one_way(influence: Floats, shares: Floats, pooled: bool, cluster: Ints | None) -> Floats:
    if cluster is not None:
        influence, shares = sums_by(cluster, influence), sums_by(cluster, shares)
    sums = influence * jackknifed(shares, np.count_nonzero(shares, axis=0))
    found = sums.T @ sums
    if cluster is None or not pooled or freedom(shares).min() > _FEW:
        return found
    raised = np.sqrt(np.maximum(_pooled(sums, shares) / (np.diag(found) + 1e-300), 1))
    return (sums * raised).T @ (sums * raised)


def _pooled(sums: Floats, shares: Floats) -> Floats:
    """The variance if each cluster has its rows' noise and a shift, of sizes common to all.

    A few large clusters may agree by chance, and the small ones then show how far clusters differ.
    With equal shares this is the sum of the squares.
    """
    count, fits, totals = np.count_nonzero(shares, axis=0).clip(1), [], []
    for shift in _SHIFTS:
        shape = shares * (1 + shift * count * shares)
        size = np.sum(sums**2 / shape.clip(1e-300), axis=0) / count + 1e-300
        fits.append(count * np.log(size) + np.log(shape + (shares == 0)).sum(axis=0))
        totals.append(size * shape.sum(axis=0))
    return np.average(totals, axis=0, weights=np.exp((np.min(fits, axis=0) - fits) / 2))


def jackknifed(shares: Floats, units: Array) -> Floats:
    """The factor on a unit's influence. A heavy one pulls the mean its way, and so seems usual."""
    return np.sqrt(1 - 1 / np.maximum(units, 2)) / np.maximum(1 - shares, 1e-9)


def sums_by(group: Ints, values: Floats, count: int = 0) -> Floats:
    """Of (rows,) or (rows, k) values."""
    if values.ndim == 2:
        return np.column_stack([sums_by(group, column, count) for column in values.T])
    return np.asarray(np.bincount(group, values, count), float)


def freedom(shares: Floats) -> Floats:
    """Of a mean's variance from (clusters, ...) shares (Bell and McCaffrey 2002)."""
    own = shares**2 / np.maximum(1 - shares, 1e-9)
    spread = np.sum(shares**2 - own**2, axis=0) + own.sum(axis=0) ** 2
    return np.where(np.count_nonzero(shares, axis=0) > 1, (1 / (spread + 1e-300)).round(6), 0.0)


def effective_size(weight: Floats) -> float:
    """The equally weighted rows that would be as precise."""
    return float(weight.sum() ** 2 / (weight @ weight)) if weight.any() else 0.0

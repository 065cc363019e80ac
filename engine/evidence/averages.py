"""Average effects by group, with a verdict on whether the data support them.

A model's average effect is that of a single group.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import fdtrc

from engine.core.arrays import Array, Bools, Floats, Ints
from engine.core.errors import LimitError
from engine.core.sampling import (
    UNKNOWN,
    Interval,
    Json,
    Sampling,
    fieller,
    freedom,
    jackknifed,
    number,
    sums_by,
)
from engine.designs.imputation import Imputation
from engine.designs.scores import Scores
from engine.designs.support import TOLERATED, WEAK_F

# A group's average needs this many rows of each arm, or else it only echoes the outcome model.
_LEAST_ROWS = 5
_MAX_CELLS = 50_000_000
NO_LIFT: Json = {"baseline": None, "relative": None}


def average_effects(
    estimands: Iterable[tuple[str, Scores]], sampling: Sampling, names: Sequence[str], headline: str
) -> list[Json]:
    """The headline first."""
    everyone, entries = Groups(np.zeros(sampling.rows, np.int64), sampling), []
    for estimand, scores in estimands:
        for effect, (name, about) in enumerate(zip(names, scores.about, strict=True), start=1):
            found = everyone.averages(scores, effect)
            numbers = found.combine(np.ones(1)) | {"level": sampling.level}
            numbers |= everyone.lifts(scores, found, effect)[0] if scores.amounts else {}
            entries.append({"estimand": estimand, "treatment": name} | numbers | about)
    return sorted(entries, key=lambda entry: entry["estimand"] != headline)


@dataclass(frozen=True)
class Averages:
    estimates: Floats
    covariance: Floats
    dof: Floats
    reliable: Bools
    level: float

    def interval(self, group: int) -> Interval:
        error = max(self.covariance[group, group], 0) ** 0.5
        return Interval(self.estimates[group], error, self.dof[group], self.level)

    def combine(self, weights: Floats) -> Json:
        used = np.flatnonzero(weights)
        if not self.reliable[used].all():
            return UNKNOWN | {"reliable": False}
        part = weights[used]
        error = max(float(part @ self.covariance[np.ix_(used, used)] @ part), 0) ** 0.5
        dof = self.dof[used].min(initial=np.inf)
        found = Interval(float(part @ self.estimates[used]), error, dof, self.level)
        return found.json() | {"reliable": True}

    def equal_p_value(self) -> float | None:
        """Welch's test that all reliable groups have one effect, on their joint covariance."""
        used = np.flatnonzero(self.reliable)
        count = len(used)
        spread = self.covariance[np.ix_(used, used)]
        if count < 2 or not np.diag(spread).all():
            return None
        steps = np.diff(np.eye(count), axis=0)
        gaps, joint = steps @ self.estimates[used], steps @ spread @ steps.T
        if np.linalg.matrix_rank(joint, hermitian=True) < count - 1:
            return None
        precision = 1 / np.diag(spread)
        doubt = ((1 - precision / precision.sum()) ** 2 / self.dof[used]).sum() / (count**2 - 1)
        statistic = gaps @ np.linalg.solve(joint, gaps) / (count - 1)
        return number(fdtrc(count - 1, 1 / (3 * doubt), statistic / (1 + 2 * (count - 2) * doubt)))


class Groups:
    def __init__(self, of_row: Ints, sampling: Sampling) -> None:
        self.of_row, self.sampling, self.rows = of_row, sampling, np.bincount(of_row)
        self.count = len(self.rows)
        # The independent draws within each group.
        self.units = np.min([self.rows, *map(self._distinct, sampling.clusters.T)], axis=0)
        if sampling.clusters.size and (cells := sampling.cells[1].rows) * self.count > _MAX_CELLS:
            message = "With so many clusters, ask for fewer groups at a time."
            raise LimitError("too_many_groups", message, limit=_MAX_CELLS // cells)

    def sums(self, values: Array | float) -> Floats:
        """Of the values times the rows' shares of the weight."""
        return sums_by(self.of_row, self.sampling.share * values, self.count)

    def averages(self, scores: Scores, effect: int, base: int = 0) -> Averages:
        """Of one effect, counted from 1, less another. Effect 0 is none: control."""
        own, other = (scores.numerator[:, k - 1] if k else 0.0 for k in (effect, base))
        scale = 1.0 if scores.denominator is None else scores.denominator[:, max(effect, base) - 1]
        reliable = (self.units >= 3) & (self.rows >= 2 * _LEAST_ROWS)
        population = scale if scores.first_stage is None else 1.0
        lacking = population * (scores.lacking[:, effect] | scores.lacking[:, base])
        reliable &= self.moved(scores) & (self.sums(lacking) <= TOLERATED * self.sums(population))
        for arm in () if scores.arm is None else (effect, base):
            reliable &= np.bincount(self.of_row, scores.arm == arm) >= _LEAST_ROWS
        if scores.imputation:
            reliable &= self._distinct(self.sampling.units, np.greater(scale, 0)) >= 3
        numerator = np.subtract(own, other)
        estimates, spread, dof = self._ratios(numerator, scale, reliable, scores.imputation)
        spread = spread + scores.shared
        if events := scores.events:
            own, other = (events.pull[:, k - 1] if k else 0.0 for k in (effect, base))
            totals = np.where(reliable, self.sums(scale), 1.0)
            unseen = events.unseen(self.sampling.share * (own - other), self.of_row)
            spread = spread + self.sampling.inflation * np.diag(unseen / totals**2)
        return Averages(estimates, spread, dof, reliable, self.sampling.level)

    def lifts(self, scores: Scores, found: Averages, effect: int, base: int = 0) -> list[Json]:
        """Per group, the outcome under the arm `base`, and the effect `found` as a share of it."""
        if not (amounts := scores.amounts):
            return [NO_LIFT] * self.count
        own, reliable = amounts.gain or scores, found.reliable
        if amounts.gain:
            found = self.averages(own, effect, base)
            reliable = reliable & found.reliable

        def column(values: Floats | None) -> Floats | float:
            return 1.0 if values is None else values[:, min(max(effect, base), values.shape[1]) - 1]

        scale = column(own.denominator)
        over = scale if amounts.denominator is None else column(amounts.denominator)
        gain, step = (own.numerator[:, k - 1] if k else 0.0 for k in (effect, base))
        level = column(amounts.baseline) + (0 if amounts.logs else step)
        baseline = Averages(*self._ratios(level, over, reliable), reliable, found.level)
        means, groups = baseline.estimates, range(self.count)
        ratios: list[Json | None]
        if amounts.logs:
            means = means * np.exp(self._ratios(step, scale, reliable)[0])
            ratios = [_from_logs(found.interval(group).json()) for group in groups]
        else:
            # Both have one denominator, so the variance of their sum gives their covariance.
            parts = gain - step, gain - step + level
            first, both = (np.diag(self._ratios(each, scale, reliable)[1]) for each in parts)
            second = np.diag(baseline.covariance)
            linked = ((both - first - second) / (2 * np.sqrt(first * second) + 1e-300)).clip(-1, 1)
            ratios = [fieller(found.interval(g), baseline.interval(g), linked[g]) for g in groups]
        return [
            {"baseline": number(mean), "relative": ratio} if sound else NO_LIFT
            for mean, ratio, sound in zip(means, ratios, reliable, strict=True)
        ]

    def moved(self, scores: Scores) -> Bools:
        """Whether an instrument clearly moves each group's treatment. True without one."""
        if scores.first_stage is None or scores.denominator is None:
            return np.ones(self.count, bool)
        moved = np.ones(self.count, bool)
        for product, square in zip(scores.denominator.T, scores.first_stage.T, strict=True):
            slopes, spread, _ = self._ratios(product, square, self.sums(square) > 0)
            moved &= slopes**2 > WEAK_F * np.diag(spread)
        return moved

    def _distinct(self, codes: Ints, rows: Bools | slice = slice(None)) -> Ints:
        pairs = np.unique((codes * self.count + self.of_row)[rows])
        return np.bincount(pairs % self.count, minlength=self.count)

    def _ratios(
        self,
        numerator: Floats | float,
        denominator: Floats | float,
        wanted: Bools,
        imputation: Imputation | None = None,
    ) -> tuple[Floats, Floats, Floats]:
        """And their covariance and degrees of freedom, each by its own group's clusters."""
        totals, sampling = np.where(wanted, self.sums(denominator), 1.0), self.sampling
        estimates = self.sums(numerator) / totals
        influence = sampling.share * (numerator - estimates[self.of_row] * denominator)
        within = sampling.share / self.sums(1.0)[self.of_row]
        if imputation:
            within = sampling.share * denominator / totals[self.of_row] * wanted[self.of_row]
            explained = (
                imputation.explained
                - sums_by(self.of_row, within * imputation.explained)[self.of_row]
            )
            influence -= sampling.share * denominator * explained
        if not sampling.clusters.size:
            squares = sums_by(
                self.of_row, (influence * jackknifed(within, self.rows[self.of_row])) ** 2
            )
            dof = (1 / sums_by(self.of_row, within**2) - 1).clip(1).round(6)
            return estimates, sampling.inflation * np.diag(squares / totals**2), dof
        cell, cells = sampling.cells
        sums, shares = (
            sums_by(cell * self.count + self.of_row, each, cells.rows * self.count)
            for each in (influence, within)
        )
        sums, shares = sums.reshape(-1, self.count) / totals, shares.reshape(-1, self.count)
        dof = np.min([freedom(sums_by(column, shares)) for column in cells.clusters.T], axis=0)
        for group in np.flatnonzero(wanted) if imputation else ():
            assert imputation
            borrowed, sizes = imputation.influence(within * (self.of_row == group))
            sums[:, group] += sums_by(cell, borrowed)
            dof[group] = min(dof[group], freedom(sums_by(sampling.units, sizes / sizes.sum())))
        return estimates, cells.covariance_of_sums(sums, shares=shares, pooled=not imputation), dof


def _from_logs(entry: Json) -> Json | None:
    ends = {key: entry[key] for key in ("estimate", "lower", "upper")}
    return None if None in ends.values() else {k: number(np.expm1(v)) for k, v in ends.items()}

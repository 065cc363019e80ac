"""By what factor would the treatment change the outcome's mean, or its odds?

E[Y] = exposure × h(θ(X)·T + g(X, C)), with h the exponential or the logistic function. Let μ be
that mean and v its slope in the index, and T̃ be T less its v-weighted expectation. Then the score
(Y − μ) T̃ is orthogonal to g. Around a pilot θ̂ it is that of the partially linear model, with the
outcome θ̂·T̃ + (Y − μ) / v and the weight v. Errors are sandwiches, so no variance is assumed.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from engine.core.arrays import Bools, Floats, Ints
from engine.core.errors import Notice
from engine.core.run import Run
from engine.core.sampling import Json
from engine.designs.arms import Arms
from engine.designs.assignment import Assignment, assign
from engine.designs.by_features import by_features
from engine.designs.fitter import Fitter
from engine.designs.newton import Working, levels_of, settle, start, working
from engine.designs.residuals import Residuals
from engine.designs.sample.fixed_effects import finest
from engine.designs.sample.sample import Sample
from engine.designs.scores import Amounts, Scores, Signal
from engine.designs.slopes import Slopes, slope_signal, treatment_residuals
from engine.model.inputs import Inputs
from engine.model.links import mean_of, slope_of

_MOST_ROUNDS = 3
_LONGEST_STEP = 2.0
# A round that moves the effects' part of the index by less, squared, leaves nothing to gain.
_SETTLED = 0.002
# The weight of a row in a level where nothing, or everything, happened: such a level is fitted
# exactly whatever the effect.
_SEPARATED = 1e-9


@dataclass(frozen=True)
class _Fit:
    index: Floats
    pilot: Floats  # (rows, effects)
    treatment: Floats  # T̃
    assignment: Assignment | None


@dataclass(frozen=True)
class Linked(Slopes):
    """Among rows with the same features, each counts by v: for the log link, by its demand."""

    fitted: _Fit = field(kw_only=True)
    gains_from_pilot = False

    @classmethod
    def fit(cls, fitter: Fitter, run: Run) -> Self:
        sample = fitter.sample
        index, assignment = run.each(
            lambda: start(fitter, _with_treatment(fitter)),
            lambda: None if sample.arm is None else assign(fitter),
        )
        if assignment:
            moved = sample.treatment - assignment.raw[:, 1:]
        else:
            moved = treatment_residuals(fitter.weighted(_working(sample, index).weight))
        found = _Fit(index, np.zeros(moved.shape), moved, assignment)
        for _ in range(_MOST_ROUNDS):
            found, moving = _improved(fitter, found, 0.0)
            if not moving:
                break
        return cls._around(fitter, found)

    @classmethod
    def _around(cls, fitter: Fitter, fitted: _Fit) -> Self:
        sample, (left, weight, mean) = fitter.sample, _working(fitter.sample, fitted.index)
        if sample.link == "logit":
            left = left + _leverage(sample, weight) * (0.5 - mean) / weight
        weight = weight / np.average(weight, weights=sample.weight)
        moved = _treatment(fitter, fitted, weight)
        residuals = Residuals(
            (fitted.pilot * moved).sum(axis=1) + left, moved, sample.weight * weight
        )
        # Only its trend in the features is undone, so that averages are plain ones over those.
        trend = np.exp(by_features(fitter, np.log(weight.clip(0.01)), sample.weight).fitted)
        trend *= by_features(fitter, weight / trend, sample.weight).fitted.clip(0.2)
        plain = Slopes.of(fitter, residuals, weight / trend)
        lacking = plain.lacking
        if assignment := fitted.assignment:
            lacking = lacking | (assignment.thin & (not assignment.known))
        return cls(
            fitter, residuals, lacking, plain.strength, plain.balance, plain.variance, fitted=fitted
        )

    def bent(self, bend: Floats, pilot: Floats) -> Self:
        found = _improved(self.fitter, self.fitted, bend)[0]
        return replace(self._around(self.fitter, found), bend=bend)

    def rebent(self, bend: Floats, pilot: Floats) -> Self:
        index, slopes = settle(
            self.fitter, self.fitted.index + bend - self.bend, self.residuals.treatment
        )
        found = replace(self.fitted, index=index, pilot=self.fitted.pilot + slopes)
        return replace(self._around(self.fitter, found), bend=bend)

    def signal(self, pilot: Floats | None = None) -> Signal:
        return super().signal(self.fitted.pilot if pilot is None else pilot)

    def pull(self) -> Floats:
        return super().pull() / self._working.weight[:, None]

    def estimands(self, pilot: Floats | None = None) -> Iterator[tuple[str, Scores]]:
        """Arms also get their effects on the mean itself, which a lift or a policy needs."""
        sample, assignment = self.sample, self.fitted.assignment
        if assignment is None:
            yield from super().estimands(pilot)
            return
        plain = Arms.of(self.fitter, assignment, None, _arm_means(sample, self.fitted), 0.0)
        gains, exposure = (
            plain.estimands(),
            np.exp(sample.exposure + np.zeros(sample.rows))[:, None],
        )
        for name, scores in super().estimands(pilot):
            gain = next(own for estimand, own in gains if estimand == name)
            assert gain.amounts
            units = exposure * (
                np.ones(sample.effects) if gain.denominator is None else gain.denominator
            )
            amounts = Amounts(gain.amounts.baseline, gain=replace(gain, denominator=units))
            yield name, replace(scores, amounts=amounts)

    def unexplained(self) -> tuple[Floats, Floats]:
        left, known = self.sample.outcome - self._working.mean, self.fitted.assignment
        return left, self.sample.treatment - known.raw[:, 1:] if known else self.residuals.treatment

    def contrasts(self, rows: Ints, share: Floats) -> tuple[str, Floats, Floats]:
        weight = share * (1 if self.fitted.assignment else self._working.weight[rows])
        return super().contrasts(rows, weight / weight.sum())

    def index(self) -> Floats:
        return self.fitted.index

    def silent(self) -> Bools:
        return self.unsupported() | _separated(self.sample)[:, None]

    def sides(self) -> Bools:
        return self.sample.indicators > 0 if self.fitted.assignment else super().sides()

    def findings(self) -> tuple[Json, list[Notice]]:
        known = self.fitted.assignment
        return known.findings(self.sample.arms) if known else super().findings()

    @cached_property
    def _working(self) -> Working:
        return _working(self.sample, self.fitted.index)


def _with_treatment(fitter: Fitter) -> Inputs:
    own, added = fitter.covariates, np.zeros(fitter.sample.effects, np.int64)
    return Inputs(
        np.c_[own.values, fitter.sample.treatment], own.bins, np.r_[own.labels, added], own.source
    )


def _improved(fitter: Fitter, fit: _Fit, bend: Floats | float) -> tuple[_Fit, bool]:
    """Learn g again beside the pilot, then the pilot beside g. Also says whether that moved."""
    sample, (left, weight, _) = fitter.sample, _working(fitter.sample, fit.index)
    near, moved = fitter.weighted(weight), _treatment(fitter, fit, weight)
    doses = sample.treatment - sample.treatment.mean(axis=0)
    known = bend + (fit.pilot * doses).sum(axis=1)
    expected = near.regress(fitter.learners.outcome, fit.index + left - known)
    own = Residuals(fit.index + left - known - expected, moved, near.sample.weight)
    pilot = fit.pilot + own.constant
    if sample.feature_count:
        target, weights = slope_signal(
            own.noise(own.constant)[:, None], own.variation, own.weight[:, None], pilot
        )
        pairs = zip(target.T, weights.T, strict=True)
        pilot = np.column_stack(
            fitter.run.map(lambda pair: by_features(fitter, *pair, labels=False).fitted, pairs)
        )
    step = known + expected + ((pilot - fit.pilot) * moved).sum(axis=1) - fit.index
    # Where the mean is next to 0, a learner's step rests on next to no weight.
    index, slopes = settle(fitter, fit.index + step.clip(-_LONGEST_STEP, _LONGEST_STEP), moved)
    change = pilot - fit.pilot
    varied = ((change - near.sample.sampling.share @ change) * doses).sum(axis=1)
    moving = near.sample.sampling.share @ np.maximum(varied**2, step**2 / 25) > _SETTLED
    return replace(fit, index=index, pilot=pilot + slopes), bool(moving)


def _working(sample: Sample, index: Floats) -> Working:
    found, apart = working(sample, index), _separated(sample)
    return found._replace(
        left=found.left * ~apart, weight=found.weight * np.where(apart, _SEPARATED, 1)
    )


def _separated(sample: Sample) -> Bools:
    apart = np.zeros(sample.rows, bool)
    for effect in sample.fixed_effects:
        total = effect.sums(sample.outcome)
        apart |= (total == 0) | ((sample.link == "logit") & (total == effect.sums()))
    return apart


def _arm_means(sample: Sample, fit: _Fit) -> Floats:
    """(rows, arms), control first."""
    control = fit.index + sample.exposure - (fit.pilot * sample.treatment).sum(axis=1)
    return mean_of(control[:, None] + np.c_[np.zeros(sample.rows), fit.pilot], sample.link)


def _treatment(fitter: Fitter, fit: _Fit, weight: Floats) -> Floats:
    """T̃ under these weights. With arms, its expectation follows from their propensities."""
    sample, moved = fitter.sample, fit.treatment
    if fit.assignment:
        odds = fit.assignment.raw * slope_of(_arm_means(sample, fit), sample.link).clip(1e-200)
        moved = sample.treatment - odds[:, 1:] / odds.sum(axis=1, keepdims=True)
    levels = levels_of(fitter, weight)
    return np.column_stack([levels.within(own) for own in moved.T])


def _leverage(sample: Sample, weight: Floats) -> Floats | float:
    """Of each row on its levels. Odds fitted to few rows overstate an effect by their share of it,
    and this much of ½ − μ in the score takes that out (Barndorff-Nielsen's modified profile)."""
    weight = sample.weight * weight * ~_separated(sample)
    return sum(weight / each.sums(weight).clip(1e-300) for each in finest(sample.fixed_effects))

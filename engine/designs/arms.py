"""What would each arm do, against control?"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from engine.core.arrays import Bools, Floats, Ints
from engine.core.errors import Notice
from engine.core.run import Run
from engine.core.sampling import Json, effective_size
from engine.designs.assignment import Assignment, arm_shares, assign
from engine.designs.design import Design
from engine.designs.fitter import Fitter
from engine.designs.residuals import Residuals
from engine.designs.sample.sample import Sample
from engine.designs.scores import Amounts, Scores, Signal
from engine.designs.slopes import slope_signal, treatment_residuals
from engine.designs.support import absent_arms
from engine.learners.task import Task, Tuned, combine
from engine.model.join import join
from engine.model.links import mean_of
from engine.model.moments import Moments, mean_moments
from engine.model.predictors import Fixed

# A leaf's Gram matrix grows with the square of the arms, and its scores only with their number.
_MOST_JOINT_ARMS = 6


@dataclass(frozen=True)
class Arms(Design):
    """With confounders, a residual regression would weight effects by Var(T | covariates), so
    there effects are learnt from doubly robust scores."""

    assignment: Assignment
    # Of the outcome on covariates and arm. It takes inputs `extended` by the arm.
    # None where another design brings `expected`, only to have it scored.
    outcome_model: Tuned | None
    expected: Floats  # (rows, arms): the outcome under each arm
    # The fixed effects' part of it, which the outcome model does not hold.
    offset: Floats | float
    gains_from_pilot = False

    @classmethod
    def fit(cls, fitter: Fitter, run: Run, known: Assignment | None = None) -> Self:
        assignment, outcomes = run.each(lambda: known or assign(fitter), lambda: _outcomes(fitter))
        return cls.of(fitter, assignment, *outcomes)

    @classmethod
    def of(
        cls,
        fitter: Fitter,
        assignment: Assignment,
        model: Tuned | None,
        expected: Floats,
        offset: Floats | float,
    ) -> Self:
        """The outcome's expectation is the arms' outcomes mixed by the propensity.

        The residual regression is then right if either the outcome model or the propensity is.
        """
        sample = fitter.sample
        outcome = sample.outcome - (expected * assignment.raw).sum(axis=1)
        residuals = Residuals(outcome, sample.treatment - assignment.raw[:, 1:], sample.weight)
        lacking = assignment.thin & (not assignment.known)
        return cls(fitter, residuals, lacking, assignment, model, expected, offset)

    def score_signal(self) -> Signal:
        scores = self.effect_scores()
        return Signal(scores, np.broadcast_to(self.sample.weight[:, None], scores.shape))

    def signal(self, pilot: Floats | None = None) -> Signal:
        """Each arm on its own and control's rows, with expectations conditional on that pair."""
        sample, chance, expected = self.sample, self.assignment.used, self.expected
        if sample.averages_out:
            return self.score_signal()
        share = chance[:, 1:] / (chance[:, 1:] + chance[:, :1])
        left = sample.outcome[:, None] - share * expected[:, 1:] - (1 - share) * expected[:, :1]
        weight = sample.weight[:, None] * (sample.indicators[:, :1] + sample.treatment)
        return slope_signal(left, sample.treatment - share, weight, 0.0)

    def control_scores(self) -> Floats:
        """μ_0 + 1{T = 0} (Y − μ_0) / e_0, whose mean is the outcome under control."""
        given, expected = self.sample.indicators[:, 0], self.expected[:, 0]
        return expected + given * (self.sample.outcome - expected) / self.assignment.divisors[:, 0]

    def unchanged(self, effects: Floats, usual: Floats | float) -> Floats:
        """Effects that vary with a confounder would leave part of themselves behind."""
        scored = self.sample.averages_out and not self.sample.logged and not self.lacking.any()
        return self.control_scores() if scored else super().unchanged(effects, usual)

    def pull(self) -> Floats:
        chance, given = self.assignment.divisors, self.sample.indicators
        return given[:, 1:] / chance[:, 1:] - given[:, :1] / chance[:, :1]

    def effect_scores(self, pilot: Floats | None = None) -> Floats:
        return self._scores(np.ones(self.sample.treatment.shape), self.pull())

    def _scores(self, tilt: Floats, pull: Floats) -> Floats:
        """tilt × the outcome model's effects + pull × its residual."""
        sample, expected = self.sample, self.expected
        left = sample.outcome - (sample.indicators * expected).sum(axis=1)
        if self.fitter.levels:
            pull = pull * np.column_stack(
                [self._reach(k, tilt[:, k], pull[:, k]) for k in range(sample.effects)]
            )
        return tilt * (expected[:, 1:] - expected[:, :1]) + pull * left[:, None]

    def _reach(self, effect: int, tilt: Floats, pull: Floats) -> Floats:
        """The factor on a row's pull that makes scores follow the effect one for one.

        Fitted levels take up part of an error in the effect, and all of it in a level that lacks an
        arm. The other levels stand in for those, the more so the nearer their share of the arm.
        """
        within, absent = self._within[effect], self._absent[:, effect]
        heard, weight = ~absent, self.sample.weight * ~self.unsupported()[:, effect]
        terms = np.ones((self.sample.rows, 1))
        if absent.any() and not self.assignment.known:
            share = self.sample.treatment[:, effect] - within
            terms = np.c_[terms, share - share.mean()]
        response = (terms.T * (weight * heard * pull * within)) @ terms
        # Where all levels have nearly the same share, it cannot say which are nearer.
        response[1:, 1:] += 1e-4 * response[0, 0]
        return np.where(heard, terms @ np.linalg.lstsq(response, (weight * tilt) @ terms)[0], 0.0)

    @cached_property
    def _within(self) -> list[Floats]:
        assert self.fitter.levels
        return [self.fitter.levels.within(own) for own in self.sample.treatment.T]

    @cached_property
    def _absent(self) -> Bools:
        absent = absent_arms(self.sample)[0]
        return absent[:, 1:] | absent[:, :1]

    def estimands(self, pilot: Floats | None = None) -> Iterator[tuple[str, Scores]]:
        """Each is E[h τ] / E[h] for a tilt h of the propensities.

        Its score is h̃ (μ_t − μ_0) + h × (the inverse-weighted residuals), where h̃ is h plus its
        derivative times (T − e): the arm's own indicator, for the effect on the treated.
        """
        raw, used, given = self.assignment.raw, self.assignment.divisors, self.sample.indicators
        odds = raw if self.assignment.calibrated is None else used
        control, treated, ones = given[:, :1], given[:, 1:], np.ones(self.sample.treatment.shape)
        plain = self._tilted(ones, 1 / used[:, 1:], 1 / used[:, :1], (True, True))
        yield "ate", replace(plain, denominator=None, control=self.control_scores())
        yield "att", self._tilted(treated, ones, odds[:, 1:] / used[:, :1], (True, False))
        yield "atc", self._tilted(control * ones, odds[:, :1] / used[:, 1:], ones, (False, True))
        share, shares = raw[:, 1:] / (raw[:, 1:] + raw[:, :1]), arm_shares(self.sample)
        tilt = treated * (1 - share) ** 2 + control * share**2
        # Where covariates separate the arms, only misjudged rows at the border carry weight.
        apart = self.sample.sampling.share @ tilt <= 0.05 / (1 / shares[0] + 1 / shares[1:])
        scores = self._tilted(tilt, 1 - share, share, (False, False))
        scores.lacking[:, 1:] |= apart & (not self.assignment.known)
        yield "overlap", scores

    def _tilted(
        self, tilt: Floats, on_treated: Floats, on_control: Floats, divides: tuple[bool, bool]
    ) -> Scores:
        """From h̃, the factors on the residuals, and whether they divide by e_0 and by e_t."""
        sample = self.sample
        factors = sample.treatment * on_treated, sample.indicators[:, :1] * on_control
        numerator = self._scores(tilt, factors[0] - factors[1])
        sides = np.broadcast_arrays(*factors)
        sizes = np.array([[effective_size(sample.weight * own) for own in s.T] for s in sides])
        needed = np.repeat(divides, [1, sample.effects])
        lacking = self.lacking & needed
        lacking[:, 1:] |= sizes.min(axis=0) < 3
        clipped = self.assignment.clipped & needed
        counts = ((clipped[:, :1] | clipped[:, 1:]) & (tilt > 0)).sum(axis=0)
        about = [
            {"effective_size": float(size), "clipped_rows": int(count)}
            for size, count in zip(sizes.sum(axis=0), counts, strict=True)
        ]
        events = self.events(factors[0] - factors[1])
        baseline, expected = tilt * self.expected[:, :1], self.expected
        if sample.logged:
            moved = (sample.treatment * (expected[:, 1:] - expected[:, :1])).sum(axis=1)
            baseline = tilt * mean_of(sample.outcome - moved, "log")[:, None]
        else:
            baseline += factors[1] * (sample.outcome - expected[:, 0])[:, None]
        amounts = Amounts(baseline, logs=sample.logged)
        return Scores(
            numerator, lacking, tilt, arm=sample.arm, about=about, events=events, amounts=amounts
        )

    def findings(self) -> tuple[Json, list[Notice]]:
        return self.assignment.findings(self.sample.arms)

    def partially_linear(self) -> Residuals:
        """With fixed effects the arms are regressed as numbers, as least squares would."""
        fitter, outcome, treatment = self.fitter, self.sample.outcome, self.residuals.treatment
        if fitter.levels and self.assignment.known:
            treatment = np.column_stack([fitter.levels.within(own) for own in treatment.T])
        elif fitter.levels:
            treatment = treatment_residuals(fitter)
        left = outcome - fitter.regress(fitter.learners.outcome, outcome)
        return replace(self.residuals, outcome=left, treatment=treatment)

    def regressions(self) -> list[Residuals]:
        if not self.sample.averages_out:
            return [self.residuals if self.fitter.levels else self.partially_linear()]
        ones = np.ones((self.sample.rows, 1))
        return [Residuals(own, ones, self.sample.weight) for own in self.effect_scores().T]

    def moments(self) -> Moments:
        if self.sample.averages_out or self.sample.effects >= _MOST_JOINT_ARMS:
            return mean_moments(self.effect_scores(), self.sample.weight)
        return super().moments()

    def sides(self) -> Bools:
        return self.sample.indicators > 0

    def contrasts(self, rows: Ints, share: Floats) -> tuple[str, Floats, Floats]:
        plain = self.sample.indicators[rows] * share[:, None]
        each = (v / v.sum(axis=0).clip(1e-300) for v in (plain, plain / self.assignment.used[rows]))
        before, after = (shares[:, 1:] - shares[:, :1] for shares in each)
        return "standardised_difference", before, after

    def precision(self) -> Floats:
        return 1 / (1 / self.assignment.used).sum(axis=1)

    def silent(self) -> Bools:
        return self.unsupported() | (self._absent & (not self.assignment.known))

    def widest_effect(self) -> float:
        return float(np.ptp(self.sample.outcome))

    @property
    def evenly_varied(self) -> bool:
        return super().evenly_varied or self.sample.randomized

    def without_levels(self) -> Sample:
        if not self.fitter.levels:
            return self.sample
        outcome = self.sample.outcome - self.offset
        return replace(self.sample, outcome=outcome, propensity=self.assignment.used)

    def outcome_task(self, rows: Floats | float = 1.0) -> Task:
        """For an estimator's own models of the outcome, which see no fixed effect.

        They would weigh levels by their share of each arm, which inverse propensities undo.
        """
        if self.fitter.levels:
            inverse = (self.sample.indicators / self.assignment.used).sum(axis=1)
            rows = rows * inverse / inverse.mean()
        return self.fitter.task(self.sample.outcome - self.offset, rows)


def _outcomes(fitter: Fitter) -> tuple[Tuned, Floats, Floats | float]:
    task = beside_arms(fitter.task(fitter.sample.outcome), fitter.sample)
    model, offset = fitter.learn_within(fitter.learners.outcome, task, fitter.levels)
    arms = np.eye(task.indicators + 1)[:, 1:]
    each = combine(lambda fitted: join([Fixed(fitted, arm) for arm in arms]), model)
    return model, fitter.out_of_fold(each) + np.reshape(offset, (-1, 1)), offset


def beside_arms(task: Task, sample: Sample) -> Task:
    return replace(task, inputs=task.inputs.extended(sample.treatment), indicators=sample.effects)

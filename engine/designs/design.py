"""The result of cross-fitting a causal question: all that the layers above see of the data."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from engine.core.arrays import Bools, Floats, Ints
from engine.core.errors import Notice, notice
from engine.core.sampling import Events, Json
from engine.designs.fitter import Fitter
from engine.designs.residuals import Residuals
from engine.designs.sample.sample import Sample
from engine.designs.scores import Scores, Signal
from engine.model.moments import Moments, slope_moments


@dataclass(frozen=True)
class Design(ABC):
    """Every array is out of fold. What is not abstract is that of the partially linear model.

    A `pilot` is a guess at the (rows, effects) effects, of which only the error is left to learn.
    """

    fitter: Fitter
    residuals: Residuals
    lacking: Bools  # see `engine.designs.support`
    # The response's bend in each row, which `residuals` leave out: see `engine.designs.bends`.
    bend: Floats | float = field(default=0.0, kw_only=True)
    # What the bend's own error adds to the variance of every mean slope.
    bend_variance: float = field(default=0.0, kw_only=True)
    gains_from_pilot: ClassVar[bool] = True

    @property
    def sample(self) -> Sample:
        return self.fitter.sample

    @abstractmethod
    def signal(self, pilot: Floats | None = None) -> Signal:
        """For learners of the effect."""

    @abstractmethod
    def effect_scores(self, pilot: Floats | None = None) -> Floats:
        """(rows, effects): a noisy but unbiased view of each row's effects."""

    @abstractmethod
    def estimands(self, pilot: Floats | None = None) -> Iterator[tuple[str, Scores]]:
        """Every one that applies. Groups are measured by the first."""

    @abstractmethod
    def findings(self) -> tuple[Json, list[Notice]]:
        """Diagnostics of whether the data can answer the question, and their warnings."""

    @abstractmethod
    def pull(self) -> Floats:
        """(rows, effects): how far `effect_scores` move with the outcome."""

    def events(self, pull: Floats | None = None) -> Events | None:
        """For scores with this pull, if the outcome is mostly one value."""
        if self._surprise is None:
            return None
        return Events(self.pull() if pull is None else pull, *self._surprise)

    @cached_property
    def _surprise(self) -> tuple[Floats, float] | None:
        """The squared residual is expected to grow with the mean's distance from that value."""
        outcome, usual = self.sample.outcome, np.median(self.sample.outcome)
        if np.mean(outcome == usual) < 0.5:
            return None
        left = self.unexplained()[0]
        squares, away = left**2, np.abs(outcome - left - usual)
        expected = away * squares.mean() / away.mean()
        return expected - squares, float(squares @ squares / squares.sum())

    def unexplained(self) -> tuple[Floats, Floats]:
        """What the adjustment leaves of the outcome and the treatments, in their own units."""
        return self.residuals.outcome, self.residuals.treatment

    def shared_variance(self) -> float:
        """Of an error that every row's effect has, and that no resampling of the signal sees."""
        return self.bend_variance

    def index(self) -> Floats:
        """Each row's outcome, on the scale on which effects add."""
        return self.sample.outcome

    def unchanged(self, effects: Floats, usual: Floats | float) -> Floats:
        """A noisy view of each row's index under control, or at the `usual` treatment."""
        return self.index() - self.bend - (effects * (self.sample.treatment - usual)).sum(axis=1)

    def partially_linear(self) -> Residuals:
        return self.residuals

    def equation(self) -> Residuals:
        """Its solution among rows with the same features is their effect."""
        return self.residuals

    def regressions(self) -> list[Residuals]:
        """For an effect that is linear in a basis. Together they hold every effect, in order."""
        return [self.equation()]

    def moments(self) -> Moments:
        """For trees and forests."""
        own = self.equation()
        return slope_moments(own.outcome, own.treatment, own.weight, own.instrument)

    def unsupported(self) -> Bools:
        """(rows, effects): the rows of a kind that cannot show an effect."""
        return self.lacking[:, 1:] | self.lacking[:, :1]

    def silent(self) -> Bools:
        """Those, and the rows that happen to say nothing of it."""
        return self.unsupported()

    def widest_effect(self) -> float:
        """How large an effect may be where the data say nothing of it."""
        return np.inf

    def without_levels(self) -> Sample:
        """For an estimator with nuisances of its own: the sample with no fixed effect left."""
        own = self.residuals
        if not self.fitter.levels:
            return replace(self.sample, outcome=self.sample.outcome - self.bend)
        instrument = None if own.instrument is None else own.instrument[:, 0]
        columns = {"outcome": own.outcome, "treatment": own.treatment, "instrument": instrument}
        return replace(self.sample, **columns, propensity=None)  # type: ignore[arg-type]

    def sides(self) -> Bools:
        """(rows, sides) that the effects compare. The last columns are each effect's high side."""
        high, heard = self.residuals.variation > 0, ~self.silent()
        return np.hstack([~high & heard, high & heard])

    def contrasts(self, rows: Ints, share: Floats) -> tuple[str, Floats, Floats]:
        """A measure of balance, and the row weights that give it before and after adjustment."""
        assigned, left = self.sample.treatment, self.unexplained()[1]
        if self.sample.instrument is not None:
            assigned, left = self.sample.instrument[:, None], self.residuals.variation
        centred = (each[rows] - share @ each[rows] for each in (assigned, left))
        before, after = (v * share[:, None] / np.sqrt(share @ v**2).clip(1e-300) for v in centred)
        return "correlation", before, after

    def precision(self) -> Floats | float:
        """In proportion, how exact each row's scores are."""
        return 1.0

    def caveats(self) -> list[Notice]:
        """What a regression on the signal or the moments owes its user."""
        return []

    @property
    def evenly_varied(self) -> bool:
        """Whether the treatment varies as much in every row, so that no weighting can arise."""
        return not self.sample.covariates.size and not self.sample.fixed_effects

    def sharpened(self, pilot: Floats) -> Self:
        """With the outcome learnt again, after the part due to the effects is taken out.

        The outcome's expectation holds effect × E[treatment | covariates], a product that is hard
        to learn directly when the effect varies and many covariates move the treatment. And
        absorbing levels is exact only for an effect that is constant within them.
        """
        # Around the mean dose, or the pilot's own noise would be multiplied by it.
        doses = self.sample.treatment - self.sample.treatment.mean(axis=0)
        baseline = self.sample.outcome - self.bend - (pilot * doses).sum(axis=1)
        left = baseline - self.fitter.regress(self.fitter.learners.outcome, baseline)
        outcome = left + (pilot * self.residuals.treatment).sum(axis=1)
        return replace(self, residuals=replace(self.residuals, outcome=outcome))

    def bent(self, bend: Floats, pilot: Floats) -> Self:
        """With this part of each row's response taken out, so that a line is left."""
        return replace(self, bend=bend).sharpened(pilot)

    def rebent(self, bend: Floats, pilot: Floats) -> Self:
        """The same for a bend that is close to the present one, with nothing learnt again."""
        change = bend - self.bend
        change = self.fitter.levels.within(change) if self.fitter.levels else change - change.mean()
        outcome = self.residuals.outcome - change
        return replace(self, bend=bend, residuals=replace(self.residuals, outcome=outcome))

    def spread(self) -> Floats:
        """In proportion, the variance that the covariates leave of the first treatment."""
        return np.ones(self.sample.rows)

    def with_residuals(self, residuals: Residuals) -> Self:
        """With an estimator's own, better residuals."""
        return replace(self, residuals=residuals)


def variance_weighted(
    among: str = "Among rows with the same features, these effects give",
) -> Notice:
    message = (
        f"{among} more weight to the rows whose treatment varies more, given all that is adjusted "
        "for. If effects differ, that is not their plain average."
    )
    return notice("variance_weighted", message)

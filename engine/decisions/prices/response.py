"""How some rows' outcomes answer to their doses, on the scale of the effects.

Doses are in original units. A "span" has three layers: an estimate, and how far its interval
reaches below and above it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from engine.core.arrays import Bools, Floats
from engine.core.errors import InputError, Notice
from engine.core.run import Run
from engine.core.sampling import critical_value
from engine.evidence.judgeable import check_mean_effects
from engine.model.inputs import Inputs
from engine.model.links import mean_of, slope_of
from engine.model.model import Model
from engine.spec.arms import arm_prices
from engine.table.wording import listed

_BLOCK = 4096
_ROUNDING = np.array([-1e-12, 1e-12])[:, None, None]


def check_doses(model: Model, what: str, arms: bool = True) -> None:
    """With `arms`, those of a model may stand for doses if they are numbers."""
    check_mean_effects(model, what)
    if model.arms and not (arms and arm_prices(model.arms)):
        raise InputError(
            "discrete_treatment",
            f"{what} needs a continuous treatment{' or arms that are numbers above 0' * arms}, "
            f"and this model's arms are {listed(model.arms)}. "
            "Learn a policy with POST /v1/policies, or refit with "
            'the treatment\'s `kind` set to "continuous".',
        )


def ends(span: Floats) -> Floats:
    """Its estimate, lower bound and upper bound."""
    return np.array([span[0], span[0] - span[1], span[0] + span[2]])


@dataclass(frozen=True)
class Response:
    model: Model
    # In blocks of rows, since a predictor's errors take many numbers a row.
    inputs: list[Inputs]
    # A span of (outcomes, effects, rows), with NaN where the data say nothing.
    effects: Floats
    # Of the intervals, in standard errors. 0 if the model has none.
    critical: float
    warnings: list[Notice]
    threads: int

    @classmethod
    def of(cls, model: Model, features: Floats, level: float, threads: int = 1) -> Self:
        found, count = model.predict(features, level, threads=threads), len(model.members)
        span, critical = np.zeros((3, *found.estimate.shape)), 0.0
        span[0] = found.supported
        if found.lower is not None and found.upper is not None:
            span[1], span[2] = found.estimate - found.lower, found.upper - found.estimate
            critical = critical_value(level, model.members[0].degrees_of_freedom or np.inf)
        span = span.reshape(3, count, len(model.effects) // count, len(features))
        starts = range(0, len(features) or 1, _BLOCK)
        inputs = [model.binning(features[at : at + _BLOCK]) for at in starts]
        return cls(model, inputs, span, critical, found.warnings, threads)

    @property
    def rows(self) -> int:
        return self.effects.shape[3]

    @cached_property
    def arms(self) -> Floats | None:
        """As doses, with control first."""
        return np.array(arm_prices(self.model.arms)) if self.model.arms else None

    @cached_property
    def logs(self) -> list[bool]:
        return [part.is_log for part in self.model.spec.treatments]

    def scaled(self, doses: Floats) -> Floats:
        """(treatments, ...) as the model takes them."""
        return np.array([np.log(d) if log else d for d, log in zip(doses, self.logs, strict=True)])

    def original(self, doses: Floats) -> Floats:
        pairs = zip(doses, self.logs, strict=True)
        return np.array([np.exp(np.minimum(d, 700)) if log else d for d, log in pairs])

    @cached_property
    def centre(self) -> Floats:
        """(treatments, rows): the usual doses of such rows, as the model takes them."""
        usual = self.model.members[0].usual
        return self._each(usual).T if usual else np.zeros((len(self.logs), self.rows))

    @cached_property
    def seen(self) -> Floats:
        """(2, treatments, rows): the least and greatest of their doses in training, likewise."""
        assert self.model.doses
        return self._each(self.model.doses).T.reshape(2, len(self.logs), self.rows)

    @cached_property
    def usual(self) -> Floats:
        """The doses at which `baseline` holds."""
        if self.arms is None:
            return self.original(self.centre)
        return np.full((1, self.rows), self.arms[0])

    def baseline(self, at: Floats) -> Floats:
        """A span of (outcomes, rows): the index of each outcome's mean at (treatments, rows)."""
        span = self.moved(self.usual, at[..., None])[..., 0]
        for outcome, member in enumerate(self.model.members):
            assert member.baseline
            index, variance = self._each(lambda own, of=member.baseline: np.hstack(of(own))).T
            if link := member.baseline_link:
                index = mean_of(index, link)
                variance *= slope_of(index, link) ** 2
            span[0, outcome] += index
            span[1:, outcome] = np.sqrt(span[1:, outcome] ** 2 + self.critical**2 * variance)
        return span

    def moved(self, start: Floats, end: Floats) -> Floats:
        """A span of (outcomes, rows, doses), from (treatments, rows) to each of their doses."""
        if self.arms is None:
            start, end = self.scaled(start), self.scaled(end)
            shift = end - start[..., None]
        else:
            shift = self._between_arms(end[0]) - self._between_arms(start[0])[..., None]
        parts = np.where(shift == 0, 0.0, self.effects[..., None] * shift)
        parts[1:] = np.where(shift < 0, -parts[:0:-1], parts[1:])
        if self.arms is not None:
            # Two arms share control's error, so their difference has no more than both of theirs.
            return np.concatenate([parts[:1].sum(axis=2), np.linalg.norm(parts[1:], axis=2)])
        span = parts.sum(axis=2)
        for outcome, member in enumerate(self.model.members):
            if member.curve:
                slope = self.effects[0, outcome, 0]
                bend, variance = member.curve.between(
                    start[0], end[0], self.centre[0], slope, self.seen[:, 0]
                )
                # The curve's error holds the part that it also gave the slope.
                variance -= member.shared_variance * shift[0] ** 2
                span[0, outcome] += bend
                squares = span[1:, outcome] ** 2 + self.critical**2 * variance
                span[1:, outcome] = np.sqrt(np.maximum(squares, 0))
        return span

    def _each(self, predictor: Callable[..., Floats]) -> Floats:
        return np.concatenate(Run(threads=self.threads).map(predictor, self.inputs))

    def _between_arms(self, doses: Floats) -> Floats:
        """The share that each arm but control has in a dose between two of them."""
        assert self.arms is not None
        order = np.argsort(self.arms)
        hats = np.eye(len(order))[1:, order]
        return np.array([np.interp(doses, self.arms[order], hat) for hat in hats])

    def extrapolated(self, doses: Floats) -> Bools:
        """(treatments, rows, doses): outside those that training saw in rows with such features."""
        if self.arms is not None:
            return (doses < self.arms.min()) | (doses > self.arms.max())
        low, high = (self.original(each)[..., None] for each in self.seen + _ROUNDING)
        return (doses < low) | (doses > high)

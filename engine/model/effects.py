"""Predictors that also know their variance: what an estimator hands to a model."""

from typing import Protocol

import numpy as np

from engine.core.arrays import Floats
from engine.core.kernel import kernel
from engine.model.inputs import Inputs, Widths
from engine.model.parts import part, require
from engine.model.predictors import Predictor


class Effects(Protocol):
    @property
    def effects(self) -> int: ...

    @property
    def cost(self) -> float:
        """Rough microseconds per row."""

    def estimate(self, inputs: Inputs, variance: bool) -> tuple[Floats, Floats]:
        """(rows, effects) effects, NaN where unidentified, and their variances if asked for."""

    def check(self, widths: Widths) -> None: ...


@part
class Replicated:
    """A predictor of the effects, and one of draws whose spread is its standard error.

    The draws are refits on half-samples, one set of effects after another. If `centred`, they are
    instead independent components of the error, such as the square root of a covariance matrix,
    and their squares add up to the variance.
    """

    point: Predictor
    draws: Predictor | None
    centred: bool = False

    @property
    def effects(self) -> int:
        return self.point.outputs

    @property
    def cost(self) -> float:
        return self.point.cost + (self.draws.cost if self.draws else 0)

    def estimate(self, inputs: Inputs, variance: bool) -> tuple[Floats, Floats]:
        point = self.point(inputs)
        if not variance or self.draws is None:
            return point, np.zeros(point.shape)
        return point, _spread(self.draws(inputs), self.effects, self.centred)

    def check(self, widths: Widths) -> None:
        self.point.check(widths)
        require(self.effects > 0, "no effects")
        require(isinstance(self.centred, bool), "a bad flag")
        if self.draws is not None:
            self.draws.check(widths)
            require(self.draws.outputs % self.effects == 0, "draws are cut short")


@part
class PerEffect:
    """Effects that were each learnt in a way of their own, side by side."""

    parts: tuple[Effects, ...]

    @property
    def effects(self) -> int:
        return sum(each.effects for each in self.parts)

    @property
    def cost(self) -> float:
        return sum(each.cost for each in self.parts)

    def estimate(self, inputs: Inputs, variance: bool) -> tuple[Floats, Floats]:
        points, variances = zip(*(p.estimate(inputs, variance) for p in self.parts), strict=True)
        return np.hstack(points), np.hstack(variances)

    def check(self, widths: Widths) -> None:
        for each in self.parts:
            each.check(widths)


@part
class Allowance:
    """Room for smoothing bias: see `engine.estimators.steps.bias`.

    Each effect has a predictor. Its first output is the likely distance to the true effect, and
    the others' squares add up to that distance's variance.
    """

    parts: tuple[Predictor, ...]

    @property
    def cost(self) -> float:
        return sum(each.cost for each in self.parts)

    def __call__(self, inputs: Inputs) -> tuple[Floats, Floats]:
        """(rows, effects) distances and their variances."""
        shift, variance = np.empty((2, inputs.rows, len(self.parts)))
        for effect, predictor in enumerate(self.parts):
            found = predictor(inputs)
            shift[:, effect] = found[:, 0]
            found[:, 0] = 0
            variance[:, effect] = _spread(found, 1, True)[:, 0]
        return shift, variance

    def check(self, widths: Widths) -> None:
        for each in self.parts:
            each.check(widths)
            require(each.outputs > 0, "an empty allowance")


@kernel
def _spread(draws: Floats, effects: int, centred: bool) -> Floats:
    count = draws.shape[1] // effects
    out = np.empty((len(draws), effects))
    for row in range(len(draws)):
        for effect in range(effects):
            mean = squares = 0.0
            if not centred:
                for draw in range(count):
                    mean += draws[row, draw * effects + effect] / count
            for draw in range(count):
                squares += (draws[row, draw * effects + effect] - mean) ** 2
            out[row, effect] = squares if centred else squares / (count - 1)
    return out

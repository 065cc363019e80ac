"""The orthogonal moments, from rows' observed targets and the lassos' predictions of them.

A target is a column that a lasso predicts; it is NaN in rows that say nothing about it.

| Kind | Targets | A row's moments, times its weight |
|---|---|---|
| SLOPES | treatments, outcome | products of (T̃, 1) and (T̃, 1, Ỹ) |
| INSTRUMENT | treatment, outcome, instrument | products of (Z̃, 1) and (T̃, 1, Ỹ) |
| ARMS | each arm against control, then each arm's outcome | 1, arms' scores less control's |
| THRESHOLDS | as ARMS, then 1{Y ≤ y} by threshold and arm | 1, the scores of those indicators |

A score is doubly robust: μ_t + 1{T = t} (target − μ_t) / e_t.
"""

import math
from typing import NamedTuple

import numpy as np

from engine.core.arrays import Array, Bools, Floats, Ints
from engine.core.kernel import kernel
from engine.model.orthogonal.lasso import expected
from engine.model.parts import expect, expect_within, require

SLOPES, INSTRUMENT, ARMS, THRESHOLDS = range(4)


class Equation(NamedTuple):
    kind: int
    logistic: Bools  # per target
    # Per target, the size of its residuals. Dividing by it keeps the moments near 1.
    spread: Floats
    floors: Floats  # per arm, the least propensity that is divided by; empty without arms
    layout: Ints  # see `Moments`
    scored: Ints  # with arms, the targets whose scores are wanted

    @property
    def columns(self) -> int:
        return int(self.layout.max()) + 1

    def check(self) -> None:
        count, arms, size = len(self.logistic), len(self.floors), len(self.layout)
        require(type(self.kind) is int, "an unknown equation")
        expect(self.logistic, np.bool_, None)
        expect(self.spread, np.float64, count)
        expect(self.floors, np.float64, None)
        expect(self.layout, np.int64, size, size + 1)
        expect(self.scored, np.int64, None)
        expect_within(self.scored, max(arms - 1, 0), count)
        expect_within(self.layout, -1 if arms else 0, size * (size + 1))
        fits = {
            SLOPES: not arms and count == size > 1,
            INSTRUMENT: not arms and count == 3 and size == 2,
            ARMS: count >= arms == len(self.scored) == self.columns > 1,
            THRESHOLDS: count >= arms > 1 and len(self.scored) + 1 == self.columns,
        }
        require(fits[self.kind], "the equation does not match its targets")


@kernel
def moment_values(equation: Equation, observed: Array, linear: Array, weight: Floats) -> Array:
    """(rows, columns) from (rows, targets) observations and linear predictors, all float32."""
    if equation.kind < ARMS:
        return _products(equation, observed, linear, weight)
    return _scores(equation, observed, linear, weight)


@kernel
def _products(equation: Equation, observed: Array, linear: Array, weight: Floats) -> Array:
    layout, size = equation.layout, len(equation.layout)
    values = np.zeros((len(weight), layout.max() + 1), np.float32)
    # The treatments' residuals, 1, the outcome's, and the instrument's.
    terms = np.ones(observed.shape[1] + 1)
    for row in range(len(weight)):
        for target in range(observed.shape[1]):
            mean = expected(np.float64(linear[row, target]), equation.logistic[target])
            place = target + (target >= size - 1)
            terms[place] = (observed[row, target] - mean) / equation.spread[target]
        for i in range(size):
            lever = terms[-1] if equation.kind == INSTRUMENT and i == 0 else terms[i]
            for j in range(size + 1):
                values[row, layout[i, j]] = weight[row] * lever * terms[j]
    return values


@kernel
def _scores(equation: Equation, observed: Array, linear: Array, weight: Floats) -> Array:
    arms, scored = len(equation.floors), equation.scored
    contrasts = equation.kind == ARMS
    values = np.empty((len(weight), len(scored) + 1 - contrasts), np.float32)
    odds = np.ones(arms)
    for row in range(len(weight)):
        total = 1.0
        for arm in range(1, arms):
            odds[arm] = math.exp(min(np.float64(linear[row, arm - 1]), 50.0))
            total += odds[arm]
        control = 0.0
        for place in range(len(scored)):
            target = scored[place]
            score = expected(np.float64(linear[row, target]), equation.logistic[target])
            if not np.isnan(observed[row, target]):
                arm = (target + 1) % arms
                chance = max(odds[arm] / total, equation.floors[arm])
                score += (observed[row, target] - score) / chance
            if contrasts and place == 0:
                control = score
            else:
                value = (score - control) / equation.spread[target]
                values[row, place + 1 - contrasts] = weight[row] * value
        values[row, 0] = weight[row]
    return values

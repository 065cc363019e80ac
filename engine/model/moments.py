"""Linear moment equations as arrays, and their solution.

Row i contributes b_i − A_i θ, and θ solves Σ α_i (b_i − A_i θ) = 0 for weights α. Every distinct
entry of b_i and A_i is a column of `Moments.values`, so the α-weighted mean of those columns is all
that a solution needs: a leaf keeps that mean in place of its rows.
"""

from typing import NamedTuple

import numpy as np

from engine.core.arrays import Array, Floats, Ints
from engine.core.kernel import kernel

# Columns are scaled to about 1 and kept in float32, so a smaller pivot is rounding error.
_SINGULAR = 1e-6


class Moments(NamedTuple):
    values: Array  # (rows, columns), float32
    # (unknowns, unknowns + 1): the column that holds each entry of [A | b], or −1 for a zero.
    layout: Ints
    # Per effect, the factor back to the data's units. Effects are the first unknowns.
    scale: Floats


def slope_moments(
    outcome: Floats, treatment: Floats, weight: Floats, instrument: Floats | None = None
) -> Moments:
    """Regress the outcome on (rows, effects) treatments and an intercept, by least squares or IV.

    With t = (treatment, 1) and z = (instrument, 1), or z = t: A = z t' and b = z · outcome.
    """
    effects = treatment.shape[1]
    right, spread = _standardised(np.column_stack([treatment, np.ones(len(outcome)), outcome]))
    left = right if instrument is None else _standardised(np.c_[instrument, right[:, effects]])[0]
    layout = np.empty((effects + 1, effects + 2), np.int64)
    pairs: dict[tuple[int, int], int] = {}
    for i, j in np.ndindex(effects + 1, effects + 2):
        pair = (min(i, j), max(i, j)) if instrument is None else (i, j)
        layout[i, j] = pairs.setdefault(pair, len(pairs))
    values = np.empty((len(outcome), len(pairs)), np.float32)
    for (i, j), column in pairs.items():
        values[:, column] = weight * left[:, i] * right[:, j]
    return Moments(values, layout, spread[-1] / spread[:effects])


def mean_moments(scores: Floats, weight: Floats) -> Moments:
    """Average (rows, effects) scores: A is the identity and b the scores."""
    effects = scores.shape[1]
    standard, spread = _standardised(scores)
    layout = np.column_stack([np.eye(effects, dtype=np.int64) - 1, 1 + np.arange(effects)])
    values = np.column_stack([weight, weight[:, None] * standard])
    return Moments(np.ascontiguousarray(values, np.float32), layout, spread)


def _standardised(columns: Floats) -> tuple[Floats, Floats]:
    spread = np.sqrt(np.mean(columns**2, axis=0))
    spread[spread == 0] = 1
    return columns / spread, spread


@kernel
def workspace(layout: Ints) -> Floats:
    return np.empty((len(layout), 2 * len(layout) + 1))


@kernel
def solve(mean: Floats, layout: Ints, work: Floats, influence: Floats) -> bool:
    """Solve for mean moments, leaving θ in `work[:, len(layout)]`. False if A is singular.

    To first order a row or leaf moves θ by A⁻¹(b_i − A_i θ), which is linear in its moments.
    `influence` (effects, columns) receives those coefficients. They are both the pseudo-outcome
    that trees split on and the term whose variance the little bags measure.
    """
    size = len(layout)
    for i in range(size):
        for j in range(size + 1):
            work[i, j] = mean[layout[i, j]] if layout[i, j] >= 0 else 0.0
        for j in range(size):
            work[i, size + 1 + j] = i == j
    if not _eliminate(work):
        return False
    for effect in range(len(influence)):
        for column in range(influence.shape[1]):
            influence[effect, column] = 0.0
        for i in range(size):
            inverse = work[effect, size + 1 + i]
            influence[effect, layout[i, size]] += inverse
            for j in range(size):
                if layout[i, j] >= 0:
                    influence[effect, layout[i, j]] -= inverse * work[j, size]
    return True


@kernel
def _eliminate(work: Floats) -> bool:
    """Gauss-Jordan in place, from [A | b | I] to [I | θ | A⁻¹]. LAPACK costs more to call."""
    size, width = work.shape
    for step in range(size):
        best = step
        for i in range(step + 1, size):
            if abs(work[i, step]) > abs(work[best, step]):
                best = i
        if not abs(work[best, step]) > _SINGULAR:
            return False
        factor = 1 / work[best, step]
        for j in range(step, width):
            moved = work[best, j] * factor
            work[best, j] = work[step, j]
            work[step, j] = moved
        for i in range(size):
            factor = work[i, step]
            if i != step and factor != 0:
                for j in range(step, width):
                    work[i, j] -= factor * work[step, j]
    return True

"""Lassos near a point: the forest's kernel there, and the fits that it weights.

Every such fit corrects an earlier one, which it takes as its offset. The penalty then pulls it
towards what many more rows have shown, and not towards zero.
"""

import math
from typing import NamedTuple

import numpy as np

from engine.core.arrays import Array, Bools, Floats, Ints
from engine.core.kernel import kernel
from engine.model.orthogonal.lasso import lasso
from engine.model.parts import expect, expect_within, part, require

# Of a penalty, which is about one standard error.
PRECISION = 0.02


@part
class Members:
    """The honest rows of every leaf."""

    starts: Ints  # (leaves + 1)
    rows: Array  # uint32

    def kernel(self, leaves: Array, count: int) -> tuple[Array, Floats]:
        """Of `count` rows, those in any of these leaves, and their mean of 1 / leaf size."""
        return _kernel(self.starts, self.rows, leaves, count)

    def means(self, leaves: Array, rows: Array, values: Array) -> Array:
        """Per leaf, the mean of `values`. They follow `rows`, which ascend and hold all members."""
        return _means(self.starts, self.rows, leaves, rows, values)

    def check(self, leaves: int, count: int) -> None:
        expect(self.starts, np.int64, leaves + 1)
        expect(self.rows, np.uint32, None)
        expect_within(self.starts, 0, len(self.rows) + 1)
        expect_within(self.rows, 0, count)
        require((np.diff(self.starts) >= 0).all(), "leaves overlap")


class Penalties(NamedTuple):
    """A column's penalty is `noise` / √(effective rows), and at least `fixed`."""

    fixed: Floats  # per target
    noise: Floats  # (targets, columns)


@part
class LocalFits:
    """The training rows, and all else that a local fit on either half needs."""

    design: Array  # (rows, columns), float32, standardised; the first column is ones
    observed: Array  # (rows, targets), float32
    weight: Floats
    logistic: Bools
    learnt: Ints  # the targets that are not known beforehand
    # (2, rows, targets), float32: the linear predictors of each half's lassos on all its rows.
    start: Array
    fixed: Floats  # see `Penalties`
    noise: Floats  # (2, targets, columns)

    def predict(self, half: int, near: Array, kernel: Floats, rows: Array) -> Array:
        """Fit on the half's `near` rows, weighted by `kernel`, and give linear predictors."""
        start, penalties = self.start[half], Penalties(self.fixed, self.noise[half])
        found = np.zeros(penalties.noise.shape)
        observed, weight = self.observed.take(near, axis=0), kernel * self.weight.take(near)
        known = observed, weight, self.logistic, self.learnt
        refit(self.design, near, *known, penalties, PRECISION, found, start.take(near, axis=0))
        linear = start.take(rows, axis=0)
        add_predictions(self.design, rows, found, linear)
        return linear

    def check(self) -> None:
        count, targets = len(self.weight), len(self.logistic)
        expect(self.design, np.float32, count, None)
        expect(self.observed, np.float32, count, targets)
        expect(self.weight, np.float64, None)
        expect(self.logistic, np.bool_, None)
        expect(self.learnt, np.int64, None)
        expect_within(self.learnt, 0, targets)
        expect(self.start, np.float32, 2, count, targets)
        expect(self.fixed, np.float64, targets)
        expect(self.noise, np.float64, 2, targets, self.design.shape[1])


@kernel
def refit(
    design: Array,
    rows: Array,
    observed: Array,
    weight: Floats,
    logistic: Bools,
    targets: Ints,
    penalties: Penalties,
    precision: float,
    coefficients: Floats,
    linear: Array,
) -> None:
    """One lasso for each of `targets`, on the rows where it is observed.

    `observed`, `weight` and `linear` follow the design's `rows`. `coefficients` (targets, columns)
    and `linear` are improved in place; the latter only where the target is observed.
    """
    count = len(rows)
    places, used = np.empty(count, np.uint32), np.empty(count, np.uint32)
    values, share, fitted = np.empty(count), np.empty(count), np.empty(count)
    penalty = np.empty(design.shape[1])
    for target in targets:
        size, total, squares = 0, 0.0, 0.0
        for i in range(count):
            if not np.isnan(observed[i, target]):
                places[size], used[size] = i, rows[i]
                values[size], fitted[size] = observed[i, target], linear[i, target]
                total += weight[i]
                squares += weight[i] ** 2
                size += 1
        if not total > 0:
            continue
        for i in range(size):
            share[i] = weight[places[i]] / total
        error = math.sqrt(squares) / total
        for j in range(len(penalty)):
            penalty[j] = max(penalties.fixed[target], penalties.noise[target, j] * error)
        found, is_logistic = coefficients[target], logistic[target]
        lasso(
            design,
            used[:size],
            values,
            share,
            penalty,
            is_logistic,
            precision,
            found,
            fitted[:size],
        )
        for i in range(size):
            linear[places[i], target] = fitted[i]


@kernel
def add_predictions(design: Array, rows: Array, coefficients: Floats, linear: Array) -> None:
    """Add what sparse (targets, columns) coefficients predict to `linear`, which follows `rows`."""
    columns = np.empty(design.shape[1], np.uint32)
    for target in range(len(coefficients)):
        size = 0
        for j in range(len(columns)):
            if coefficients[target, j] != 0:
                columns[size] = j
                size += 1
        for i in range(len(rows) if size else 0):
            total = 0.0
            for k in range(size):
                total += design[rows[i], columns[k]] * coefficients[target, columns[k]]
            linear[i, target] += total


@kernel
def _kernel(starts: Ints, members: Array, leaves: Array, count: int) -> tuple[Array, Floats]:
    weight = np.zeros(count)
    for leaf in leaves:
        share = 1 / (len(leaves) * (starts[leaf + 1] - starts[leaf]))
        for place in range(starts[leaf], starts[leaf + 1]):
            weight[members[place]] += share
    rows = np.empty(count, np.uint32)
    size = 0
    for row in range(count):
        rows[size], weight[size] = row, weight[row]
        size += weight[size] > 0
    return rows[:size], weight[:size]


@kernel
def _means(starts: Ints, members: Array, leaves: Array, rows: Array, values: Array) -> Array:
    position = np.empty(rows[-1] + 1 if len(rows) else 0, np.uint32)
    for i in range(len(rows)):
        position[rows[i]] = i
    means = np.empty((len(leaves), values.shape[1]), np.float32)
    total = np.empty(values.shape[1])
    for i in range(len(leaves)):
        first, stop = starts[leaves[i]], starts[leaves[i] + 1]
        for column in range(len(total)):
            total[column] = 0.0
        for place in range(first, stop):
            row = position[members[place]]
            for column in range(len(total)):
                total[column] += values[row, column]
        for column in range(len(total)):
            means[i, column] = total[column] / max(stop - first, 1)
    return means

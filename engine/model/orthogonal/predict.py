"""Serving the two forests: from stored leaf moments, or with local fits for each row."""

from functools import cached_property
from typing import Any

import numpy as np

from engine.core.arrays import Array, Floats, Ints
from engine.core.kernel import kernel
from engine.model.forest import bag_variance, solve_rows, sum_moments
from engine.model.inputs import BINS, Inputs, Widths
from engine.model.orthogonal.equations import SLOPES, Equation, moment_values
from engine.model.orthogonal.local import LocalFits, Members
from engine.model.orthogonal.quantiles import Quantiles
from engine.model.parts import expect, expect_within, part, require
from engine.model.trees import Trees, pack

_BLOCK = 512
# A block's influences, (rows, effects, columns), hold at most this many numbers.
_INFLUENCES = 1 << 20


@part
class LinearEffects:
    """Reads mean moments whose equation is linear in the effects. See `Moments`."""

    layout: Ints
    scale: Floats

    @property
    def effects(self) -> int:
        return len(self.scale)

    @property
    def weight_column(self) -> int:
        return self.layout[-1, -2]

    def solve(self, mean: Floats) -> tuple[Floats, Floats, Floats]:
        """Effects, their (rows, effects, columns) influences, and variance not from sampling."""
        found, influence = solve_rows(mean, self.layout, len(self.scale))
        return found * self.scale, influence * self.scale[:, None], np.zeros(found.shape)

    def check(self, columns: int) -> None:
        expect(self.layout, np.int64, len(self.layout), len(self.layout) + 1)
        expect(self.scale, np.float64, None)
        require(0 < self.effects <= len(self.layout), "more effects than unknowns")
        expect_within(self.layout, -1, columns)
        expect_within(np.append(self.layout[:, -1], self.weight_column), 0, columns)


Reader = LinearEffects | Quantiles


def block_rows(reader: Reader, columns: int, most: int) -> int:
    return max(1, min(most, _INFLUENCES // (reader.effects * columns)))


@part
class ForestPair:
    """The first half's trees and then the second's, each in `bags` equal little bags."""

    trees: Trees
    bags: int
    reader: Reader

    def pool(self, found: Array, moments: Array, variance: bool) -> tuple[Floats, Floats]:
        """Solve the mean of both forests' moments in the (trees, rows) leaves."""
        size = len(found) // 2
        halves = sum_moments(found[:size], moments), sum_moments(found[size:], moments)
        effects, influence, spread = self.reader.solve((halves[0] + halves[1]) / len(found))
        if variance:
            column = self.reader.weight_column
            _add_variance(found[:size], moments, halves[0], influence, column, self.bags, spread)
            _add_variance(found[size:], moments, halves[1], influence, column, self.bags, spread)
        return effects, spread

    def check(self, widths: Widths, columns: int) -> None:
        require(isinstance(self.trees, Trees), "trees are missing")
        require(isinstance(self.reader, Reader), "the equation is missing")
        self.trees.check(widths)
        self.reader.check(columns)
        count = len(self.trees.roots)
        require(isinstance(self.bags, int) and 0 < self.bags <= count, "a bad number of bags")
        require(count % (2 * self.bags) == 0, "unequal bags")


@part
class StoredOrthogonalForest:
    """`local: "fit"`: leaves hold the mean moments of rows that were residualised once."""

    pair: ForestPair
    moments: Array  # (leaves, columns), float32

    @property
    def effects(self) -> int:
        return self.pair.reader.effects

    @property
    def cost(self) -> float:
        return len(self.pair.trees.roots) * (0.02 + 0.001 * self.effects * self.moments.shape[1])

    def estimate(self, inputs: Inputs, variance: bool) -> tuple[Floats, Floats]:
        step = block_rows(self.pair.reader, self.moments.shape[1], _BLOCK)
        effects, spread = np.empty((2, inputs.rows, self.effects))
        for start in range(0, inputs.rows, step):
            block = slice(start, start + step)
            found = self.pair.trees.find(inputs.bins[block])
            effects[block], spread[block] = self.pair.pool(found, self.moments, variance)
        return effects, spread

    def check(self, widths: Widths) -> None:
        require(isinstance(self.pair, ForestPair), "the forests are missing")
        expect(self.moments, np.float32, self.pair.trees.leaves, None)
        self.pair.check(widths, self.moments.shape[1])


@part
class QueriedOrthogonalForest:
    """`local: "query"`: one forest weights the lassos at a row, and the other their residuals."""

    pair: ForestPair
    members: Members
    fits: LocalFits
    equation: tuple[Any, ...]  # the fields of an `Equation`

    @property
    def effects(self) -> int:
        return self.pair.reader.effects

    @cached_property
    def cost(self) -> float:
        count, columns = self.fits.design.shape
        leaf = len(self.members.rows) / self.pair.trees.leaves
        near = min(count, leaf * len(self.pair.trees.roots) / 10)
        return 200 + near * len(self.fits.learnt) * (0.1 + 0.0005 * columns)

    def estimate(self, inputs: Inputs, variance: bool) -> tuple[Floats, Floats]:
        effects, spread = np.empty((2, inputs.rows, self.effects))
        in_order = np.arange(len(self.pair.trees.roots), dtype=np.uint32)[:, None].copy()
        for row in range(inputs.rows):
            leaves = self.pair.trees.find(inputs.bins[row : row + 1]).reshape(2, -1)
            effects[row], spread[row] = self.pair.pool(in_order, self._moments(leaves), variance)
        return effects, spread

    def _moments(self, leaves: Array) -> Array:
        """(trees, columns) for one row's (2, trees) leaves."""
        fits, equation, moments = self.fits, Equation(*self.equation), []
        kernels = [self.members.kernel(own, len(fits.weight)) for own in leaves]
        for half, (rows, _) in enumerate(kernels):
            linear = fits.predict(1 - half, *kernels[1 - half], rows)
            observed, weight = fits.observed.take(rows, axis=0), fits.weight.take(rows)
            values = moment_values(equation, observed, linear, weight)
            moments.append(self.members.means(leaves[half], rows, values))
        return np.concatenate(moments)

    def check(self, widths: Widths) -> None:
        kinds = (self.pair, ForestPair), (self.members, Members), (self.fits, LocalFits)
        require(all(isinstance(*each) for each in kinds), "a part of the forests is missing")
        equation = Equation(*self.equation)
        equation.check()
        self.fits.check()
        require(len(equation.logistic) == len(self.fits.logistic), "the targets do not match")
        self.pair.check(widths, equation.columns)
        self.members.check(self.pair.trees.leaves, len(self.fits.weight))


@kernel
def _add_variance(
    found: Array,
    moments: Array,
    total: Floats,
    influence: Floats,
    weight_column: int,
    bags: int,
    variance: Floats,
) -> None:
    """One forest's part: the halves are independent, and each has half the say.

    The pooled solution does not solve this forest's moments, whose sum is `total`. So the terms are
    centred, by charging what is left over to the leaves' weights.
    """
    rows, effects, columns = influence.shape
    centred = np.empty((rows, columns))
    for effect in range(effects):
        for row in range(rows):
            left = 0.0
            for column in range(columns):
                centred[row, column] = influence[row, effect, column]
                left += centred[row, column] * total[row, column]
            if total[row, weight_column] > 0:
                centred[row, weight_column] -= left / total[row, weight_column]
        spread = bag_variance(found, moments, centred, bags)
        for row in range(rows):
            variance[row, effect] += spread[row] / 4


def warm_up(inputs: Inputs) -> None:
    """Compile or load the serving kernels, given one row of inputs."""
    no_sets, first = np.empty((0, BINS // 8), np.uint8), np.zeros(4, np.int64)
    trees = Trees(np.array([pack(0, 0, BINS, 0)]), first, no_sets, 1)
    ones, flags, layout = np.ones(2), np.zeros(2, bool), np.array([[0, 1, 2], [1, 3, 4]])
    table, start = np.ones((2, 2), np.float32), np.zeros((2, 2, 2), np.float32)
    QueriedOrthogonalForest(
        ForestPair(trees, 1, LinearEffects(layout, ones[:1])),
        Members(np.array([0, 2]), np.arange(2, dtype=np.uint32)),
        LocalFits(table, table, ones, flags, first[:1], start, ones, np.ones((2, 2, 2))),
        Equation(SLOPES, flags, ones, ones[:0], layout, first[:0]),
    ).estimate(inputs, True)
    Quantiles(np.ones((2, 3)), ones / 2).solve(np.ones((1, 3)))

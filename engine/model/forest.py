"""A fitted forest: effects from its leaves' moments, and their variance from little bags."""

import math

import numpy as np

from engine.core.arrays import Array, Bins, Floats, Ints
from engine.core.kernel import inlined, kernel
from engine.model.inputs import Inputs, Widths
from engine.model.moments import solve, workspace
from engine.model.parts import expect, expect_within, part, require
from engine.model.trees import Trees, find_leaves

_BLOCK = 512


@part
class MomentForest:
    """Trees in equal bags, each bag grown on one half-sample. See `Moments` for the arrays."""

    trees: Trees
    moments: Array  # (leaves, columns), float32; zeros where the honest rows left a leaf empty
    layout: Ints
    scale: Floats
    bags: int

    @property
    def effects(self) -> int:
        return len(self.scale)

    @property
    def cost(self) -> float:
        return 0.02 * len(self.trees.roots)

    def estimate(self, inputs: Inputs, variance: bool) -> tuple[Floats, Floats]:
        """(rows, effects) effects, NaN where unidentified, and their variances if asked for."""
        shape = self.trees
        return _estimate(
            shape.nodes,
            shape.roots,
            shape.sets,
            inputs.bins,
            self.moments,
            self.layout,
            self.scale,
            self.bags if variance else 0,
        )

    def check(self, widths: Widths) -> None:
        require(isinstance(self.trees, Trees), "trees are missing")
        self.trees.check(widths)
        expect(self.moments, np.float32, self.trees.leaves, None)
        expect(self.layout, np.int64, len(self.layout), len(self.layout) + 1)
        expect(self.scale, np.float64, None)
        expect_within(self.layout, -1, self.moments.shape[1])
        expect_within(self.layout[:, -1], 0, self.moments.shape[1])
        count = len(self.trees.roots)
        require(self.effects <= len(self.layout), "more effects than unknowns")
        require(isinstance(self.bags, int) and 0 < self.bags <= count, "a bad number of bags")
        require(count % self.bags == 0, "unequal bags")


@kernel
def sum_moments(found: Array, moments: Array) -> Floats:
    """(rows, columns): the moments of the (trees, rows) leaves, added over the trees."""
    width = moments.shape[1]
    # The width for one effect is spelled out, which makes it a constant in the inlined loops.
    return _sum_moments(found, moments, 5) if width == 5 else _sum_moments(found, moments, width)


@inlined
def _sum_moments(found: Array, moments: Array, width: int) -> Floats:
    trees, rows = found.shape
    total = np.zeros((rows, width))
    # Four trees a pass quarter the loads and stores of the totals.
    for tree in range(0, trees - 3, 4):
        for row in range(rows):
            a, b = found[tree, row], found[tree + 1, row]
            c, d = found[tree + 2, row], found[tree + 3, row]
            for j in range(width):
                total[row, j] += (moments[a, j] + moments[b, j]) + (moments[c, j] + moments[d, j])
    for tree in range(trees - trees % 4, trees):
        for row in range(rows):
            for j in range(width):
                total[row, j] += moments[found[tree, row], j]
    return total


@kernel
def solve_rows(mean: Floats, layout: Ints, effects: int) -> tuple[Floats, Floats]:
    """For (rows, columns) mean moments: the effects, and (rows, effects, columns) influences."""
    found = np.full((len(mean), effects), np.nan)
    influence = np.zeros((len(mean), effects, mean.shape[1]))
    work = workspace(layout)
    for row in range(len(mean)):
        if solve(mean[row], layout, work, influence[row]):
            for effect in range(effects):
                found[row, effect] = work[effect, len(layout)]
    return found, influence


@inlined
def _add_bag(
    found: Array, moments: Array, width: int, influence: Floats, between: Floats, squares: Floats
) -> None:
    for row in range(found.shape[1]):
        total = square = 0.0
        for tree in range(len(found)):
            leaf, term = found[tree, row], 0.0
            for column in range(width):
                term += influence[row, column] * moments[leaf, column]
            total += term
            square += term * term
        between[row] += (total / len(found)) ** 2
        squares[row] += square


@kernel
def bag_variance(found: Array, moments: Array, influence: Floats, bags: int) -> Floats:
    """Per row, the variance of the trees' mean of `influence` (rows, columns) · leaf moments.

    Bags differ by their half-sample, whose variance is that of the estimate, and by the noise of
    their few trees, which the spread within bags measures. The terms have mean zero.
    """
    trees, rows = found.shape
    size = trees // bags
    between, squares, width = np.zeros(rows), np.zeros(rows), moments.shape[1]
    for first in range(0, trees, size):
        if width == 5:
            _add_bag(found[first : first + size], moments, 5, influence, between, squares)
        else:
            _add_bag(found[first : first + size], moments, width, influence, between, squares)
    for row in range(rows):
        spread = between[row] / (bags - 1)
        noise = (squares[row] - size * between[row]) / (bags * (size - 1) * size)
        error = math.sqrt(2 * (spread**2 + noise**2 / (size - 1)) / bags)
        # The last term is the noise of having only so many bags.
        between[row] = _positive_mean(spread - noise, error) + spread / bags
    return between


@kernel
def _positive_mean(value: float, error: float) -> float:
    """The mean of a normal(value, error) cut off at zero: a floor that fades as value grows."""
    if not error > 0:
        return 0.0
    ratio = max(value / error, -20.0)
    hazard = math.exp(-0.5 * ratio**2) * math.sqrt(2 / math.pi) / math.erfc(-ratio / math.sqrt(2))
    return error * (ratio + hazard)


@kernel
def _estimate(
    nodes: Ints,
    roots: Ints,
    sets: Bins,
    bins: Bins,
    moments: Array,
    layout: Ints,
    scale: Floats,
    bags: int,
) -> tuple[Floats, Floats]:
    effects = np.empty((len(bins), len(scale)))
    variance = np.zeros(effects.shape)
    for start in range(0, len(bins), _BLOCK):
        found = find_leaves(nodes, roots, sets, bins[start : start + _BLOCK])
        solved, influence = solve_rows(sum_moments(found, moments) / len(roots), layout, len(scale))
        for effect in range(len(scale)):
            for row in range(len(solved)):
                effects[start + row, effect] = solved[row, effect] * scale[effect]
            if bags:
                spread = bag_variance(found, moments, influence[:, effect].copy(), bags)
                for row in range(len(solved)):
                    variance[start + row, effect] = spread[row] * scale[effect] ** 2
    return effects, variance

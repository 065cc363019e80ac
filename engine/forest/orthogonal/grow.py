"""Orthogonal trees: at each node the lassos are refitted, and the split follows their moments."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from engine.core.arrays import Array, Bins, Floats, Ints
from engine.core.kernel import kernel
from engine.core.run import Run
from engine.forest.bags import Bag
from engine.forest.grow import Growth, grower, take_rows
from engine.forest.orthogonal.halves import Half
from engine.forest.split import Search, best_split
from engine.model.moments import solve, workspace
from engine.model.orthogonal.equations import THRESHOLDS, Equation, moment_values
from engine.model.orthogonal.local import LocalFits, Members, Penalties, add_predictions, refit
from engine.model.trees import Trees

# A split needs only rough residuals: a node's lassos stop early, and read its first rows.
_PRECISION = 0.25
_LASSO_ROWS = 512


@dataclass(frozen=True)
class Grown:
    """Both halves' forests, the first half's bags first."""

    trees: Trees
    members: Members
    bags: list[Trees]
    inside: list[Bins]  # per bag, packed bits: the rows that it may not judge

    def filled(self, values: Array) -> list[Bag]:
        """The bags, with leaves that hold their honest rows' mean `values`."""
        leaves, rows = (np.arange(n, dtype=np.uint32) for n in (self.trees.leaves, len(values)))
        means = self.members.means(leaves, rows, values)
        each = np.split(means, np.cumsum([trees.leaves for trees in self.bags[:-1]]))
        return [Bag(*parts) for parts in zip(self.bags, each, self.inside, strict=True)]


@dataclass(frozen=True)
class Nursery:
    """What trees are grown from."""

    halves: tuple[Half, Half]
    fits: LocalFits
    # With THRESHOLDS, a node scores for each arm the thresholds nearest to `levels`.
    equation: Equation
    levels: Floats
    high: Bins  # (rows, effects of the equation): see `Search`
    bins: Bins
    subsample: float  # a tree's share of its half

    def grow(self, growth: Growth, shape: tuple[int, int], run: Run) -> Grown:
        """`shape` is (bags, trees in each) for one half."""
        # A node has too few rows to find a column that its whole half missed.
        narrow = [self.fits.design.compress(half.kept, axis=1) for half in self.halves]

        def bag(index: int) -> tuple[Trees, list[tuple[Ints, Array]], Bins]:
            half, random = index // shape[0], run.random("bag", index)
            own, parts = self.halves[half].side.bag(shape[1], self.subsample, random)
            trees, leaves = [], []
            for shaping, filling, seed in parts:
                trees.append(self._tree(half, narrow[half], shaping, growth, seed))
                leaves.append(self._fill(trees[-1], filling))
            # The other half's rows sit out half of the bags too, so both forests judge them alike.
            inside = random.random(len(self.bins)) < 0.5
            inside[self.halves[half].side.rows] = False
            inside[own] = True
            return Trees.join(trees), leaves, np.packbits(inside)

        bags, leaves, inside = zip(*run.map(bag, range(2 * shape[0])), strict=True)
        sizes, rows = zip(*(tree for each in leaves for tree in each), strict=True)
        members = Members(np.concatenate([[0], *sizes]).cumsum(), np.concatenate(rows))
        return Grown(Trees.join(bags), members, list(bags), list(inside))

    def _tree(self, index: int, design: Array, rows: Array, growth: Growth, seed: int) -> Trees:
        fits, half = self.fits, self.halves[index]
        by_row = design, fits.observed, fits.weight, half.start, self.high
        penalties = Penalties(fits.fixed, fits.noise[index].compress(half.kept, axis=1))
        own = tuple(each.take(rows, axis=0) for each in by_row)
        rule = *own, self.equation, fits.learnt, penalties, self.levels
        places = np.arange(len(rows), dtype=np.uint32)
        nodes, sets = _grow_tree(rule, self.bins.take(rows, axis=0), places, growth, seed)
        return Trees(nodes, np.zeros(1, np.int64), sets, len(nodes) // 2 + 1)

    def _fill(self, tree: Trees, rows: Array) -> tuple[Ints, Array]:
        """The leaves' sizes, and their rows in order."""
        found = tree.find(self.bins.take(rows, axis=0))[0].astype(np.uint16)
        return np.bincount(found, minlength=tree.leaves), rows[found.argsort(kind="stable")]


@kernel
def _choose(rule: Any, search: Search, bins: Bins, rows: Array) -> int:
    """Correct the parent's lassos on the node's rows, and split on the rows' influences."""
    design, all_observed, all_weight, all_linear, high, equation, learnt, penalties, levels = rule
    observed, linear = take_rows(all_observed, rows), take_rows(all_linear, rows)
    weight = np.empty(len(rows))
    for i in range(len(rows)):
        weight[i] = all_weight[rows[i]]
    if equation.kind == THRESHOLDS:
        equation, learnt = _near_levels(equation, learnt, observed, levels)
    found = np.zeros(penalties.noise.shape)
    some = rows[:_LASSO_ROWS]
    scratch = take_rows(all_linear, some)
    refit(
        design,
        some,
        observed,
        weight,
        equation.logistic,
        learnt,
        penalties,
        _PRECISION,
        found,
        scratch,
    )
    add_predictions(design, rows, found, linear)
    for i in range(len(rows)):
        for target in learnt:
            all_linear[rows[i], target] = linear[i, target]
    values = moment_values(equation, observed, linear, weight)
    return _split(values, equation.layout, high, search, bins, rows)


@kernel
def _near_levels(
    equation: Equation, learnt: Ints, observed: Array, levels: Floats
) -> tuple[Equation, Ints]:
    """The equation of the thresholds nearest to the node's quantiles, and its targets to learn.

    Each arm is scored apart. A feature that shifts all arms alike leaves the mean effect as it is,
    but mixing over it would widen the distributions and blur the effect on their quantiles.
    """
    arms, count = len(equation.floors), observed.shape[1]
    below, sizes = np.zeros(count), np.zeros(count)
    for i in range(len(observed)):
        for target in range(count):
            seen = not np.isnan(observed[i, target])
            below[target] += observed[i, target] if seen else 0.0
            sizes[target] += seen
    scored = np.empty(len(levels) * arms, np.int64)
    for place in range(len(scored)):
        scored[place], least = 2 * arms - 1 + place % arms, np.inf
        for target in range(scored[place], count, arms):
            distance = abs(below[target] - levels[place // arms] * sizes[target])
            if distance < least:
                scored[place], least = target, distance
    needed, size = np.empty(len(learnt), np.int64), 0
    for target in learnt:
        wanted = target < arms - 1
        for each in scored:
            wanted |= target == each
        needed[size] = target
        size += wanted
    kind, logistic, spread, floors, layout, _ = equation
    return Equation(kind, logistic, spread, floors, layout, scored), needed[:size]


@kernel
def _split(values: Array, layout: Ints, high: Bins, search: Search, bins: Bins, rows: Array) -> int:
    mean = np.zeros(values.shape[1])
    for i in range(len(rows)):
        for column in range(len(mean)):
            mean[column] += values[i, column] / len(rows)
    influence = np.empty((high.shape[1], len(mean)))
    if not solve(mean, layout, workspace(layout), influence):
        return -1
    chosen, gain = -1, 0.0
    for effect in range(len(influence)):
        for i in range(len(rows)):
            total = 0.0
            for column in range(len(mean)):
                total += influence[effect, column] * values[i, column]
            search.pseudo[i], search.high[i] = total, high[rows[i], effect]
        found, gain = best_split(search, bins, rows, gain)
        chosen = found if found >= 0 else chosen
    return chosen


_grow = grower(_choose)


@kernel
def _grow_tree(rule: Any, bins: Bins, rows: Array, growth: Growth, seed: int) -> tuple[Ints, Bins]:
    return _grow(rule, bins, rows, growth, seed)

"""The exact split rule of a single tree: maximise n_left n_right (τ_left − τ_right)².

Each child's effect is solved anew at every cut, from a histogram of the moments. Several effects
add up, each in units of its own noise.
"""

from typing import Any

import numpy as np
from scipy.special import chdtri

from engine.core.arrays import Array, Bins, Bools, Floats, Ints
from engine.core.kernel import kernel
from engine.forest.grow import Growth, grower
from engine.forest.split import Search
from engine.model.inputs import BINS, Inputs
from engine.model.moments import mean_moments, solve, workspace
from engine.model.trees import Trees

# Neighbouring cuts of a column are so alike that its best is as lucky as the best of about 30.
_TRIES_PER_COLUMN = 30


def least_gain(inputs: Inputs, effects: int, significance: float) -> float:
    """The gain that noise alone passes in about this share of the nodes."""
    tries = _TRIES_PER_COLUMN * max(1, len(inputs.source))
    return float(chdtri(effects, 1 - (1 - significance) ** (1 / tries)))


def tree_of_means(
    inputs: Inputs, targets: Floats, weight: Floats, significance: float, limits: Growth
) -> Trees:
    """A tree whose leaves clearly differ in the weighted means of (rows, k) targets."""
    moments, count = mean_moments(targets, weight), targets.shape[1]
    nodes, sets = grow_exactly(
        moments.values,
        moments.layout,
        np.ones((inputs.rows, 1), bool),
        count,
        least_gain(inputs, count, significance),
        np.ones(inputs.bins.shape[1]),
        inputs.bins,
        np.arange(inputs.rows, dtype=np.uint32),
        limits,
    )
    return Trees(nodes, np.zeros(1, np.int64), sets, len(nodes) // 2 + 1)


@kernel
def _histogram(values: Array, side: Bools, bins: Bins, rows: Array, column: int) -> Floats:
    """Per bin: the sums of the moments, the rows on each side, and all rows."""
    width = values.shape[1]
    cells = np.zeros((BINS, width + side.shape[1] + 1))
    for row in rows:
        cell = cells[bins[row, column]]
        for j in range(width):
            cell[j] += values[row, j]
        for j in range(side.shape[1]):
            cell[width + j] += side[row, j]
        cell[-1] += 1
    return cells


@kernel
def _noise(values: Array, rows: Array, influence: Floats) -> Floats:
    """Per effect, the variance of a row's influence on it."""
    noise = np.zeros(len(influence))
    for row in rows:
        for effect in range(len(influence)):
            term = 0.0
            for j in range(values.shape[1]):
                term += influence[effect, j] * values[row, j]
            noise[effect] += term * term / len(rows)
    return noise


@kernel
def _by_influence(cells: Floats, order: Ints, influence: Floats) -> None:
    """Sort the labels in `order` by their rows' mean influence."""
    means = np.zeros(BINS)
    for place in range(len(order)):
        label = order[place]
        for j in range(len(influence)):
            means[label] += influence[j] * cells[label, j] / cells[label, -1]
        while place and means[order[place - 1]] > means[label]:
            order[place] = order[place - 1]
            place -= 1
        order[place] = label


@kernel
def _best_cut(
    cells: Floats, order: Ints, width: int, layout: Ints, noise: Floats, min_leaf: int
) -> tuple[float, int, bool]:
    """The largest gain as a χ², how many of the bins go left, and if the right side is larger."""
    sums = np.zeros((2, cells.shape[1]))
    for place in order:
        for j in range(cells.shape[1]):
            sums[1, j] += cells[place, j]
    mean, effects = np.empty(width), np.empty((2, len(noise)))
    work, unused = workspace(layout), np.empty((0, width))
    best, cut, larger = 0.0, 0, False
    for place in range(len(order) - 1):
        allowed = True
        for j in range(cells.shape[1]):
            sums[0, j] += cells[order[place], j]
            sums[1, j] -= cells[order[place], j]
            allowed &= j < width or min(sums[0, j], sums[1, j]) >= min_leaf
        for child in range(2):
            for j in range(width):
                mean[j] = sums[child, j] / sums[child, -1]
            allowed = allowed and solve(mean, layout, work, unused)
            for effect in range(len(noise)):
                effects[child, effect] = work[effect, len(layout)]
        if allowed:
            gain = 0.0
            for effect in range(len(noise)):
                gain += (effects[0, effect] - effects[1, effect]) ** 2 / noise[effect]
            gain *= sums[0, -1] * sums[1, -1] / (sums[0, -1] + sums[1, -1])
            if gain > best:
                best, cut, larger = gain, place + 1, sums[1, -1] > sums[0, -1]
    return best, cut, larger


@kernel
def _choose_exactly(rule: Any, search: Search, bins: Bins, rows: Array) -> int:
    values, layout, side, effects, to_beat, redundancy = rule
    width = values.shape[1]
    mean, influence = np.zeros(width), np.empty((effects, width))
    for row in rows:
        for j in range(width):
            mean[j] += values[row, j] / np.float64(len(rows))
    if not solve(mean, layout, workspace(layout), influence):
        return -1
    # Moments are scaled to about 1, so the floor is their rounding error.
    noise = _noise(values, rows, influence)
    for effect in range(effects):
        noise[effect] = max(noise[effect], 1e-10)
    chosen = -1
    for column in range(len(search.is_label)):
        cells = _histogram(values, side, bins, rows, column)
        order = np.flatnonzero(cells[:, -1])
        is_label = search.is_label[column]
        for effect in range(effects if is_label else 1):
            if is_label:
                _by_influence(cells, order, influence[effect])
            gain, cut, larger = _best_cut(cells, order, width, layout, noise, search.min_leaf)
            gain /= redundancy[column]
            # Sorting L labels of pure noise gains about 2L/π, which a number never could.
            gain -= 2 / np.pi * max(len(order) - 4, 0) * is_label
            if gain <= to_beat:
                continue
            chosen, to_beat = column, gain
            middle = (order[cut - 1] + order[cut] - 1) // 2
            for value in range(BINS):
                search.right[value] = larger if is_label else value > middle
            for place in range(len(order)):
                search.right[order[place]] = place >= cut
    return chosen


_grow_exactly = grower(_choose_exactly)


@kernel
def grow_exactly(
    values: Array,
    layout: Ints,
    side: Bools,
    effects: int,
    to_beat: float,
    redundancy: Floats,
    bins: Bins,
    rows: Array,
    growth: Growth,
) -> tuple[Ints, Bins]:
    """Each child keeps `growth.min_leaf` rows of every column of `side`.

    `redundancy` is, per column of bins, how many rows are worth an independent one.
    """
    rule = values, layout, side, effects, to_beat, redundancy
    return _grow_exactly(rule, bins, rows, growth, 0)

"""Honest forests in little bags: who grows each tree, who fills it, and who is left out."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from engine.core.arrays import Array, Bins, Floats, Ints
from engine.core.errors import InputError
from engine.core.resample import Units
from engine.core.run import Run
from engine.forest.grow import Growth, leaf_means
from engine.model.forest import MomentForest, solve_rows, sum_moments
from engine.model.inputs import Inputs
from engine.model.moments import Moments
from engine.model.trees import MAX_COLUMNS, Trees

# From the uint32 rows that shape a tree, and a seed, to its nodes and sets.
Grow = Callable[[Array, int], tuple[Ints, Bins]]
_BLOCK = 16_384


def growth(
    inputs: Inputs, min_leaf: int, max_depth: int = 100, focus: Ints | None = None
) -> Growth:
    """`focus` lists the features that may be split on, if not all."""
    if len(inputs.source) > MAX_COLUMNS:
        raise InputError(
            "too_many_features", f"A forest takes {MAX_COLUMNS // 2} features at most."
        )
    allowed = np.isin(inputs.source, inputs.source if focus is None else focus)
    columns = np.flatnonzero(allowed).astype(np.uint32)
    tried = min(len(columns), math.ceil(math.sqrt(len(columns))) + 20)
    return Growth(inputs.label_bins, columns, tried, min_leaf, max_depth if tried else 0)


def bag_shape(trees: int, bags: int | None) -> tuple[int, int]:
    """The bags and the trees in each. The number of trees is rounded up to fill them.

    Eight trees a bag measure variance better than pairs do: less noise has to be subtracted.
    """
    if not bags:
        size = min(8, max(2, trees // 50))
        return math.ceil(trees / size), size
    return bags, max(2, math.ceil(trees / bags))


def honest_halves(
    units: Units, size: int, random: np.random.Generator
) -> tuple[Array, Iterator[tuple[Array, Array, int]]]:
    """One bag's rows, and for each of its trees: rows to shape it, rows to fill it, a seed."""
    ranks = units.ranks(random)
    rows = np.flatnonzero(ranks % 2 == random.integers(2)).astype(np.uint32)
    place = ranks[rows] // 2
    pair, side = place // 2, place % 2 == 1

    def trees() -> Iterator[tuple[Array, Array, int]]:
        for _ in range(size):
            # Neighbours in the order share a stratum; a coin sends one of them each way.
            shapes = random.integers(2, size=units.count // 4 + 1, dtype=bool)[pair] ^ side
            yield rows.compress(shapes), rows.compress(~shapes), int(random.integers(2**32))

    return rows, trees()


@dataclass(frozen=True)
class Bag:
    trees: Trees
    moments: Array
    inside: Bins  # packed bits: the rows of its half-sample


def grow_bags(
    grow: Grow, inputs: Inputs, values: Array, units: Units, shape: tuple[int, int], run: Run
) -> list[Bag]:
    """Grow `shape` = (bags, trees in each), with leaves that hold honest means of `values`."""

    def one(index: int) -> Bag:
        rows, halves = honest_halves(units, shape[1], run.random("bag", index))
        trees, moments = [], []
        for shaping, filling, seed in halves:
            nodes, sets = grow(shaping, seed)
            moments.append(leaf_means(nodes, sets, inputs.bins, filling, values))
            trees.append(Trees(nodes, np.zeros(1, np.int64), sets, len(moments[-1])))
        inside = np.zeros(inputs.rows, bool)
        inside[rows] = True
        return Bag(Trees.join(trees), np.concatenate(moments), np.packbits(inside))

    return run.map(one, range(shape[0]))


def assemble(bags: list[Bag], moments: Moments) -> MomentForest:
    trees = Trees.join([bag.trees for bag in bags])
    leaves = np.concatenate([bag.moments for bag in bags])
    return MomentForest(trees, leaves, moments.layout, moments.scale, len(bags))


def out_of_bag_means(bags: list[Bag], inputs: Inputs, rows: Ints) -> Floats:
    """(rows, columns): moments from the bags that never saw the row, in about their own scale."""
    bins, byte, bit = inputs.bins[rows], rows >> 3, (128 >> (rows & 7)).astype(np.uint8)
    total = np.zeros((len(rows), bags[0].moments.shape[1]))
    for bag in bags:
        outside = np.flatnonzero(bag.inside[byte] & bit == 0)
        found = bag.trees.find(bins.take(outside, axis=0))
        total[outside] += sum_moments(found, bag.moments) / len(found)
    return total * 2 / len(bags)


def out_of_bag(bags: list[Bag], inputs: Inputs, moments: Moments, rows: Ints, run: Run) -> Floats:
    """(rows, effects), each from the bags that never saw the row; NaN where they cannot say."""

    def block(some: Ints) -> Floats:
        means = out_of_bag_means(bags, inputs, some)
        return solve_rows(means, moments.layout, len(moments.scale))[0]

    blocks = np.array_split(rows, max(run.threads, len(rows) // _BLOCK))
    return np.concatenate(run.map(block, blocks)) * moments.scale

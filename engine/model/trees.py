"""The shape of an ensemble of trees, and the walk from rows to leaves.

A node is one int64. From the low bits up: how far ahead its left child lies (the right one
follows), the column of bins that it reads, and a payload. A row goes right when its bin is above
the payload or, if the sign bit is set, when its bin is in the set that the payload numbers. A leaf
has distance 0 and payload BINS + its number: no bin is above that, so a walk simply stays there.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from engine.core.arrays import Array, Bins, Ints
from engine.core.kernel import inlined, kernel
from engine.model.inputs import BINS, Widths
from engine.model.parts import expect, expect_within, part, require

MAX_NODES = 1 << 19  # per tree
MAX_COLUMNS = 1 << 15
_COLUMN_SHIFT = 19
_PAYLOAD_SHIFT = 34
_PAYLOAD_MASK = (1 << 29) - 1
_LANES = 8


@kernel
def pack(ahead: Any, column: Any, payload: Any, by_set: Any) -> Any:
    """Nodes from their fields, given as integers or as arrays of them."""
    return ahead | column << _COLUMN_SHIFT | payload << _PAYLOAD_SHIFT | by_set << 63


def unpack(nodes: Ints) -> tuple[Ints, Ints, Ints, Array]:
    column = nodes >> _COLUMN_SHIFT & (MAX_COLUMNS - 1)
    return nodes & (MAX_NODES - 1), column, nodes >> _PAYLOAD_SHIFT & _PAYLOAD_MASK, nodes < 0


@part
class Trees:
    nodes: Ints
    roots: Ints
    sets: Bins  # (sets, BINS / 8): the bins that go right, lowest bit first
    leaves: int

    @staticmethod
    def join(parts: Sequence["Trees"]) -> "Trees":
        """One ensemble, whose leaves are numbered in the order of the parts."""
        nodes = np.concatenate([trees.nodes for trees in parts])
        roots = []
        start = leaves = sets = 0
        for trees in parts:
            own = nodes[start : start + len(trees.nodes)]
            own += (own & (MAX_NODES - 1) == 0) * (leaves << _PAYLOAD_SHIFT)
            own += (own < 0) * (sets << _PAYLOAD_SHIFT)
            roots.append(trees.roots + start)
            start, leaves, sets = start + len(own), leaves + trees.leaves, sets + len(trees.sets)
        return Trees(nodes, np.concatenate(roots), np.concatenate([t.sets for t in parts]), leaves)

    def find(self, bins: Bins) -> Array:
        """(trees, rows): the leaf that each row reaches."""
        return find_leaves(self.nodes, self.roots, self.sets, bins)

    def check(self, widths: Widths) -> None:
        expect(self.nodes, np.int64, None)
        expect(self.roots, np.int64, None)
        expect(self.sets, np.uint8, None, BINS // 8)
        expect_within(self.roots, 0, len(self.nodes))
        require(isinstance(self.leaves, int) and len(self.nodes) < 1 << 32, "a bad tree size")
        for start in range(0, len(self.nodes), 1 << 20):
            ahead, column, payload, by_set = unpack(self.nodes[start : start + (1 << 20)])
            leaf = ahead == 0
            require(not (leaf & by_set).any(), "a leaf has a split")
            expect_within(column, 0, widths.bins)
            expect_within(payload[leaf], BINS, BINS + self.leaves)
            expect_within(payload[by_set], 0, len(self.sets))
            expect_within(np.flatnonzero(~leaf) + start + ahead[~leaf], 0, len(self.nodes) - 1)


@inlined
def _step(walk: Any, at: Any, row: Any) -> Any:
    """The next node for the row whose bins start at `row`, without a branch."""
    nodes, bins, sets, has_sets = walk
    node = nodes[at]
    found = np.int64(bins[row + np.uint64(node >> _COLUMN_SHIFT & MAX_COLUMNS - 1)])
    payload = node >> _PAYLOAD_SHIFT
    right = np.int64(found > payload)
    if has_sets:
        by_set = node >> 63
        byte = np.int64(sets[(payload & _PAYLOAD_MASK & by_set) * (BINS // 8) + (found >> 3)])
        right = (byte >> (found & 7) & 1 & by_set) | (right & ~by_set)
    return at + np.uint64((node & MAX_NODES - 1) + right)


@inlined
def _descend(walk: Any, at: Array, row: Array) -> None:
    """Take eight lanes to their leaves. They hide each other's waits for memory.

    They are variables and not an array because registers make the walk twice as fast.
    """
    nodes = walk[0]
    a, b, c, d, e, f, g, h = at[0], at[1], at[2], at[3], at[4], at[5], at[6], at[7]
    while (
        nodes[a] | nodes[b] | nodes[c] | nodes[d] | nodes[e] | nodes[f] | nodes[g] | nodes[h]
    ) & MAX_NODES - 1:
        for _ in range(2):
            a, b = _step(walk, a, row[0]), _step(walk, b, row[1])
            c, d = _step(walk, c, row[2]), _step(walk, d, row[3])
            e, f = _step(walk, e, row[4]), _step(walk, f, row[5])
            g, h = _step(walk, g, row[6]), _step(walk, h, row[7])
    at[0], at[1], at[2], at[3], at[4], at[5], at[6], at[7] = a, b, c, d, e, f, g, h


@inlined
def _walk(walk: Any, roots: Ints, rows: int, width: int, found: Array) -> None:
    at, start = np.zeros(_LANES, np.uint64), np.zeros(_LANES, np.uint64)
    tree = row = 0
    for first in range(0, len(found), _LANES):
        for lane in range(_LANES):
            at[lane], start[lane] = roots[np.uint64(tree)], row * width
            row += 1
            if row == rows:
                # Lanes past the end walk the last tree again.
                tree, row = min(tree + 1, len(roots) - 1), 0
        _descend(walk, at, start)
        for lane in range(_LANES):
            found[np.uint64(first + lane)] = (walk[0][at[lane]] >> _PAYLOAD_SHIFT) - BINS


@kernel
def find_leaves(nodes: Ints, roots: Ints, sets: Bins, bins: Bins) -> Array:
    """(trees, rows). The lanes are rows of one tree in a batch, and trees for a single row."""
    rows, width = bins.shape
    pairs = len(roots) * rows
    found = np.empty(pairs + -pairs % _LANES, np.uint32)
    if len(sets):
        _walk((nodes, bins.ravel(), sets.ravel(), True), roots, rows, width, found)
    else:
        _walk((nodes, bins.ravel(), sets.ravel(), False), roots, rows, width, found)
    return found[:pairs].reshape(len(roots), rows)

"""The shape of an ensemble of trees, and the walk from rows to leaves.

A node is one int64. From the low bits up: how far ahead its left child lies (the right one
follows), the column of bins that it reads, and a payload. A row goes right when its bin is above
the payload or, if the sign bit is set, when its bin is in the set that the payload numbers. A leaf
has distance 0 and payload BINS + its number: no bin is above that, so a walk simply stays there.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from engine.arrays import Array, Bins, Ints
from engine.kernel import kernel
from engine.model.inputs import BINS, Widths
from engine.model.parts import expect, expect_within, part, require

MAX_NODES = 1 << 19  # per tree
MAX_COLUMNS = 1 << 15
_COLUMN_SHIFT = 19
_PAYLOAD_SHIFT = 34
_PAYLOAD_MASK = (1 << 29) - 1
_LANES = 32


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


@kernel
def _descend(nodes: Ints, sets: Array, bins: Array, at: Array, offset: Array, lanes: int) -> None:
    """Step every lane until none moves. Independent lanes hide each other's waits for memory."""
    moving = 1
    while moving:
        moving = 0
        for lane in range(lanes):
            node = nodes[at[lane]]
            found = np.int64(
                bins[offset[lane] + np.uint64(node >> _COLUMN_SHIFT & MAX_COLUMNS - 1)]
            )
            payload = node >> _PAYLOAD_SHIFT & _PAYLOAD_MASK
            right = np.int64(found > payload)
            if len(sets):
                by_set = node >> 63
                byte = np.int64(sets[(payload & by_set) * (BINS // 8) + (found >> 3)])
                right = (byte >> (found & 7) & 1 & by_set) | (right & ~by_set)
            ahead = node & MAX_NODES - 1
            at[lane] += ahead + right
            moving |= ahead


@kernel
def find_leaves(nodes: Ints, roots: Ints, sets: Bins, bins: Bins) -> Array:
    """(trees, rows). The lanes are rows of one tree in a batch, and trees for a single row."""
    rows, width = bins.shape
    found = np.empty(len(roots) * rows, np.uint32)
    at = np.empty(_LANES, np.uint32)
    offset = np.empty(_LANES, np.uint64)
    flat_sets, flat_bins = sets.ravel(), bins.ravel()
    tree = row = 0
    for start in range(0, len(found), _LANES):
        lanes = min(_LANES, len(found) - start)
        for lane in range(lanes):
            at[lane] = roots[tree]
            offset[lane] = row * width
            row += 1
            if row == rows:
                tree, row = tree + 1, 0
        _descend(nodes, flat_sets, flat_bins, at, offset, lanes)
        for lane in range(lanes):
            found[np.uint64(start + lane)] = (nodes[at[lane]] >> _PAYLOAD_SHIFT) - BINS
    return found.reshape(len(roots), rows)

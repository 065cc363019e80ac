"""Growing one tree. Forests differ only in the rule that chooses a node's split."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from engine.core.arrays import Array, Bins, Bools, Floats, Ints
from engine.core.kernel import inlined, kernel
from engine.forest.split import MAX_ROWS, Search, best_split, new_search
from engine.model.inputs import BINS
from engine.model.moments import solve, workspace
from engine.model.trees import MAX_NODES, find_leaves, pack

# Past this many rows a tree's data leave the processor's cache. A node that holds under one in
# `_SPARSE` of them then gets a copy of its own, or each of its rows would wait for memory.
_CACHED_ROWS, _SPARSE = 30_000, 8


class Growth(NamedTuple):
    is_label: Bools  # per column of bins
    columns: Array  # uint32: those that may be split on
    tried: int  # how many of them are drawn at each node
    min_leaf: int
    max_depth: int


@kernel
def _leave_in_place(rule: Any, bins: Bins, rows: Array) -> tuple[Any, Bins]:
    return rule, bins


def grower(
    choose: Callable[[Any, Search, Bins, Array], int],
    gather: Callable[[Any, Bins, Array], tuple[Any, Bins]] = _leave_in_place,
) -> Callable[..., Any]:
    """The grower for a rule. Call it from a module-level kernel, which caches it.

    `choose(rule, search, bins, rows)` is a kernel that returns the column to split these rows on,
    with `search.right` set, or −1 for a leaf. `rule` is whatever data it needs.

    `gather(rule, bins, rows)` may copy these rows' data together, and renumber `rows` to match.
    """

    @kernel
    def grow(rule: Any, bins: Bins, rows: Array, growth: Growth, seed: int) -> tuple[Ints, Bins]:
        """The nodes and sets of a tree on these uint32 rows, which it reorders."""
        np.random.seed(seed)  # noqa: NPY002 (numba keeps this state per thread)
        search = new_search(growth.is_label, growth.columns, growth.tried, growth.min_leaf)
        room = min(MAX_NODES, len(rows) // growth.min_leaf + 3)
        nodes = np.empty(room, np.int64)
        sets = np.empty((room // 2 if growth.is_label.any() else 0, BINS // 8), np.uint8)
        spare = np.empty(len(rows), np.uint32)
        used, leaves, set_count = 1, 0, 0
        # The copies that the present node descends from, each with its number of rows.
        copies, copied = [(rule, bins, len(rows))], len(rows)
        pending = [(0, 0, len(rows), 0, 1)]
        while pending:
            node, start, stop, depth, level = pending.pop()
            while len(copies) > level:
                copies.pop()
                rule, bins, copied = copies[-1]
            if copied > _CACHED_ROWS and _SPARSE * (stop - start) < copied:
                (rule, bins), copied = gather(rule, bins, rows[start:stop]), stop - start
                copies.append((rule, bins, copied))
            column = -1
            if stop - start >= 4 * growth.min_leaf and depth < growth.max_depth and used + 2 < room:
                _draw_columns(search)
                column = choose(rule, search, bins, _thinned(rows[start:stop], spare))
            if column < 0:
                nodes[node] = pack(0, 0, BINS + leaves, 0)
                leaves += 1
                continue
            if growth.is_label[column]:
                _store_set(search.right, sets[set_count])
                nodes[node] = pack(used - node, column, set_count, 1)
                set_count += 1
            else:
                nodes[node] = pack(used - node, column, BINS - 1 - np.int64(search.right.sum()), 0)
            middle = start + _partition(rows[start:stop], bins, column, search.right, spare)
            pending.append((used + 1, middle, stop, depth + 1, len(copies)))
            pending.append((used, start, middle, depth + 1, len(copies)))
            used += 2
        return nodes[:used].copy(), sets[:set_count].copy()

    return grow


@kernel
def _draw_columns(search: Search) -> None:
    """Also when all are tried: their order settles ties between columns."""
    columns = search.columns
    for slot in range(search.tried):
        other = slot + int(np.random.random() * (len(columns) - slot))  # noqa: NPY002
        columns[slot], columns[other] = columns[other], columns[slot]


@kernel
def _thinned(rows: Array, spare: Array) -> Array:
    if len(rows) <= MAX_ROWS:
        return rows
    for i in range(MAX_ROWS):
        spare[i] = rows[i * len(rows) // MAX_ROWS]
    return spare[:MAX_ROWS]


@kernel
def _store_set(right: Bins, bits: Bins) -> None:
    bits[:] = 0
    for value in range(BINS):
        bits[value >> 3] |= right[value] << (value & 7)


@kernel
def _partition(rows: Array, bins: Bins, column: int, right: Bins, spare: Array) -> int:
    """Move the rows that go left to the front, in order and without a branch; count them."""
    lefts = rights = np.uint64(0)
    for i in range(len(rows)):
        row = rows[i]
        goes_right = np.uint64(right[bins[row, np.uint64(column)]])
        rows[lefts] = spare[rights] = row
        lefts += np.uint64(1) - goes_right
        rights += goes_right
    for j in range(rights):
        rows[lefts + j] = spare[j]
    return len(rows) - int(np.int64(rights))


@kernel
def leaf_means(nodes: Ints, sets: Bins, bins: Bins, rows: Array, values: Array) -> Array:
    """Each leaf's mean of these rows' values; zeros in a leaf that none of them reaches."""
    sums = np.zeros((len(nodes) // 2 + 1, values.shape[1]))
    counts = np.zeros(len(sums))
    root = np.zeros(1, np.int64)
    block = np.empty((512, bins.shape[1]), np.uint8)
    for start in range(0, len(rows), len(block)):
        some = rows[start : start + len(block)]
        for i in range(len(some)):
            source, target = bins[some[i]], block[i]
            for column in range(len(source)):
                target[column] = source[column]
        found = find_leaves(nodes, root, sets, block[: len(some)])
        for i in range(len(some)):
            leaf, row = found[0, i], some[i]
            counts[leaf] += 1
            for column in range(values.shape[1]):
                sums[leaf, column] += values[row, column]
    means = np.empty(sums.shape, np.float32)
    for leaf in range(len(sums)):
        for column in range(values.shape[1]):
            means[leaf, column] = sums[leaf, column] / max(counts[leaf], 1.0)
    return means


@inlined
def _average(values: Array, rows: Array, width: int, mean: Floats) -> None:
    for column in range(width):
        mean[column] = 0.0
    for i in range(len(rows) // 4):
        a, b, c, d = rows[4 * i], rows[4 * i + 1], rows[4 * i + 2], rows[4 * i + 3]
        for j in range(width):
            mean[j] += (values[a, j] + values[b, j]) + (values[c, j] + values[d, j])
    for row in rows[len(rows) // 4 * 4 :]:
        for column in range(width):
            mean[column] += values[row, column]
    for column in range(width):
        mean[column] /= len(rows)


@inlined
def _project(values: Array, rows: Array, width: int, onto: Floats, out: Floats) -> None:
    for i in range(len(rows)):
        total = 0.0
        for column in range(width):
            total += onto[column] * values[rows[i], column]
        out[i] = total


@kernel
def _choose_by_influence(rule: Any, search: Search, bins: Bins, rows: Array) -> int:
    """The gradient rule: split on each row's influence on the node's effects."""
    values, layout, high, mean, work, influence = rule
    # The width for one effect is spelled out, which makes it a constant in the inlined loops.
    width = len(mean)
    if width == 5:
        _average(values, rows, 5, mean)
    else:
        _average(values, rows, width, mean)
    if not solve(mean, layout, work, influence):
        return -1
    chosen, gain = -1, 0.0
    pseudo, is_high = search.pseudo, search.high
    for effect in range(len(influence)):
        if width == 5:
            _project(values, rows, 5, influence[effect], pseudo)
        else:
            _project(values, rows, width, influence[effect], pseudo)
        for i in range(len(rows)):
            is_high[i] = high[rows[i], effect]
        found, gain = best_split(search, bins, rows, gain)
        chosen = found if found >= 0 else chosen
    return chosen


@kernel
def take_rows(table: Array, rows: Array) -> Array:
    taken = np.empty((len(rows), table.shape[1]), table.dtype)
    for i in range(len(rows)):
        for column in range(table.shape[1]):
            taken[i, column] = table[rows[i], column]
    return taken


@kernel
def _gather_moments(rule: Any, bins: Bins, rows: Array) -> tuple[Any, Bins]:
    values, layout, high, mean, work, influence = rule
    own = take_rows(values, rows), layout, take_rows(high, rows), mean, work, influence
    own_bins = take_rows(bins, rows)
    for i in range(len(rows)):
        rows[i] = i
    return own, own_bins


_grow_by_influence = grower(_choose_by_influence, _gather_moments)


@kernel
def grow_by_influence(
    values: Array, layout: Ints, high: Bins, bins: Bins, rows: Array, growth: Growth, seed: int
) -> tuple[Ints, Bins]:
    """A tree for linear moments. `high` is (rows, effects): see `Search`."""
    influence: Floats = np.empty((high.shape[1], values.shape[1]))
    rule = (values, layout, high, np.empty(values.shape[1]), workspace(layout), influence)
    return _grow_by_influence(rule, bins, rows, growth, seed)

"""The best split of a node's pseudo-outcomes, from histograms of binned columns.

With pseudo-outcomes that sum to zero, a split's gain is S² / (n_left n_right), where S is their sum
on the left. A histogram cell is one integer, so that a row costs one addition per column: the sum
in fixed point (high 32 bits), then the counts of `high` and of other rows (16 bits each).
"""

from typing import NamedTuple

import numpy as np

from engine.arrays import Array, Bins, Bools, Floats, Ints
from engine.kernel import kernel
from engine.model.inputs import BINS

# The counts' width. A larger node chooses its split on evenly spaced rows.
MAX_ROWS = 0xFFFF
# A node with fewer rows than bins gains little from all of them, and merges them four to one.
_SMALL_NODE = 192
_MERGE_SHIFT = 2
# Slivers make trees deep for no gain; the cap still lets a rare group be split off.
_MIN_SHARE, _MIN_SHARE_CAP = 0.05, 50


class Search(NamedTuple):
    """One tree's working memory. Rules fill `pseudo` and `high`; `right` holds the best split."""

    is_label: Bools  # per column of bins
    columns: Array  # the node's candidates are the first `tried`
    tried: int
    min_leaf: int  # rows that a child needs of each kind, high and other
    pseudo: Floats  # per row of the node
    high: Bins  # per row of the node: 1 for the treated, or those above their expected treatment
    cells: Ints  # (bins × tried), zero between calls
    gains: Array
    right: Bins  # per bin: 1 if it goes right


@kernel
def new_search(is_label: Bools, tried: int, min_leaf: int) -> Search:
    return Search(
        is_label,
        np.arange(len(is_label)).astype(np.uint32),
        tried,
        min_leaf,
        np.empty(MAX_ROWS),
        np.empty(MAX_ROWS, np.uint8),
        np.zeros(BINS * tried, np.int64),
        np.empty(BINS * tried, np.float32),
        np.empty(BINS, np.uint8),
    )


@kernel
def best_split(search: Search, bins: Bins, rows: Array, to_beat: float) -> tuple[int, float]:
    """The column and gain of a split that beats `to_beat`, with `search.right` set; else −1.

    Gains are shares of the pseudo-outcomes' variance, so that several effects can compete.
    """
    count, width, cells = len(rows), search.tried, search.cells
    high, squares = _totals(search.pseudo, search.high, count)
    need_high = max(search.min_leaf, min(int(_MIN_SHARE * high), _MIN_SHARE_CAP))
    need_low = max(search.min_leaf, min(int(_MIN_SHARE * (count - high)), _MIN_SHARE_CAP))
    if high < 2 * need_high or count - high < 2 * need_low or not squares > 1e-9 * count:
        return -1, to_beat
    limits = (need_low, count - high - need_low, need_high, high - need_high)
    has_labels = False
    for slot in range(width):
        has_labels |= search.is_label[search.columns[slot]]
    shift = _MERGE_SHIFT if count < _SMALL_NODE and width > 4 and not has_labels else 0
    # No partial sum can pass √(count × squares), which this maps to 2³⁰.
    _fill(search, bins, rows, 2.0**30 / np.sqrt(count * squares), shift)
    unit = 2.0**60 / count**2
    column = -1
    if has_labels:
        for slot in range(width):
            if search.is_label[search.columns[slot]]:
                gain = _split_labels(search, slot, count, limits, unit, to_beat)
                if gain > to_beat:
                    column, to_beat = np.int64(search.columns[slot]), gain
    size = (BINS >> shift) * width
    place = _scan(cells[:size], search.gains[:size], width, count, limits)
    if search.gains[place] / unit > to_beat:
        column, to_beat = np.int64(search.columns[place % width]), search.gains[place] / unit
        for value in range(BINS):
            search.right[value] = value >> shift > place // width
    return column, to_beat


@kernel
def _totals(pseudo: Floats, is_high: Bins, count: int) -> tuple[int, float]:
    high, squares = 0, 0.0
    for i in range(count):
        high += np.int64(is_high[i])
        squares += pseudo[i] ** 2
    return high, squares


@kernel
def _fill(search: Search, bins: Bins, rows: Array, scale: float, shift: int) -> None:
    cells, columns, pseudo, high = search.cells, search.columns, search.pseudo, search.high
    width = np.uint64(search.tried)
    merge = np.uint64(shift)
    for i in range(len(rows)):
        row = rows[i]
        cell = (np.int64(pseudo[i] * scale) << 32) + (1 << 16 * np.int64(high[i]))
        for slot in range(width):
            cells[(np.uint64(bins[row, columns[slot]]) >> merge) * width + slot] += cell


@kernel
def _gain(left: int, count: int, limits: tuple[int, int, int, int]) -> np.float32:
    """Of the split whose left side adds up to this cell; 0 if a child is too small."""
    low, high = np.int32(left & 0xFFFF), np.int32(left >> 16 & 0xFFFF)
    allowed = (low >= np.int32(limits[0])) & (low <= np.int32(limits[1]))
    allowed &= (high >= np.int32(limits[2])) & (high <= np.int32(limits[3]))
    total, rows = np.float32(np.int32(left >> 32)), np.float32(np.int32(low + high))
    return total * total / (rows * (np.float32(count) - rows)) if allowed else np.float32(0)


@kernel
def _scan(
    cells: Ints, gains: Array, width: int, count: int, limits: tuple[int, int, int, int]
) -> int:
    """The first cell with the largest gain. Each loop is flat, so that it compiles to SIMD."""
    later = cells[width:]
    for i in range(len(later)):
        later[i] += cells[i]
    for i in range(len(cells)):
        gains[i] = _gain(cells[i], count, limits)
        cells[i] = 0
    # Floats that are not negative sort as their bits do, and integer maxima vectorise.
    bits = gains.view(np.int32)
    best, place = np.int32(0), np.int32(len(bits))
    for i in range(len(bits)):
        best = max(best, bits[i])
    for i in range(len(bits)):
        place = min(place, np.int32(i) if bits[i] == best else np.int32(len(bits)))
    return np.int64(place)


@kernel
def _split_labels(
    search: Search,
    slot: int,
    count: int,
    limits: tuple[int, int, int, int],
    unit: float,
    to_beat: float,
) -> float:
    """Cut the labels in the order of their mean pseudo-outcome, and clear their cells."""
    cells, means = search.cells, search.gains
    order = np.empty(BINS, np.int64)
    present = 0
    for label in range(BINS):
        cell = cells[label * search.tried + slot]
        if cell:
            means[label] = (cell >> 32) / ((cell & 0xFFFF) + (cell >> 16 & 0xFFFF))
            place = present
            while place and means[order[place - 1]] > means[label]:
                order[place] = order[place - 1]
                place -= 1
            order[place] = label
            present += 1
    best, cut, left, rows_left = 0.0, 0, 0, 0
    for place in range(present):
        left += cells[order[place] * search.tried + slot]
        cells[order[place] * search.tried + slot] = 0
        gain = _gain(left, count, limits) / unit
        if gain > best:
            best, cut, rows_left = gain, place + 1, (left & 0xFFFF) + (left >> 16 & 0xFFFF)
    # Sorting L labels of pure noise gains about 2L/π variances. Uncharged, a column with many
    # labels would take every split.
    best -= 2 / np.pi * max(present - 4, 0) / count
    if best > to_beat:
        search.right[:] = 2 * rows_left < count  # absent labels join the larger side
        for place in range(present):
            search.right[order[place]] = place >= cut
    return best

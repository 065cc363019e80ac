"""The best split of a node's pseudo-outcomes, from histograms of binned columns.

With pseudo-outcomes that sum to zero, a split's gain is S² / (n_left n_right), where S is their sum
on the left. A histogram cell is one integer, so that a row costs one addition per column: the sum
in fixed point (high 32 bits), then the counts of `high` and of other rows (16 bits each).
"""

from typing import NamedTuple

import numpy as np

from engine.core.arrays import Array, Bins, Bools, Floats, Ints
from engine.core.kernel import kernel
from engine.model.inputs import BINS

# The counts' width. A larger node chooses its split on evenly spaced rows.
MAX_ROWS = 0xFFFF
# With more columns than this, they are compared on merged bins, fewer in a small node. The winner's
# threshold is then found among all its bins.
_FEW_COLUMNS = 4
_SMALL_NODE = 128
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
    packed: Ints  # per row of the node: its cell
    numbers: Array  # the candidates that are not labels
    cells: Ints  # (columns × bins), zero between calls
    gains: Array
    right: Bins  # per bin: 1 if it goes right


@kernel
def new_search(is_label: Bools, columns: Array, tried: int, min_leaf: int) -> Search:
    return Search(
        is_label,
        columns.copy(),
        tried,
        min_leaf,
        np.empty(MAX_ROWS),
        np.empty(MAX_ROWS, np.uint8),
        np.empty(MAX_ROWS, np.int64),
        np.empty(tried, np.uint32),
        np.zeros(BINS * tried, np.int64),
        np.empty(BINS * tried, np.float32),
        np.empty(BINS, np.uint8),
    )


@kernel
def best_split(search: Search, bins: Bins, rows: Array, to_beat: float) -> tuple[int, float]:
    """The column and gain of a split that beats `to_beat`, with `search.right` set; else −1.

    Gains are shares of the pseudo-outcomes' variance, so that several effects can compete.
    """
    count = len(rows)
    high, squares = _totals(search.pseudo, search.high, count)
    need_high = max(search.min_leaf, min(int(_MIN_SHARE * high), _MIN_SHARE_CAP))
    need_low = max(search.min_leaf, min(int(_MIN_SHARE * (count - high)), _MIN_SHARE_CAP))
    if high < 2 * need_high or count - high < 2 * need_low or not squares > 1e-9 * count:
        return -1, to_beat
    limits = (need_low, count - high - need_low, need_high, high - need_high)
    packed, cells, gains, right = search.packed, search.cells, search.gains, search.right
    # No partial sum can pass √(count × squares), which this maps to 2³⁰.
    _pack(search.pseudo, search.high, 2.0**30 / np.sqrt(count * squares), packed[:count])
    unit = 2.0**60 / count**2
    column, width = -1, 0
    for slot in range(search.tried):
        if not search.is_label[search.columns[slot]]:
            search.numbers[width] = search.columns[slot]
            width += 1
            continue
        _fill(cells, bins, rows, packed, search.columns[slot : slot + 1], 0)
        gain = _split_labels(cells, gains, right, count, limits, unit, to_beat)
        if gain > to_beat:
            column, to_beat = int(search.columns[slot]), gain
    numbers = search.numbers[:width]
    shift = 0 if width <= _FEW_COLUMNS else 3 if count < _SMALL_NODE else 2
    while len(numbers):
        _fill(cells, bins, rows, packed, numbers, shift)
        size = BINS >> shift
        place = _scan(
            cells[: size * len(numbers)], gains[: size * len(numbers)], size, count, limits
        )
        numbers = numbers[place // size : place // size + 1]
        if shift:
            shift = 0
            continue
        if gains[place] / unit > to_beat:
            column, to_beat = int(numbers[0]), gains[place] / unit
            right[: place % size + 1], right[place % size + 1 :] = 0, 1
        break
    return column, to_beat


@kernel
def _totals(pseudo: Floats, is_high: Bins, count: int) -> tuple[int, float]:
    high, even, odd = 0, 0.0, 0.0
    for i in range(count):
        high += int(is_high[i])
    for i in range(count // 2):
        even += pseudo[2 * i] ** 2
        odd += pseudo[2 * i + 1] ** 2
    return high, even + odd + count % 2 * pseudo[count - 1] ** 2


@kernel
def _pack(pseudo: Floats, high: Bins, scale: float, packed: Ints) -> None:
    for i in range(len(packed)):
        packed[i] = (np.int64(np.int32(pseudo[i] * scale)) << 32) + (0x10000 if high[i] else 1)


@kernel
def _fill(cells: Ints, bins: Bins, rows: Array, packed: Ints, columns: Array, shift: int) -> None:
    """Four rows at a time, so that their bins are loaded before any cell has to be stored."""
    merge, size = np.uint64(shift), np.uint64(BINS >> shift)
    whole = len(rows) // 4
    for i in range(whole):
        a, b, c, d = rows[4 * i], rows[4 * i + 1], rows[4 * i + 2], rows[4 * i + 3]
        adds = packed[4 * i], packed[4 * i + 1], packed[4 * i + 2], packed[4 * i + 3]
        start = np.uint64(0)
        for slot in range(len(columns)):
            j = columns[slot]
            found = bins[a, j], bins[b, j], bins[c, j], bins[d, j]
            for k in range(4):
                cells[start + (np.uint64(found[k]) >> merge)] += adds[k]
            start += size
    for i in range(4 * whole, len(rows)):
        for slot in range(len(columns)):
            place = np.uint64(slot) * size + (np.uint64(bins[rows[i], columns[slot]]) >> merge)
            cells[place] += packed[i]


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
    cells: Ints, gains: Array, size: int, count: int, limits: tuple[int, int, int, int]
) -> int:
    """The first cell with the largest gain. The flat loops compile to SIMD."""
    for start in range(0, len(cells), size):
        left = 0
        for i in range(size):
            left += cells[np.uint64(start + i)]
            cells[np.uint64(start + i)] = left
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
    return int(place)


@kernel
def _split_labels(
    cells: Ints,
    means: Array,
    right: Bins,
    count: int,
    limits: tuple[int, int, int, int],
    unit: float,
    to_beat: float,
) -> float:
    """Cut the labels in the order of their mean pseudo-outcome, and clear their cells."""
    order = np.empty(BINS, np.int64)
    present = 0
    for label in range(BINS):
        cell = cells[label]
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
        left += cells[order[place]]
        cells[order[place]] = 0
        gain = float(_gain(left, count, limits)) / unit
        if gain > best:
            best, cut, rows_left = gain, place + 1, (left & 0xFFFF) + (left >> 16 & 0xFFFF)
    # Sorting L labels of pure noise gains about 2L/π variances. Uncharged, a column with many
    # labels would take every split.
    best -= 2 / np.pi * max(present - 4, 0) / count
    if best > to_beat:
        right[:] = 2 * rows_left < count  # absent labels join the larger side
        for place in range(present):
            right[order[place]] = place >= cut
    return best

"""The kernel of the policy tree's search: the best split, looking one level further down."""

import numpy as np

from engine.core.arrays import Bins, Floats
from engine.core.kernel import kernel

BINS = 32


def best_split(
    bins: Bins, cells: Floats, min_leaf: int, look_ahead: bool, toll: float
) -> tuple[int, int]:
    """The column and its last bin on the left, or −1 if no split leaves `min_leaf` rows a side.

    `bins` is (columns, rows). `cells` is (rows, arms + 1): each arm's reward, then a count.
    """
    earned = np.full((len(bins), BINS - 1, 2), -np.inf)
    sums = np.empty((BINS, BINS, cells.shape[1]))
    for first, column in enumerate(bins):
        for second in bins if look_ahead else [np.zeros_like(column)]:
            sums.fill(0.0)
            _scan(column, second, cells, sums, min_leaf, toll, earned[first])
    total = earned.sum(axis=2)
    return divmod(int(total.argmax()), BINS - 1) if total.max() > -np.inf else (-1, -1)


@kernel
def _scan(
    first: Bins, second: Bins, cells: Floats, sums: Floats, min_leaf: int, toll: float, out: Floats
) -> None:
    """Raise `out[cut, side]` to the most that a side of `first` earns, whole or cut on `second`."""
    arms = cells.shape[1] - 1
    for row in range(len(first)):
        for k in range(arms + 1):
            sums[first[row], second[row], k] += cells[row, k]
    for a in range(BINS):
        for b in range(1, BINS):
            for k in range(arms + 1):
                sums[a, b, k] += sums[a, b - 1, k]
    for a in range(1, BINS):
        for b in range(BINS):
            for k in range(arms + 1):
                sums[a, b, k] += sums[a - 1, b, k]
    for cut in range(BINS - 1):
        for side in range(2):
            for b in range(BINS):
                on_left = on_right = whole = -np.inf
                left = total = 0.0
                for k in range(arms + 1):
                    left, total = sums[cut, b, k], sums[cut, -1, k]
                    if side:
                        left, total = sums[-1, b, k] - left, sums[-1, -1, k] - total
                    if k < arms:
                        on_left, on_right = max(on_left, left), max(on_right, total - left)
                        whole = max(whole, total)
                # The last pass of the loop left the counts in `left` and `total`.
                if total >= min_leaf:
                    out[cut, side] = max(out[cut, side], whole)
                if min(left, total - left) >= min_leaf:
                    out[cut, side] = max(out[cut, side], on_left + on_right - toll)

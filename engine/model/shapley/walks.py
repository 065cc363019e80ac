"""Shapley values of any function, from walks between background rows and the row itself.

A walk takes over the row's features one at a time, and each feature gets the change that it makes.
Every order is also walked backwards, which splits what two features do together exactly. The
background rows form a Latin hypercube, and the walks are fixed, so an answer always repeats.
"""

from collections.abc import Callable

import numpy as np

from engine.core.arrays import Floats, Ints
from engine.core.kernel import kernel
from engine.model.inputs import Inputs

# Bounds on the background rows, and the steps that a row may take however slow they are.
_FEWEST, _MOST, _STEPS = 6, 128, 128
# Microseconds: for one row's walks, if more than the fewest fit in, and for centring them.
_WALKING, _CENTRING = 100, 500_000
_LEAST_CENTRING_ROWS = 32
BLOCK_CELLS = 1 << 19


class Walks:
    def __init__(
        self,
        function: Callable[[Inputs], Floats],
        cost: float,
        used: Ints,
        background: Inputs,
        centred: bool = True,
    ) -> None:
        """`function` gives (rows, effects) from the features `used`, at `cost` µs a row."""
        random, width = np.random.default_rng(0), len(background.labels)
        self._function, steps = function, max(len(used) - 1, 0)
        cost = (cost + 0.005 * width) * (each := max(2 * steps, 1))
        count = int(np.clip(max(_WALKING / cost, _STEPS / each), _FEWEST, _MOST))
        starts = hypercube(background, count, random)
        orders = random.permuted(np.tile(used, (count, 1)), axis=1)
        if 0 < (size := len(used)) <= count:
            # Every rotation of an order, so that each feature comes at each place as often.
            orders = np.array([np.roll(orders[walk // size], walk) for walk in range(count)])
        self._orders = np.stack([orders, orders[:, ::-1]], axis=1).reshape(2 * count, len(used))
        turn = np.zeros((2 * count, width), np.int64)
        np.put_along_axis(turn, self._orders, np.arange(len(used)), axis=1)
        # The rows along every walk, and last the row itself.
        taken = (turn[:, None] <= np.arange(steps)[:, None]).reshape(-1, width)
        self._taken = np.vstack([taken, np.ones(width, bool)])
        self._taken_bins = self._taken[:, background.source]
        self._along = starts.take(np.r_[np.arange(count).repeat(2 * steps), 0])
        self._first = function(starts)
        known = np.isfinite(self._first)
        # It stands in wherever the function has no value.
        self._usual = np.where(known, self._first, 0).sum(axis=0) / known.sum(axis=0).clip(1)
        self._offset = np.zeros((width, len(self._usual)))
        self.cost, self.cells = cost * count, self._taken.size
        # True values average to 0 over the background. That takes out what few starts leave over.
        if (
            centred
            and (rows := min(background.rows, int(_CENTRING / self.cost))) >= _LEAST_CENTRING_ROWS
        ):
            some, found = hypercube(background, rows, random), np.zeros((rows, *self._offset.shape))
            for start in range(0, rows, size := BLOCK_CELLS // self.cells + 1):
                self.add(some.take(slice(start, start + size)), found[start : start + size])
            self._offset = found.mean(axis=0)
        self.base = self._usual + self._offset.sum(axis=0)

    def add(self, inputs: Inputs, out: Floats) -> None:
        """To (rows, features, effects)."""
        values = np.where(self._taken, inputs.values[:, None], self._along.values)
        bins = np.where(self._taken_bins, inputs.bins[:, None], self._along.bins)
        flat = (each.reshape(-1, each.shape[2]) for each in (values, bins))
        found = self._function(Inputs(next(flat), next(flat), inputs.labels, inputs.source))
        found = found.reshape(inputs.rows, len(self._taken), -1)
        add_steps(np.ascontiguousarray(found), self._first, self._usual, self._orders, out)
        out -= self._offset[: out.shape[1]]


def hypercube(background: Inputs, rows: int, random: np.random.Generator) -> Inputs:
    """Each feature at evenly spaced quantiles, in an order of its own."""
    even = ((np.arange(rows) + 0.5) * background.rows / rows).astype(np.int64)
    places = random.permuted(np.tile(even, (len(background.labels), 1)), axis=1).T
    values = np.take_along_axis(background.values, places, axis=0)
    bins = np.take_along_axis(background.bins, places[:, background.source], axis=0)
    return Inputs(
        np.ascontiguousarray(values),
        np.ascontiguousarray(bins),
        background.labels,
        background.source,
    )


@kernel
def add_steps(found: Floats, first: Floats, usual: Floats, orders: Ints, out: Floats) -> None:
    walks, steps = orders.shape
    for row in range(len(found)):
        for effect in range(len(usual)):
            for walk in range(walks):
                before = first[walk // 2, effect]
                before = before if np.isfinite(before) else usual[effect]
                for step in range(steps):
                    at = walk * (steps - 1) + step if step < steps - 1 else found.shape[1] - 1
                    after = found[row, at, effect]
                    after = after if np.isfinite(after) else usual[effect]
                    out[row, orders[walk, step], effect] += (after - before) / walks
                    before = after

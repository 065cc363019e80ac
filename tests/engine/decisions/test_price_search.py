"""The search for prices against a grid over the bounds, for every form of demand."""

import itertools

import numpy as np
import pytest

from engine.decisions.prices.search import (
    EDGES,
    EXPONENTIAL,
    FLOORED,
    LOGISTIC,
    TURNS,
    Rules,
    search,
)
from engine.model.curve import packed

MEANS = {
    EXPONENTIAL: np.exp,
    FLOORED: lambda x: x.clip(0),
    LOGISTIC: lambda x: 1 / (1 + np.exp(-x)),
}
SHAPES = [([1], [1]), ([0], [1]), ([1, 1], [1, 1]), ([0, 0], [1, 2]), ([1, 0, 1], [1, 0.5, 0])]


@pytest.mark.parametrize(
    ("method", "link", "shape"),
    [
        *itertools.product([EDGES], [EXPONENTIAL, FLOORED], SHAPES),
        *itertools.product([TURNS], MEANS, SHAPES[:2]),
    ],
)
def test_no_price_on_a_grid_earns_more(method, link, shape):
    (logs, units), rng, rows = np.array(shape, float), np.random.default_rng(0), 40
    count, one = len(units), np.ones((1, rows))
    slopes, index = rng.uniform(-4, 0.3, (count, rows)), rng.uniform(2, 6, (1, rows))
    cost, start, low, high = (
        rng.uniform(*span, (count, rows)) for span in [(0.2, 1.2), (1.5, 2.5), (0.8, 1.4), (2.6, 6)]
    )
    doses = np.array([cost, 0 * cost, start, low, high, *[0 * cost] * 3, logs[:, None] * one])
    goods = np.array([one, index, 0 * one, 0 * one, link * one])
    rules = Rules(method, units[None], np.empty(0), np.zeros(count + 1, np.int64), *packed([]))
    search(rules, doses, goods, slopes[None, None], 0, rows, found := np.empty((1, count, rows)))

    def profit(prices, row):
        moved = np.where(logs, np.log(prices / start[:, row]), prices - start[:, row])
        return MEANS[link](index[0, row] + moved @ slopes[:, row]) * (
            (prices - cost[:, row]) @ units
        )

    for row in range(rows):
        axes = np.linspace(low[:, row], high[:, row], [2000, 100, 15][count - 1]).T
        most = profit(np.array(list(itertools.product(*axes))), row).max()
        assert profit(found[0, :, row], row) >= most - 1e-7 * abs(most)
    assert np.all((low <= found) & (found <= high)) and np.any((low < found) & (found < high))

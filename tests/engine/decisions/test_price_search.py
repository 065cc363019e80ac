"""The price search against a grid over the bounds, for every form of demand."""

import itertools

import numpy as np
import pytest

from engine.decisions.prices.search import FIELDS, find_prices


def profit(prices, slopes, given, units, log_price, log_outcome):
    cost, current, baseline = given[:3]
    moved = np.where(log_price, np.log(prices / current), prices - current) @ slopes
    sold = baseline[0] * np.exp(moved) if log_outcome else (baseline[0] + moved).clip(0)
    return sold * ((prices - cost) @ units)


@pytest.mark.parametrize("log_outcome", [True, False])
@pytest.mark.parametrize(
    ("log_price", "units"),
    [([1], [1]), ([0], [1]), ([1, 1], [1, 1]), ([0, 0], [1, 2]), ([1, 0, 1], [1, 0.5, 0])],
)
def test_no_price_on_a_grid_earns_more(log_outcome, log_price, units):
    rng, count, rows = np.random.default_rng(0), len(units), 40
    units, log_price = np.array(units, float), np.array(log_price, float)
    slopes = rng.uniform(-4, 0.3, (count, rows))
    ranges = [(0.2, 1.2), (1.5, 2.5), (2, 6), (0.8, 1.4), (2.6, 6), (np.nan, np.nan)]
    given = np.array([low + (high - low) * rng.random((count, rows)) for low, high in ranges])
    effects = np.array([slopes, slopes - 0.2, slopes + 0.2])
    market, menu = np.empty((FIELDS, count)), np.empty((0, count))
    market[0], market[1] = units, log_price
    price, changes, at_bound, _ = find_prices(market, effects, given, menu, log_outcome, True)
    for row in range(rows):
        terms = slopes[:, row], given[:, :, row], units, log_price, log_outcome
        axes = np.linspace(given[3, :, row], given[4, :, row], [2000, 100, 15][count - 1]).T
        earned = profit(price[0, :, row], *terms)
        assert earned >= profit(np.array(list(itertools.product(*axes))), *terms).max() - 1e-9
        assert changes[0, row] == pytest.approx(earned - profit(given[1, :, row], *terms))
    assert (price[1] <= price[0]).all() and (price[0] <= price[2]).all()
    assert (changes[1] <= changes[0]).all() and (changes[0] <= changes[2]).all()
    assert (at_bound == ((price[0] == given[3]) | (price[0] == given[4]))).all()
    assert not at_bound.all()

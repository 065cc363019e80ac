"""The prices that earn the most, row by row.

The effects θ move demand from its baseline q₀ by Δ = Σ θₖ (g(pₖ) − g(p₀ₖ)), with g the log or the
identity: q = q₀ exp(Δ) for a log outcome, else max(q₀ + Δ, 0). The objective is
q Σ unitsₖ (pₖ − costₖ). For a fixed sum of margins, Δ is convex in the prices that lower demand,
so at most one price of the optimum lies inside its bounds. It is therefore enough to search the
edges of the box of bounds, and along an edge the stationary point has a closed form or is
bracketed.
"""

import math

import numpy as np

from engine.core.arrays import Array, Bools, Floats
from engine.core.kernel import kernel

# The layout of `given`, (fields, prices, rows). NaN is a field left out.
COST, CURRENT, BASELINE, MINIMUM, MAXIMUM, MAX_CHANGE = range(6)
# Of `effects`, `price` and `changes`: an estimate and its bounds. `changes` also has revenue.
ESTIMATE, LOWER, UPPER, REVENUE = range(4)
# What a row's flags can hold.
NO_RANGE, NO_CANDIDATE, INELASTIC, RISING = 1, 2, 4, 8
# Of `market`, (fields, prices). The caller gives the first two; the rest describe one row.
UNITS, LOG, _SLOPE, _COST, _FROM, _LOW, _HIGH, _TRIAL, _BEST = range(9)
FIELDS = 9
# Lets a candidate sit on a bound that was computed with rounding.
_SLACK = 1 + 1e-12


@kernel
def _shift(market: Floats, k: int, price: float) -> float:
    start = market[_FROM, k]
    return math.log(price / start) if market[LOG, k] else price - start


@kernel
def _demand(baseline: float, log_outcome: bool, moved: float) -> float:
    return baseline * math.exp(moved) if log_outcome else max(baseline + moved, 0.0)


@kernel
def _allowed(market: Floats, k: int, price: float) -> bool:
    return market[_LOW, k] / _SLACK <= price <= market[_HIGH, k] * _SLACK


@kernel
def _try(market: Floats, baseline: float, log_outcome: bool, most: float) -> float:
    """Keep the trial prices if they are allowed and earn more than `most`."""
    moved = margin = 0.0
    for k in range(market.shape[1]):
        if not _allowed(market, k, market[_TRIAL, k]):
            return most
        moved += market[_SLOPE, k] * _shift(market, k, market[_TRIAL, k])
        margin += market[UNITS, k] * (market[_TRIAL, k] - market[_COST, k])
    # A log outcome's baseline only scales the objective, and may be unknown or 0.
    earned = margin * _demand(1.0 if log_outcome else baseline, log_outcome, moved)
    if not earned > most:
        return most
    for k in range(market.shape[1]):
        market[_BEST, k] = market[_TRIAL, k]
    return earned


@kernel
def _stationary(market: Floats, baseline: float, log_outcome: bool, k: int) -> float:
    """Where the objective is flat in price k, with the others' margins as a rebate on its cost."""
    slope, cost = market[_SLOPE, k], market[_COST, k]
    for other in range(market.shape[1]):
        if other != k:
            margin = market[_TRIAL, other] - market[_COST, other]
            cost -= market[UNITS, other] * margin / market[UNITS, k]
            baseline += market[_SLOPE, other] * _shift(market, other, market[_TRIAL, other])
    if log_outcome:
        return cost * slope / (1 + slope) if market[LOG, k] else cost - 1 / slope
    if not market[LOG, k]:
        return (cost + market[_FROM, k] - baseline / slope) / 2
    low, high = max(market[_LOW, k], -cost), market[_HIGH, k]
    for _ in range(40):
        price = (low + high) / 2
        if baseline + slope * (_shift(market, k, price) + 1 - cost / price) > 0:
            low = price
        else:
            high = price
    return low


@kernel
def _optimise(market: Floats, baseline: float, log_outcome: bool, menu: Floats) -> bool:
    """Find the best of the menu's rows or, with no menu, of the box. False if nothing fits."""
    count, most = market.shape[1], -np.inf
    for offer in range(len(menu)):
        for k in range(count):
            market[_TRIAL, k] = menu[offer, k]
        most = _try(market, baseline, log_outcome, most)
    if len(menu):
        return most > -np.inf
    # The current prices go first, so that a price which makes no difference stays put.
    for k in range(count):
        market[_TRIAL, k] = min(max(market[_FROM, k], market[_LOW, k]), market[_HIGH, k])
    most = _try(market, baseline, log_outcome, most)
    for corner in range(1 << count):
        for k in range(count):
            market[_TRIAL, k] = market[_HIGH if corner >> k & 1 else _LOW, k]
        most = _try(market, baseline, log_outcome, most)
        for k in range(count):
            if not corner >> k & 1 and market[UNITS, k]:
                market[_TRIAL, k] = _stationary(market, baseline, log_outcome, k)
                if market[_LOW, k] < market[_TRIAL, k] < market[_HIGH, k]:
                    most = _try(market, baseline, log_outcome, most)
                market[_TRIAL, k] = market[_LOW, k]
    return most > -np.inf


@kernel
def _set_up(market: Floats, effects: Floats, given: Floats, row: int, count_costs: bool) -> bool:
    """Fill in one row's slopes, costs and bounds. False if the bounds leave no price."""
    for k in range(market.shape[1]):
        current, change = given[CURRENT, k, row], given[MAX_CHANGE, k, row]
        low = market[_LOW, k] = np.fmax(
            given[MINIMUM, k, row], np.maximum(current * (1 - change), 0)
        )
        high = market[_HIGH, k] = np.fmin(given[MAXIMUM, k, row], current * (1 + change))
        market[_FROM, k] = high if math.isnan(current) else current
        market[_COST, k] = given[COST, k, row] if count_costs else 0.0
        market[_SLOPE, k] = effects[ESTIMATE, k, row]
        if low > high or (market[LOG, k] and low <= 0):
            return False
    return True


@kernel
def _changes(
    market: Floats, effects: Floats, given: Floats, log_outcome: bool, row: int, out: Floats
) -> None:
    """Against the current prices: the change in profit, its two bounds, and that in revenue."""
    moved = least = most = takings = old_takings = costs = 0.0
    for k in range(market.shape[1]):
        shift, units = _shift(market, k, market[_BEST, k]), market[UNITS, k]
        one, other = effects[LOWER, k, row] * shift, effects[UPPER, k, row] * shift
        moved += effects[ESTIMATE, k, row] * shift
        least, most = least + min(one, other), most + max(one, other)
        takings += units * market[_BEST, k]
        old_takings += units * given[CURRENT, k, row]
        costs += units * given[COST, k, row]
    baseline = given[BASELINE, 0, row]
    sold, before = _demand(baseline, log_outcome, moved), (old_takings - costs) * baseline
    one = (takings - costs) * _demand(baseline, log_outcome, least) - before
    other = (takings - costs) * _demand(baseline, log_outcome, most) - before
    out[ESTIMATE, row] = (takings - costs) * sold - before
    out[LOWER, row], out[UPPER, row] = min(one, other), max(one, other)
    out[REVENUE, row] = takings * sold - old_takings * baseline


@kernel
def _at_bound(market: Floats, menu: Floats, k: int) -> bool:
    """Whether no lower price was allowed, or no higher one."""
    price = market[_BEST, k]
    if not len(menu):
        return price <= market[_LOW, k] or price >= market[_HIGH, k]
    below = above = False
    for offer in range(len(menu)):
        if _allowed(market, k, menu[offer, k]):
            below, above = below or menu[offer, k] < price, above or menu[offer, k] > price
    return not (below and above)


@kernel
def search(
    market: Floats,
    effects: Floats,
    given: Floats,
    menu: Floats,
    log_outcome: bool,
    count_costs: bool,
    price: Floats,
    changes: Floats,
    at_bound: Bools,
    flags: Array,
) -> None:
    """Fill `price` (3, prices, rows), `changes` (4, rows), `at_bound` (prices, rows) and `flags`.

    A price's bounds are the optima when the effects, alone or all together, sit at their own
    bounds. A row with an unknown effect keeps its current prices.
    """
    count = market.shape[1]
    for row in range(len(flags)):
        baseline = given[BASELINE, 0, row]
        if not _set_up(market, effects, given, row, count_costs):
            flags[row] = NO_RANGE
            continue
        if np.isnan(market[_SLOPE]).any():
            for k in range(count):
                price[ESTIMATE, k, row] = given[CURRENT, k, row]
            changes[:, row] = 0.0
            continue
        if not _optimise(market, baseline, log_outcome, menu):
            flags[row] = NO_CANDIDATE if len(menu) else 0
            continue
        _changes(market, effects, given, log_outcome, row, changes)
        for k in range(count):
            best = market[_BEST, k]
            price[ESTIMATE, k, row] = price[LOWER, k, row] = price[UPPER, k, row] = best
            at_bound[k, row] = _at_bound(market, menu, k)
            if market[UNITS, k]:
                # The elasticity at the current price, at the top of its interval.
                top = np.fmax(market[_SLOPE, k], effects[UPPER, k, row])
                top *= (1 if market[LOG, k] else market[_FROM, k]) / (
                    1 if log_outcome else baseline
                )
                flags[row] |= INELASTIC * (top >= -1) + RISING * (market[_SLOPE, k] > 0)
        for side in range(LOWER, UPPER + 1):
            for alone in range(-1, count if count > 1 else 0):
                for k in range(count):
                    market[_SLOPE, k] = effects[side if alone < 0 or alone == k else 0, k, row]
                if _optimise(market, baseline, log_outcome, menu):
                    for k in range(count):
                        price[LOWER, k, row] = min(price[LOWER, k, row], market[_BEST, k])
                        price[UPPER, k, row] = max(price[UPPER, k, row], market[_BEST, k])


def find_prices(
    market: Floats, effects: Floats, given: Floats, menu: Floats, log_outcome: bool, costs: bool
) -> tuple[Floats, Floats, Bools, Array]:
    """`search` into new arrays, which hold NaN for a row without a price."""
    _, count, rows = effects.shape
    found = (
        np.full((3, count, rows), np.nan),
        np.full((4, rows), np.nan),
        np.zeros((count, rows), bool),
        np.zeros(rows, np.uint8),
    )
    search(market, effects, given, menu, log_outcome, costs, *found)
    return found


def warm_up() -> None:
    shapes = (FIELDS, 1), (3, 1, 1), (6, 1, 1), (0, 1)
    market, effects, given, menu = map(np.ones, shapes)
    find_prices(market, effects, given, menu, True, True)

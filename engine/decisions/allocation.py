"""The best arm for each row under a budget and limits.

Maximising the gain subject to some mean needs is a linear programme. Its solution charges a price
for each unit of each need and gives a row the arm with the largest gain net of those charges, so
the prices are all that must be kept. Rows that tie share what is left by lottery.

Gains are (arms, rows), with NaN as −inf. Needs are (caps, arms, rows), or one column for all rows.
"""

import numpy as np
from pydantic import Field
from scipy.optimize import linprog

from engine.core.arrays import Floats, Ints
from engine.spec.spec import Part

# A lottery is not worth its randomness for less than this share of a cap.
_NEGLIGIBLE = 0.005
# The price is raised and lowered by this share, so that rounding never decides a tie.
_CLEARANCE = 1e-9
_MOST_PLANES = 100


class Cutoff(Part):
    threshold: float = Field(0.0, description="The net gain that a unit of usage must earn.")
    lottery: float = Field(0.0, description="The chance of the dearer arm for a row at it.")
    rates: list[float] = Field([1.0], description="The usage in one unit of each cap's need.")

    def usage(self, needs: Floats) -> Floats:
        return sum(map(np.multiply, self.rates, needs), np.zeros(needs.shape[1:]))

    def arms(self, gains: Floats, needs: Floats) -> tuple[Ints, Ints]:
        """Each row's arm if it loses the lottery and if it wins. A tie goes to the earlier arm."""
        if not self.threshold:
            return (best := gains.argmax(axis=0)), best
        charges = self.threshold * self.usage(needs)
        lean = (gains - charges * (1 + _CLEARANCE)).argmax(axis=0)
        return lean, (gains - charges * (1 - _CLEARANCE)).argmax(axis=0) if self.lottery else lean

    def probabilities(self, gains: Floats, needs: Floats) -> Floats:
        return chances(*self.arms(gains, needs), self.lottery, len(gains))


def chances(lean: Ints, rich: Ints, lottery: float, arms: int) -> Floats:
    """(arms, rows): the probability of each arm."""
    every = np.arange(arms)[:, None]
    found = (lean == every).astype(np.float64)
    return found + lottery * ((rich == every) - found) if lottery else found


def taken(values: Floats, arm: Ints) -> Floats:
    """(..., rows) from (..., arms, rows or 1): the value at each row's arm."""
    return values[..., arm, np.arange(len(arm)) if values.shape[-1] != 1 else 0]


def find_cutoff(gains: Floats, needs: Floats, share: Floats, caps: Floats) -> Cutoff:
    """The lowest prices at which rows with these shares of the weight keep every cap."""
    free = taken(needs, gains.argmax(axis=0)) @ share
    if not (over := np.flatnonzero(free > caps * (1 + 1e-12))).size:
        return Cutoff()
    if len(caps) == 1:
        return _along(np.ones(1), gains, needs, share, caps, [0])
    # Most often one cap binds, and meeting it meets the others.
    for cap in over.tolist():
        found = _along(np.eye(len(caps))[cap], gains, needs, share, caps, [cap])
        used = (needs * found.probabilities(gains, needs)).sum(axis=1) @ share
        if (used <= caps * (1 + 1e-9)).all():
            return found
    rates = _rates(gains, needs, share, caps, np.maximum(free, caps) + 1e-300)
    return _along(rates, gains, needs, share, caps, list(range(len(caps))))


def _along(
    rates: Floats, gains: Floats, needs: Floats, share: Floats, caps: Floats, kept: list[int]
) -> Cutoff:
    """The least multiple of these prices that keeps some of the caps."""
    cutoff, arm = Cutoff(rates=rates.tolist(), lottery=1), gains.argmax(axis=0)
    own, caps = np.broadcast_to(needs[kept], (len(kept), *gains.shape)), caps[kept]
    prices, savings = _steps(
        gains, np.broadcast_to(cutoff.usage(needs), gains.shape), own, arm, share
    )
    if not len(prices):
        return Cutoff()
    order, excess = np.argsort(prices), taken(own, arm) @ share - caps
    enough = (excess - 1e-9 * np.abs(excess) <= savings[:, order].cumsum(axis=1).T).all(axis=1)
    # A price of exactly 0 could not be lowered to tell the two sides of a tie apart.
    cutoff.threshold = max(float(prices[order[enough.argmax() if enough.any() else -1]]), 1e-300)
    spent, most = (taken(own, each) @ share for each in cutoff.arms(gains, needs))
    left, more = (caps - spent)[most > spent], (most - spent)[most > spent]
    worth_it = len(left) and (left > _NEGLIGIBLE * caps[most > spent]).all()
    cutoff.lottery = float(min((left / more).min(), 1)) if worth_it else 0.0
    return cutoff


def _steps(
    gains: Floats, usage: Floats, needs: Floats, arm: Ints, share: Floats
) -> tuple[Floats, Floats]:
    """Every price at which some row moves to a cheaper arm, and what that saves of each need."""
    prices, savings = [], []
    rows = np.arange(gains.shape[1])
    while len(rows):
        price, following = np.full(len(rows), np.inf), arm.copy()
        held, used = gains[arm, rows], usage[arm, rows]
        for other in range(len(gains)):
            saved = used - usage[other, rows]
            with np.errstate(divide="ignore", invalid="ignore"):
                crossing = (held - gains[other, rows]) / saved
            sooner = (saved > 0) & (crossing < price)
            price[sooner], following[sooner] = crossing[sooner], other
        moves = np.isfinite(price)
        rows, before, arm = rows[moves], arm[moves], following[moves]
        prices.append(price[moves])
        savings.append(share[rows] * (needs[:, before, rows] - needs[:, arm, rows]))
    return np.concatenate(prices), np.concatenate(savings, axis=1)


def _rates(gains: Floats, needs: Floats, share: Floats, caps: Floats, units: Floats) -> Floats:
    """In proportion, the prices of several caps that bind, by Kelley's cutting planes.

    The best mixture of the allocations tried so far has prices, and those give the next allocation.
    """
    scale = np.abs(taken(gains, gains.argmax(axis=0))) @ share + 1e-300
    prices, tried, value = np.zeros(len(caps)), [], -np.inf
    needs, caps = needs / units[:, None, None], caps / units
    # A cap may be overdrawn at a prohibitive price, so that there always is a mixture.
    overdrafts = np.c_[np.full(len(caps), -1e6), -np.eye(len(caps)), np.zeros(len(caps))]
    for _ in range(_MOST_PLANES):
        arm = (gains - scale * np.tensordot(prices, needs, 1)).argmax(axis=0)
        gain, used = taken(gains, arm) @ share / scale, taken(needs, arm) @ share
        if gain - prices @ (used - caps) < value + 1e-7:
            break
        tried.append([gain, *used, 1])
        table = np.vstack([overdrafts, np.array(tried)]).T
        found = linprog(-table[0], table[1:-1], caps, table[-1:], [1])
        prices, value = (-found.ineqlin.marginals).clip(0), -found.fun
    return prices / units / ((prices / units).max() or 1)

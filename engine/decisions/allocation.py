"""The best arm for each row under a budget.

Maximising the gain subject to a mean spend is a linear programme. Its solution charges a price
for each unit of budget and gives a row the arm with the largest gain net of that charge, so the
price is all that must be kept. Rows that tie at the price share what is left by lottery.
"""

import numpy as np
from pydantic import Field

from engine.core.arrays import Floats, Ints
from engine.spec.spec import Part

# A lottery is not worth its randomness for less than this share of the budget.
_NEGLIGIBLE = 0.005
# The price is raised and lowered by this share, so that rounding never decides a tie.
_CLEARANCE = 1e-9


class Cutoff(Part):
    threshold: float = Field(0.0, description="The net gain that a unit of budget must earn.")
    lottery: float = Field(0.0, description="The chance of the dearer arm for a row at it.")

    def arms(self, gains: Floats, usage: Floats) -> tuple[Ints, Ints]:
        """Each row's arm if it loses the lottery and if it wins, from gains (arms, rows)."""
        lean = best_arms(gains, usage, self.threshold * (1 + _CLEARANCE))
        if not self.lottery:
            return lean, lean
        return lean, best_arms(gains, usage, self.threshold * (1 - _CLEARANCE))

    def probabilities(self, gains: Floats, usage: Floats) -> Floats:
        return chances(*self.arms(gains, usage), self.lottery, len(usage))


def best_arms(gains: Floats, usage: Floats, price: float) -> Ints:
    """A tie goes to the earlier arm, and so to control. NaN must come as −inf."""
    return (gains - price * usage[:, None] if price else gains).argmax(axis=0)


def chances(lean: Ints, rich: Ints, lottery: float, arms: int) -> Floats:
    """(arms, rows): the probability of each arm."""
    every = np.arange(arms)[:, None]
    found = (lean == every).astype(np.float64)
    return found + lottery * ((rich == every) - found) if lottery else found


def find_cutoff(gains: Floats, usage: Floats, share: Floats, allowance: float) -> Cutoff:
    """The lowest price at which rows with these gains and shares of the weight keep the budget."""
    arm = best_arms(gains, usage, 0.0)
    excess = share @ usage[arm] - allowance
    if excess <= 1e-12 * allowance:
        return Cutoff()
    prices, savings = _steps(gains, usage, share, arm)
    order = np.argsort(prices)
    enough = np.searchsorted(np.cumsum(savings[order]), excess * (1 - 1e-9))
    # A price of exactly 0 could not be lowered to tell the two sides of a tie apart.
    price = max(float(prices[order[min(int(enough), len(order) - 1)]]), 1e-300)
    lean, rich = Cutoff(threshold=price, lottery=1).arms(gains, usage)
    spent, more = share @ usage[lean], share @ (usage[rich] - usage[lean])
    if more <= 0 or allowance - spent <= _NEGLIGIBLE * allowance:
        return Cutoff(threshold=price)
    return Cutoff(threshold=price, lottery=min((allowance - spent) / more, 1.0))


def _steps(gains: Floats, usage: Floats, share: Floats, arm: Ints) -> tuple[Floats, Floats]:
    """Every price at which some row moves to a cheaper arm, and what that saves."""
    prices, savings = [], []
    rows = np.arange(gains.shape[1])
    while len(rows):
        price, following = np.full(len(rows), np.inf), arm.copy()
        held, used = gains[arm, rows], usage[arm]
        for other in np.argsort(usage):
            saved = used - usage[other]
            with np.errstate(divide="ignore", invalid="ignore"):
                crossing = (held - gains[other, rows]) / saved
            sooner = (saved > 0) & (crossing < price)
            price[sooner], following[sooner] = crossing[sooner], other
        moves = np.isfinite(price)
        rows, arm = rows[moves], following[moves]
        prices.append(price[moves])
        savings.append(share[rows] * (used[moves] - usage[arm]))
    return np.concatenate(prices), np.concatenate(savings)

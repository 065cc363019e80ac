"""Effects on quantiles, from each arm's distribution function on a grid of thresholds."""

import numpy as np
from scipy.special import ndtr, ndtri

from engine.core.arrays import Bools, Floats
from engine.core.kernel import kernel
from engine.model.parts import expect, part, require

THRESHOLD_COUNT = 28
# The density comes from the quantiles this far to each side, or half way to 0 or 1.
_WINDOW = 0.1


def thresholds(outcome: Floats) -> Floats:
    """One arm's least outcome, its thresholds, and its greatest outcome.

    They are denser in the tails than even ranks would be: the middle of one kind of row can lie
    far out among all rows.
    """
    reach = -ndtri(np.clip(2 / len(outcome), 0.001, 0.1))
    levels = np.r_[0, ndtr(np.linspace(-reach, reach, THRESHOLD_COUNT)), 1]
    return np.asarray(np.quantile(outcome, levels, method="inverted_cdf"))


def at_most(outcome: Floats, grid: Floats, point: int) -> Bools:
    """The indicator whose mean is the distribution function at an inner point of the grid.

    The first of several equal points leaves their value out, so that its jump is not smeared.
    """
    opens_run = grid[point - 1] < grid[point] == grid[point + 1]
    return outcome < grid[point] if opens_run else outcome <= grid[point]


@part
class Quantiles:
    """Reads mean moments of the THRESHOLDS kind. Effects run by arm, then by level."""

    grid: Floats  # (arms, thresholds + 2)
    levels: Floats

    @property
    def effects(self) -> int:
        return (len(self.grid) - 1) * len(self.levels)

    @property
    def weight_column(self) -> int:
        return 0

    def solve(self, mean: Floats) -> tuple[Floats, Floats, Floats]:
        return _invert(mean, self.grid, self.levels)

    def check(self, columns: int) -> None:
        expect(self.grid, np.float64, None, None)
        expect(self.levels, np.float64, None)
        arms, points = self.grid.shape
        require(self.effects > 0 and points > 2, "no quantiles")
        require(columns == 1 + arms * (points - 2), "the thresholds do not match")


@kernel
def _invert(mean: Floats, grid: Floats, levels: Floats) -> tuple[Floats, Floats, Floats]:
    """A quantile moves by −1 / density for each unit that the distribution function moves."""
    (arms, points), count = grid.shape, len(levels)
    effects = np.zeros((len(mean), (arms - 1) * count))
    influence = np.zeros((len(mean), effects.shape[1], mean.shape[1]))
    coarseness = np.zeros(effects.shape)
    curve = np.empty(points)
    for row in range(len(mean)):
        for arm in range(arms):
            _monotone(mean[row], arm, arms, curve)
            for index in range(count):
                level = levels[index]
                value, cell, share = _quantile(curve, grid[arm], level)
                window = min(_WINDOW, level / 2, (1 - level) / 2)
                above = _quantile(curve, grid[arm], level + window)[0]
                below = _quantile(curve, grid[arm], level - window)[0]
                slope = (above - below) / (2 * window * mean[row, 0])
                # A line is a poor guess across a cell that holds much of the mass, or has no end.
                doubt = curve[cell + 1] - curve[cell] if 0 < cell < points - 2 else 1.0
                error = (doubt * (grid[arm, cell + 1] - grid[arm, cell])) ** 2 / 12
                sign = 1.0 if arm else -1.0
                for other in range(max(arm, 1), arm + 1 if arm else arms):
                    effect = (other - 1) * count + index
                    effects[row, effect] += sign * value if mean[row, 0] > 0 else np.nan
                    coarseness[row, effect] += error
                    for point in range(max(cell, 1), min(cell + 2, points - 1)):
                        part = share if point > cell else 1 - share
                        influence[row, effect, 1 + (point - 1) * arms + arm] = -sign * slope * part
    return effects, influence, coarseness


@kernel
def _monotone(mean: Floats, arm: int, arms: int, curve: Floats) -> None:
    """One arm's distribution function, rearranged: its values sorted, from 0 to 1."""
    curve[0], curve[-1] = 0.0, 1.0
    for point in range(1, len(curve) - 1):
        value = mean[1 + (point - 1) * arms + arm] / mean[0]
        value = min(value, 1.0) if value > 0 else 0.0
        place = point
        while curve[place - 1] > value:
            curve[place] = curve[place - 1]
            place -= 1
        curve[place] = value


@kernel
def _quantile(curve: Floats, grid: Floats, level: float) -> tuple[float, int, float]:
    """The value, the grid's cell that holds it, and how far through that cell it lies."""
    cell = 0
    while cell < len(curve) - 2 and curve[cell + 1] < level:
        cell += 1
    share = (level - curve[cell]) / (curve[cell + 1] - curve[cell])
    return grid[cell] + share * (grid[cell + 1] - grid[cell]), cell, share

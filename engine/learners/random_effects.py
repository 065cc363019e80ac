"""A shift for each of many groups, each shrunk by its own evidence."""

from typing import NamedTuple

import numpy as np

from engine.core.arrays import Floats, Ints

# The spreads between groups that are weighed, in units of the least that the data could show.
_SPREADS = np.geomspace(0.03, 3000, 60)
# Groups whose noise differs by less than this share are weighed together.
_BAND = 0.02


class Shifts(NamedTuple):
    """Per group, its posterior mean and variance around the mean of all rows."""

    mean: Floats
    variance: Floats
    between: float


def shifts(group: Ints, count: int, target: Floats, weight: Floats, fitted: int = 1) -> Shifts:
    """Of target = centre + its group's normal shift + noise. An empty group gets the prior.

    `fitted` counts the numbers that were fitted to each group, with the shift.
    """
    mass = np.bincount(group, weight, count)
    seen = mass > 0
    means = np.bincount(group, weight * target, count) / np.where(seen, mass, 1)
    freedom = int((np.bincount(group, weight > 0) - fitted).clip(0).sum())
    overall = float(mass @ means / mass.sum())
    # Only rows that share a group can tell its shift from their noise.
    if freedom < 3 or seen.sum() < 3 or not np.ptp(target[weight > 0]):
        return Shifts(np.zeros(count), np.zeros(count), 0.0)
    left = target - means[group]
    unit = weight @ left**2 / freedom + 1e-12 * weight @ (target - overall) ** 2 / len(target)
    # Uneven sampling weights make a mean noisier than its weight says.
    squares = weight * left**2 + 1e-300
    uneven = weight @ squares / squares.sum() / weight[weight > 0].mean()
    noise = unit * max(uneven, 1) / mass[seen]
    between, centre = _prior(means[seen] - overall, noise)
    trust = np.zeros(count)
    trust[seen] = between / (between + noise)
    found = trust * (means - overall - centre)
    return Shifts(found - mass @ found / mass.sum(), between * (1 - trust), between)


def _prior(means: Floats, noise: Floats) -> tuple[float, float]:
    """Posterior means of the groups' variance and centre, with an even prior on its logarithm."""
    least = np.sum((noise.min() / noise) ** 2) ** -0.25 * np.sqrt(noise.min())
    between = (_SPREADS * max(least, 10 * means.std() / _SPREADS[-1])) ** 2
    band = (np.log(noise / noise.min()) / _BAND).astype(np.int64)
    sums = np.array([np.bincount(band, each) for each in (None, noise, means, means**2)])
    counts, noises, totals, squares = sums[:, sums[0] > 0]
    precision = 1 / np.add.outer(between, noises / counts)
    centres = precision @ totals / (mass := precision @ counts)
    fits = np.log(precision) @ counts - np.log(mass) - precision @ squares + centres**2 * mass
    odds = np.exp((fits - fits.max()) / 2)
    return float(between @ odds / odds.sum()), float(centres @ odds / odds.sum())

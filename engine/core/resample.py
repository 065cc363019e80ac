"""Folds and half-samples that keep clusters whole and spread every arm evenly."""

import numpy as np

from engine.core.arrays import Array, Bools, Ints
from engine.core.kernel import kernel


class Units:
    """What is resampled: clusters, or rows. Each has a stratum: the rarest group that it holds."""

    def __init__(self, unit: Ints, group: Ints) -> None:
        self.of_row = unit
        self.count = int(unit.max()) + 1
        rarity = np.argsort(np.argsort(np.bincount(group), kind="stable")).astype(np.uint16)
        self._stratum = np.full(self.count, len(rarity), np.uint16)
        np.minimum.at(self._stratum, unit, rarity[group])
        self._starts = np.r_[0, np.bincount(self._stratum).cumsum()]

    def ranks(self, random: np.random.Generator) -> Ints:
        """Per row, its unit's place in a random order that runs stratum by stratum.

        A stored forest's rows are found again from these draws, so they must never change.
        """
        return _places(random.permutation(self.count), self._stratum, self._starts)[self.of_row]

    def folds(self, count: int, random: np.random.Generator) -> Ints:
        return self.ranks(random) % min(count, self.count)

    def half(self, random: np.random.Generator) -> Bools:
        """Estimates on such halves spread as widely as the full sample's standard error."""
        return self.folds(2, random) == random.integers(2)


@kernel
def _places(order: Ints, stratum: Array, starts: Ints) -> Ints:
    """Each unit's place after a stable sort of `order` by stratum."""
    place, free = np.empty(len(order), np.int64), starts.copy()
    for unit in order:
        place[unit] = free[stratum[unit]]
        free[stratum[unit]] += 1
    return place


def members(group: Ints, count: int) -> list[Ints]:
    """The rows of each group. A row of group −1 is in none."""
    sizes = np.bincount(group + 1, minlength=count + 1)
    return np.split(np.argsort(group, kind="stable"), sizes.cumsum()[:-1])[1:]


def some_rows(rows: Ints, most: int, random: np.random.Generator) -> Ints:
    return rows if len(rows) <= most else np.sort(random.choice(rows, most, replace=False))

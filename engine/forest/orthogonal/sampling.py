"""Which rows form each half, and shape and fill each tree. All of it follows from the seed."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from engine.core.arrays import Array
from engine.core.errors import InputError
from engine.core.resample import Units
from engine.core.run import Run
from engine.designs.sample.sample import Sample
from engine.forest.bags import honest_halves
from engine.forest.split import MAX_ROWS

# A half is halved for a bag and again for honesty, and no part may be empty.
_LEAST_UNITS = 8
# A tree lies within its bag's half-sample.
FULL_SHARE = 0.5


@dataclass(frozen=True)
class Side:
    """One half of the rows, in whole clusters and with its share of every arm."""

    rows: Array  # uint32
    units: Units  # of those rows

    def bag(
        self, size: int, share: float, random: np.random.Generator
    ) -> tuple[Array, list[tuple[Array, Array, int]]]:
        """As `honest_halves`, for trees that each get this share of the half.

        The rows that shape a tree come shuffled, so that any node's first rows are a fair sample.
        """
        own, parts = honest_halves(self.units, size, random)
        trees = []
        for shaping, filling, seed in parts:
            if share < FULL_SHARE:
                drawn = (random.random(self.units.count) < share / FULL_SHARE)[self.units.of_row]
                shaping, filling = shaping[drawn[shaping]], filling[drawn[filling]]
            shaping = random.permutation(shaping)[:MAX_ROWS]
            trees.append((self.rows[shaping], self.rows[filling], seed))
        return self.rows[own], trees


def sides(sample: Sample, run: Run) -> tuple[Side, Side]:
    units = sample.units
    if units.count < _LEAST_UNITS:
        raise InputError(
            "too_few_rows",
            f"orthogonal_forest needs at least {_LEAST_UNITS} "
            f"{'clusters' if sample.clusters.shape[1] else 'rows'}, and there are "
            f"{units.count}. Use dml, which does not halve the data.",
        )
    first = units.half(run.random("halves"))
    return _side(sample, np.flatnonzero(first)), _side(sample, np.flatnonzero(~first))


def fillings(sample: Sample, shape: tuple[int, int], share: float, run: Run) -> Iterator[Array]:
    """Each tree's honest rows again, for forests of (bags, trees in each) a half."""
    both = sides(sample, run)
    for index in range(2 * shape[0]):
        trees = both[index // shape[0]].bag(shape[1], share, run.random("bag", index))[1]
        yield from (filling for _, filling, _ in trees)


def _side(sample: Sample, rows: Array) -> Side:
    units = np.unique(sample.units.of_row[rows], return_inverse=True)[1]
    return Side(rows.astype(np.uint32), Units(units, sample.strata[rows]))

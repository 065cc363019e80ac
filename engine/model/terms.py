"""A basis: terms that are products of simple functions of single columns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from engine.arrays import Floats, Ints
from engine.kernel import kernel
from engine.model.inputs import Inputs, Widths
from engine.model.parts import expect, expect_within, part

# What a factor takes of its column. LINE and the bends are in standard deviations from the mean,
# where a missing value is 0.
ONE, LINE, ABOVE, BELOW, EQUALS, MISSING = range(6)
_BLOCK = 64


class Factor(NamedTuple):
    column: int
    kind: int
    knot: float = 0.0  # a bend's place, or a label's code


Term = tuple[Factor, ...]


@part
class Terms:
    column: Ints  # (terms, factors)
    kind: Ints
    knot: Floats
    # (4, columns): mean, standard deviation, and the range that values are kept within.
    scaling: Floats

    @staticmethod
    def of(terms: Sequence[Term], scaling: Floats) -> "Terms":
        table = np.zeros((3, len(terms), max(map(len, terms), default=0)))
        for index, term in enumerate(terms):
            table[:, index, : len(term)] = np.reshape(term, (-1, 3)).T
        return Terms(table[0].astype(np.int64), table[1].astype(np.int64), table[2], scaling)

    @property
    def outputs(self) -> int:
        return len(self.column)

    @property
    def cost(self) -> float:
        return 0.002 * self.column.size

    def __call__(self, inputs: Inputs) -> Floats:
        return _expand(inputs.values, self.column, self.kind, self.knot, self.scaling)

    def check(self, widths: Widths) -> None:
        expect(self.column, np.int64, None, None)
        expect(self.kind, np.int64, *self.column.shape)
        expect(self.knot, np.float64, *self.column.shape)
        expect(self.scaling, np.float64, 4, widths.values)
        expect_within(self.column, 0, widths.values)
        expect_within(self.kind, ONE, MISSING + 1)


@kernel
def _expand(values: Floats, column: Ints, kind: Ints, knot: Floats, scaling: Floats) -> Floats:
    """A block of rows at a time, column by column, so that the inner loops have no branch."""
    rows, width = values.shape
    out = np.empty((rows, len(column)))
    size = min(_BLOCK, max(rows, 1))
    raw, standard, product = np.empty((width, size)), np.empty((width, size)), np.empty(size)
    for start in range(0, rows, size):
        count = min(size, rows - start)
        source, target = values[start : start + count], out[start : start + count]
        for k in range(width):
            mean, spread, low, high = scaling[0, k], scaling[1, k], scaling[2, k], scaling[3, k]
            for i in range(count):
                raw[k, i] = source[i, k]
            for i in range(count):
                value = (min(max(raw[k, i], low), high) - mean) / spread
                standard[k, i] = 0.0 if np.isnan(raw[k, i]) else value
        for term in range(len(column)):
            for i in range(count):
                product[i] = 1.0
            for factor in range(column.shape[1]):
                how, place, j = (
                    kind[term, factor],
                    knot[term, factor],
                    np.uint64(column[term, factor]),
                )
                if how == LINE:
                    for i in range(count):
                        product[i] *= standard[j, i]
                elif how in (ABOVE, BELOW):
                    side = 1.0 if how == ABOVE else -1.0
                    for i in range(count):
                        product[i] *= max(side * (standard[j, i] - place), 0.0)
                elif how != ONE:
                    for i in range(count):
                        product[i] *= raw[j, i] == place if how == EQUALS else np.isnan(raw[j, i])
            for i in range(count):
                target[i, term] = product[i]
    return out

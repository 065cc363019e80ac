"""A basis: terms that are products of simple functions of single columns."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from engine.core.arrays import Floats, Ints
from engine.core.kernel import inlined, kernel
from engine.model.inputs import Inputs, Widths
from engine.model.parts import expect, expect_within, part

# What a factor takes of its column. LINE, the bends and the steps are in standard deviations from
# the mean, where a missing value is 0.
ONE, LINE, ABOVE, BELOW, EQUALS, MISSING, STEP_UP, STEP_DOWN = range(8)
_BLOCK = 64


class Factor(NamedTuple):
    column: int
    kind: int
    knot: float = 0.0  # a bend's or a step's place, or a label's code


Term = tuple[Factor, ...]


@part
class Terms:
    column: Ints  # (terms, factors)
    kind: Ints
    knot: Floats
    # (4, columns): mean, standard deviation, and the range that values are kept within.
    scaling: Floats
    # (3, columns), if the columns are views: the input that each reads, an origin and a width. With
    # a width above 0 the view is asinh((input − origin) / width), of the input kept within range.
    views: Floats | None = None

    @staticmethod
    def of(terms: Sequence[Term], scaling: Floats, views: Floats | None = None) -> "Terms":
        table = np.zeros((3, len(terms), max(map(len, terms), default=0)))
        for index, term in enumerate(terms):
            table[:, index, : len(term)] = np.reshape(term, (-1, 3)).T
        column, kind = table[:2].astype(np.int64)
        return Terms(column, kind, table[2], scaling, views)

    @property
    def outputs(self) -> int:
        return len(self.column)

    @property
    def cost(self) -> float:
        return 0.002 * self.column.size

    def __call__(self, inputs: Inputs) -> Floats:
        return _expand(inputs.values, *self._arrays)

    def sum(self, inputs: Inputs, weights: Floats, bias: float) -> Floats:
        """(rows, 1): the terms times (terms, 1) weights, without ever holding (rows, terms)."""
        return _sum(inputs.values, *self._arrays, weights, bias)[:, None]

    @cached_property
    def _arrays(self) -> tuple[tuple[Ints, Ints, Floats], Floats, Ints]:
        views = self.views
        if views is None:
            views = np.outer([1.0, 0, 0], np.arange(self.scaling.shape[1]))
        table = self.column, self.kind, self.knot
        return table, np.vstack([self.scaling, views]), np.unique(self.column)

    def check(self, widths: Widths) -> None:
        expect(self.column, np.int64, None, None)
        expect(self.kind, np.int64, *self.column.shape)
        expect(self.knot, np.float64, *self.column.shape)
        columns = widths.values
        if self.views is not None:
            expect(self.views, np.float64, 3, None)
            expect_within(self.views[0], 0, widths.values)
            columns = self.views.shape[1]
        expect(self.scaling, np.float64, 4, columns)
        expect_within(self.column, 0, columns)
        expect_within(self.kind, ONE, STEP_DOWN + 1)


@inlined
def _load(values: Floats, scaling: Floats, used: Ints, raw: Floats, standard: Floats) -> None:
    """A block's columns, as they are and standardised. Loops over their rows compile to SIMD."""
    for k in used:
        mean, spread, low, high = scaling[0, k], scaling[1, k], scaling[2, k], scaling[3, k]
        source, origin, width = np.uint64(scaling[4, k]), scaling[5, k], scaling[6, k]
        for i in range(len(values)):
            raw[k, i] = values[i, source]
        for i in range(len(values)):
            standard[k, i] = min(max(raw[k, i], low), high)
        for i in range(len(values) if width > 0 else 0):
            standard[k, i] = np.arcsinh((standard[k, i] - origin) / width)
        for i in range(len(values)):
            standard[k, i] = 0.0 if np.isnan(raw[k, i]) else (standard[k, i] - mean) / spread


@inlined
def _term(table: Any, term: int, raw: Floats, standard: Floats, count: int, out: Floats) -> None:
    """One term on a block's first `count` rows."""
    column, kind, knot = table
    for i in range(count):
        out[i] = 1.0
    for factor in range(column.shape[1]):
        how, place, j = kind[term, factor], knot[term, factor], np.uint64(column[term, factor])
        if how == LINE:
            for i in range(count):
                out[i] *= standard[j, i]
        elif how == ABOVE or how == BELOW:  # noqa: SIM109
            side = 1.0 if how == ABOVE else -1.0
            for i in range(count):
                out[i] *= max(side * (standard[j, i] - place), 0.0)
        elif how == EQUALS:
            for i in range(count):
                out[i] = out[i] if raw[j, i] == place else 0.0
        elif how == MISSING:
            for i in range(count):
                out[i] = out[i] if np.isnan(raw[j, i]) else 0.0
        elif how != ONE:
            for i in range(count):
                out[i] = out[i] if (standard[j, i] > place) == (how == STEP_UP) else 0.0


@inlined
def _room(values: Floats, scaling: Floats) -> tuple[Floats, Floats, Floats]:
    shape = scaling.shape[1], min(_BLOCK, len(values))
    return np.empty(shape), np.empty(shape), np.empty(shape[1])


@kernel
def _expand(values: Floats, table: Any, scaling: Floats, used: Ints) -> Floats:
    out = np.empty((len(values), len(table[0])))
    raw, standard, found = _room(values, scaling)
    for start in range(0, len(values), _BLOCK):
        target = out[start : start + _BLOCK]
        _load(values[start : start + _BLOCK], scaling, used, raw, standard)
        for term in range(out.shape[1]):
            _term(table, term, raw, standard, len(target), found)
            for i in range(len(target)):
                target[i, term] = found[i]
    return out


@kernel
def _sum(
    values: Floats, table: Any, scaling: Floats, used: Ints, weights: Floats, bias: float
) -> Floats:
    out = np.full(len(values), bias)
    raw, standard, found = _room(values, scaling)
    for start in range(0, len(values), _BLOCK):
        target = out[start : start + _BLOCK]
        _load(values[start : start + _BLOCK], scaling, used, raw, standard)
        for term in range(len(weights)):
            weight = weights[term, 0]
            if weight != 0:
                _term(table, term, raw, standard, len(target), found)
                for i in range(len(target)):
                    target[i] += found[i] * weight
    return out

"""Covariates as numbers and as one-byte bins, made once and shared by every learner and tree."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from engine.core.arrays import Bins, Bools, Floats, Ints
from engine.core.kernel import kernel
from engine.core.run import SERIAL, Run
from engine.model.parts import expect, expect_within, part

BINS = 256
# Gaps take the first or last bin. Numbers keep this far from both, so that merged bins never mix
# the two. Labels take the bins from 1 up.
_MARGIN = 8
_EDGES = BINS - 2 * _MARGIN - 1
_ROWS_FOR_EDGES = 100_000
_BLOCK = 16_384


class Widths(NamedTuple):
    """How many columns of values and of bins a predictor may read."""

    values: int
    bins: int


@dataclass(frozen=True, eq=False)
class Inputs:
    values: Floats
    bins: Bins
    labels: Ints  # per column of values: its number of labels, or 0
    source: Ints  # per column of bins: its column of values
    # What learners derive from these rows and want to share between fits.
    shared: dict[str, Any] = field(default_factory=dict)

    @property
    def rows(self) -> int:
        return len(self.values)

    @property
    def label_bins(self) -> Bools:
        return self.labels[self.source] > 0

    def take(self, rows: Ints | slice) -> "Inputs":
        if isinstance(rows, slice):
            return Inputs(self.values[rows], self.bins[rows], self.labels, self.source)
        # `take` copies whole rows, several times as fast as an index does.
        return Inputs(self.values.take(rows, 0), self.bins.take(rows, 0), self.labels, self.source)

    def extended(self, indicators: Floats) -> "Inputs":
        """With 0/1 columns added on the right."""
        added = np.broadcast_to(indicators, (self.rows, indicators.shape[-1]))
        first = len(self.labels)
        return Inputs(
            np.concatenate([self.values, added], axis=1),
            np.concatenate([self.bins, added.astype(np.uint8) + 1], axis=1),
            np.concatenate([self.labels, np.zeros(added.shape[1], np.int64)]),
            np.concatenate([self.source, np.arange(first, first + added.shape[1])]),
        )


@part
class Binning:
    """A number with gaps is binned twice, with the gaps lowest and highest.

    A split then sends them either way by its choice of column, and trees need no rule for gaps.
    """

    edges: Floats  # (values, BINS), ascending and padded with infinity
    labels: Ints
    source: Ints
    gap: Bins  # per column of bins: the bin of a missing value

    @classmethod
    def fit(cls, values: Floats, labels: Ints, run: Run = SERIAL) -> Self:
        edges = np.full((len(labels), BINS), np.inf)

        def cut(index: int) -> list[tuple[int, int]]:
            column, count = values[:, index].copy(), labels[index]
            found = np.arange(count - 1) + 0.5 if count else _edges(column)
            edges[index, : len(found)] = found
            twice = not count and np.isnan(column).any()
            return [(index, 0), (index, BINS - 1)] if twice else [(index, 0)]

        columns = [each for own in run.map(cut, range(len(labels))) for each in own]
        source, gap = np.array(columns, np.int64).reshape(-1, 2).T
        return cls(edges, labels.astype(np.int64), source.copy(), gap.astype(np.uint8))

    def __call__(self, values: Floats, run: Run = SERIAL) -> Inputs:
        values = np.require(values, np.float64, ("C", "W"))
        if values.shape[1:] != self.labels.shape:
            raise ValueError(f"Expected (rows, {len(self.labels)}) values, not {values.shape}.")
        # A walk reads one bin even at a leaf, so there is always a column.
        bins = np.zeros((len(values), max(1, len(self.source))), np.uint8)

        def assign(start: int) -> None:
            block = slice(start, start + _BLOCK)
            _assign(values[block], self.edges, self.source, self.gap, bins[block])

        run.map(assign, range(0, len(values), _BLOCK))
        return Inputs(values, bins, self.labels, self.source)

    def check(self) -> Widths:
        expect(self.labels, np.int64, None)
        expect(self.edges, np.float64, len(self.labels), BINS)
        expect(self.source, np.int64, None)
        expect(self.gap, np.uint8, len(self.source))
        expect_within(self.source, 0, len(self.labels))
        return Widths(len(self.labels), max(1, len(self.source)))


def _edges(column: Floats) -> Floats:
    """Midpoints between distinct values: all of them, or those nearest to spaced ranks."""
    if len(column) > _ROWS_FOR_EDGES:
        drawn = column[np.random.default_rng(0).integers(len(column), size=_ROWS_FOR_EDGES)]
        column = np.append(drawn, [np.fmin.reduce(column), np.fmax.reduce(column)])
    distinct, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    middles = distinct[:-1] / 2 + distinct[1:] / 2
    if len(middles) > _EDGES:
        # A value that fills several bins would waste them, so its count is capped.
        ranks = np.minimum(counts, counts.sum() // _EDGES).cumsum()
        # Bins are narrower in the tails, where a smoother's error is largest.
        even = np.arange(1, _EDGES + 1) / (_EDGES + 1)
        shares = even - 0.75 * np.sin(2 * np.pi * even) / (2 * np.pi)
        places = np.searchsorted(ranks, shares * ranks[-1])
        middles = middles[np.unique(places.clip(max=len(middles) - 1))]
    # Repeats spread a few values over the byte, so that they stay apart when bins are merged.
    spread = np.repeat(middles, _EDGES // max(1, len(middles)))
    return np.concatenate([np.full(_MARGIN - 1, -np.inf), spread])


@kernel
def _assign(values: Floats, edges: Floats, source: Ints, gap: Bins, bins: Bins) -> None:
    for row in range(len(values)):
        for column in range(len(source)):
            origin = np.uint64(source[column])
            value = values[row, origin]
            below = 0
            for power in range(7, -1, -1):
                below += int(edges[origin, below + (1 << power) - 1] < value) << power
            bins[row, column] = gap[column] if np.isnan(value) else below + 1

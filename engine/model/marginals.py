"""How each feature was spread in training: the background of contributions, and of drift."""

from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import chdtrc

from engine.core.arrays import Floats, Ints
from engine.core.errors import Notice, notice
from engine.core.resample import some_rows
from engine.core.run import Run
from engine.core.sampling import Json, Sampling, effective_size
from engine.model.inputs import Widths
from engine.model.parts import expect, part, require
from engine.table.wording import listed

POINTS = 256
# Quantiles from this many rows are as exact as their own spacing.
_ROWS = 50_000
_CELLS, _CELL_ROWS = 16, 10
# A tenth of the rows have moved: a quarter of a standard deviation, for a normal feature.
_MOVED = 0.1
_CHANCE = 0.001


@part
class Marginals:
    """Each column is sorted on its own, so no training row can be read from it."""

    # (points, features): evenly spaced quantiles of the encoded values, with gaps last.
    values: Floats
    # (2, features): the independent rows behind each, and how many rows repeat each of those.
    # None for a model that knows only a typical row.
    sizes: Floats | None = None

    @classmethod
    def of(cls, features: Floats, sampling: Sampling, run: Run) -> Self:
        rows = some_rows(np.arange(len(features)), _ROWS, run.random("marginals"))
        own, width = sampling.take(rows), features.shape[1]
        values, repeats = np.empty((POINTS, width)), np.ones(width)
        for at in range(width):
            order = np.argsort(column := features[rows, at])
            places = np.searchsorted(own.share[order].cumsum(), (np.arange(POINTS) + 0.5) / POINTS)
            values[:, at] = column[order[places]]
            for cluster in own.clusters.T:
                rank = np.searchsorted(values[:, at], column) * 1.0
                rank -= rank.mean()
                repeats[at] = max(
                    repeats[at], np.sum(np.bincount(cluster, rank) ** 2) / (rank @ rank or 1)
                )
        return cls(values, np.array([effective_size(own.weight) / repeats, repeats]))

    def counts(self, features: Floats, weight: Floats | None = None) -> Floats:
        """(features, cells). They add up over batches."""
        found = np.zeros((len(self._edges), 2 * _CELLS + 2))
        for own, edges, column in zip(found, self._edges, features.T, strict=True):
            cell: Ints = np.searchsorted(edges, column)
            own += np.bincount(np.where(np.isnan(column), len(own) - 1, cell), weight, len(own))
        return found

    def drift(self, names: list[str], counts: Floats, rows: float) -> list[Json] | None:
        """The distance is the share of the rows that would have to move to another cell."""
        if self.sizes is None:
            return None
        counts = counts + 1e-300
        before, after = (
            c / c.sum(axis=1, keepdims=True) for c in (self.counts(self.values), counts)
        )
        old, new = self.sizes[0, :, None], np.maximum(rows / self.sizes[1, :, None], 1)
        pooled = (old * before + new * after) / (old + new)
        squares = np.sum(
            (after - before) ** 2 / (pooled.clip(1e-300) * (1 / old + 1 / new)), axis=1
        )
        chance = chdtrc(np.maximum(np.count_nonzero(pooled > 1e-12, axis=1) - 1, 1), squares)
        distances = np.abs(after - before).sum(axis=1) / 2
        return [
            {"feature": name, "distance": float(far), "drifted": bool(far > _MOVED and p < _CHANCE)}
            for name, far, p in zip(names, distances, chance, strict=True)
        ]

    @cached_property
    def _edges(self) -> list[Floats]:
        """Each cell holds enough training rows for a test. A value that they share gets its own."""
        found = []
        for at, column in enumerate(self.values.T):
            size = 1 if self.sizes is None else self.sizes[0, at]
            step = max(len(column) // int(np.clip(size // _CELL_ROWS, 2, _CELLS)), 1)
            cuts = column[step - 1 : -1 : step][:_CELLS]
            copies = np.searchsorted(column, cuts, "right") - np.searchsorted(column, cuts)
            edges = np.unique(np.r_[cuts, np.nextafter(cuts[copies >= step], -np.inf)])
            found.append(edges[~np.isnan(edges)])
        return found

    def check(self, widths: Widths) -> None:
        expect(self.values, np.float64, None, widths.values)
        require(0 < len(self.values) <= POINTS, "bad marginals")
        if self.sizes is not None:
            expect(self.sizes, np.float64, 2, widths.values)
            require((self.sizes > 0).all(), "bad marginals")


def drifted(drift: list[Json] | None) -> list[Notice]:
    if not (names := [entry["feature"] for entry in drift or () if entry["drifted"]]):
        return []
    message = (
        f"These rows differ from the training rows in {listed(names)}. A policy's budget and "
        "limits were set for rows like those, and the effects may have changed too."
    )
    return [notice("drift", message, columns=names)]

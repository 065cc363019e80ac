"""A halved sample, and the pairs of forests that can be grown and filled on it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from engine.core.arrays import Array, Floats, Ints
from engine.core.run import Run
from engine.designs.scores import Signal
from engine.forest.bags import Bag, growth, out_of_bag_means
from engine.forest.orthogonal.anchors import at_anchors, choose_bars, with_bars
from engine.forest.orthogonal.grow import Grown, Nursery
from engine.forest.orthogonal.halves import Half, errors
from engine.forest.orthogonal.targets import Targets, mean_equation, threshold_equation
from engine.model.inputs import Inputs
from engine.model.orthogonal.equations import ARMS, Equation, moment_values
from engine.model.orthogonal.local import LocalFits
from engine.model.orthogonal.predict import LinearEffects, Reader, block_rows
from engine.spec.options import OrthogonalForest

_BLOCK = 8192
_NODE_BAR = 1.0
# Trees split for the outermost quantiles and a middle one; the others move with them.
_SPLIT_LEVELS = 3


@dataclass(frozen=True)
class Forests:
    posed: Targets
    halves: tuple[Half, Half]
    features: Inputs
    options: OrthogonalForest

    @cached_property
    def residuals(self) -> Array:
        """(rows, targets), from the other half's lassos on all its rows."""
        first, second = self.halves
        linear = first.start.copy()
        linear[first.side.rows] = second.start[first.side.rows]
        return errors(self.posed.observed, linear, self.posed.logistic)

    @cached_property
    def spread(self) -> Floats:
        seen = np.maximum((~np.isnan(self.posed.observed)).sum(axis=0), 1)
        return np.sqrt(np.square(self.residuals).sum(axis=0, dtype=float) / seen).clip(1e-3)

    @cached_property
    def means(self) -> tuple[Equation, Floats]:
        return mean_equation(self.posed, self.spread)

    @cached_property
    def nursery(self) -> Nursery:
        posed, sample, options = self.posed, self.posed.sample, self.options
        equation, levels = self.means[0], np.unique(options.quantiles or [])
        if len(levels):
            places = np.linspace(0, len(levels) - 1, _SPLIT_LEVELS).round().astype(int)
            levels = np.unique(levels[places])
            equation = threshold_equation(posed, len(levels))
            sides = np.tile(np.c_[sample.arm == 0, sample.treatment], len(levels))
        elif posed.kind == ARMS:
            sides = sample.treatment
        elif sample.instrument is None:
            sides = self.residuals[:, : sample.effects]
        else:
            sides = self.residuals[:, -1:]
        fits = LocalFits(
            posed.design,
            posed.observed,
            np.ascontiguousarray(sample.weight),
            posed.logistic,
            posed.learnt,
            np.stack([half.start for half in self.halves]),
            (options.penalty or 0.0) * self.spread,
            np.stack([half.noise for half in self.halves]),
        )
        bars = np.full(len(self.spread), 0.0 if options.penalty else _NODE_BAR)
        fits, high = with_bars(fits, self.halves, bars), np.ascontiguousarray(sides > 0, np.uint8)
        bins = self.features.bins
        return Nursery(self.halves, fits, equation, levels, high, bins, options.subsample)

    def grow(self, min_leaf: int, shape: tuple[int, int], run: Run) -> Grown:
        limits = growth(self.features, min_leaf, self.options.max_depth or 100)
        return self.nursery.grow(limits, shape, run)

    def local_fits(self, grown: Grown, run: Run) -> LocalFits:
        """With the penalties that suit these forests' kernels."""
        fits = self.nursery.fits
        if self.options.penalty:
            return fits
        bars = choose_bars(fits, self.halves, grown, self.features.bins, run.silent())
        return with_bars(fits, self.halves, bars)

    def residualise(self, grown: Grown, fits: LocalFits, most: int, run: Run) -> tuple[Array, int]:
        return at_anchors(fits, self.halves, grown, self.features.bins, most, run)

    def values(self, equation: Equation, linear: Array) -> Array:
        return moment_values(equation, self.posed.observed, linear, self.nursery.fits.weight)


def held_out(
    bags: list[Bag], reader: Reader, inputs: Inputs, values: Array, run: Run
) -> tuple[Floats, Signal]:
    """Each row's effects from the bags that never saw it, and a signal whose mean is the truth.

    The signal is one Newton step: the effect plus the influence of the row's own moments.
    """
    column = reader.weight_column

    def block(rows: Ints) -> Floats:
        mean = out_of_bag_means(bags, inputs, rows)
        effects, influence, _ = reader.solve(mean)
        surprise = values[rows] / values[rows, column, None] * mean[:, column, None] - mean
        step = np.einsum("rec,rc->re", influence, surprise)
        weight = np.repeat(values[rows, column, None], reader.effects, axis=1).astype(float)
        if isinstance(reader, LinearEffects):
            # Where the treatment or the instrument hardly moves, a step is long and says little.
            strength = mean[:, reader.layout.diagonal()[: reader.effects]]
            weight *= (strength / mean[:, column, None].clip(1e-12)) ** 2
        return np.stack([effects, effects + step, weight])

    size = block_rows(reader, values.shape[1], _BLOCK)
    blocks = np.split(np.arange(inputs.rows), range(size, inputs.rows, size))
    effects, target, weight = np.concatenate(run.map(block, blocks), axis=1)
    usable = np.isfinite(target)
    # A row that the bags cannot judge gets the effects of all rows together.
    overall = reader.solve(values.mean(axis=0, dtype=float)[None])[0]
    effects = np.where(np.isfinite(effects), effects, np.nan_to_num(overall))
    return effects, Signal(np.where(usable, target, effects), np.where(usable, weight, 0.0))

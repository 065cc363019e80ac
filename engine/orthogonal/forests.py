"""A halved sample, and the pairs of forests that can be grown and filled on it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from engine.arrays import Array, Floats
from engine.forest.bags import growth
from engine.model.inputs import Inputs
from engine.orthogonal.anchors import at_anchors, choose_bars, with_bars
from engine.orthogonal.equations import ARMS, Equation, moment_values
from engine.orthogonal.grow import Grown, Nursery
from engine.orthogonal.halves import Half, errors
from engine.orthogonal.local import LocalFits
from engine.orthogonal.problem import Problem, mean_equation, threshold_equation
from engine.run import Run
from engine.spec.options import OrthogonalForest

_NODE_BAR = 1.0
# Trees split for the outermost quantiles and a middle one; the others move with them.
_SPLIT_LEVELS = 3


@dataclass(frozen=True)
class Forests:
    problem: Problem
    halves: tuple[Half, Half]
    features: Inputs
    options: OrthogonalForest

    @cached_property
    def residuals(self) -> Array:
        """(rows, targets), from the other half's lassos on all its rows."""
        first, second = self.halves
        linear = first.start.copy()
        linear[first.side.rows] = second.start[first.side.rows]
        return errors(self.problem.observed, linear, self.problem.logistic)

    @cached_property
    def spread(self) -> Floats:
        seen = np.maximum((~np.isnan(self.problem.observed)).sum(axis=0), 1)
        return np.sqrt(np.square(self.residuals).sum(axis=0, dtype=float) / seen).clip(1e-3)

    @cached_property
    def means(self) -> tuple[Equation, Floats]:
        return mean_equation(self.problem, self.spread)

    @cached_property
    def nursery(self) -> Nursery:
        problem, sample, options = self.problem, self.problem.sample, self.options
        equation, levels = self.means[0], np.unique(options.quantiles or [])
        if len(levels):
            places = np.linspace(0, len(levels) - 1, _SPLIT_LEVELS).round().astype(int)
            levels = np.unique(levels[places])
            equation = threshold_equation(problem, len(levels))
            sides = np.tile(np.c_[sample.arm == 0, sample.treatment], len(levels))
        elif problem.kind == ARMS:
            sides = sample.treatment
        elif sample.instrument is None:
            sides = self.residuals[:, : sample.effects]
        else:
            sides = self.residuals[:, -1:]
        fits = LocalFits(
            problem.design,
            problem.observed,
            np.ascontiguousarray(sample.weight),
            problem.logistic,
            problem.learnt,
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
        return moment_values(equation, self.problem.observed, linear, self.nursery.fits.weight)

"""The orthogonal random forest (Oprescu, Syrgkanis and Wu 2019).

θ(x) solves an orthogonal moment whose nuisances are lassos fitted near x. The data is halved and
each half grows a forest. One forest's kernel weights the lassos, the other's weights the moment on
their residuals, and the two ways round are pooled. `engine.orthogonal` holds the steps.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit, softmax

from engine.arrays import Array, Floats
from engine.errors import InputError, notice
from engine.estimators import causal_forest
from engine.estimators.estimate import Estimate, variance_weighted
from engine.estimators.options import OrthogonalForest
from engine.forest.bags import Bag, bag_shape, growth, out_of_bag
from engine.forest.moments import Moments
from engine.inference.scores import constant_effect
from engine.model.effects import Effects
from engine.nuisance import Nuisances
from engine.orthogonal.anchors import at_anchors, choose_bars, with_bars
from engine.orthogonal.equations import ARMS, Equation, moment_values
from engine.orthogonal.grow import Grown, Nursery
from engine.orthogonal.halves import Half, errors, halve
from engine.orthogonal.local import LocalFits
from engine.orthogonal.predict import (
    ForestPair,
    LinearEffects,
    QueriedOrthogonalForest,
    StoredOrthogonalForest,
)
from engine.orthogonal.problem import Problem, mean_equation, pose, threshold_equation
from engine.orthogonal.quantiles import Quantiles
from engine.run import Run

_TREES = 200  # in each half's forest
_PILOT_SHAPE = (16, 1)
_ANCHORS, _PILOT_ANCHORS = 64, 24  # in each half, at most
_NODE_BAR = 1.0
_SPLIT_LEVELS = 3
# A request to a model that fits lassos for each row should end within about a minute.
_QUERY_ROWS, _QUERY_MICROSECONDS = 1000, 60e6


def fit(
    nuisances: Nuisances, options: OrthogonalForest, replicates: int | None, run: Run
) -> Estimate:
    forests = Forests.of(nuisances, options, run.stage("fitting each half's lassos", 0, 0.15))
    min_leaf = options.min_leaf or forests.tune_leaf(run.stage("choosing the leaf size", 0.15, 0.3))
    bags, size = bag_shape(options.trees or _TREES, replicates)
    grown = forests.grow(min_leaf, (bags, size), run.stage("growing trees", 0.3, 0.7))
    local = run.stage("fitting local lassos", 0.7, 0.95)
    fits, linear, anchors = forests.residualise(grown, _ANCHORS, local)
    equation, scale = forests.means
    means = forests.leaf_moments(grown, equation, linear)
    out_of_fold = forests.out_of_bag(grown, means, run.stage("predicting out of bag", 0.95, 1))

    problem, levels, effects = forests.problem, options.quantiles or [], None
    reader: LinearEffects | Quantiles = LinearEffects(equation.layout, scale)
    if problem.grid is not None:
        equation, reader = threshold_equation(problem), Quantiles(problem.grid, np.array(levels))
        names = problem.sample.effect_names
        effects = [{"treatment": name, "quantile": level} for name in names for level in levels]
    pair, warnings = ForestPair(grown.trees, bags, reader), variance_weighted(nuisances)
    details = {"trees": bags * size, "bags": bags, "min_leaf": min_leaf, "local": options.local}
    predictor: Effects
    if options.local == "query":
        predictor = QueriedOrthogonalForest(pair, grown.members, fits, tuple(equation))
        max_rows = int(np.clip(_QUERY_MICROSECONDS / predictor.cost, 1, _QUERY_ROWS))
        message = 'With local: "query" the model holds its training rows, and so does an export.'
        warnings.append(notice("holds_training_rows", message))
    else:
        moments = forests.leaf_moments(grown, equation, linear) if levels else means
        predictor, max_rows = StoredOrthogonalForest(pair, moments), None
        details["anchors"] = anchors
    return Estimate(
        predictor, out_of_fold, "little_bags", details, warnings, effects=effects, max_rows=max_rows
    )


@dataclass(frozen=True)
class Forests:
    """A halved sample, and the pairs of forests that can be grown on it."""

    nuisances: Nuisances
    options: OrthogonalForest
    problem: Problem
    halves: tuple[Half, Half]

    @classmethod
    def of(cls, nuisances: Nuisances, options: OrthogonalForest, run: Run) -> "Forests":
        if (options.subsample or 0) > 0.5:
            raise InputError(
                "bad_option", "subsample is at most 0.5: a tree lies in a half-sample."
            )
        problem = pose(nuisances, options.quantiles)
        return cls(nuisances, options, problem, halve(problem, nuisances.units, run))

    @cached_property
    def residuals(self) -> Array:
        """(rows, targets), from the other half's lassos on all its rows."""
        first, second = self.halves
        linear = first.start.copy()
        linear[first.rows] = second.start[first.rows]
        return errors(self.problem.observed, linear, self.problem.logistic)

    @cached_property
    def means(self) -> tuple[Equation, Floats]:
        return mean_equation(self.problem, self.residuals)

    @cached_property
    def nursery(self) -> Nursery:
        problem, sample, options = self.problem, self.problem.sample, self.options
        equation, levels = self.means[0], np.unique(options.quantiles or [])
        if len(levels):
            places = np.linspace(0, len(levels) - 1, _SPLIT_LEVELS).round().astype(int)
            levels = np.unique(levels[places])
            equation = threshold_equation(problem, len(levels))
            sides = np.tile(self.nuisances.indicators, len(levels))
        elif problem.kind == ARMS:
            sides = sample.treatment
        else:
            sides = self.residuals[:, slice(sample.effects) if sample.instrument is None else [2]]
        fits = LocalFits(
            problem.design,
            problem.observed,
            np.ascontiguousarray(sample.weight),
            problem.logistic,
            problem.learnt,
            np.stack([half.start for half in self.halves]),
            (options.penalty or 0.0) * np.nanstd(problem.observed, axis=0, dtype=float).clip(1e-3),
            np.zeros((2, *self.halves[0].noise.shape)),
        )
        if not options.penalty:
            fits = with_bars(fits, self.halves, np.full(len(fits.fixed), _NODE_BAR))
        high, bins = np.ascontiguousarray(sides > 0, np.uint8), self.nuisances.features.bins
        return Nursery(self.halves, fits, equation, levels, high, bins, options.subsample or 0.5)

    def grow(self, min_leaf: int, shape: tuple[int, int], run: Run, purpose: str = "bag") -> Grown:
        limits = growth(self.nuisances.features, min_leaf, self.options.max_depth or 100)
        return self.nursery.grow(limits, shape, purpose, run)

    def residualise(self, grown: Grown, most: int, run: Run) -> tuple[LocalFits, Array, int]:
        """The local fits with their penalties, every row's linear predictors, and the anchors."""
        fits, bins = self.nursery.fits, self.nursery.bins
        if not self.options.penalty:
            bars = choose_bars(fits, self.halves, grown, bins, run.silent())
            fits = with_bars(fits, self.halves, bars)
        return fits, *at_anchors(fits, self.halves, grown, bins, most, run)

    def leaf_moments(self, grown: Grown, equation: Equation, linear: Array) -> Array:
        values = moment_values(equation, self.problem.observed, linear, self.nursery.fits.weight)
        leaves, rows = (np.arange(n, dtype=np.uint32) for n in (grown.trees.leaves, len(values)))
        return grown.members.means(leaves, rows, values)

    def out_of_bag(self, grown: Grown, means: Array, run: Run) -> Floats:
        """A row that the bags cannot judge gets the overall effect."""
        each = np.split(means, np.cumsum([trees.leaves for trees in grown.bags[:-1]]))
        bags = [Bag(*parts) for parts in zip(grown.bags, each, grown.inside, strict=True)]
        (equation, scale), inputs = self.means, self.nuisances.features
        moments = Moments(means, equation.layout, scale)
        found = out_of_bag(bags, inputs, moments, np.arange(inputs.rows), run)
        return np.where(np.isfinite(found), found, constant_effect(self.nuisances))

    def tune_leaf(self, run: Run) -> int:
        """Tune a causal forest on a pilot's local residuals: its trees cost far less.

        Quantiles keep the pilot's size. A loss would favour leaves that mix unlike rows, and for
        a quantile that is a bias which no interval shows.
        """
        high, share = self.nursery.high, self.nursery.subsample
        rarest = min(high.sum(axis=0).min(), (1 - high).sum(axis=0).min()) * share / 4
        size = max(1, min(round(math.sqrt(rarest) / 2), int(rarest // 3)))
        if self.options.quantiles:
            return size
        pilot = self.grow(size, _PILOT_SHAPE, run.stage(run.name, 0, 0.3), "pilot bag")
        linear = self.residualise(pilot, _PILOT_ANCHORS, run.stage(run.name, 0.3, 0.5))[1]
        tuned = causal_forest.Forest(self._local(linear)).tune_leaf(run.stage(run.name, 0.5, 1))
        # These trees have `share` times the rows of those.
        return max(min(tuned, 3), round(tuned * share))

    def _local(self, linear: Array) -> Nuisances:
        """The shared nuisances, with these linear predictors in place of the global fits."""
        problem, shared, effects = self.problem, self.nuisances, self.problem.sample.effects
        local = shared.variant()
        local.features = shared.features
        if problem.kind == ARMS:
            own = slice(effects, 2 * effects + 1)
            fitted = np.where(problem.logistic[own], expit(linear[:, own]), linear[:, own])
            local.sample = replace(
                local.sample, outcome=np.nansum(problem.observed[:, own], 1, float)
            )
            local.arm_outcomes = fitted.astype(float)
            local.raw_propensity = softmax(
                np.c_[np.zeros(len(linear)), linear[:, :effects]], axis=1
            )
            return local
        residuals = errors(problem.observed, linear, problem.logistic) * problem.unit
        local.treatment_residual = residuals[:, :effects]
        local.outcome_residual = residuals[:, effects]
        if problem.sample.instrument is not None:
            local.instrument_residual, local.leverage = residuals[:, 2], shared.leverage
        return local

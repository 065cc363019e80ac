"""The orthogonal random forest (Oprescu, Syrgkanis and Wu 2019).

θ(x) solves an orthogonal moment whose nuisances are lassos fitted near x. The data is halved and
each half grows a forest. One forest's kernel weights the lassos, the other's weights the moment on
their residuals, and the two ways round are pooled. `engine.orthogonal` holds the steps.
"""

import numpy as np

from engine.arrays import Array
from engine.errors import notice
from engine.estimators.steps.estimate import Estimate, variance_weighted
from engine.forest.bags import bag_shape
from engine.model.effects import Effects
from engine.nuisance import Nuisances
from engine.orthogonal.equations import ARMS
from engine.orthogonal.forests import Forests
from engine.orthogonal.halves import errors, halve
from engine.orthogonal.held_out import held_out
from engine.orthogonal.leaf import choose_leaf
from engine.orthogonal.predict import (
    ForestPair,
    LinearEffects,
    QueriedOrthogonalForest,
    Reader,
    StoredOrthogonalForest,
)
from engine.orthogonal.problem import Problem, pose, threshold_equation
from engine.orthogonal.quantiles import Quantiles
from engine.run import Run
from engine.spec.options import OrthogonalForest

_ANCHORS = 64  # in each half, at most
# A request to a model that fits lassos for each row should end within about a minute.
_QUERY_ROWS, _QUERY_MICROSECONDS = 1000, 60e6


def fit(
    nuisances: Nuisances, options: OrthogonalForest, replicates: int | None, run: Run
) -> Estimate:
    sample, problem = nuisances.sample, pose(nuisances, options.quantiles)
    halves = halve(problem, run.stage("fitting each half's lassos", 0, 0.1))
    forests = Forests(problem, halves, nuisances.features, options)
    leaf = options.min_leaf or choose_leaf(forests, run.stage("choosing the leaf size", 0.1, 0.4))
    count, size = bag_shape(options.trees, replicates)
    grown = forests.grow(leaf, (count, size), run.stage("growing trees", 0.4, 0.8))
    local = run.stage("fitting local lassos", 0.8, 0.95)
    fits = forests.local_fits(grown, local)
    linear, anchors = forests.residualise(grown, fits, _ANCHORS, local)
    if problem.kind != ARMS:
        _share_residuals(nuisances, problem, linear)

    last, effects = run.stage("predicting out of bag", 0.95, 1), None
    equation, scale = forests.means
    reader: Reader = LinearEffects(equation.layout, scale)
    values = forests.values(equation, linear)
    bags = grown.filled(values)
    judged = unseen = held_out(bags, reader, nuisances.features, values, last)
    if options.quantiles and problem.grid is not None:
        levels = options.quantiles
        equation, reader = threshold_equation(problem), Quantiles(problem.grid, np.array(levels))
        effects = [{"treatment": arm, "quantile": q} for arm in sample.effect_names for q in levels]
        values = forests.values(equation, linear)
        bags = grown.filled(values)
        judged = held_out(bags, reader, nuisances.features, values, last.silent())

    pair, warnings = ForestPair(grown.trees, count, reader), variance_weighted(nuisances)
    details = {"trees": count * size, "bags": count, "min_leaf": leaf}
    predictor: Effects
    if options.local == "query":
        predictor = QueriedOrthogonalForest(pair, grown.members, fits, tuple(equation))
        max_rows = int(np.clip(_QUERY_MICROSECONDS / predictor.cost, 1, _QUERY_ROWS))
        message = 'With local: "query" the model holds its training rows, and so does an export.'
        warnings.append(notice("holds_training_rows", message))
    else:
        predictor = StoredOrthogonalForest(pair, np.concatenate([bag.moments for bag in bags]))
        details["anchors"], max_rows = anchors, None
    return Estimate(
        predictor,
        unseen[0],
        "little_bags",
        details,
        warnings,
        effects=effects,
        max_rows=max_rows,
        judged=judged,
    )


def _share_residuals(nuisances: Nuisances, problem: Problem, linear: Array) -> None:
    """Stack the shared residuals with the local ones, for the scores that follow the fit.

    A global lasso cannot see that the confounders' coefficients change with the effect. Averages
    by group and the calibration test would inherit that bias, which the forest itself avoids.
    """
    sample = nuisances.sample
    shared = np.c_[nuisances.treatment_residual, nuisances.outcome_residual]
    if sample.instrument is not None:
        shared = np.c_[shared, nuisances.instrument_residual]
    gap = shared - errors(problem.observed, linear, problem.logistic) * problem.unit
    share = sample.weight @ (gap * shared) / (sample.weight @ gap**2).clip(1e-300)
    stacked = shared - share.clip(0, 1) * gap
    nuisances.treatment_residual = stacked[:, : sample.effects].copy()
    nuisances.outcome_residual = stacked[:, sample.effects].copy()
    if sample.instrument is not None:
        nuisances.instrument_residual = stacked[:, -1].copy()

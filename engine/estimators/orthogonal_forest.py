"""The orthogonal random forest (Oprescu, Syrgkanis and Wu 2019).

θ(x) solves an orthogonal moment whose nuisances are lassos fitted near x. The data is halved and
each half grows a forest. One forest's kernel weights the lassos, the other's weights the moment on
their residuals, and the two ways round are pooled. `engine.forest.orthogonal` holds the steps.
"""

from dataclasses import replace

import numpy as np

from engine.core.arrays import Array
from engine.core.errors import notice
from engine.core.run import Run
from engine.designs.design import Design, variance_weighted
from engine.estimators.steps.estimate import Estimate, within_levels
from engine.forest.bags import bag_shape
from engine.forest.orthogonal.forests import Forests, held_out
from engine.forest.orthogonal.halves import errors, halve
from engine.forest.orthogonal.leaf import choose_leaf
from engine.forest.orthogonal.targets import Targets, pose, threshold_equation
from engine.model.effects import Effects
from engine.model.orthogonal.equations import ARMS
from engine.model.orthogonal.predict import (
    ForestPair,
    LinearEffects,
    QueriedOrthogonalForest,
    Reader,
    StoredOrthogonalForest,
)
from engine.model.orthogonal.quantiles import Quantiles
from engine.spec.options import OrthogonalForest

_ANCHORS = 64  # in each half, at most
# A request to a model that fits lassos for each row should end within about a minute.
_QUERY_ROWS, _QUERY_MICROSECONDS = 1000, 60e6


def fit(design: Design, options: OrthogonalForest, replicates: int | None, run: Run) -> Estimate:
    design = within_levels(design, run)
    sample, posed = design.sample, pose(design, options.quantiles)
    halves = halve(posed, run.stage("fitting each half's lassos", 0, 0.1))
    forests = Forests(posed, halves, design.fitter.features, options)
    leaf = options.min_leaf or choose_leaf(forests, run.stage("choosing the leaf size", 0.1, 0.4))
    count, size = bag_shape(options.trees, replicates)
    grown = forests.grow(leaf, (count, size), run.stage("growing trees", 0.4, 0.8))
    local = run.stage("fitting local lassos", 0.8, 0.95)
    fits = forests.local_fits(grown, local)
    linear, anchors = forests.residualise(grown, fits, _ANCHORS, local)
    if posed.kind != ARMS:
        design = _shared(design, posed, linear)

    last, effects = run.stage("predicting out of bag", 0.95, 1), None
    equation, scale = forests.means
    reader: Reader = LinearEffects(equation.layout, scale)
    values = forests.values(equation, linear)
    bags = grown.filled(values)
    judged = unseen = held_out(bags, reader, design.fitter.features, values, last)
    if options.quantiles and posed.grid is not None:
        levels = options.quantiles
        equation, reader = threshold_equation(posed), Quantiles(posed.grid, np.array(levels))
        effects = [{"treatment": arm, "quantile": q} for arm in sample.effect_names for q in levels]
        values = forests.values(equation, linear)
        bags = grown.filled(values)
        judged = held_out(bags, reader, design.fitter.features, values, last.silent())

    pair, warnings = ForestPair(grown.trees, count, reader), design.caveats()
    if sample.effects > 1 and design.equation() is not design.residuals:
        # A row has one weight here, which cannot even out several treatments.
        warnings.append(variance_weighted())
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
        gives_way=None if options.min_leaf or options.quantiles or max_rows else "if it loses",
        design=design,
    )


def _shared(design: Design, posed: Targets, linear: Array) -> Design:
    """Stack the shared residuals with the local ones, for the scores that follow the fit.

    A global lasso cannot see that the confounders' coefficients change with the effect. Averages
    by group and the calibration test would inherit that bias, which the forest itself avoids.
    """
    own, effects = design.residuals, design.sample.effects
    shared = np.c_[own.treatment, own.outcome]
    if own.instrument is not None:
        shared = np.c_[shared, own.instrument]
    gap = shared - errors(posed.observed, linear, posed.logistic) * posed.unit
    share = own.weight @ (gap * shared) / (own.weight @ gap**2).clip(1e-300)
    treatment, outcome, instrument = np.hsplit(
        shared - share.clip(0, 1) * gap, [effects, effects + 1]
    )
    own = replace(own, treatment=treatment.copy(), outcome=outcome[:, 0].copy())
    return design.with_residuals(replace(own, instrument=instrument if instrument.size else None))

"""Differences in means within the cells of discrete covariates, averaged by the cells' shares.

With each cell's own means and arm shares as the nuisances, the mean of the doubly robust scores is
exactly that average, and their variance is Var τ(X) + E[σ₀² / (1 − e) + σ₁² / e].
"""

import numpy as np

from engine.arrays import Bools, Floats, Ints
from engine.errors import InputError, notice
from engine.estimators.steps.estimate import Estimate
from engine.estimators.steps.naming import features_of, shown
from engine.estimators.steps.partition import (
    MIN_UNITS,
    Report,
    enough,
    group_effects,
    group_errors,
    members,
)
from engine.forest.moments import mean_moments
from engine.inference import overlap
from engine.inference.scores import constant_effect, effect_scores
from engine.model.cells import Cells, cell_keys
from engine.model.effects import Replicated
from engine.nuisance import Nuisances
from engine.run import Run
from engine.spec.options import Stratified

_LISTED_CELLS = 200


def fit(nuisances: Nuisances, options: Stratified, replicates: int | None, run: Run) -> Estimate:
    sample = nuisances.sample
    _, first, group = np.unique(cell_keys(sample.features), return_index=True, return_inverse=True)
    within, present = _cell_nuisances(nuisances)
    moments = mean_moments(effect_scores(within), sample.weight)
    rows = members(group, len(first))
    known = np.array([_identified(nuisances, present, some) for some in rows])
    if not known.any():
        raise InputError(
            "empty_cells",
            "The features and confounders cut the rows into cells too small to compare the arms "
            f"in: an effect needs {MIN_UNITS} rows of each. Use fewer or coarser columns, or "
            "another estimator.",
        )
    effects = np.where(known, group_effects(moments, group, len(first))[0], np.nan)
    kept = known.sum(axis=1) > 0
    served = np.where(kept[group], group, -1)
    errors = group_errors(nuisances, moments, served, len(first), replicates, run)
    values, report = sample.features[first], Report(nuisances, replicates)
    features = features_of(nuisances)
    cells = [
        {
            "cell": {f.name: shown(f, v) for f, v in zip(features, values[at], strict=True)},
            "rows": len(rows[at]),
            "effects": report.effects(effects[at], errors[at]),
        }
        for at in np.argsort(-np.bincount(group), kind="stable")[:_LISTED_CELLS]
    ]
    warnings = []
    if lost := int(np.count_nonzero((known.sum(axis=1) < sample.effects)[group])):
        message = f"{lost:,} rows lie in cells with too few rows of an arm. Such effects are null."
        warnings.append(notice("small_cells", message, count=lost))
    return Estimate(
        Replicated(Cells(values[kept], effects[kept]), Cells(values[kept], errors[kept]), True),
        _out_of_fold(nuisances, served, len(first)),
        report.method,
        {"cell_count": len(first), "cells": cells},
        warnings,
        report.freedom,
        smooths=False,
        averaged=within,
    )


def _cell_nuisances(nuisances: Nuisances) -> tuple[Nuisances, Bools]:
    """The cells' own nuisances, and per row and arm whether the row's cell has that arm."""
    sample, indicators = nuisances.sample, nuisances.indicators
    cell = np.unique(cell_keys(sample.covariates), return_inverse=True)[1]

    def totals(columns: Floats) -> Floats:
        return np.array([np.bincount(cell, column) for column in columns.T], float).T[cell]

    # Known probabilities may differ within a cell; where they do not, they cancel.
    known = nuisances.raw_propensity if nuisances.known_propensity else 1.0
    weight = indicators * sample.weight[:, None] / known
    total = totals(weight)
    present, shares = total > 0, known * total / totals(sample.weight[:, None])
    within = nuisances.variant()
    # A share is no model's guess, so only the zeros, which no row divides by, are replaced.
    within.propensity = np.where(present, shares, nuisances.propensity)
    within.raw_propensity = within.propensity if nuisances.known_propensity else shares.clip(1e-12)
    # Where a cell lacks an arm, the outcome model stands in. Few such rows are tolerated.
    within.arm_outcomes = np.divide(
        totals(weight * sample.outcome[:, None]),
        total,
        out=nuisances.arm_outcomes.copy(),
        where=present,
    )
    return within, present


def _identified(nuisances: Nuisances, present: Bools, rows: Ints) -> list[bool]:
    """Per effect, whether the rows that share these features can show it."""
    sample = nuisances.sample
    if len(rows) < 2 * MIN_UNITS:
        return [False] * sample.effects
    side, has, everyone = nuisances.indicators[rows] > 0, present[rows], np.arange(len(rows))
    return [
        enough(side[:, [0, arm]], sample.clusters[rows], everyone)
        and overlap.supported(has[:, [0, arm]].astype(float), np.ones(2), sample.weight[rows])
        for arm in range(1, sample.effects + 1)
    ]


def _out_of_fold(nuisances: Nuisances, group: Ints, count: int) -> Floats:
    """From cross-fitted scores: the cells' own ones carry the held-out outcomes."""
    moments = mean_moments(effect_scores(nuisances), nuisances.sample.weight)
    found = np.empty(nuisances.sample.treatment.shape)
    for fold in np.unique(nuisances.folds):
        held = nuisances.folds == fold
        found[held] = group_effects(moments, np.where(held, -1, group), count)[0][group[held]]
    return np.where(np.isfinite(found) & (group >= 0)[:, None], found, constant_effect(nuisances))

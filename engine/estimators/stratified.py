"""Differences in means within the cells of discrete covariates, averaged by the cells' shares.

With each cell's own means and arm shares as the nuisances, the mean of the doubly robust scores is
exactly that average, and their variance is Var τ(X) + E[σ₀² / (1 − e) + σ₁² / e].
"""

from dataclasses import replace

import numpy as np

from engine.core.arrays import Bools, Floats, Ints
from engine.core.errors import InputError, notice
from engine.core.resample import members
from engine.core.run import Run
from engine.designs.arms import Arms
from engine.designs.support import TOLERATED, share_lacking
from engine.estimators.steps.estimate import Estimate
from engine.estimators.steps.partition import MIN_UNITS, Report, enough, group_effects, group_errors
from engine.model.cells import Cells, cell_keys
from engine.model.effects import Replicated
from engine.model.moments import mean_moments
from engine.spec.options import Stratified
from engine.table.conditions import shown

_LISTED_CELLS = 200


def fit(design: Arms, options: Stratified, replicates: int | None, run: Run) -> Estimate:
    sample = design.sample
    _, first, group = np.unique(cell_keys(sample.features), return_index=True, return_inverse=True)
    within, present = _within_cells(design)
    moments = mean_moments(within.effect_scores(), sample.weight)
    rows = members(group, len(first))
    known = np.array([_identified(design, present, some) for some in rows])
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
    errors = group_errors(design, moments, served, len(first), replicates, run)
    values, report = sample.features[first], Report(design, replicates)
    features = design.fitter.columns[: design.sample.feature_count]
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
        _out_of_fold(design, served, len(first)),
        report.method,
        {"cell_count": len(first), "cells": cells},
        warnings,
        report.freedom,
        smooths=False,
        averaged=within,
    )


def _within_cells(design: Arms) -> tuple[Arms, Bools]:
    """The cells' own nuisances, and per row and arm whether the row's cell has that arm."""
    sample, indicators = design.sample, design.sample.indicators
    cell = np.unique(cell_keys(sample.covariates), return_inverse=True)[1]

    def totals(columns: Floats) -> Floats:
        return np.array([np.bincount(cell, column) for column in columns.T], float).T[cell]

    # Known probabilities may differ within a cell; where they do not, they cancel.
    assignment = design.assignment
    known = assignment.divisors if assignment.known else 1.0
    weight = indicators * sample.weight[:, None] / known
    total = totals(weight)
    present, shares = total > 0, known * total / totals(sample.weight[:, None])
    # A share is no model's guess, so only the zeros, which no row divides by, are replaced.
    used = np.where(present, shares, assignment.used)
    raw = used if assignment.known else shares.clip(1e-12)
    if sample.chosen is not None:
        raw = assignment.raw
    within = replace(assignment, used=used, raw=raw, calibrated=None)
    # Where a cell lacks an arm, the outcome model stands in. Few such rows are tolerated.
    sums = totals(weight * sample.outcome[:, None])
    means = np.divide(sums, total, out=design.expected.copy(), where=present)
    return Arms.of(
        replace(design.fitter, levels=None), within, design.outcome_model, means, 0.0
    ), present


def _identified(design: Arms, present: Bools, rows: Ints) -> list[bool]:
    """Per effect, whether the rows that share these features can show it."""
    sample = design.sample
    if len(rows) < 2 * MIN_UNITS:
        return [False] * sample.effects
    side, has, everyone = design.sample.indicators[rows] > 0, present[rows], np.arange(len(rows))
    return [
        enough(side[:, [0, arm]], sample.clusters[rows], everyone)
        and share_lacking(~has[:, [0, arm]], sample.weight[rows]) <= TOLERATED
        for arm in range(1, sample.effects + 1)
    ]


def _out_of_fold(design: Arms, group: Ints, count: int) -> Floats:
    """From cross-fitted scores: the cells' own ones carry the held-out outcomes."""
    moments = mean_moments(design.effect_scores(), design.sample.weight)
    found = np.empty(design.sample.treatment.shape)
    for fold in np.unique(design.fitter.folds):
        held = design.fitter.folds == fold
        found[held] = group_effects(moments, np.where(held, -1, group), count)[0][group[held]]
    return np.where(np.isfinite(found) & (group >= 0)[:, None], found, design.residuals.constant)

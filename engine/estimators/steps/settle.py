"""Holding one method's effects to what out-of-fold rows support.

A T-learner's differences may be mostly noise, and an S-learner may shrink the whole effect away. So
the effects give way to a constant as far as that predicts better, and average to the signal.
A forest is left as it is unless it loses, so that its rows' weights explain its effects.
"""

from dataclasses import replace

import numpy as np

from engine.core.resample import some_rows
from engine.designs.design import Design
from engine.estimators.steps.estimate import Estimate
from engine.estimators.steps.stacking import levelled, stack
from engine.model.predictors import constant

# Enough for the small gap between a fit's effects and those of its folds.
_ROWS = 2000


def settled(design: Design, estimate: Estimate) -> Estimate:
    fitter, held_out = design.fitter, estimate.out_of_fold
    rows = some_rows(np.arange(design.sample.rows), _ROWS, fitter.run.random("settle"))
    gaps = estimate.predictor.estimate(fitter.features.take(rows), False)[0] - held_out[rows]
    found = []
    for task, own, gap in zip(
        fitter.effect_tasks(*design.signal(held_out)),
        held_out.T,
        np.nan_to_num(gaps.T),
        strict=True,
    ):
        stacked = stack(np.c_[own, np.zeros(len(own))], task, None, fitter.run.random("stack"))
        mean = np.average(own, weights=task.weight)
        mean += gap @ task.weight[rows] / (task.weight[rows].sum() or 1)
        scale = float(stacked.weights[0]) * bool(design.sample.feature_count)
        found.append((scale, task.mean - scale * mean, levelled(task, stacked.out_of_fold)))
    scales, shifts, effects = zip(*found, strict=True)
    # With a weight under a half, the effects do worse than the constant.
    if estimate.gives_way == "if it loses" and min(scales) > 0.5:
        return estimate
    return replace(
        estimate,
        scale=list(scales),
        shift=constant(np.array(shifts), design.sample.feature_count),
        out_of_fold=np.column_stack(effects),
        judged=None,
        details=estimate.details | {"scale": list(scales)},
    )

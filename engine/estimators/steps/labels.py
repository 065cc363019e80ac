"""An effect of its own for each label in a long list, on top of an estimator's effects.

Each is shrunk by its own evidence. A rare or new label gets little or none of it, and the spread
between the labels as its error.
"""

from dataclasses import replace

import numpy as np

from engine.core.arrays import Floats
from engine.core.errors import notice
from engine.designs.design import Design
from engine.estimators.steps.estimate import Estimate
from engine.learners import smooth
from engine.learners.random_effects import shifts
from engine.learners.task import predict
from engine.model.cells import ByLabel, label_rows
from engine.model.predictors import Predictor, Sum
from engine.table.wording import quoted


def with_labels(design: Design, estimate: Estimate) -> Estimate:
    if estimate.smooths and not estimate.effects:
        return _shifted(design, estimate) if len(design.fitter.long_lists) else estimate
    warnings = list(estimate.warnings)
    for feature in design.fitter.columns[: design.sample.feature_count]:
        if count := len(feature.further_labels):
            message = (
                f"This estimator counts the {count:,} rarest labels of {quoted(feature.name)} as "
                "one. The estimator auto gives each an effect of its own."
            )
            warnings.append(notice("labels_pooled", message, column=feature.name, labels=count))
    return replace(estimate, warnings=warnings)


def _shifted(design: Design, estimate: Estimate) -> Estimate:
    fitter, signal = design.fitter, design.signal(estimate.out_of_fold)
    held_out, weight = estimate.out_of_fold.copy(), signal.weight * ~design.silent()
    left, (served, unseen) = signal.target - held_out, _own_parts(design, estimate)
    folds = [fitter.folds == fold for fold in range(fitter.folds.max() + 1)]
    parts = [estimate.shift] if estimate.shift else []
    errors: list[list[Predictor]] = [[] for _ in left.T]
    # The shorter lists first: a product's effect is then measured against its category's.
    for column in sorted(fitter.long_lists.tolist(), key=lambda k: fitter.columns[k].bounds[1]):
        count = int(fitter.columns[column].bounds[1]) + 2
        label, table = label_rows(fitter.features.values[:, column], count - 1), []
        fitted = 1 + any(each.covariate == column for each in design.sample.fixed_effects)
        for effect, (own, mass) in enumerate(zip(left.T, weight.T, strict=True)):
            # What the estimator made of the labels is given back, or they would seem more alike.
            for rows in folds:
                made = shifts(label, count, unseen[:, effect], 1.0 * rows).mean[label] * rows
                for each, sign in ((own, 1), (held_out[:, effect], -1), (unseen[:, effect], -1)):
                    each += sign * made
            for rows in folds:
                others = shifts(label, count, own, mass * ~rows, fitted)
                held_out[rows, effect] += others.mean[label[rows]]
            made = shifts(label, count, served[:, effect], design.sample.weight).mean
            whole = shifts(label, count, own, mass, fitted)
            own -= whole.mean[label]
            served[:, effect] -= made[label]
            table.append(whole.mean - made)
            errors[effect].append(ByLabel(column, np.sqrt(whole.variance)[:, None]))
        parts.append(ByLabel(column, np.column_stack(table)))
    return replace(
        estimate,
        out_of_fold=held_out,
        shift=Sum.of(parts, [1] * len(parts)),
        judged=(signal.target - left, signal),
        unresolved=errors,
    )


def _own_parts(design: Design, estimate: Estimate) -> tuple[Floats, Floats]:
    """The served and the out-of-fold effects, less what the other features explain of them."""
    fitter, held_out = design.fitter, estimate.out_of_fold
    tasks = fitter.effect_tasks(held_out, np.ones(held_out.shape))
    trends = fitter.run.map(lambda task: smooth.posterior(task, fitter.run).mean, tasks)
    trend = np.hstack([predict(each, fitter.features) for each in trends])
    served = held_out
    if not estimate.max_rows:
        served = estimate.predictor.estimate(fitter.features, False)[0] * (estimate.scale or 1)
    return np.where(np.isfinite(served), served, held_out) - trend, held_out - trend

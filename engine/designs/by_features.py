"""A quick regression on the features alone, for what describes a row and is no effect."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from engine.core.arrays import Floats
from engine.core.resample import some_rows
from engine.designs.fitter import Fitter
from engine.learners import smooth
from engine.learners.random_effects import shifts
from engine.learners.task import predict
from engine.model.cells import ByLabel, label_rows
from engine.model.predictors import Predictor, Sum, constant

# Its error is then a hundredth of one row's noise.
_ROWS = 50_000


class Trend(NamedTuple):
    mean: Predictor
    # Their outputs' squares add up to its variance, but for that of its level.
    errors: list[Predictor]
    fitted: Floats


def by_features(fitter: Fitter, target: Floats, weight: Floats, labels: bool = True) -> Trend:
    """With `labels`, each label of a long list gets a shift of its own."""
    (task,) = fitter.effect_tasks(target[:, None], weight[:, None])
    mean, parts = constant(np.array([task.mean]), fitter.sample.feature_count), list[Predictor]()
    errors: list[Predictor] = []
    if fitter.sample.feature_count and np.ptp(target[task.used]):
        some = task.take(some_rows(task.used, _ROWS, fitter.run.random("trend")))
        found = smooth.posterior(replace(some, sparse=False), fitter.run)
        mean, errors = found.mean, [found.spread]
    fitted = predict(mean, fitter.features)[:, 0]
    for column in fitter.long_lists.tolist() if labels else ():
        count = int(fitter.columns[column].bounds[1]) + 2
        label = label_rows(fitter.features.values[:, column], count - 1)
        own = shifts(label, count, target - fitted, weight)
        parts.append(ByLabel(column, own.mean[:, None]))
        errors.append(ByLabel(column, np.sqrt(own.variance)[:, None]))
        fitted += own.mean[label]
    gap = np.average(target - fitted, weights=weight)
    mean = replace(mean, bias=mean.bias + gap)
    return Trend(
        Sum.of([mean, *parts], [1] * (1 + len(parts))) if parts else mean, errors, fitted + gap
    )

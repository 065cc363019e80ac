"""What a row would have without a change: its usual dose, and the outcome expected there."""

from dataclasses import replace

import numpy as np

from engine.core.arrays import Floats
from engine.designs.by_features import Trend, by_features
from engine.designs.design import Design
from engine.designs.fitter import Fitter
from engine.model.effects import Allowance
from engine.model.join import join
from engine.model.links import index_of, mean_of, slope_of
from engine.model.predictors import constant
from engine.spec.spec import Link

_MOST_STEPS = 3
# A step of this size, squared, leaves an error of half a percent.
_SHORT = 0.01


def usual_doses(fitter: Fitter) -> list[Trend]:
    """Each continuous treatment's mean given the features."""
    if "usual" not in fitter.kept:
        doses, weight = fitter.sample.treatment.T.copy(), fitter.sample.weight
        fitter.kept["usual"] = fitter.run.map(lambda own: by_features(fitter, own, weight), doses)
    return fitter.kept["usual"]


def baseline(
    design: Design, effects: Floats, usual: Floats | float, link: Link | None
) -> Allowance:
    """The index of the outcome's mean at the `usual` treatment, and that index's errors.

    For an outcome that is a log, `link` is the log too: the mean is that of the amounts.
    """
    fitter, sample = design.fitter, design.sample
    weight, index = sample.weight, design.index()
    target = index - design.bend - (effects * (sample.treatment - usual)).sum(axis=1)
    if link is None:
        found = by_features(fitter, target, weight)
    else:
        amounts = mean_of(target, link)
        if sample.link:
            # The rows' own noise, carried over to that treatment and to one unit of exposure.
            seen = slope_of(mean_of(index + sample.exposure, link), link).clip(1e-12)
            amounts = amounts + design.unexplained()[0] * (slope_of(amounts, link) / seen)
            weight = weight * np.exp(sample.exposure)
        start = by_features(fitter, np.maximum(target, np.quantile(target, 0.5) - 5), weight).fitted
        found, target, weight = _through_link(fitter, amounts, weight, start, link)
    error = replace(sample.sampling, weight=weight).ratio(target - found.fitted).std_error
    level = constant(np.array([error]), sample.feature_count)
    return Allowance((join([found.mean, *found.errors, level]),))


def _through_link(
    fitter: Fitter, amounts: Floats, weight: Floats, index: Floats, link: Link
) -> tuple[Trend, Floats, Floats]:
    """Newton's method from `index`. Also gives the last step's target and weight."""
    for _ in range(_MOST_STEPS):
        # A mean of logs lies below the log of the mean, and a step from there would overshoot.
        totals = np.array([weight @ amounts, weight @ mean_of(index, link)]) / weight.sum()
        index = index - np.diff(index_of(totals, link))
        slope = slope_of(mean := mean_of(index, link), link).clip(1e-12)
        # Counts are the more exact the larger they are, and amounts that were logged are not.
        target, precision = (
            index + (amounts - mean) / slope,
            weight * (slope if fitter.sample.link else 1),
        )
        found = by_features(fitter, target, precision / precision.mean())
        if np.average((step := found.fitted - index) ** 2, weights=precision) < _SHORT:
            break
        index = index + step.clip(-1, 1)
    return found, target, precision

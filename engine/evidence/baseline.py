"""What a row would have without a change: its usual dose, and the outcome expected there."""

from dataclasses import replace

import numpy as np

from engine.core.arrays import Floats
from engine.core.sampling import Json
from engine.designs.by_features import Trend, by_features
from engine.designs.design import Design
from engine.designs.fitter import Fitter
from engine.designs.linked import Linked
from engine.designs.sample.sample import Sample
from engine.model.effects import Allowance
from engine.model.join import join
from engine.model.links import index_of, mean_of, slope_of
from engine.model.predictors import constant
from engine.spec.spec import Link

_MOST_STEPS = 3
# A step of this size, squared, leaves an error of half a percent.
_SHORT = 0.01
# Newton's method starts no nearer to the end of the range than this share of the mean's distance.
_NEAR = 0.05


def usual_doses(fitter: Fitter) -> list[Trend]:
    """Each continuous treatment's mean given the features."""
    doses, weight = fitter.sample.treatment.T.copy(), fitter.sample.weight
    return fitter.once(
        "usual", lambda: fitter.run.map(lambda own: by_features(fitter, own, weight), doses)
    )


def baseline(design: Design, effects: Floats, usual: Floats | float, holds: bool) -> Json:
    """A model's fields for the outcome's mean at the `usual` treatment.

    With `holds`, effects that would take the mean out of its range are to be held within it.
    """
    fitter, sample = design.fitter, design.sample
    weight, target, limits = sample.weight, design.unchanged(effects, usual), sample.outcome_range
    link, own_link = "log" if sample.logged else sample.link, _own_link(sample, target)
    if link:
        # For an outcome that is a log, the mean is that of the amounts.
        amounts = mean_of(target, link)
        if isinstance(design, Linked):
            # The rows' own noise, carried over to that treatment and to one unit of exposure.
            seen = slope_of(mean_of(design.index() + sample.exposure, link), link).clip(1e-12)
            amounts = amounts + design.unexplained()[0] * (slope_of(amounts, link) / seen)
        weight = weight * np.exp(sample.exposure)
        start = by_features(fitter, np.maximum(target, np.quantile(target, 0.5) - 5), weight).fitted
        found, target, weight = _through_link(fitter, amounts, weight, start, link)
    elif own_link:
        mean, expected = (
            np.average(target, weights=weight),
            sample.outcome - design.unexplained()[0],
        )
        most = 1 - _NEAR * (1 - mean) if own_link == "logit" else None
        start = index_of(expected.clip(_NEAR * mean, most), own_link)
        start = by_features(fitter, start, weight).fitted if sample.averages_out else start
        found, target, weight = _through_link(fitter, target, weight, start, own_link)
    else:
        found = by_features(fitter, target, weight)
    error = replace(sample.sampling, weight=weight).ratio(target - found.fitted).std_error
    level = constant(np.array([error]), sample.feature_count)
    treated = mean_of(found.fitted, own_link)[:, None] + effects
    passed = limits and (treated.min() < limits[0] or treated.max() > (limits[1] or np.inf))
    return {
        "baseline": Allowance((join([found.mean, *found.errors, level]),)),
        "baseline_link": own_link,
        "outcome_range": limits,
        "held": found.mean if holds and passed else None,
    }


def _own_link(sample: Sample, target: Floats) -> Link | None:
    """One that keeps the baseline within range, where it comes near enough to need it."""
    limits, mean = sample.outcome_range, np.average(target, weights=sample.weight)
    if not limits or sample.censoring or not limits[0] < mean < (limits[1] or np.inf):
        return None
    return "logit" if limits[1] else "log" if np.mean(sample.outcome == 0) > 0.5 else None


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
            weight * (1 if fitter.sample.logged else slope),
        )
        found = by_features(fitter, target, precision / precision.mean())
        if np.average((step := found.fitted - index) ** 2, weights=precision) < _SHORT:
            break
        index = index + step.clip(-1, 1)
    return found, target, precision

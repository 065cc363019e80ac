"""Whether predicted effects match the doubly robust scores of rows that did not shape them."""

import numpy as np
from scipy.special import stdtr

from engine.core.arrays import Floats
from engine.core.sampling import UNKNOWN, Json, Sampling, number
from engine.evidence.bins import averages_by_bin, quantile_bins


def calibration(predicted: Floats, scores: Floats, sampling: Sampling, cross_fitted: bool) -> Json:
    """The regression of scores on predictions, and the scores' averages by predicted quantile.

    A slope of 1 means that differences between predictions are the right size, and a slope above
    0 that they carry signal: `p_value` tests that, one-sided. `bias` is predicted minus observed.
    """
    slope, p_value = dict(UNKNOWN), None
    if np.ptp(predicted) > 1e-9 * np.abs(predicted).max():
        errors = sampling.cross_fitted() if cross_fitted else sampling
        centred = predicted - sampling.share @ predicted
        loading = centred / (sampling.share @ centred**2)
        value, left = sampling.share @ (loading * scores), scores - sampling.share @ scores
        slope = errors.interval(float(value), loading * (left - value * centred), loading).json()
    if slope["std_error"]:
        p_value = number(stdtr(sampling.dof, -slope["estimate"] / slope["std_error"]))
    bins = quantile_bins(predicted, sampling, 5 if sampling.rows < 20_000 else 10)
    return {
        "slope": slope | {"p_value": p_value},
        "bias": sampling.mean(predicted - scores, 1.0),
        "quantiles": averages_by_bin(bins, scores, sampling, predicted=predicted),
    }


def heterogeneity(calibration_p: float | None, projection_p: float | None) -> Json:
    """Simes' combination of the two tests: one follows the model, the other sees any trend."""
    found = sorted(p for p in (calibration_p, projection_p) if p is not None)
    p_value = min((p * len(found) / rank for rank, p in enumerate(found, 1)), default=None)
    return {
        "detected": p_value is not None and p_value < 0.05,
        "p_value": p_value,
        "calibration_p_value": calibration_p,
        "projection_p_value": projection_p,
    }

"""Whether predicted effects match the doubly robust scores of rows that did not shape them."""

import numpy as np
from scipy.special import stdtr

from engine.core.arrays import Floats
from engine.core.sampling import CROSS_FITTED, UNKNOWN, Json, Sampling, number
from engine.evidence.bins import averages_by_bin, quantile_bins
from engine.evidence.projection import Projection


def calibration(predicted: Floats, scores: Floats, sampling: Sampling, cross_fitted: bool) -> Json:
    """The regression of scores on predictions, and the scores' averages by predicted quantile.

    A slope of 1 means that differences between predictions are the right size, and a slope above
    0 that they carry signal: `p_value` tests that, one-sided. `bias` is predicted minus observed.
    """
    slope, p_value = dict(UNKNOWN), None
    if np.ptp(predicted) > 1e-9 * np.abs(predicted).max():
        errors = sampling.cross_fitted() if cross_fitted else sampling
        slope = Projection.onto(predicted[:, None], errors).coefficients(scores)[1]
    if slope["std_error"]:
        p_value = number(stdtr(sampling.dof, -slope["estimate"] / slope["std_error"]))
    bins = quantile_bins(predicted, sampling, 5 if sampling.rows < 20_000 else 10)
    return {
        "slope": slope | {"p_value": p_value},
        "bias": sampling.mean(predicted - scores),
        "quantiles": averages_by_bin(bins, scores, sampling, predicted=predicted),
    }


def after_selection(slope: Json, features: int, sampling: Sampling) -> Json:
    """A cross-fitted slope whose p-value allows for a model that picked its terms on all rows.

    Such a model follows whichever line, curve or pair of features happens to fit the noise, even
    out of fold. Each could have gone either way, and Bonferroni's bound counts them all.
    """
    if slope["p_value"] is None:
        return slope
    ratio = slope["estimate"] / slope["std_error"] * CROSS_FITTED**0.5
    bound = features * (features + 3) * float(stdtr(sampling.dof, -ratio))
    return slope | {"p_value": min(max(slope["p_value"], bound), 1.0)}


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

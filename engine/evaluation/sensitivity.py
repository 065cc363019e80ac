"""How strong an unobserved confounder must be to explain an effect away.

A confounder that explains a share r of the residual variance of both treatment and outcome
moves the partially linear coefficient by at most r / √(1 − r) × sd(outcome) / sd(treatment), with
both deviations taken after every adjustment (Cinelli and Hazlett). The robustness value is the r
at which that equals the coefficient.
"""

import math

import numpy as np

from engine.arrays import Floats
from engine.evaluation.sampling import Json, Sampling


def robustness(outcome: Floats, treatment: Floats, sampling: Sampling) -> list[Json]:
    """Per effect, from the outcome's residual (rows) and the treatment's (rows, effects)."""
    weighted = treatment * sampling.share[:, None]
    inverse = np.linalg.pinv(weighted.T @ treatment)
    slopes = inverse @ (outcome @ weighted)
    left = outcome - treatment @ slopes
    found = []
    for effect, slope in enumerate(slopes):
        coefficient = sampling.summary(slope, left * (treatment @ inverse[effect]))
        unit = math.sqrt(sampling.share @ left**2 * inverse[effect, effect])
        nearest = max(coefficient["lower"] or 0, -(coefficient["upper"] or 0), 0)
        found.append(
            {
                "coefficient": coefficient,
                "robustness_value": _share_needed(abs(slope), unit),
                "robustness_value_interval": _share_needed(nearest, unit),
            }
        )
    return found


def _share_needed(bias: float, unit: float) -> float:
    return float(2 * bias / (bias + math.hypot(bias, 2 * unit))) if bias else 0.0

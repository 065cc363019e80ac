"""From the index, on which effects add, to the outcome's mean."""

import numpy as np
from scipy.special import expit, logit

from engine.core.arrays import Floats
from engine.spec.spec import Link

# Its exponential and that one's square are still far from overflow.
_LARGEST = 300.0


def mean_of(index: Floats, link: Link | None) -> Floats:
    if link == "log":
        return np.exp(np.minimum(index, _LARGEST))
    return expit(index) if link else index


def index_of(mean: Floats, link: Link | None) -> Floats:
    with np.errstate(divide="ignore"):
        return np.log(mean) if link == "log" else logit(mean) if link else mean


def slope_of(mean: Floats, link: Link | None) -> Floats:
    """Of the mean in the index. For a count or a 0/1 outcome, that is also its variance."""
    return mean if link == "log" else mean * (1 - mean) if link else np.ones(mean.shape)


def shortened(step: Floats) -> Floats:
    """A step of Newton's follows the mean and not its log, so a long one overshoots by far."""
    return np.sign(step) * np.log1p(np.abs(step))

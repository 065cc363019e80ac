"""The rows on which every arm can be judged."""

import numpy as np

from engine.arrays import Floats, Ints
from engine.errors import Notice, notice
from engine.inference import overlap


def arm_shares(arm: Ints, weight: Floats, arms: int) -> Floats:
    return np.bincount(arm, weight, arms) / weight.sum()


def overlapping_rows(
    propensity: Floats | None, arm: Ints | None, weight: Floats
) -> tuple[Ints, list[Notice]]:
    """All rows, unless too many almost never get some arm: their scores would only echo the
    outcome model. `propensity` is estimated and unclipped, or None where it is known."""
    if propensity is None or arm is None:
        return np.arange(len(weight)), []
    shares = arm_shares(arm, weight, propensity.shape[1])
    if overlap.supported(propensity, shares, weight):
        return np.arange(len(weight)), []
    rows = np.flatnonzero((propensity >= overlap._THIN * shares).all(axis=1))
    count = len(weight) - len(rows)
    message = (
        f"{count:,} of {len(weight):,} rows almost never get one of the arms and are left out. "
        "The evidence holds only for rows like the others."
    )
    return rows, [notice("judged_where_arms_overlap", message, count=count)]

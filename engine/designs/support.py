"""When the data say nothing about a row's effect.

A design marks such rows in `lacking`, (rows, 1 + effects). Column 0 is what effects are measured
against: control, where there are arms. An effect is unsupported if its column or that one is set.
"""

import numpy as np

from engine.core.arrays import Bools, Floats

# The usual rule of thumb for an instrument's first stage.
WEAK_F = 10.0
# The share of a population that may lack support before its average is given up.
TOLERATED = 0.05
# Of an arm's share of the rows, so that a small arm is not taken for a gap.
_THIN_ARM = 0.05


def thin_arms(propensity: Floats, arm_shares: Floats) -> Bools:
    """(rows, arms): where a row (almost) never gets the arm."""
    return propensity < _THIN_ARM * arm_shares


def share_lacking(lacking: Bools, weight: Floats) -> float:
    return float(np.average(lacking.any(axis=1), weights=weight))

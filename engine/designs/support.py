"""When the data say nothing about a row's effect.

A design marks such rows in `lacking`, (rows, 1 + effects). Column 0 is what effects are measured
against: control, where there are arms. An effect is unsupported if its column or that one is set.
"""

import numpy as np

from engine.core.arrays import Bools, Floats
from engine.designs.sample.sample import Sample

# The usual rule of thumb for an instrument's first stage.
WEAK_F = 10.0
# The share of a population that may lack support before its average is given up.
TOLERATED = 0.05
# The share from which a model warns of it.
POOR_OVERLAP = 0.02
# Of an arm's share of the rows, so that a small arm is not taken for a gap.
_THIN_ARM = 0.05
# Of a treatment's mean unexplained variance. Such rows have over ten times the usual error, and
# what is left of their treatment is largely the learner's own.
THIN_DOSE = 0.01


def thin_arms(propensity: Floats, arm_shares: Floats) -> Bools:
    """(rows, arms): where a row (almost) never gets the arm."""
    return propensity < _THIN_ARM * arm_shares


def absent_arms(sample: Sample) -> tuple[Bools, Bools]:
    """(rows, arms): where one of a row's levels has no row of the arm, and where by mere chance.

    A small level may well miss an arm that it could have had. However the levels' propensities are
    spread, that happens about as often as having just one row of it (Good and Turing), or as if
    they were all alike. Only an excess over that shows levels that never get the arm.
    """
    absent, certain = np.zeros((2, *sample.indicators.shape), bool)
    for effect in sample.fixed_effects:
        sizes = np.bincount(effect.codes)
        for arm, given in enumerate(sample.indicators.T):
            counts, share = np.bincount(effect.codes, given), given.mean()
            # A level this large would have shown the arm at the least propensity that counts.
            small = (none := counts == 0) & (sizes * _THIN_ARM * share < 3)
            if small.any():
                usual = max(sizes @ (counts == 1), sizes @ (1 - share) ** sizes)
                each = sizes[small].mean()
                small &= sizes @ small <= usual + 2 * np.sqrt((usual + each) * each)
            absent[:, arm] |= none[effect.codes]
            certain[:, arm] |= (none & ~small)[effect.codes]
    return absent, absent & ~certain


def share_lacking(lacking: Bools, weight: Floats) -> float:
    return float(np.average(lacking.any(axis=1), weights=weight))

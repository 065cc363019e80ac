"""What rows say of an effect: a signal for learners, and scores for averages."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from engine.core.arrays import Bools, Floats, Ints
from engine.core.sampling import Events, Json
from engine.designs.imputation import Imputation


class Signal(NamedTuple):
    """Each effect as a weighted regression on the features. Both arrays are (rows, effects)."""

    target: Floats
    weight: Floats


@dataclass(frozen=True)
class Scores:
    """One estimand. Over any group of rows it is the weighted Σ numerator / Σ denominator."""

    numerator: Floats  # (rows, effects)
    lacking: Bools  # see `engine.designs.support`
    denominator: Floats | None = None  # None is 1
    # (rows, effects). With an instrument, the denominator over this is its effect on the treatment.
    first_stage: Floats | None = None
    # With arms: each row's, and the scores of the outcome under control.
    arm: Ints | None = None
    control: Floats | None = None
    # Per effect, what its average reports besides its numbers.
    about: Sequence[Json] = ()
    events: Events | None = None
    # The variance of an error that all groups have in common.
    shared: float = 0.0
    # Of a rollout: what its untreated rows add to each average's error.
    imputation: Imputation | None = None

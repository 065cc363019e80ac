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


class Amounts(NamedTuple):
    """An estimand of arms in the outcome's original units, from which its relative lift follows."""

    # The outcome under control is Σ baseline / Σ denominator. Both are (rows, 1 or effects).
    baseline: Floats
    denominator: Floats | None = None  # only with `logs`, where it is not that of the effect
    # The effect in those units, where it is fitted through a link.
    gain: "Scores | None" = None
    # Whether the effect is a log ratio, and so all that the lift needs.
    logs: bool = False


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
    amounts: Amounts | None = None

    @property
    def choices(self) -> "Scores":
        """Those that a policy is valued by: under a link, in original units."""
        return (self.amounts and self.amounts.gain) or self

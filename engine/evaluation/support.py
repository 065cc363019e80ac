"""Where scores can judge a model: which kinds of model, and which rows."""

from typing import TYPE_CHECKING

import numpy as np

from engine.arrays import Floats, Ints
from engine.errors import InputError, Notice, notice
from engine.evaluation.sampling import Sampling
from engine.inference import overlap
from engine.model.model import Model

if TYPE_CHECKING:
    from engine.nuisance import Nuisances

LEAST_ROWS = 20


def check_mean_effects(model: Model, what: str) -> None:
    if "quantile" in model.effects[0]:
        raise InputError(
            "quantile_model",
            f"{what} rests on mean effects, and this model gives effects on quantiles, which do "
            "not add up over rows. Fit it again without `quantiles`.",
        )


def has_choices(model: Model) -> bool:
    """Whether the data can tell what giving each arm would earn."""
    return bool(model.arms) and model.spec.instrument is None


def strong_instrument(nuisances: "Nuisances") -> bool:
    """True without one. Scores divide by its strength, and mean nothing when that may be zero."""
    if nuisances.sample.instrument is None:
        return True
    sampling = Sampling(nuisances.sample.weight, nuisances.sample.clusters)
    strength = sampling.mean(nuisances.instrument_residual * nuisances.treatment_residual[:, 0])
    return strength["estimate"] ** 2 >= overlap.WEAK_F * (strength["std_error"] or 0) ** 2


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
    rows = np.flatnonzero(~overlap.thin_rows(propensity, shares))
    count = len(weight) - len(rows)
    message = (
        f"{count:,} of {len(weight):,} rows almost never get one of the arms and are left out. "
        "The evidence holds only for rows like the others."
    )
    return rows, [notice("judged_where_arms_overlap", message, count=count)]


def check_judgeable(rows: int, among: int = 0) -> None:
    """`among` counts the rows before those without overlap were left out."""
    if rows < among and rows < max(LEAST_ROWS, 0.02 * among):
        raise InputError(
            "no_overlap",
            "The covariates all but decide the arm in these rows, so other choices cannot be "
            "judged on them. Use logs with some exploration, and give their `propensity`.",
        )
    if rows < LEAST_ROWS:
        message = f"Judging needs {LEAST_ROWS} usable rows or more, and there are {rows}."
        raise InputError("too_few_rows", message)


def some_rows(rows: Ints, most: int, random: np.random.Generator) -> Ints:
    return rows if len(rows) <= most else np.sort(random.choice(rows, most, replace=False))

"""Where scores can judge a model: which kinds of model, and which rows."""

import numpy as np

from engine.core.arrays import Bools, Floats, Ints
from engine.core.errors import InputError, Notice, notice
from engine.designs.support import TOLERATED, share_lacking
from engine.model.model import Model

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
    spec = model.spec
    special = spec.instruments or spec.rollout or any(part.exposure for part in spec.outcomes)
    return bool(model.arms) and not special


def supported_rows(lacking: Bools, weight: Floats) -> tuple[Ints, list[Notice]]:
    """All rows, unless too many lack support: their scores would only echo the outcome model."""
    if share_lacking(lacking, weight) <= TOLERATED:
        return np.arange(len(weight)), []
    rows = np.flatnonzero(~lacking.any(axis=1))
    count = len(weight) - len(rows)
    message = (
        f"{count:,} of {len(weight):,} rows almost never get one of the arms, or their treatment "
        "hardly varies. They are left out, so the evidence holds only for rows like the others."
    )
    return rows, [notice("judged_where_arms_overlap", message, count=count)]


def check_judgeable(rows: int, among: int = 0) -> None:
    """`among` counts the rows before those without overlap were left out."""
    if rows < among and rows < max(LEAST_ROWS, 0.02 * among):
        raise InputError(
            "no_overlap",
            "The covariates all but decide the treatment in these rows, so other choices cannot be "
            "judged on them. Use logs with some exploration, and give their `propensity`.",
        )
    if rows < LEAST_ROWS:
        message = f"Judging needs {LEAST_ROWS} usable rows or more, and there are {rows}."
        raise InputError("too_few_rows", message)

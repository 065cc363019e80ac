"""Each row's response at some doses, against one of reference."""

from typing import Any

import numpy as np

from engine.core.errors import InputError
from engine.decisions.prices import terms
from engine.decisions.prices.request import Tracing
from engine.decisions.prices.response import Response, check_doses, ends
from engine.model.model import Model
from engine.table.wording import listed


def check_tracing(model: Model, tracing: Tracing) -> int:
    """Gives the position of the treatment."""
    check_doses(model, "A curve")
    names = terms.treatments(model)
    if (name := tracing.treatment or (names[0] if len(names) == 1 else "")) not in names:
        message = f"Give `treatment`, as one of {listed(names)}."
        raise InputError("unknown_treatment", message, field="treatment")
    if model.spec.treatments[names.index(name)].is_log and min(tracing.reference, *tracing.at) <= 0:
        message = "The model takes the log of this dose, so `at` and `reference` must be above 0."
        raise InputError("invalid_value", message, field="at")
    return names.index(name)


def curves(response: Response, tracing: Tracing) -> dict[str, Any]:
    model, k = response.model, check_tracing(response.model, tracing)
    # Several treatments are straight, so the others' doses do not matter.
    doses = np.ones((len(response.logs), response.rows, len(tracing.at) + 1))
    doses[k] = [tracing.reference, *tracing.at]
    found, outside = (
        ends(response.moved(doses[..., 0], doses[..., 1:])),
        response.extrapolated(doses)[k],
    )
    entries = [
        {"outcome": outcome, "treatment": terms.treatments(model)[k], "estimate": found[0, at]}
        | dict(
            zip(("lower", "upper"), found[1:, at] if response.critical else [None] * 2, strict=True)
        )
        for at, outcome in enumerate(model.spec.outcome_names)
    ]
    outside = outside[:, 1:] | outside[:, :1]
    return {"curves": entries, "extrapolated": outside, "warnings": terms.doubts(model)}

"""The dose that pays best in each row, such as ad spend, perhaps under a budget for them all."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from engine.core.arrays import Floats
from engine.core.errors import InputError
from engine.decisions.prices import terms
from engine.decisions.prices.market import Market, trials
from engine.decisions.prices.request import Dosing
from engine.decisions.prices.response import Response, check_doses
from engine.decisions.prices.terms import Terms
from engine.model.model import Model
from engine.spec.spec import MOST

GAINS = ("net_gain", "net_gain_lower", "net_gain_upper")
# Of the log of a budget's price on money, between 1 and `_DEAREST`: to a ten-thousandth.
_BISECTIONS, _DEAREST = 18, 1e12


def check_dosing(model: Model, dosing: Dosing) -> int:
    """Gives the trials that one row takes."""
    check_doses(model, "A dose", arms=False)
    terms.check_needs(dosing, {}, "current_dose")
    if len(model.members) > 1 and not isinstance(dosing.value_per_outcome, dict):
        message = "Give `value_per_outcome` for each of the model's outcomes, by its name."
        raise InputError("missing_field", message, field="value_per_outcome")
    if model.spec.measured.is_log and not model.members[0].baseline:
        message = "The outcome is a log, and this model has no baseline to multiply. Fit it again."
        raise InputError("no_baseline", message)
    return trials(model, None, False) * (1 + _BISECTIONS // 3 * bool(dosing.budget))


def best_doses(response: Response, dosing: Dosing, columns: Mapping[str, Floats]) -> dict[str, Any]:
    """Arrays by row, under the names of the reply. With several treatments, some go by those."""
    model, given = response.model, Terms(response, columns)
    terms.check_size(response.rows * check_dosing(model, dosing))
    cost = given.read(dosing.cost_per_unit, "cost_per_unit")
    worth = given.read(
        dosing.value_per_outcome, "value_per_outcome", model.spec.outcome_names, -MOST
    )
    current = given.read(dosing.current_dose, "current_dose", least=1e-300 * any(response.logs))
    low, high = given.bounds(dosing.bounds, current)
    start = low if dosing.current_dose is None else current
    linked = any(member.spec.measured.mean_link for member in model.members)
    index = response.baseline(start) if linked else np.zeros((3, *worth.shape))
    earns = np.zeros((len(worth), len(start)))
    market = Market(
        response, start, low, high, 0.0, cost, earns, worth, np.ones(worth.shape), index
    )
    dearer, best = market, None
    if dosing.budget:
        dearer, best = _within(market, cost, dosing.budget.total)
    found = dearer.choose()
    found[0] = _settled(market, found[0]) if best is None else best
    found[1], found[2] = np.minimum(found[1], found[0]), np.maximum(found[2], found[0])
    gains = market.gains(found[0], 0.0)[0]
    gains[:, (found[0] == start).all(axis=0)] = 0
    told = [not terms.doubts(model) and (k == 0 or response.critical) for k in range(3)]
    return (
        given.chosen("dose", found, market.at_bound(found[0]))
        | {name: own if on else None for name, own, on in zip(GAINS, gains, told, strict=True)}
        | {"cost": float(np.sum(cost * found[0])), "warnings": terms.doubts(model)}
    )


def _settled(market: Market, doses: Floats) -> Floats:
    """A row whose effect is unknown stays where it is."""
    return np.where(np.isnan(doses), market.start.clip(market.low, market.high), doses)


def _within(market: Market, cost: Floats, total: float) -> tuple[Market, Floats]:
    """The market where money is just dear enough to keep the budget, and doses that use it up."""

    def spending(factor: float) -> Floats:
        return _settled(market, replace(market, spend=cost * factor).best())

    if np.sum(cost * (over := spending(1.0))) <= total:
        return market, over
    cheap, dear, under = 1.0, _DEAREST, spending(_DEAREST)
    if (least := np.sum(cost * under)) > total * (1 + 1e-9):
        message = f"The least doses allowed cost {least:g}, and the budget is {total:g}. Raise it."
        raise InputError("budget_too_small", message)
    for _ in range(_BISECTIONS):
        doses = spending(middle := (cheap * dear) ** 0.5)
        if np.sum(cost * doses) > total:
            cheap, over = middle, doses
        else:
            dear, under = middle, doses
    # Rows that are equally worth it at that price share what is left, one after another.
    steps = np.sum(cost * (over - under), axis=0).clip(0)
    left = total - np.sum(cost * under) - (np.cumsum(steps) - steps)
    share = (left / np.where(steps > 0, steps, np.inf)).clip(0, 1)
    doses = np.where(share == 1, over, under + share * (over - under))
    # A part of a step may fall short of the jump or bend that the whole was worth it for.
    worse = market.gains(doses, 0.0)[0][0] < market.gains(under, 0.0)[0][0]
    return replace(market, spend=cost * dear), np.where(worse, under, doses)

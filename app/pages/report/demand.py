"""A typical row's outcome along the dose and, where that is a price, the best one."""

import re
from dataclasses import dataclass

import numpy as np

from engine.core.arrays import Floats
from engine.core.sampling import LEVEL
from engine.decisions.prices.best import best_prices
from engine.decisions.prices.request import Bounds, Pricing
from engine.decisions.prices.response import Response, ends
from engine.model.links import mean_of
from engine.model.model import Model
from engine.spec.arms import arm_prices

_PRICE = re.compile("price|prix|preis|prezzo|precio|tariff|(^|[^a-z])(fee|fare)", re.IGNORECASE)
_MONEY = re.compile("revenue|profit|margin|spend|turnover", re.IGNORECASE)


@dataclass(frozen=True)
class Demand:
    doses: Floats
    # (3, doses): the outcome in original units, and its bounds.
    outcome: Floats
    # What the best price maximises, and the price with any bounds. Empty if the dose is no price.
    unit_cost: float | None
    best: list[float]
    at_bound: bool


def is_demand(model: Model) -> bool:
    """Only the names can tell a price from an ad budget, and a quantity from money."""
    named = all(_PRICE.search(part.column) for part in model.spec.treatments)
    dosed = not model.arms or arm_prices(model.arms)
    return bool(named and dosed and not _MONEY.search(model.spec.measured.column))


def typical(model: Model, rows: int) -> Floats:
    return np.tile([feature.median or 0.0 for feature in model.schema.features], (rows, 1))


def demand(model: Model, unit_cost: float | None) -> Demand | None:
    """With a `unit_cost`, the dose is a price whatever its name."""
    priced = unit_cost is not None or is_demand(model)
    dosed = (priced and arm_prices(model.arms)) if model.arms else len(model.effects) == 1
    if not (dosed and model.baseline) or "quantile" in model.effects[0]:
        return None
    row = Response.of(model, typical(model, 1), LEVEL)
    if np.isnan(row.effects).any():
        return None
    if row.arms is None:
        low, high = row.original(row.seen[None, :, 0, 0])[0]
        edges = model.curve.edges.clip(low, high) if model.curve else np.empty(0)
        doses = np.union1d(np.linspace(low, high, 60), edges)
    else:
        doses = np.sort(row.arms)
    along = Response.of(model, typical(model, len(doses)), LEVEL).baseline(doses[None])
    outcome = mean_of(ends(along)[:, 0], model.spec.measured.mean_link)
    if not priced or doses[0] <= 0:
        return Demand(doses, outcome, None, [], False)
    asked = Pricing(unit_cost=unit_cost or 0.0, bounds=Bounds(min=doses[0], max=doses[-1]))
    found = best_prices(row, asked, {})
    best = [float(found[key][0]) for key in ("price", "lower", "upper") if found[key] is not None]
    return Demand(doses, outcome, unit_cost, best, bool(found["at_bound"][0]))

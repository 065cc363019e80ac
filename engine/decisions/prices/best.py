"""The best price for each row, from a model of how quantities answer to prices."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from engine.core.arrays import Bools, Floats
from engine.core.errors import InputError, Notice, notice
from engine.decisions.prices import terms
from engine.decisions.prices.market import Market, Offers, trials
from engine.decisions.prices.request import Pricing
from engine.decisions.prices.response import Response, check_doses
from engine.decisions.prices.terms import Terms, each_of
from engine.model.links import mean_of, slope_of
from engine.model.model import Model
from engine.spec.arms import arm_prices
from engine.table.wording import listed, naming

CHANGES = ("profit_change", "profit_change_lower", "profit_change_upper", "revenue_change")
_POSITIVE = 1e-300


def check_pricing(model: Model, pricing: Pricing) -> int:
    """Gives the trials that one row takes."""
    check_doses(model, "A price")
    needs, first = {}, model.members[0]
    if pricing.objective == "profit":
        needs["unit_cost"] = "the objective is profit"
    if len(model.members) > 1:
        needs["sells"] = "the model has several outcomes"
    if not (first.spec.measured.is_log and len(model.members) == 1):
        if not first.baseline:
            needs["baseline_quantity"] = "the outcome is not a log, and the model has no baseline"
        if not first.baseline or pricing.baseline_quantity is not None:
            needs["current_price"] = "`baseline_quantity` is what sells at it"
    terms.check_needs(pricing, needs, "current_price")
    _earnings(model, pricing)
    return trials(model, _offers(model, pricing), True)


def best_prices(
    response: Response, pricing: Pricing, columns: Mapping[str, Floats]
) -> dict[str, Any]:
    """Arrays by row, under the names of the reply. With several prices, some go by treatment."""
    model, given = response.model, Terms(response, columns)
    terms.check_size(response.rows * check_pricing(model, pricing))
    cost = given.read(pricing.unit_cost, "unit_cost")
    current = given.read(pricing.current_price, "current_price", least=_POSITIVE)
    low, high = given.bounds(pricing.bounds, current)
    start = current
    if pricing.current_price is None:
        start = response.usual if model.members[0].baseline else high
    earns, notices = _earnings(model, pricing)
    paid = cost if pricing.objective == "profit" else 0.0
    scale, index = _baseline(given, pricing, start)
    market = Market(
        response, start, low, high, paid, 0.0, earns, 0.0, scale, index, _offers(model, pricing)
    )
    found = market.choose()
    at_bound, unknown = market.at_bound(found[0]), np.isnan(response.effects[0])
    unknown = unknown.any(axis=0).all(axis=0) if model.arms else unknown.any(axis=(0, 1))
    unknown |= np.isnan(index[0]).any(axis=0)
    profit, revenue = market.gains(found[0], cost, 0.0)
    changes = np.concatenate([profit, revenue[:1]])
    if unknown.any():
        found[:, :, unknown], changes[:, unknown], at_bound[:, unknown] = np.nan, 0, False
        found[0][:, unknown] = current[:, unknown]
    notices += terms.doubts(model) + _flags(market, found[0], at_bound, unknown)
    changed = pricing.current_price is not None and not terms.doubts(model)
    changed &= pricing.baseline_quantity is not None or bool(model.members[0].baseline)
    costed = changed and pricing.unit_cost is not None
    told = costed, costed and response.critical, costed and response.critical, changed
    gains = {
        name: own if on else None for name, own, on in zip(CHANGES, changes, told, strict=True)
    }
    return (
        given.chosen("price", found, at_bound)
        | gains
        | {"objective": pricing.objective, "warnings": notices}
    )


def _offers(model: Model, pricing: Pricing) -> Offers:
    offers = None
    if pricing.candidates is not None:
        offers = each_of(pricing.candidates, "candidates", terms.treatments(model))
    if arms := arm_prices(model.arms):
        if untested := [f"{each:g}" for each in (offers or [[]])[0] if each not in arms]:
            message = (
                f"`candidates` has {listed(untested)}, but only {listed(model.arms)} were tested."
            )
            raise InputError("unknown_arm", message, arms=list(model.arms))
        return offers or [arms]
    return offers


def _earnings(model: Model, pricing: Pricing) -> tuple[Floats, list[Notice]]:
    """(outcomes, prices): how many times a unit of each outcome earns each price."""
    names, outcomes = terms.treatments(model), model.spec.outcome_names
    units = each_of(dict.fromkeys(names, 1.0) | (pricing.units or {}), "units", names)
    earns, notices = np.array([units] * len(outcomes)), []
    if (sells := pricing.sells) is not None:
        if not (sells.keys() <= set(outcomes) and set(sells.values()) <= set(names)):
            message = (
                f"`sells` must pair outcomes ({listed(outcomes)}) with prices ({listed(names)})."
            )
            raise InputError("unknown_price", message)
        earns *= [[sells.get(outcome) == name for name in names] for outcome in outcomes]
        if idle := [outcome for outcome in outcomes if outcome not in sells]:
            message = f"`sells` leaves out {listed(idle)}, so that earns nothing."
            notices.append(notice("outcomes_ignored", message, outcomes=idle))
    elif pricing.units is None and len(names) > 1:
        message = (
            "Each unit of the outcome is taken to earn every price once, as with a product and "
            "its delivery fee. Set `units` to say otherwise: 0 for a price that only moves demand."
        )
        notices.append(notice("prices_summed", message))
    if not earns.any():
        raise InputError("invalid_units", "`units` is 0 for every price, so nothing is earned.")
    return earns, notices


def _baseline(given: Terms, pricing: Pricing, start: Floats) -> tuple[Floats, Floats]:
    """The market's `scale` and `index`."""
    response, members = given.response, given.response.model.members
    sold = given.read(
        pricing.baseline_quantity, "baseline_quantity", response.model.spec.outcome_names
    )
    scale, index = np.ones(sold.shape), np.zeros((3, *sold.shape))
    if pricing.baseline_quantity is None:
        return scale, response.baseline(start) if members[0].baseline else index
    links = [member.spec.measured.mean_link for member in members]
    chances = response.baseline(start)[0] if "logit" in links else index[0]
    for at, link in enumerate(links):
        index[0, at] = chances[at] if link == "logit" else 0 if link else sold[at]
        scale[at] = sold[at] / mean_of(index[0, at], link) if link else 1
    return scale, index


def _flags(market: Market, price: Floats, at_bound: Bools, unknown: Bools) -> list[Notice]:
    response, model, chosen = market.response, market.response.model, ~np.isnan(price[0]) & ~unknown
    notices = []
    # With its support stored, a model names such rows and leaves their prices alone.
    if not model.doubts and not all(
        e["reliable"] for e in model.average_effects[: len(model.effects)]
    ):
        message = (
            "The model's effects are not reliable, and nor are these prices: see its warnings."
        )
        notices.append(notice("unreliable_model", message))
    message = "No candidate lies within the bounds in {}, so the price is null."
    notices += naming("no_candidate", message, ~chosen & ~unknown & bool(market.offers))
    if model.arms:
        return notices
    inelastic, rising = np.zeros((2, response.rows), bool)
    for at, k in zip(*market.earns.nonzero(), strict=True):
        member, (slope, _, above) = model.members[at], response.effects[:, at, k]
        mean = np.maximum(
            mean_of(market.index[0, at], link := member.spec.measured.mean_link), 1e-300
        )
        # The elasticity at the current price, at the top of its interval.
        top = (slope + above) * (1 if response.logs[k] else market.start[k]) * slope_of(mean, link)
        # A response that bends has a best price all the same, unless the bounds keep it out.
        inelastic |= (top >= -mean) & (at_bound[k] if member.bends or link == "logit" else True)
        rising |= slope > 0
    message = (
        "The elasticity or its interval reaches −1 in {}. Demand may then be too insensitive for "
        "any price to be best, so the bounds decide the price, not the data."
    )
    notices += naming("inelastic_demand", message, inelastic & chosen)
    message = (
        "The model has demand rising with price in {}, which usually means that a confounder is "
        "missing. Do not act on those prices."
    )
    return notices + naming("rising_demand", message, rising & chosen)

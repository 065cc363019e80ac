"""The best price for each row, from a model of how quantity answers to price."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from engine.core.arrays import Array, Bools, Floats
from engine.core.errors import InputError, LimitError, Notice, notice
from engine.decisions.prices import search as layout
from engine.decisions.prices.request import Column, Pricing
from engine.decisions.prices.search import find_prices
from engine.model.model import Model, Prediction
from engine.spec.spec import MOST
from engine.table.wording import LISTED_ROWS, listed, quoted, row_list

# The search visits every corner of the bounds, or every combination of candidates.
MAX_PRICES = 6
MAX_CANDIDATES = 2_000
MAX_TRIALS = 2 * 10**8
_ROUNDING = np.array([[-1e-12], [1e-12]])

_FLAGS = {
    layout.NO_CANDIDATE: (
        "no_candidate",
        "No candidate lies within the bounds in {}, so the price is null.",
    ),
    layout.INELASTIC: (
        "inelastic_demand",
        "The elasticity or its interval reaches −1 in {}. Demand may then be too insensitive for "
        "any price to be best, so the bounds decide the price, not the data.",
    ),
    layout.RISING: (
        "rising_demand",
        "The model has demand rising with price in {}, which usually means that a confounder "
        "is missing. Do not act on those prices.",
    ),
}


def check_pricing(model: Model, pricing: Pricing) -> None:
    if model.arms:
        raise InputError(
            "discrete_treatment",
            "Prices need a continuous treatment, and this model has arms. Learn a policy with "
            'POST /v1/policies, or refit with the treatment\'s `kind` set to "continuous".',
        )
    if len(model.effects) > MAX_PRICES:
        message = f"The model has {len(model.effects)} prices, and the limit is {MAX_PRICES}."
        raise LimitError("too_many_prices", message, limit=MAX_PRICES)
    bounds, needs = pricing.bounds, {}
    if pricing.objective == "profit":
        needs["unit_cost"] = "the objective is profit"
    if not model.spec.outcome.is_log:
        needs["current_price"] = needs["baseline_quantity"] = "the model's outcome is not a log"
    if bounds.max_change is not None:
        needs["current_price"] = "`bounds.max_change` is a share of it"
    elif bounds.min is None or bounds.max is None:
        message = "`bounds` must hold `min` and `max`, or `max_change`: no price is unbounded."
        raise InputError("invalid_bounds", message)
    for field, reason in needs.items():
        if getattr(pricing, field) is None:
            raise InputError("missing_field", f"Give `{field}`: {reason}.", field=field)


def search_cost(model: Model, pricing: Pricing) -> float:
    """Rough microseconds a row."""
    check_pricing(model, pricing)
    return 0.05 * _trials(model, pricing)


def _trials(model: Model, pricing: Pricing) -> int:
    """How many sets of prices are tried for one row."""
    count = len(model.effects)
    tried = (count + 1) * 2**count
    if pricing.candidates is not None:
        tried = math.prod(map(len, _per_price(pricing.candidates, "candidates", _names(model))))
        if tried > MAX_CANDIDATES:
            message = f"`candidates` gives {tried:,} choices, and the limit is {MAX_CANDIDATES:,}."
            raise LimitError("too_many_candidates", message, limit=MAX_CANDIDATES)
    return tried * (3 if count == 1 else 3 + 2 * count)


def best_prices(
    model: Model,
    features: Floats,
    prediction: Prediction,
    pricing: Pricing,
    columns: Mapping[str, Floats],
) -> dict[str, Any]:
    """Arrays by row, under the names of the reply. With several prices, some go by treatment."""
    names, rows = _names(model), prediction.estimate.shape[1]
    if rows * _trials(model, pricing) > MAX_TRIALS:
        message = "There are too many candidates or prices for so many rows. Send smaller batches."
        raise LimitError("too_many_rows", message)
    effects = np.full((3, len(names), rows), np.nan)
    effects[layout.ESTIMATE] = prediction.supported
    if prediction.lower is not None:
        effects[layout.LOWER], effects[layout.UPPER] = prediction.lower, prediction.upper
    menu = np.empty((0, len(names)))
    if pricing.candidates is not None:
        offers = _per_price(pricing.candidates, "candidates", names)
        menu = np.array(list(itertools.product(*offers)), np.float64)
    units, notices = _units(pricing, names)
    price, changes, at_bound, flags = find_prices(
        _market(model, units),
        effects,
        _given(pricing, names, columns, rows),
        menu,
        model.spec.outcome.is_log,
        pricing.objective == "profit",
    )
    # With its support stored, a model names such rows and leaves their prices alone.
    if not model.doubt and not all(e["reliable"] for e in model.average_effects[: len(names)]):
        message = (
            "The model's effects are not reliable, and nor are these prices: see its warnings."
        )
        notices.append(notice("unreliable_model", message))

    def by_price(values: Array) -> Any:
        return values[0] if len(names) == 1 else dict(zip(names, values, strict=True))

    bounded = prediction.lower is not None
    changed = pricing.current_price is not None and pricing.baseline_quantity is not None
    profit = changed and pricing.unit_cost is not None
    return {
        "price": by_price(price[layout.ESTIMATE]),
        "lower": by_price(price[layout.LOWER]) if bounded else None,
        "upper": by_price(price[layout.UPPER]) if bounded else None,
        "profit_change": changes[layout.ESTIMATE] if profit else None,
        "profit_change_lower": changes[layout.LOWER] if profit and bounded else None,
        "profit_change_upper": changes[layout.UPPER] if profit and bounded else None,
        "revenue_change": changes[layout.REVENUE] if changed else None,
        "at_bound": by_price(at_bound),
        "extrapolated": by_price(_extrapolated(model, features, price[layout.ESTIMATE])),
        "warnings": notices + _flagged(flags),
    }


def _names(model: Model) -> list[str]:
    return [effect["treatment"] for effect in model.effects]


def _market(model: Model, units: list[float]) -> Floats:
    market = np.empty((layout.FIELDS, len(units)))
    market[layout.UNITS], market[layout.LOG] = units, [t.is_log for t in model.spec.treatments]
    return market


def _extrapolated(model: Model, features: Floats, prices: Floats) -> Bools:
    """(prices, rows): outside those that training saw in rows with such features."""
    assert model.doses
    seen = model.doses(model.binning(features)).T.reshape(2, *prices.shape)
    for k, part in enumerate(model.spec.treatments):
        if part.is_log:
            # With room for the rounding of the log.
            seen[:, k] = np.exp(np.minimum(seen[:, k], 700) + _ROUNDING)
    return (prices < seen[0]) | (prices > seen[1])


def _per_price(value: Any, field: str, names: list[str]) -> list[Any]:
    if not isinstance(value, dict):
        return [value] * len(names)
    if value.keys() != set(names):
        message = f"`{field}` has entries for {listed(value) or 'nothing'}, but the prices are "
        raise InputError("unknown_price", f"{message}{listed(names)}. Give one for each.")
    return [value[name] for name in names]


def _units(pricing: Pricing, names: list[str]) -> tuple[list[float], list[Notice]]:
    if pricing.units is None:
        message = (
            "Each unit of the outcome is taken to earn every price once, as with a product and "
            "its delivery fee. Set `units` to say otherwise: 0 for a price that only moves demand."
        )
        return [1.0] * len(names), [notice("prices_summed", message)] if len(names) > 1 else []
    units = _per_price(dict.fromkeys(names, 1.0) | pricing.units, "units", names)
    if not any(units):
        raise InputError("invalid_units", "`units` is 0 for every price, so nothing is earned.")
    return units, []


def _given(pricing: Pricing, names: list[str], columns: Mapping[str, Floats], rows: int) -> Floats:
    given = np.full((6, len(names), rows), np.nan)
    for place, (field, values) in enumerate(pricing.fields().items()):
        for k, value in enumerate([] if values is None else _per_price(values, field, names)):
            positive = place == layout.CURRENT
            if isinstance(value, Column):
                value = _checked(columns[value.column], value.column, field, positive)
            elif positive and not value:
                raise InputError("invalid_value", f"`{field}` must be above 0.", field=field)
            given[place, k] = value
    return given


def _checked(values: Floats, column: str, field: str, positive: bool) -> Floats:
    sound = (values > 0 if positive else values >= 0) & (values <= MOST)
    if not sound.all():
        row = int(sound.argmin())
        found = "null" if np.isnan(values[row]) else f"{values[row]:g}"
        raise InputError(
            "invalid_value",
            f"`{field}` must be a number {'above' if positive else 'of at least'} 0, but column "
            f"{quoted(column)} holds {found} in row {row}.",
            column=column,
            row=row,
        )
    return values


def _flagged(flags: Array) -> list[Notice]:
    if not np.count_nonzero(flags):
        return []
    present, notices = np.bitwise_or.reduce(flags), []
    if present & layout.NO_RANGE:
        rows = np.flatnonzero(flags & layout.NO_RANGE)
        raise InputError(
            "invalid_bounds",
            f"The bounds leave no price in {row_list(rows[:LISTED_ROWS].tolist(), len(rows))}. "
            "`min` must not exceed `max`, `max_change` must let the current price reach them, "
            "and a price whose log the model takes must stay above 0.",
            row=int(rows[0]),
        )
    for flag, (code, message) in _FLAGS.items():
        if present & flag:
            rows = np.flatnonzero(flags & flag)
            first = rows[:LISTED_ROWS].tolist()
            where = row_list(first, len(rows))
            notices.append(notice(code, message.format(where), rows=first, count=len(rows)))
    return notices

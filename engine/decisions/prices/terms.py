"""Reading a request's numbers and bounds for each row, and naming rows in its warnings."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from engine.core.arrays import Array, Bools, Floats
from engine.core.errors import InputError, LimitError, Notice
from engine.decisions.prices.market import MAX_TRIALS
from engine.decisions.prices.request import Bounds, Column
from engine.decisions.prices.response import Response
from engine.model.model import Model
from engine.spec.spec import MOST
from engine.table.feature import Feature
from engine.table.wording import LISTED_ROWS, listed, quoted, row_list


@lru_cache(maxsize=256)
def number_reader(name: str) -> Feature:
    return Feature(name=name[:200], type="number")


def treatments(model: Model) -> list[str]:
    return [part.column for part in model.spec.treatments]


def each_of(value: Any, field: str, names: list[str]) -> list[Any]:
    """One value for all of these treatments or outcomes, or one for each by its name."""
    if not isinstance(value, dict):
        return [value] * len(names)
    if value.keys() != set(names):
        message = f"`{field}` has entries for {listed(value) or 'nothing'}. Give one for each of "
        raise InputError("unknown_price", f"{message}{listed(names)}.")
    return [value[name] for name in names]


def check_needs(request: Any, needs: dict[str, str], current: str) -> None:
    """`needs` has a reason for each field that must be given. `current` names the present dose."""
    if request.bounds.max_change is not None:
        needs = needs | {current: "`bounds.max_change` is a share of it"}
    elif request.bounds.min is None or request.bounds.max is None:
        message = "`bounds` must hold `min` and `max`, or `max_change`: both sides need a limit."
        raise InputError("invalid_bounds", message)
    for field, reason in needs.items():
        if getattr(request, field) is None:
            raise InputError("missing_field", f"Give `{field}`: {reason}.", field=field)


def check_size(trials: int) -> None:
    if trials > MAX_TRIALS:
        message = "There are too many candidates or prices for so many rows. Send smaller batches."
        raise LimitError("too_many_rows", message)


@dataclass(frozen=True)
class Terms:
    response: Response
    columns: Mapping[str, Floats]

    def read(
        self, values: Any, field: str, by: list[str] | None = None, least: float = 0
    ) -> Floats:
        """(treatments, rows), or `by` other names. NaN where nothing is given."""
        names = by or treatments(self.response.model)
        found = np.full((len(names), self.response.rows), np.nan)
        for k, value in enumerate([] if values is None else each_of(values, field, names)):
            if isinstance(value, Column):
                value = _checked(self.columns[value.column], value.column, field, least)
            elif value < least:
                raise InputError("invalid_value", f"`{field}` must be above 0.", field=field)
            found[k] = value
        return found

    def bounds(self, bounds: Bounds, current: Floats) -> tuple[Floats, Floats]:
        least, most, change = (self.read(value, f"bounds.{name}") for name, value in bounds)
        low = np.fmax(least, np.maximum(current * (1 - change), 0))
        high = np.fmin(most, current * (1 + change))
        logged = np.array(self.response.logs)[:, None]
        if (empty := (low > high) | (logged & (low <= 0))).any():
            rows = np.flatnonzero(empty.any(axis=0))
            raise InputError(
                "invalid_bounds",
                f"The bounds leave nothing in {row_list(rows[:LISTED_ROWS].tolist(), len(rows))}. "
                "`min` must not exceed `max`, `max_change` must let the current value reach them, "
                "and one whose log the model takes must stay above 0.",
                row=int(rows[0]),
            )
        return low, high

    def named(self, values: Array) -> Any:
        """For a reply, from (treatments, rows)."""
        names = treatments(self.response.model)
        return values[0] if len(names) == 1 else dict(zip(names, values, strict=True))

    def chosen(self, name: str, found: Floats, at_bound: Bools) -> dict[str, Any]:
        """What every reply says of (3, treatments, rows) doses and their bounds."""
        bounded = bool(self.response.critical)
        return {
            name: self.named(found[0]),
            "lower": self.named(found[1]) if bounded else None,
            "upper": self.named(found[2]) if bounded else None,
            "at_bound": self.named(at_bound),
            "extrapolated": self.named(self.response.extrapolated(found[0, ..., None])[..., 0]),
        }


def _checked(values: Floats, column: str, field: str, least: float) -> Floats:
    if not (sound := (values >= least) & (values <= MOST)).all():
        row = int(sound.argmin())
        found = "null" if np.isnan(values[row]) else f"{values[row]:g}"
        kind = " above 0" if least > 0 else "" if least else " of at least 0"
        raise InputError(
            "invalid_value",
            f"`{field}` must be a number{kind}, but column {quoted(column)} holds {found} in row "
            f"{row}.",
            column=column,
            row=row,
        )
    return values


def doubts(model: Model) -> list[Notice]:
    """The fit's warning that its line misses a curve, for which no gain is promised."""
    return [warning for warning in model.warnings if warning["code"] == "curved_response"]

"""What an outcome is worth, what each arm costs, and what may be spent."""

from collections.abc import Mapping
from typing import Annotated, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from engine.core.arrays import Floats
from engine.core.errors import InputError, Notice, notice
from engine.spec.arms import arm_position
from engine.spec.spec import MOST, ModelSpec, Part
from engine.table.wording import listed

Amount = Annotated[float, Field(ge=0, le=MOST)]


class Budget(Part):
    """Exactly one of `total`, `per_row` and `share`. It is met on average over rows like the
    model's own, not within each batch."""

    total: Amount | None = Field(None, description="The most to spend on `rows` rows.")
    rows: int | None = Field(
        None,
        ge=1,
        le=10**12,
        description="How many rows `total` must cover. Left out: as many as the dataset has.",
    )
    per_row: Amount | None = Field(None, description="The most to spend per row, on average.")
    share: float | None = Field(
        None, ge=0, le=1, description="The largest share of rows that get an arm besides control."
    )

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if [self.total, self.per_row, self.share].count(None) != 2:
            raise ValueError("give exactly one of `total`, `per_row` and `share`")
        if self.rows is not None and self.total is None:
            raise ValueError("`rows` goes only with `total`")
        return self

    def covering(self, rows: int) -> "Budget":
        """With the rows that a total must cover filled in."""
        return self if self.total is None or self.rows else self.model_copy(update={"rows": rows})

    def usage(self, costs: Floats) -> Floats:
        """How much of the budget each arm takes for one row."""
        return costs if self.share is None else np.sign(np.arange(len(costs), dtype=float))

    @property
    def allowance(self) -> float:
        """The most that an average row may take."""
        if self.total is not None:
            return self.total / (self.rows or 1)
        return self.per_row or self.share or 0.0


class Economics(Part):
    costs: dict[str, Amount] = Field(
        {}, description="What giving each arm to one row costs. Control is free unless listed."
    )
    value_per_outcome: float = Field(
        1.0,
        ge=-MOST,
        le=MOST,
        description="What one unit of the outcome is worth, in the costs' currency. Negative for "
        "an outcome to avoid, such as churn.",
    )

    @field_validator("value_per_outcome")
    @classmethod
    def _worth_something(cls, value: float) -> float:
        if value == 0:
            raise ValueError("an outcome worth 0 leaves nothing to decide")
        return value

    def arm_costs(self, arms: tuple[str, ...]) -> Floats:
        costs = np.zeros(len(arms))
        for arm, cost in by_arm(self.costs, arms, "costs").items():
            costs[arm] = cost
        return costs

    def review(self, spec: ModelSpec, arms: tuple[str, ...]) -> list[Notice]:
        notices = []
        priced = by_arm(self.costs, arms, "costs")
        if priced and (free := [arm for at, arm in enumerate(arms) if at and at not in priced]):
            message = f"`costs` leaves out {listed(free)}, so that counts as free."
            notices.append(notice("free_arms", message, arms=free))
        if spec.measured.is_log:
            message = (
                "The outcome is a log, so `value_per_outcome` is the worth of one log point, the "
                "same for every row. To weigh money against costs, fit the outcome itself."
            )
            notices.append(notice("log_outcome", message))
        return notices


def by_arm(values: Mapping[str, float], arms: tuple[str, ...], field: str) -> dict[int, float]:
    found = {arm_position(label, arms, field): value for label, value in values.items()}
    if len(found) < len(values):
        raise InputError("repeated_arm", f"`{field}` names one arm twice, in two spellings.")
    return found


def check_budget(budget: Budget, costs: Floats) -> None:
    if budget.share is not None:
        return
    if not costs.any():
        raise InputError(
            "costs_required",
            "A budget of money needs `costs` per arm. To cap the rows treated, use `share`.",
        )
    if budget.allowance < costs.min():
        raise InputError(
            "budget_too_small",
            f"The budget allows {budget.allowance:g} a row, and the cheapest arm costs "
            f"{costs.min():g}. Raise the budget.",
        )


def net_gains(effects: Floats, costs: Floats, value_per_outcome: float) -> Floats:
    """(arms, rows): what each arm earns over control, from effects (arms − 1, rows)."""
    gains = np.zeros((len(costs), effects.shape[1]))
    gains[1:] = effects * value_per_outcome - (costs[1:] - costs[0])[:, None]
    return gains

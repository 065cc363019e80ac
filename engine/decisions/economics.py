"""What an outcome is worth, what each arm costs, and what may be spent."""

import json
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from engine.core.arrays import Floats
from engine.core.errors import InputError, Notice, notice
from engine.spec.arms import arm_position
from engine.spec.spec import MOST, ModelSpec, Part
from engine.table.wording import listed, quoted

Amount = Annotated[float, Field(ge=0, le=MOST)]
Worth = Annotated[float, Field(ge=-MOST, le=MOST)]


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

    @property
    def allowance(self) -> float:
        """The most that an average row may take."""
        if self.total is not None:
            return self.total / (self.rows or 1)
        return self.per_row or self.share or 0.0


class Stakes(Part):
    """Economics as numbers. Effects are (outcomes × (arms − 1), rows), outcome by outcome."""

    arms: tuple[str, ...]
    costs: list[float]
    value_per_outcome: float | list[float]
    outcomes: list[str] = Field(["outcome"])
    cost_outcome: int | None = None
    limits: dict[int, float] = Field({})
    budget: Budget | None = None

    @cached_property
    def arm_costs(self) -> Floats:
        return np.array(self.costs)

    @cached_property
    def worth(self) -> Floats:
        return np.array(self.value_per_outcome, ndmin=1)

    @cached_property
    def spending(self) -> Floats:
        """The cost in one unit of each outcome."""
        return -self.worth * (np.arange(len(self.worth)) == self.cost_outcome)

    @property
    def caps(self) -> Floats:
        """The most that an average row may need: of any budget, then of each limit."""
        return np.array([*([self.budget.allowance] if self.budget else []), *self.limits.values()])

    @property
    def uncertain(self) -> bool:
        """Whether some need is an effect."""
        money = self.budget and self.budget.share is None
        return bool(self.limits or (money and self.cost_outcome is not None))

    def weighed(self, effects: Floats, weights: Floats) -> Floats:
        """(arms, rows): the outcomes' changes from control, added up with these weights."""
        found = np.zeros((count := len(self.arms), effects.shape[1]))
        for at, weight in enumerate(weights.tolist()):
            if weight:
                found[1:] += weight * effects[at * (count - 1) : (at + 1) * (count - 1)]
        return found

    def net_gains(self, effects: Floats) -> Floats:
        """(arms, rows): what each arm earns over control."""
        return self.weighed(effects, self.worth) - (self.arm_costs - self.costs[0])[:, None]

    def spend(self, effects: Floats) -> Floats:
        """(arms, rows): what each arm costs."""
        return self.arm_costs[:, None] + self.weighed(effects, self.spending)

    def needs(self, effects: Floats) -> Floats:
        """(caps, arms, rows or 1): what each arm takes of each cap."""
        effects = effects if self.uncertain else np.zeros((len(effects), 1))
        found = [self.weighed(effects, np.eye(len(self.worth))[at]) for at in self.limits]
        if self.budget and self.budget.share is None:
            found.insert(0, self.spend(effects))
        elif self.budget:
            found.insert(
                0, np.sign(np.arange(len(self.arms)))[:, None] + np.zeros(effects.shape[1])
            )
        return np.array(found).reshape(len(found), len(self.arms), effects.shape[1])

    def check_budget(self) -> None:
        if self.budget is None or self.budget.share is not None:
            return
        if not any(self.costs) and self.cost_outcome is None:
            raise InputError(
                "costs_required",
                "A budget of money needs `costs` per arm or a `cost_outcome`. To cap the rows "
                "treated, use `share`.",
            )
        if self.budget.allowance < min(self.costs):
            raise InputError(
                "budget_too_small",
                f"The budget allows {self.budget.allowance:g} a row, and the cheapest arm costs "
                f"{min(self.costs):g}. Raise the budget.",
            )


class Economics(Part):
    costs: dict[str, Amount] = Field(
        {}, description="What giving each arm to one row costs. Control is free unless listed."
    )
    value_per_outcome: Worth | dict[str, Worth] = Field(
        1.0,
        description="What one unit of the outcome is worth, in the costs' currency. Negative for "
        "an outcome to avoid, such as churn. With several, by outcome; one left out is worth 0.",
    )
    cost_outcome: str | None = Field(
        None,
        description="An outcome that is money spent, such as a coupon paid on use. Its effect is a "
        "cost, which a budget counts. If it counts uses, give it minus their price as its value.",
    )
    limits: dict[str, Amount] = Field(
        {}, description="By outcome, the most that its mean over all rows may rise."
    )

    @field_validator("value_per_outcome")
    @classmethod
    def _worth_something(cls, value: float | dict[str, float]) -> float | dict[str, float]:
        if not any(value.values() if isinstance(value, dict) else [value]):
            raise ValueError("an outcome worth 0 leaves nothing to decide")
        return value

    @property
    def priced(self) -> bool:
        return bool(self.costs or self.cost_outcome or self.limits) or self.value_per_outcome != 1

    def stakes(self, arms: tuple[str, ...], outcomes: list[str]) -> Stakes:
        """By the positions of a model's arms and outcomes."""
        given, cost = self.value_per_outcome, self.cost_outcome
        named = {"limits": self.limits, "cost_outcome": [] if cost is None else [cost]}
        for field, names in (named | {"value_per_outcome": given}).items():
            for name in () if isinstance(names, float) else names:
                if name not in outcomes:
                    message = f"`{field}` names {quoted(name)}, but the model's outcomes are"
                    raise InputError("unknown_outcome", f"{message} {listed(outcomes)}.")
        if not isinstance(given, dict):
            goals = [name for name in outcomes if name != cost]
            goals = [name for name in goals if name not in self.limits] if goals[1:] else goals
            if len(goals) != 1:
                example = json.dumps({outcomes[0]: 30})
                message = f"Give `value_per_outcome` by outcome, as in {example}. The model has"
                raise InputError("values_required", f"{message} {listed(outcomes)}.")
            given = {goals[0]: given}
        if cost is not None:
            given = given | {cost: given.get(cost) or -1.0}
            if given[cost] > 0:
                raise InputError(
                    "invalid_cost_outcome",
                    f"{quoted(cost)} is the `cost_outcome`, so it cannot be worth {given[cost]:g}. "
                    "Give minus the price of one unit, or leave it out if it is money.",
                )
        return Stakes(
            arms=arms,
            costs=self.arm_costs(arms).tolist(),
            outcomes=outcomes,
            value_per_outcome=[given.get(name, 0.0) for name in outcomes],
            cost_outcome=None if cost is None else outcomes.index(cost),
            limits={outcomes.index(name): most for name, most in self.limits.items()},
        )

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
        if any(outcome.is_log and not outcome.link for outcome in spec.outcomes):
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

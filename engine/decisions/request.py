"""What a request for a policy may say, and which models can have one."""

from typing import Literal, Self

from pydantic import Field, model_validator

from engine.core.errors import InputError
from engine.decisions.economics import Budget, Economics
from engine.decisions.policy import Policy
from engine.evidence.judgeable import check_mean_effects, has_choices
from engine.model.model import Model


class PolicyOptions(Economics):
    form: Literal["threshold", "tree"] = Field(
        "threshold",
        description="`threshold` follows the model's effects; `tree` gives a few readable rules.",
    )
    budget: Budget | None = None
    depth: int | None = Field(None, ge=0, le=4, description="Of a tree. Left out: 2.")
    min_leaf: int | None = Field(
        None, ge=1, le=10**9, description="Rows behind each rule. Left out: 1%, and at least 30."
    )
    seed: int = Field(0, ge=0, lt=2**63)

    @model_validator(mode="after")
    def _tree_only(self) -> Self:
        if self.form != "tree" and (self.depth, self.min_leaf) != (None, None):
            raise ValueError('`depth` and `min_leaf` apply only to the form "tree"')
        return self

    def following(self, arms: tuple[str, ...], outcomes: list[str]) -> Policy:
        """The policy that follows the model's effects, with no threshold yet."""
        return Policy(**dict(self.stakes(arms, outcomes)) | {"budget": self.budget})


def check_policy(options: PolicyOptions, model: Model) -> None:
    check_mean_effects(model, "A policy")
    if not model.arms:
        message = "A policy chooses among arms, and this model's treatment is continuous."
        raise InputError("continuous_treatment", f"{message} Use its route `prices`.")
    if model.spec.instruments:
        raise InputError(
            "instrument_model",
            "An instrument shows the effect only on those whom it moves, so it cannot value a "
            "policy for everyone. To decide who gets the instrument, fit it as the treatment.",
        )
    if not has_choices(model):
        raise InputError(
            "unsupported",
            "A policy is for rows that could get any arm, and weighs their outcomes against money. "
            "Fit the model without `panel` or `exposure`.",
        )
    options.following(model.arms, model.spec.outcome_names).check_budget()

"""What an evaluation may ask, and what can be refused before any row is read."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from engine.core.errors import InputError
from engine.core.sampling import LEVEL, Level
from engine.decisions.economics import Budget, Economics, check_budget
from engine.decisions.policy import Policy
from engine.decisions.unseen.rows import Candidate
from engine.evidence.judgeable import check_mean_effects, has_choices
from engine.model.model import Model
from engine.spec.spec import ModelSpec, Propensity


def _share(value: Any) -> Any:
    return value if isinstance(value, dict | Budget) else {"share": value}


class EvaluationOptions(Economics):
    propensity: Propensity | None = Field(
        None,
        description="How arms were assigned in this dataset, as in a model spec. Left out, it is "
        "estimated; only the holdout takes the model's own.",
    )
    budgets: list[
        Annotated[Budget, BeforeValidator(_share, json_schema_input_type=float | Budget)]
    ] = Field([], max_length=20, description="Targeting is valued under each. A number is a share.")
    seen: Literal["error", "drop"] = Field(
        "error", description="For rows that one of the models was trained on."
    )
    missing: Literal["error", "drop"] | None = Field(None, description="Left out: as in the fit.")
    level: Level = LEVEL
    seed: int = Field(0, ge=0, lt=2**63)

    @property
    def priced(self) -> bool:
        return bool(self.costs) or self.value_per_outcome != 1

    def reading(self, spec: ModelSpec, holdout: bool) -> ModelSpec:
        """The spec by which the dataset's rows are read."""
        propensity = spec.propensity if holdout and self.propensity is None else self.propensity
        missing = self.missing or spec.missing
        return spec.model_copy(update={"propensity": propensity, "missing": missing})


def check_evaluation(
    options: EvaluationOptions, candidates: list[Candidate], policy: Policy | None
) -> None:
    first = candidates[0]
    for candidate in candidates:
        check_mean_effects(candidate.model, "An evaluation")
        if _question(candidate.model) != _question(first.model):
            raise InputError(
                "different_question",
                f"The models {first.name} and {candidate.name} differ in outcome, treatment, arms "
                "or instrument, so they cannot be compared.",
            )
    if not has_choices(first.model):
        if policy or options.budgets or options.priced:
            raise InputError(
                "unused_option",
                "`policy`, `budgets`, `costs` and `value_per_outcome` need a model with arms, one "
                "outcome, and no link, instrument or `panel`. Leave them out to get its ranking "
                "and calibration.",
            )
        return
    if policy and options.priced:
        message = "A policy brings its own `costs` and `value_per_outcome`. Leave them out."
        raise InputError("unused_option", message)
    for budget in options.budgets:
        costs = policy.arm_costs if policy else options.arm_costs(first.model.arms)
        check_budget(budget.covering(1), costs)
    options.arm_costs(first.model.arms)


def _question(model: Model) -> Any:
    spec = model.spec
    measures = [(part.column, part.transform) for part in (*spec.outcomes, *spec.treatments)]
    links = [(part.link, part.exposure) for part in spec.outcomes]
    return measures, links, model.arms, spec.instruments, spec.rollout

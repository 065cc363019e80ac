"""What an evaluation may ask, and what can be refused before any row is read."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from engine.core.errors import InputError
from engine.core.sampling import LEVEL, Level
from engine.decisions.economics import Budget, Economics, Stakes
from engine.decisions.policy import Policy
from engine.decisions.unseen.rows import Candidate
from engine.evidence.judgeable import check_mean_effects, has_choices
from engine.model.model import Model
from engine.spec.spec import ModelSpec, Propensity
from engine.table.wording import quoted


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

    def rule(self, model: Model, policy: Policy | None) -> Policy | None:
        """By which a model's effects choose arms. None if no choice can be valued."""
        if policy:
            stakes = {name: getattr(policy, name) for name in Stakes.model_fields}
            return Policy(**stakes | {"outcomes": model.spec.outcome_names})
        if not has_choices(model) or (model.members[1:] and not (self.priced or self.budgets)):
            return None
        return Policy(**dict(self.stakes(model.arms, model.spec.outcome_names)))

    def reading(self, spec: ModelSpec, holdout: bool) -> ModelSpec:
        """The spec by which the dataset's rows are read."""
        propensity = spec.propensity if holdout and self.propensity is None else self.propensity
        missing = self.missing or spec.missing
        return spec.model_copy(update={"propensity": propensity, "missing": missing})


def check_evaluation(
    options: EvaluationOptions,
    candidates: list[Candidate],
    rankings: list[str],
    policy: Policy | None,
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
    for name in set(rankings) & set(first.model.spec.central_columns):
        message = f"{quoted(name)} is the outcome, treatment or instrument, so it ranks nobody"
        raise InputError("invalid_ranking", f"{message} beforehand.", column=name)
    if not has_choices(first.model):
        if policy or options.budgets or options.priced:
            raise InputError(
                "unused_option",
                "`policy`, `budgets`, `costs` and `value_per_outcome` need a model with arms, and "
                "no instrument, `panel` or `exposure`. Leave them out to get its ranking "
                "and calibration.",
            )
        return
    if policy and options.priced:
        message = "A policy brings its own costs, values and limits. Leave them out."
        raise InputError("unused_option", message)
    if rule := options.rule(first.model, policy):
        for budget in options.budgets:
            rule.changed(budget=budget.covering(1)).check_budget()


def _question(model: Model) -> Any:
    spec = model.spec
    measures = [(part.column, part.transform) for part in (*spec.outcomes, *spec.treatments)]
    links = [
        (part.link, part.exposure, part.event, part.horizon, part.measure == "survival")
        for part in spec.outcomes
    ]
    return measures, links, model.arms, spec.instruments, spec.rollout

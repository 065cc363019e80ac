"""The estimators, their options and what each supports.

Validation, the OpenAPI document and the shared tests all read this table. An estimator named `x`
is fitted by `engine.estimators.x.fit`, which only `engine.fit` imports.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from engine.core.errors import InputError
from engine.spec import options
from engine.spec.conflicts import check_options, check_table
from engine.spec.learners import Options, typed
from engine.table.summary import TableSummary

if TYPE_CHECKING:
    from engine.spec.spec import ModelSpec

Capability = Literal[
    "discrete",
    "continuous",
    "several_treatments",
    "instrument",
    "two_way_clusters",
    "fixed_effects",
    "quantiles",
    "curves",
    "links",
    "rollouts",
    "several_instruments",
]
_WORDING: dict[Capability, str] = {
    "discrete": "a discrete treatment",
    "continuous": "a continuous treatment",
    "several_treatments": "several continuous treatments",
    "instrument": "an instrument",
    "two_way_clusters": "two cluster columns",
    "fixed_effects": "fixed effects that are not features or confounders",
    "links": "a link",
    "rollouts": "a panel with a two-valued treatment",
    "several_instruments": "several instruments",
}
_ARMS: tuple[Capability, ...] = ("discrete", "two_way_clusters", "fixed_effects")
_RESIDUALS: tuple[Capability, ...] = (*_ARMS, "continuous", "several_treatments", "instrument")
_ANY_DESIGN: tuple[Capability, ...] = (*_RESIDUALS, "links", "rollouts", "several_instruments")


@dataclass(frozen=True)
class Estimator:
    options: type[Options]
    summary: str
    supports: tuple[Capability, ...]


ESTIMATORS: dict[str, Estimator] = {
    entry.options.model_fields["type"].default: entry
    for entry in (
        Estimator(
            options.Auto,
            "A stack of differently shaped candidates, weighted by their out-of-fold loss.",
            (*_ANY_DESIGN, "curves"),
        ),
        Estimator(options.SLearner, "One outcome model with the arm as an input.", _ARMS),
        Estimator(options.TLearner, "One outcome model per arm.", _ARMS),
        Estimator(options.XLearner, "Imputed effects per arm, blended by the propensity.", _ARMS),
        Estimator(
            options.RLearner,
            "Any final learner on the loss of the residual-on-residual regression.",
            (*_ANY_DESIGN, "curves"),
        ),
        Estimator(options.DRLearner, "Any final learner on doubly robust scores.", _ARMS),
        Estimator(
            options.DML,
            "Double machine learning: coefficients of the effect on a basis of the features.",
            _ANY_DESIGN,
        ),
        Estimator(
            options.Stratified,
            "Differences in means within the cells of discrete features and confounders.",
            ("discrete", "two_way_clusters"),
        ),
        Estimator(
            options.CausalTree,
            "One honest tree, readable as rules.",
            _ANY_DESIGN,
        ),
        Estimator(
            options.CausalForest,
            "An honest forest that solves the residual regression near each point.",
            (*_ANY_DESIGN, "curves"),
        ),
        Estimator(
            options.OrthogonalForest,
            "A forest whose nuisances are lassos fitted near each point, for many confounders.",
            (*_RESIDUALS, "quantiles", "curves"),
        ),
    )
}

AnyEstimator = (
    options.Auto
    | options.SLearner
    | options.TLearner
    | options.XLearner
    | options.RLearner
    | options.DRLearner
    | options.DML
    | options.Stratified
    | options.CausalTree
    | options.CausalForest
    | options.OrthogonalForest
)
EstimatorOptions = Annotated[AnyEstimator, Field(discriminator="type"), BeforeValidator(typed)]
DEFAULT_ESTIMATOR: AnyEstimator = options.Auto()


def describe() -> list[dict[str, Any]]:
    return [
        {
            "type": name,
            "summary": entry.summary,
            "supports": list(entry.supports),
            "options": entry.options.model_json_schema(),
        }
        for name, entry in ESTIMATORS.items()
    ]


def check_support(spec: "ModelSpec", summary: TableSummary | None = None) -> None:
    """Refuse what the resolved spec's estimator cannot do, naming the estimators that can."""
    needs = _needs(spec)
    name = spec.estimator.type
    lacking = [need for need in needs if need not in ESTIMATORS[name].supports]
    if lacking:
        able = [other for other, entry in ESTIMATORS.items() if {*needs} <= {*entry.supports}]
        raise InputError(
            "unsupported",
            f"The estimator {name} does not support {' or '.join(_WORDING[n] for n in lacking)}. "
            f"These support this spec: {', '.join(able) or 'none'}.",
            estimators=able,
        )
    check_options(spec)
    if summary:
        check_table(spec, summary)


def _needs(spec: "ModelSpec") -> list[Capability]:
    needs: list[Capability] = ["discrete" if spec.discrete else "continuous"]
    if len(spec.treatments) > 1:
        needs.append("several_treatments")
    if spec.instrument:
        needs.append("instrument")
    if len(spec.instruments) > 1:
        needs.append("several_instruments")
    if any(outcome.link for outcome in spec.outcomes):
        needs.append("links")
    if spec.rollout:
        needs.append("rollouts")
    if len(spec.clusters) > 1:
        needs.append("two_way_clusters")
    if not set(spec.absorbed_columns) <= set(spec.covariates):
        needs.append("fixed_effects")
    return needs

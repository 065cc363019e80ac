"""Routes that learn policies, and apply a model or a policy to a stored dataset."""

from typing import Annotated, Any

from fastapi import Body
from pydantic import Field
from starlette.concurrency import run_in_threadpool

from app.routes.versions import add_version_routes
from app.served import MODELS, POLICIES
from app.service import Service, Shared
from app.web.jobs import JobView, Start
from app.web.routing import json_router
from app.web.schemas import TOUR, ModelRef, Name, Notice, VersionView, example
from engine.core.errors import InputError
from engine.decisions.request import PolicyOptions, check_policy
from engine.decisions.scoring import ScoreOptions
from store.contents import no_training_rows, training_dataset
from store.versions import POLICY

router = json_router()

EXAMPLE_POLICY = {
    "name": TOUR,
    "model": TOUR,
    "costs": {"1": 2.5},
    "value_per_outcome": 0.5,
    "budget": {"share": 0.3},
}


class PolicyRequest(PolicyOptions):
    name: Name
    model: str = Field(description="The policy keeps to the version that this names now.")


class PolicyView(VersionView):
    policy: str = Field(description="`name@version`.")
    model: str = Field(description="The model version that it is pinned to.")
    conclusion: str
    shares: dict[str, float] | None = Field(description="Of the rows, by arm.")
    value: dict[str, Any] | None = Field(description="Per row, on rows that did not choose it.")
    outcomes: dict[str, dict[str, Any]] | None = Field(
        None, description="On those rows, the change in each outcome's mean from treating nobody."
    )
    return_on_spend: dict[str, float] | None = Field(
        None, description="The value added for each unit of cost. Above 1, the policy pays."
    )
    versus: list[dict[str, Any]]
    rules: list[dict[str, Any]]
    warnings: list[Notice]


class ScoreRequest(ScoreOptions):
    dataset: str = Field(description="A dataset's id, or a name for its newest upload.")
    policy: str | None = Field(None, description="Write this policy's decisions, not effects.")


@router.post("/v1/policies", tags=["Decisions"], status_code=202)
async def learn_policy(
    service: Shared,
    start: Start,
    body: Annotated[PolicyRequest, Body(openapi_examples=example(EXAMPLE_POLICY))],
) -> JobView:
    """Start a job that learns who gets which arm, as the next version of `name`."""
    return await start(POLICY, lambda: _plan_policy(service, body))


async def _plan_policy(service: Service, body: PolicyRequest) -> dict[str, Any]:
    loaded = await service.loaded(MODELS, body.model)
    dataset = await run_in_threadpool(training_dataset, service.store, loaded.version)
    if dataset and body.budget:
        body = body.model_copy(update={"budget": body.budget.covering(dataset.summary["rows"])})
    check_policy(body, loaded.value)
    if dataset is None and (body.budget or body.limits or body.form == "tree"):
        raise no_training_rows(loaded.version, "A budget, a limit or a tree")
    dataset_id, model = dataset.id if dataset else None, loaded.version.ref
    options = body.model_dump(mode="json", exclude={"name", "model"})
    return {"name": body.name, "model": model, "dataset": dataset_id, "options": options}


add_version_routes(router, POLICIES, "policies", PolicyView, ("Decisions", "Decisions"))


@router.post("/v1/models/{ref}/scores", tags=["Decisions"], status_code=202)
async def score_dataset(
    service: Shared,
    start: Start,
    ref: ModelRef,
    body: Annotated[
        ScoreRequest, Body(openapi_examples=example({"dataset": TOUR, "format": "csv"}))
    ],
) -> JobView:
    """Start a job that writes each row's effects or decision to a file. Its `url` is the result."""
    return await start("score", lambda: _plan_scores(service, ref, body))


async def _plan_scores(service: Service, ref: str, body: ScoreRequest) -> dict[str, Any]:
    model = await service.loaded(MODELS, ref)
    policy = None if body.policy is None else await service.loaded(POLICIES, body.policy)
    if policy and policy.version.pins != model.version.ref:
        raise InputError(
            "other_model",
            f"The policy {policy.version.ref} decides by the model {policy.version.pins}. Post to "
            f"/v1/models/{policy.version.pins}/scores.",
        )
    dataset = await run_in_threadpool(service.store.datasets.get, body.dataset)
    if body.budget:
        body = body.model_copy(update={"budget": body.budget.covering(dataset.summary["rows"])})
    options = body.settled(model.value, policy.value if policy else None, dataset.column_names)
    return {
        "model": model.version.ref,
        "policy": policy.version.ref if policy else None,
        "dataset": dataset.id,
        "options": options.model_dump(mode="json", exclude={"dataset", "policy"}),
    }

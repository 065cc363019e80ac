"""Routes that say how far to trust a model: effects by group, and evaluations."""

from contextlib import ExitStack
from typing import Annotated, Any

from fastapi import Body, Request
from pydantic import BaseModel, Field

from app.served import MODELS
from app.service import Shared
from app.web.jobs import JobView, Start
from app.web.routing import json_router
from app.web.schemas import ModelRef, Notice, Open, example
from engine.core.errors import InputError
from engine.decisions.prices.request import Column
from engine.decisions.unseen.request import EvaluationOptions
from engine.evidence.groups.effects import GroupOptions, check_groups, group_effects
from engine.table.wording import unknown_column
from store.contents import evidence_of, fetcher, no_training_rows, read_columns, training_dataset
from store.datasets import DATA_FILE
from worker.jobs.judging import HOLDOUT, Judging

router = json_router()

# How much of a dataset is looked at before its evaluation is queued. The job checks the rest.
FIRST_LOOK_CELLS = 2_000_000


class Average(Open):
    """Null where `reliable` is false."""

    treatment: str
    estimate: float | None
    std_error: float | None
    lower: float | None
    upper: float | None
    p_value: float | None
    reliable: bool


class GroupAverage(Average):
    index: int
    group: str = Field(description="The group's label, for `contrasts`.")
    values: dict[str, str]
    rows: int
    share: float
    baseline: float | None = Field(None, description="For arms: the mean outcome under control.")
    relative: dict[str, float | None] | None = Field(
        None, description="The effect as a share of that, with its interval: 0.2 is +20%."
    )


class Contrast(Average):
    contrast: str


class EqualityTest(Open):
    treatment: str
    p_value: float | None = Field(description="Against one effect in all reliable groups.")


class GroupsReply(BaseModel):
    model: str
    estimand: str
    level: float
    groups: list[GroupAverage] = Field(description="One for each treatment and group.")
    contrasts: list[Contrast]
    tests: list[EqualityTest]
    warnings: list[Notice]


class EvaluationRequest(EvaluationOptions):
    dataset: str = Field(description=f"A dataset's id or name, or `{HOLDOUT}` for the model's own.")
    policy: str | None = Field(
        None, description="A policy to value. Left out, each row gets the model's best arm."
    )
    compare: list[str | Column] = Field(
        [],
        max_length=10,
        description='Other models, such as a champion; or `{"column": name}` for any score in the '
        "dataset that puts its best rows highest.",
    )


@router.post(
    "/v1/models/{ref}/groups",
    tags=["Decisions"],
    response_model=GroupsReply,
    response_model_exclude_unset=True,
)
async def compare_groups(
    request: Request,
    service: Shared,
    ref: ModelRef,
    body: Annotated[GroupOptions, Body(openapi_examples=example({"by": ["age"]}))],
) -> Any:
    """Average effects by group of the training rows, and differences between the groups."""
    loaded = await service.loaded(MODELS, ref)
    version, names = loaded.version, [cut.column for cut in body.by]

    def work() -> dict[str, Any]:
        check_groups(loaded.value, body)
        with ExitStack() as stack:
            fetch = fetcher(service.store, stack)
            dataset = training_dataset(service.store, version)
            evidence = evidence_of(version, fetch)
            if dataset is None or evidence is None:
                raise no_training_rows(version, "`groups`")
            present = dataset.column_names
            for name in names:
                if name not in present:
                    raise unknown_column(name, present)
            frame = read_columns(fetch(dataset.folder, DATA_FILE), names or present[:1])
            return group_effects(loaded.value, evidence, frame[evidence.rows], body)

    return {"model": version.ref, **await service.compute(request, work)}


@router.post("/v1/models/{ref}/evaluations", tags=["Decisions"], status_code=202)
async def evaluate_model(
    http: Request,
    service: Shared,
    start: Start,
    ref: ModelRef,
    body: Annotated[
        EvaluationRequest, Body(openapi_examples=example({"dataset": HOLDOUT, "budgets": [0.3]}))
    ],
) -> JobView:
    """Start a job that judges the model, or a policy, on rows that it has not seen."""
    store, refs = service.store, [other for other in body.compare if isinstance(other, str)]

    def check() -> dict[str, Any]:
        version, holdout = store.models.get(ref), body.dataset == HOLDOUT
        dataset = training_dataset(store, version) if holdout else store.datasets.get(body.dataset)
        if dataset is None:
            raise no_training_rows(version, "The holdout")
        request = {
            "model": version.ref,
            "compare": list(dict.fromkeys(store.models.get(other).ref for other in refs)),
            "rankings": list(
                dict.fromkeys(c.column for c in body.compare if isinstance(c, Column))
            ),
            "policy": None if body.policy is None else store.policies.get(body.policy).ref,
            "dataset": dataset.id,
            HOLDOUT: holdout,
            "options": body.model_dump(mode="json", include=set(EvaluationOptions.model_fields)),
        }
        with ExitStack() as stack:
            fetch = fetcher(store, stack)
            judging = Judging.open(request, lambda kind, ref: store.versions(kind).get(ref), fetch)
            most = FIRST_LOOK_CELLS // max(len(judging.columns(dataset.column_names)), 20)
            try:
                judging.read(fetch(dataset.folder, DATA_FILE), most)
            except InputError as error:
                # A part of the rows may lack an arm that the whole has, but a seen row stays seen.
                certain = error.code == "seen_rows" and body.seen == "error"
                if certain or dataset.summary["rows"] <= most:
                    raise
        return request

    async def plan() -> dict[str, Any]:
        request = await service.compute(http, check)
        # The reply may wait a minute for the job.
        service.batches.release(http)
        return request

    return await start("evaluate", plan)

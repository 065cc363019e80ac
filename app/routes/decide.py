"""The route that answers online with an arm."""

from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from fastapi import Request, Response
from pydantic import BaseModel, BeforeValidator, Field

from app import examples, metrics
from app.batch import Batch, Rows, answer, rows_body
from app.json.writing import rows_reply
from app.served import MODELS, POLICIES
from app.service import service_of
from app.web.routing import direct_router
from app.web.schemas import REF, TOUR, Notice, in_path
from engine.decisions.allocation import taken
from engine.decisions.policy import Decisions, Explore, effects_at_stake
from engine.decisions.reasons import LISTED, reasons
from engine.model.included import comma_separated, explaining_cost
from engine.table.hashing import hash_keys
from store.versions import Version

router = direct_router()

Arm = str | bool | int | float
# A reason is an object, which takes the room of many numbers.
_REASON_NUMBERS = 30 * LISTED


class DecideRequest(Rows):
    PER_ROW: ClassVar = ("eligible_arms",)

    eligible_arms: list[Arm] | list[list[Arm]] | None = Field(
        None,
        description="The arms that may be given, for all rows or for each. List control too "
        "wherever doing nothing is allowed.",
    )
    explore: Explore = 0.0
    key_column: str | None = Field(
        None,
        description="A key in each row, such as a customer's id. Rows with the same value get the "
        "same random draw, in every request. Left out, exploration draws afresh.",
    )
    include: Annotated[list[Literal["reasons"]], BeforeValidator(comma_separated)] = Field(
        default_factory=list, description="`reasons` says why each row got its arm."
    )


class Reason(BaseModel):
    feature: str
    value: Any = Field(description="The row's value of it.")
    contribution: float = Field(description="What that adds to the arm's net gain.")
    arm: str = Field(description="The arm given or, for a row in control, the next best.")


class DecideReply(BaseModel):
    policy: str = Field(description="The version that answered, as `name@version`.")
    model: str
    arm: list[str]
    net_gain: list[float | None] = Field(
        description="What the model expects the arm to earn over control."
    )
    probabilities: dict[str, list[float]] = Field(
        description="Each arm's chance. Log them all, to give back as `propensity`."
    )
    probability: list[float] = Field(description="The chance of the arm that the row got.")
    reasons: list[str | list[Reason]] | None = Field(
        None, description="If included: a tree's matched rule, or the largest contributions."
    )
    warnings: list[Notice]


@router.post(
    "/v1/policies/{ref}/decide",
    tags=["Decisions"],
    response_model=DecideReply,
    openapi_extra=rows_body(DecideRequest, {"rows": examples.ROWS, "include": ["reasons"]}),
)
async def decide(request: Request, ref: Annotated[str, in_path(REF, TOUR)]) -> Response:
    """The arm for each row. A row's chances never depend on the rows sent with it."""
    service = service_of(request)
    loaded = await service.loaded(POLICIES, ref)
    policy, pinned = loaded.value, str(loaded.version.pins)
    model = (await service.loaded(MODELS, pinned)).value

    def reply(batch: Batch, options: DecideRequest) -> Response:
        eligible = policy.eligibility(options.eligible_arms, len(batch.features))
        name = options.key_column
        keys = None if name is None else hash_keys(batch.column(name), name)
        effects, notices = effects_at_stake(model, batch.features, batch.threads)
        made = policy.decide(batch.features, effects, eligible, options.explore, keys)
        found = {
            "policy": loaded.version.ref,
            "model": pinned,
            "arm": policy.labels[made.arm],
            "net_gain": made.net_gain,
            "probabilities": dict(zip(policy.arms, made.probabilities, strict=True)),
            "probability": taken(made.probabilities, made.arm),
            "warnings": [*batch.warnings, *notices, *made.warnings],
        }
        if options.include:
            found["reasons"] = reasons(
                policy, model, batch.features, effects, made.arm, batch.threads
            )
        _count(loaded.version, policy.arms, made, options.explore)
        return rows_reply(found, batch.numbers)

    def width(options: DecideRequest) -> int:
        return 3 + len(policy.arms) + _REASON_NUMBERS * bool(options.include)

    def extra_cost(options: DecideRequest) -> float:
        return (
            explaining_cost(model, "amount_explainer") if options.include and not policy.tree else 0
        )

    return await answer(request, model, DecideRequest, reply, width, None, extra_cost)


def _count(version: Version, arms: tuple[str, ...], made: Decisions, explore: float) -> None:
    planned = version.record["shares"]
    for arm, count in zip(arms, np.bincount(made.arm, minlength=len(arms)).tolist(), strict=True):
        given, share = metrics.of_arm(version.name, arm)
        given.inc(count)
        share.set((1 - explore) * planned[arm] + explore / len(arms) if planned else np.nan)

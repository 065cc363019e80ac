"""The route that answers online with an arm."""

from typing import Annotated, ClassVar

from fastapi import Request, Response
from pydantic import BaseModel, Field

from app import examples
from app.batch import Batch, Rows, answer, rows_body
from app.json.writing import rows_reply
from app.served import MODELS, POLICIES
from app.service import service_of
from app.web.routing import direct_router
from app.web.schemas import EXAMPLE, REF, Notice, in_path
from engine.decisions.policy import Explore
from engine.table.hashing import hash_keys

router = direct_router()

Arm = str | bool | int | float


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
    warnings: list[Notice]


@router.post(
    "/v1/policies/{ref}/decide",
    tags=["Decisions"],
    response_model=DecideReply,
    openapi_extra=rows_body(DecideRequest, {"rows": examples.ROWS, "explore": 0.1}),
)
async def decide(request: Request, ref: Annotated[str, in_path(REF, EXAMPLE)]) -> Response:
    """The arm for each row. A row's chances never depend on the rows sent with it."""
    service = service_of(request)
    loaded = await service.loaded(POLICIES, ref)
    policy, pinned = loaded.value, str(loaded.version.pins)
    model = (await service.loaded(MODELS, pinned)).value

    def reply(batch: Batch, options: DecideRequest) -> Response:
        eligible = policy.eligibility(options.eligible_arms, len(batch.features))
        name = options.key_column
        keys = None if name is None else hash_keys(batch.column(name), name)
        found = model.predict(batch.features, intervals=False, threads=batch.threads)
        made = policy.decide(batch.features, found.supported, eligible, options.explore, keys)
        return rows_reply(
            {
                "policy": loaded.version.ref,
                "model": pinned,
                "arm": policy.labels[made.arm],
                "net_gain": made.net_gain,
                "probabilities": dict(zip(policy.arms, made.probabilities, strict=True)),
                "warnings": [*batch.warnings, *found.warnings, *made.warnings],
            },
            batch.numbers,
        )

    return await answer(request, model, DecideRequest, reply, lambda _: 2 + len(policy.arms))

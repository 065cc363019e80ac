"""The routes that answer online with an action: an arm, or a price."""

from functools import lru_cache, partial
from typing import Annotated, Any, ClassVar

import numpy as np
import polars as pl
from fastapi import Request, Response
from pydantic import BaseModel, Field

from app import examples
from app.batch import Batch, Rows, answer, rows_body
from app.json.writing import rows_reply
from app.served import MODELS, POLICIES
from app.service import service_of
from app.web.routing import direct_router
from app.web.schemas import EXAMPLE, REF, Notice, in_path
from engine.core.arrays import Floats
from engine.core.sampling import LEVEL, Level
from engine.decisions.policy import Explore
from engine.decisions.prices.best import best_prices, check_pricing, search_cost
from engine.decisions.prices.request import Pricing
from engine.table.feature import Feature
from engine.table.hashing import hash_keys
from engine.table.schema import read_list

router = direct_router()

Arm = str | bool | int | float
Numbers = list[float | None]
EXAMPLE_PRICES = {
    "rows": [{"age": 25, "price": 5.0}, {"age": 60, "price": 5.0}],
    "unit_cost": 3.0,
    "current_price": {"column": "price"},
    "baseline_quantity": 100,
    "bounds": {"max_change": 0.2},
}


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
    net_gain: Numbers = Field(description="What the model expects the arm to earn over control.")
    probabilities: dict[str, list[float]] = Field(
        description="Each arm's chance. Log them all, to give back as `propensity`."
    )
    warnings: list[Notice]


class PricesRequest(Pricing, Rows):
    level: Level = LEVEL


class PricesReply(BaseModel):
    """Arrays follow the rows. With several prices, those of a price are keyed by treatment."""

    model: str
    objective: str
    level: float
    price: Numbers | dict[str, Numbers]
    lower: Numbers | dict[str, Numbers] | None = Field(
        description="With `upper`: the best prices over the interval of the effect."
    )
    upper: Numbers | dict[str, Numbers] | None
    profit_change: Numbers | None = Field(description="Against the current price.")
    profit_change_lower: Numbers | None
    profit_change_upper: Numbers | None
    revenue_change: Numbers | None
    at_bound: list[bool] | dict[str, list[bool]]
    extrapolated: list[bool] | dict[str, list[bool]] = Field(
        description="Whether the price lies outside those of such rows in training."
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


@lru_cache(maxsize=256)
def _number_reader(name: str) -> Feature:
    return Feature(name=name, type="number")


def _numbers(batch: Batch, name: str) -> Floats:
    cells: Any = batch.column(name)
    if not len(cells):
        return np.empty(0)
    reader = _number_reader(name[:200])
    if isinstance(cells, pl.Series):
        return reader.read_column(cells)
    return read_list(reader, cells, np.empty(len(cells)))


@router.post(
    "/v1/models/{ref}/prices",
    tags=["Decisions"],
    response_model=PricesReply,
    openapi_extra=rows_body(PricesRequest, EXAMPLE_PRICES),
)
async def find_prices(request: Request, ref: Annotated[str, in_path(REF, "demand")]) -> Response:
    """The price that earns most in each row. The model's treatment must be a continuous price."""
    loaded = await service_of(request).loaded(MODELS, ref)
    model = loaded.value

    def reply(batch: Batch, options: PricesRequest) -> Response:
        check_pricing(model, options)
        columns = {name: _numbers(batch, name) for name in options.column_names()}
        prediction = model.predict(batch.features, options.level, threads=batch.threads)
        found = best_prices(model, batch.features, prediction, options, columns)
        found["warnings"] = [*batch.warnings, *prediction.warnings, *found["warnings"]]
        about = {
            "model": loaded.version.ref,
            "objective": options.objective,
            "level": options.level,
        }
        return rows_reply(about | found, batch.numbers)

    width, cost = 4 + 5 * len(model.effects), partial(search_cost, model)
    return await answer(request, model, PricesRequest, reply, lambda _: width, extra_cost=cost)

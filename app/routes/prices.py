"""The routes about doses: the response to one, the best price, and the best spend."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, TypeVar

import numpy as np
import polars as pl
from fastapi import Request, Response
from pydantic import BaseModel, Field

from app.batch import Batch, Rows, answer, rows_body
from app.json.writing import rows_reply
from app.served import MODELS
from app.service import service_of
from app.web.routing import direct_router
from app.web.schemas import REF, TOUR_PRICES, Notice, in_path
from engine.core.arrays import Floats
from engine.core.sampling import LEVEL, Level
from engine.decisions.prices import response
from engine.decisions.prices.best import best_prices, check_pricing
from engine.decisions.prices.curves import check_tracing, curves
from engine.decisions.prices.doses import best_doses, check_dosing
from engine.decisions.prices.request import Dosing, Pricing, Tracing
from engine.decisions.prices.terms import number_reader
from engine.model.model import Model
from engine.table.schema import read_list

router = direct_router()

Numbers = list[float | None]
DemandRef = Annotated[str, in_path(REF, TOUR_PRICES)]
ROWS = [{"age": 25, "price": 5.0}, {"age": 60, "price": 5.0}]
EXAMPLE_PRICES = {
    "rows": ROWS,
    "unit_cost": 3.0,
    "current_price": {"column": "price"},
    "bounds": {"max_change": 0.2},
}
EXAMPLE_DOSES = {"rows": ROWS, "cost_per_unit": 1.0, "bounds": {"min": 4, "max": 7}}
_TRIAL_MICROSECONDS = 0.05


class _Request(Rows):
    level: Level = LEVEL


Options = TypeVar("Options", bound=_Request)


class PricesRequest(Pricing, _Request):
    pass


class DosesRequest(Dosing, _Request):
    pass


class CurveRequest(Tracing, _Request):
    pass


class _Reply(BaseModel):
    model: str = Field(description="The version that answered, as `name@version`.")
    level: float
    warnings: list[Notice]


class _Choice(_Reply):
    lower: Numbers | dict[str, Numbers] | None = Field(
        description="With `upper`: the best choices over the interval of the response."
    )
    upper: Numbers | dict[str, Numbers] | None
    at_bound: list[bool] | dict[str, list[bool]]
    extrapolated: list[bool] | dict[str, list[bool]] = Field(
        description="Whether the choice lies outside those of such rows in training."
    )


class PricesReply(_Choice):
    """Arrays follow the rows. With several prices, those of a price are keyed by treatment."""

    objective: str
    price: Numbers | dict[str, Numbers]
    profit_change: Numbers | None = Field(description="Against the current price.")
    profit_change_lower: Numbers | None
    profit_change_upper: Numbers | None
    revenue_change: Numbers | None


class DosesReply(_Choice):
    """Arrays follow the rows. With several treatments, those of one are keyed by its name."""

    dose: Numbers | dict[str, Numbers]
    net_gain: Numbers | None = Field(description="Value less cost, against `current_dose`.")
    net_gain_lower: Numbers | None
    net_gain_upper: Numbers | None
    cost: float = Field(description="Of all these doses.")


class Curve(BaseModel):
    """Each array is [row][dose]: the outcome at that dose less that at `reference`, on the scale
    of the effects."""

    outcome: str
    treatment: str
    estimate: list[Numbers]
    lower: list[Numbers] | None
    upper: list[Numbers] | None


class CurveReply(_Reply):
    curves: list[Curve] = Field(description="One for each outcome.")
    extrapolated: list[list[bool]] = Field(
        description="Whether the dose or the reference lies outside those of such rows in training."
    )


def _numbers(batch: Batch, name: str) -> Floats:
    cells: Any = batch.column(name)
    if not len(cells):
        return np.empty(0)
    if isinstance(cells, pl.Series):
        return number_reader(name).read_column(cells)
    return read_list(number_reader(name), cells, np.empty(len(cells)))


async def _answer(
    request: Request,
    ref: str,
    kind: type[Options],
    size: Callable[[Model, Options], tuple[int, int]],
    work: Callable[[response.Response, Options, dict[str, Floats]], dict[str, Any]],
) -> Response:
    """`size` checks the options, and gives a row's numbers in the reply and its trials."""
    loaded = await service_of(request).loaded(MODELS, ref)
    model, sized = loaded.value, (0, 0)

    def width(options: Options) -> int:
        nonlocal sized
        return (sized := size(model, options))[0]

    def reply(batch: Batch, options: Options) -> Response:
        names: list[str] = options.column_names() if isinstance(options, Pricing | Dosing) else []
        columns = {name: _numbers(batch, name) for name in names}
        rows = response.Response.of(model, batch.features, options.level, batch.threads)
        found = work(rows, options, columns)
        found["warnings"] = [*batch.warnings, *rows.warnings, *found["warnings"]]
        return rows_reply(
            {"model": loaded.version.ref, "level": options.level} | found, batch.numbers
        )

    return await answer(
        request, model, kind, reply, width, extra_cost=lambda _: 1 + _TRIAL_MICROSECONDS * sized[1]
    )


def _choosing(check: Callable[[Model, Any], int], model: Model, options: Any) -> tuple[int, int]:
    return 4 + 5 * len(model.effects), check(model, options)


@router.post(
    "/v1/models/{ref}/curve",
    tags=["Predict"],
    response_model=CurveReply,
    openapi_extra=rows_body(CurveRequest, {"rows": ROWS, "at": [4, 5, 6, 7], "reference": 5}),
)
async def trace_curve(request: Request, ref: DemandRef) -> Response:
    """How each row's outcome answers to the dose, with bands."""

    def size(model: Model, options: CurveRequest) -> tuple[int, int]:
        check_tracing(model, options)
        return (1 + 3 * len(model.effects)) * len(options.at), 4 * len(model.effects) * len(
            options.at
        )

    return await _answer(
        request, ref, CurveRequest, size, lambda rows, asked, _: curves(rows, asked)
    )


@router.post(
    "/v1/models/{ref}/prices",
    tags=["Decisions"],
    response_model=PricesReply,
    openapi_extra=rows_body(PricesRequest, EXAMPLE_PRICES),
)
async def find_prices(request: Request, ref: DemandRef) -> Response:
    """The price that earns most in each row. The model's treatment must be a price."""
    return await _answer(
        request, ref, PricesRequest, partial(_choosing, check_pricing), best_prices
    )


@router.post(
    "/v1/models/{ref}/doses",
    tags=["Decisions"],
    response_model=DosesReply,
    openapi_extra=rows_body(DosesRequest, EXAMPLE_DOSES),
)
async def find_doses(request: Request, ref: DemandRef) -> Response:
    """The dose, such as ad spend, whose value exceeds its cost by the most in each row."""
    return await _answer(request, ref, DosesRequest, partial(_choosing, check_dosing), best_doses)

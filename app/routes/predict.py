"""The route that predicts effects."""

from functools import partial
from typing import Any

from fastapi import Request, Response
from pydantic import BaseModel, Field

from app import examples
from app.batch import Batch, Rows, answer, rows_body
from app.json.writing import rows_reply
from app.served import MODELS
from app.service import service_of
from app.tables import ARROW_STREAM, arrow_reply
from app.web.routing import binary, direct_router
from app.web.schemas import ModelRef, Notice
from engine.core.arrays import Floats
from engine.model.included import (
    BASE,
    CONTRIBUTION,
    RELATIVE,
    STATISTICS,
    Include,
    array_names,
    column_name,
    explaining_cost,
    predicted,
)
from engine.model.model import Model

router = direct_router()


class PredictRequest(Rows):
    level: float = Field(0.95, gt=0, lt=1, strict=True, description="The intervals' coverage.")
    intervals: bool = Field(True, strict=True, description="False gives estimates alone.")
    include: Include = Field(default_factory=list)


class Relative(BaseModel):
    """The effect as a share of the baseline: 0.2 is +20%. Null where the baseline may be 0."""

    estimate: list[float | None]
    lower: list[float | None] | None
    upper: list[float | None] | None


class Contributions(BaseModel):
    """Shapley values. In each row they add up with `base` to `estimate`."""

    base: float = Field(description="The mean effect over the features' spread in training.")
    features: dict[str, list[float | None]] = Field(description="How far each moves the effect.")


class Effect(BaseModel):
    """Arrays follow the rows. A row whose effect the data cannot identify has null."""

    outcome: str | None = Field(None, description="Only from a model of several outcomes.")
    treatment: str = Field(description="An arm's label, or a continuous treatment's column.")
    quantile: float | None = Field(None, description="Only from a model of quantiles.")
    estimate: list[float | None]
    std_error: list[float | None] | None = Field(description="Null without intervals.")
    lower: list[float | None] | None
    upper: list[float | None] | None
    baseline: list[float] | None = Field(
        None, description="The outcome expected under control or at the usual dose, if included."
    )
    relative: Relative | None = None
    contributions: Contributions | None = None


class PredictReply(BaseModel):
    model: str = Field(description="The version that answered, as `name@version`.")
    level: float
    interval_method: str | None
    effects: list[Effect]
    warnings: list[Notice]


def width(model: Model, options: PredictRequest) -> int:
    return len(model.effects) * len(array_names(model, options.include, options.intervals))


def extra_cost(model: Model, options: PredictRequest) -> float:
    return explaining_cost(model) if "contributions" in options.include else 0


def answered(
    model: Model, batch: Batch, options: PredictRequest
) -> tuple[dict[str, Floats], dict[str, Any]]:
    """The (effects, rows) arrays by name, and what else a reply says."""
    asked = options.level, options.intervals, options.include
    arrays, prediction = predicted(model, batch.features, *asked, batch.threads)
    return arrays, {
        "level": options.level,
        "interval_method": model.interval_method if "lower" in arrays else None,
        "effects": model.effects,
        "warnings": [*batch.warnings, *prediction.warnings],
    }


def _entry(model: Model, arrays: dict[str, Floats], place: int) -> dict[str, Any]:
    own = {name: array[place] for name, array in arrays.items()}
    entry = model.effects[place] | {name: own.get(name) for name in STATISTICS}
    if "baseline" in own:
        entry["baseline"] = own["baseline"]
    if "relative" in own:
        entry["relative"] = {key: own.get(name) for key, name in RELATIVE.items()}
    if BASE in own:
        shares = {name: own[CONTRIBUTION + name] for name in model.schema.names}
        entry["contributions"] = {"base": next(iter(own[BASE]), None), "features": shares}
    return entry


@router.post(
    "/v1/models/{ref}/predict",
    tags=["Predict"],
    response_model=PredictReply,
    responses={200: {"content": binary(ARROW_STREAM)}},
    openapi_extra=rows_body(PredictRequest, {"rows": examples.ROWS, "level": 0.95}),
)
async def predict(request: Request, ref: ModelRef) -> Response:
    """Each row's effects, with intervals. The reply is Arrow if `Accept` asks for it."""
    loaded = await service_of(request).loaded(MODELS, ref)
    as_arrow = ARROW_STREAM in request.headers.get("accept", "")

    model = loaded.value

    def reply(batch: Batch, options: PredictRequest) -> Response:
        arrays, about = answered(model, batch, options)
        about = {"model": loaded.version.ref, **about}
        if as_arrow:
            columns = {
                column_name(name, effect): array[place]
                for place, effect in enumerate(model.effects)
                for name, array in arrays.items()
            }
            return arrow_reply(columns, about)
        about["effects"] = [_entry(model, arrays, place) for place in range(len(model.effects))]
        return rows_reply(about, batch.numbers)

    costs = partial(width, model), None, partial(extra_cost, model)
    return await answer(request, model, PredictRequest, reply, *costs)

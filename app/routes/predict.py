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
from engine.model.model import Model

router = direct_router()

STATISTICS = ("estimate", "std_error", "lower", "upper")


class PredictRequest(Rows):
    level: float = Field(0.95, gt=0, lt=1, strict=True, description="The intervals' coverage.")
    intervals: bool = Field(True, strict=True, description="False gives estimates alone.")


class Effect(BaseModel):
    """Arrays follow the rows. A row whose effect the data cannot identify has null."""

    outcome: str | None = Field(None, description="Only from a model of several outcomes.")
    treatment: str = Field(description="An arm's label, or a continuous treatment's column.")
    quantile: float | None = Field(None, description="Only from a model of quantiles.")
    estimate: list[float | None]
    std_error: list[float | None] | None = Field(description="Null without intervals.")
    lower: list[float | None] | None
    upper: list[float | None] | None


class PredictReply(BaseModel):
    model: str = Field(description="The version that answered, as `name@version`.")
    level: float
    interval_method: str | None
    effects: list[Effect]
    warnings: list[Notice]


def width(model: Model, options: PredictRequest) -> int:
    return len(model.effects) * (len(STATISTICS) if options.intervals else 1)


def predicted(
    model: Model, batch: Batch, options: PredictRequest
) -> tuple[dict[str, Floats], dict[str, Any]]:
    """Each statistic that exists as an (effects, rows) array, and what else a reply says."""
    prediction = model.predict(batch.features, options.level, options.intervals, batch.threads)
    arrays = {name: a for name in STATISTICS if (a := getattr(prediction, name)) is not None}
    return arrays, {
        "level": options.level,
        "interval_method": model.interval_method if "lower" in arrays else None,
        "effects": model.effects,
        "warnings": [*batch.warnings, *prediction.warnings],
    }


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

    def reply(batch: Batch, options: PredictRequest) -> Response:
        arrays, about = predicted(loaded.value, batch, options)
        about = {"model": loaded.version.ref, **about}
        effects = list(enumerate(about["effects"]))
        if as_arrow:
            columns = {
                ":".join(map(str, (name, *effect.values()))): array[place]
                for place, effect in effects
                for name, array in arrays.items()
            }
            return arrow_reply(columns, about)
        about["effects"] = [
            effect | {name: arrays[name][place] if name in arrays else None for name in STATISTICS}
            for place, effect in effects
        ]
        return rows_reply(about, batch.numbers)

    return await answer(request, loaded.value, PredictRequest, reply, partial(width, loaded.value))

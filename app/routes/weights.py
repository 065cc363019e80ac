"""The route that shows which training rows a prediction rests on."""

from typing import Annotated, Any

import numpy as np
import polars as pl
from fastapi import Body, Request, Response
from pydantic import BaseModel, Field

from app import examples
from app.json.writing import rows_reply
from app.served import MODELS
from app.service import Shared
from app.web.routing import json_router
from app.web.schemas import REF, TOUR_PRICES, Notice, Strict, example, in_path
from engine.core.sampling import effective_size
from engine.designs.sample.prepare import prepare
from engine.forest.weights import check_weighs, row_weights
from engine.model.model import Model
from store.contents import read_columns, training_dataset
from store.datasets import DATA_FILE
from store.errors import Conflict
from store.store import Store
from store.versions import Version

router = json_router()


class WeightsRequest(Strict):
    rows: list[dict[str, Any]] = Field(
        min_length=1, max_length=1, description="The one row whose prediction is explained."
    )
    limit: int = Field(
        1000, ge=1, le=1_000_000, strict=True, description="The most training rows to list."
    )


class WeightsReply(BaseModel):
    """Arrays follow the training rows, the heaviest first."""

    model: str = Field(description="The version that answered, as `name@version`.")
    dataset: str
    rows: list[int] = Field(description="Positions in the dataset, from 0.")
    ids: list[Any] | None = Field(description="Their values of `id_column`, if the spec has one.")
    weights: list[float] = Field(description="Over all rows, listed or not, they add up to 1.")
    count: int = Field(description="The rows with any weight.")
    effective_size: float = Field(description="The equally weighted rows that are as precise.")
    warnings: list[Notice]


@router.post("/v1/models/{ref}/weights", tags=["Predict"], response_model=WeightsReply)
async def weights(
    request: Request,
    service: Shared,
    ref: Annotated[str, in_path(REF, TOUR_PRICES)],
    body: Annotated[
        WeightsRequest, Body(openapi_examples=example({"rows": examples.ROWS[:1], "limit": 10}))
    ],
) -> Response:
    """For trees and forests: the training rows behind one prediction, and their weights."""
    loaded = await service.loaded(MODELS, ref)
    check_weighs(loaded.value)
    return await service.compute(request, _weigh, service.store, loaded.version, loaded.value, body)


def _weigh(store: Store, version: Version, model: Model, body: WeightsRequest) -> Response:
    features, warnings = model.schema.encode_rows(body.rows)
    frame = _training_table(store, version, model)
    prepared = prepare(frame, model.spec)
    found = row_weights(model, prepared.sample, features)
    used = np.flatnonzero(found)
    heaviest = used[np.argsort(-found[used], kind="stable")[: body.limit]]
    rows, id_column = prepared.rows[heaviest], model.spec.id_column
    return rows_reply(
        {
            "model": version.ref,
            "dataset": version.dataset,
            "rows": rows,
            "ids": frame[id_column].gather(rows).to_list() if id_column else None,
            "weights": found[heaviest],
            "count": len(used),
            "effective_size": effective_size(found),
            "warnings": warnings,
        },
        3 * len(rows),
    )


def _training_table(store: Store, version: Version, model: Model) -> pl.DataFrame:
    if (dataset := training_dataset(store, version)) is None:
        cause = "its dataset was deleted" if version.dataset else "it was imported without one"
        raise Conflict(
            "dataset_gone",
            f"Weights are rebuilt from the dataset that {version.ref} was fitted on, and {cause}. "
            "Upload the data and fit the same spec again: it gives the same model.",
        )
    with store.files.fetch(dataset.folder, DATA_FILE) as path:
        return read_columns(path, model.spec.columns())

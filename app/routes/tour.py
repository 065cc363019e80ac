"""The routes that set Swagger UI's tour up, and clear it away."""

from contextlib import suppress
from typing import Annotated, Any

from fastapi import Body

from app import examples
from app.routes.datasets import stored_upload
from app.routes.models import FitRequest, plan_fit
from app.routes.versions import delete_versions
from app.served import MODELS, POLICIES
from app.service import Shared
from app.web.jobs import JobView, Start
from app.web.routing import CLEAN_UP, json_router
from app.web.schemas import TOUR, TOUR_PRICES, Strict, example
from engine.table.files.archives import Part
from engine.table.options import ReadOptions
from store.errors import NotFound

router = json_router()


class TourRequest(Strict):
    """It has no options."""


@router.post("/v1/tour", tags=["Start here"], status_code=202)
async def start_tour(
    service: Shared, start: Start, _: Annotated[TourRequest, Body(openapi_examples=example({}))]
) -> JobView:
    """Store 3,000 simulated customers as the dataset `swagger-tour`, and fit a model of prices.

    The examples below use both.
    """

    def plan() -> dict[str, Any]:
        try:
            service.store.datasets.get(TOUR)
        except NotFound:
            with service.store.scratch.folder() as scratch:
                (upload := scratch / "upload").write_text(examples.table_text())
                stored_upload(service.store, [Part(TOUR, upload)], ReadOptions(), TOUR)
        return plan_fit(service, FitRequest.model_validate(examples.DEMAND_SPEC))

    return await start("fit", lambda: service.read(plan))


@router.delete("/v1/tour", tags=[CLEAN_UP], status_code=204)
async def end_tour(service: Shared) -> None:
    """Delete the tour's price model, and any of its versions that the examples above have left."""
    for kind, name in ((POLICIES, TOUR), (MODELS, TOUR), (MODELS, TOUR_PRICES)):
        with suppress(NotFound):
            await delete_versions(service, kind, name, True)

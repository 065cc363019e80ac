"""Routes that fit models, and move them in and out."""

from pathlib import Path
from typing import Annotated, Any

from fastapi import Body, Query, Request, Response
from pydantic import Field
from starlette.concurrency import run_in_threadpool

from app import examples
from app.routes.versions import add_version_routes, describe
from app.served import MODELS, warmed
from app.service import Service, Shared
from app.uploads import file_body, receive_files
from app.web.downloads import download
from app.web.jobs import JobView, Start
from app.web.prefix import link
from app.web.retries import IdempotencyKey, receipt_for
from app.web.routing import binary, json_router
from app.web.schemas import TOUR, ModelRef, Name, Notice, Open, VersionView
from engine.model.file import load
from engine.model.rare_labels import without_rare_labels
from engine.spec import registry
from engine.spec.resolve import resolve
from engine.spec.spec import ModelSpec
from engine.table.summary import TableSummary
from store.contents import exported
from store.versions import MODEL, MODEL_FILE, Draft

router = json_router()

EXAMPLES: dict[str, Any] = {
    "coupons": {
        "summary": "Two arms: a coupon test",
        "value": examples.SPEC | {"name": TOUR, "dataset": TOUR},
    },
    "demand": {"summary": "A continuous treatment: price", "value": examples.DEMAND_SPEC},
}


class FitRequest(ModelSpec):
    name: Name
    dataset: str = Field(description="A dataset's id, or a name for its newest upload.")


class AverageEffect(Open):
    treatment: str
    estimand: str
    estimate: float | None
    std_error: float | None
    lower: float | None
    upper: float | None
    reliable: bool = Field(description="False when the data cannot support this estimand.")


class ModelView(VersionView):
    model: str = Field(description="`name@version`.")
    spec: dict[str, Any] = Field(description="The spec, with every default filled in.")
    average_effects: list[AverageEffect] = Field(description="The headline estimand first.")
    diagnostics: dict[str, Any]
    warnings: list[Notice]


class EstimatorView(Open):
    type: str
    summary: str
    supports: list[str]
    options: dict[str, Any] = Field(description="A JSON Schema of its options.")


@router.post("/v1/models", tags=["Models"], status_code=202)
async def fit_model(
    service: Shared,
    start: Start,
    body: Annotated[FitRequest, Body(openapi_examples=EXAMPLES)],
) -> JobView:
    """Start a job that fits the next version of `name`."""
    return await start("fit", lambda: run_in_threadpool(plan_fit, service, body))


def plan_fit(service: Service, body: FitRequest) -> dict[str, Any]:
    dataset = service.store.datasets.get(body.dataset)
    resolved = resolve(body, TableSummary.model_validate(dataset.summary), service.settings)
    spec = resolved.model_dump(mode="json", exclude={"name", "dataset"})
    return {"name": body.name, "dataset": dataset.id, "spec": spec}


add_version_routes(router, MODELS, "models", ModelView, ("Models", "Releases"))


@router.get(
    "/v1/models/{ref}/export",
    tags=["Releases"],
    response_class=Response,
    responses={200: {"content": binary("application/octet-stream")}},
)
def export_model(service: Shared, ref: ModelRef) -> Response:
    """The model as one file, for `import` or for `engine.model.file.load` in Python.

    An orthogonal forest with `local: "query"` holds its training rows, and its file's name says so.
    """
    version = service.store.models.get(ref)
    codes = {warning["code"] for warning in version.record["warnings"]}
    name = version.ref + "-with-training-rows" * ("holds_training_rows" in codes)
    return download(*exported(service.store, version), f"{name}.safetensors")


@router.post(
    "/v1/models/import",
    tags=["Releases"],
    status_code=201,
    response_model=ModelView,
    openapi_extra=file_body(),
)
async def import_model(
    request: Request,
    response: Response,
    service: Shared,
    name: Annotated[Name, Query()] = "imported",
    key: IdempotencyKey = None,
) -> Any:
    """Check an exported file, and store it as the next version of `name`."""

    def store(path: Path) -> dict[str, Any]:
        record = without_rare_labels(warmed(load(path)).describe(), {})
        receipt = receipt_for(request, key, [path])
        version = service.store.models.add(path.parent, Draft(MODEL, name, record), receipt)
        return describe(service.store.models, version)

    service.uploads.hold(request)
    with service.store.scratch.folder() as scratch:
        path = scratch / "kept" / MODEL_FILE
        path.parent.mkdir()
        (upload,) = await receive_files(request, scratch, 1)
        upload.path.rename(path)
        model = await service.read(store, path)
    service.changed(name)
    response.headers["Location"] = link(request, f"/v1/models/{model['model']}")
    return model


@router.get("/v1/estimators", tags=["Models"], response_model=list[EstimatorView])
def list_estimators() -> Any:
    """Each estimator's options, and what it supports."""
    return registry.describe()

"""The Open Inference Protocol, which Triton's and KServe's clients speak."""

from functools import partial
from importlib.metadata import version as installed_version
from typing import Annotated, Any

import orjson
from fastapi import Request, Response
from pydantic import BaseModel, Field

from app import examples
from app.batch import Batch, Data, answer
from app.cache import Loaded
from app.json.writing import json_reply
from app.routes.predict import PredictRequest, answered, extra_cost, width
from app.routes.versions import EXAMPLE_ALIAS
from app.served import MODELS
from app.service import Service, service_of
from app.tensors import HEADER_LENGTH, InferRequest, read_request, tensor_reply
from app.web.routing import binary, direct_router, schema_of
from app.web.schemas import REF, TOUR, example, in_path
from engine.model.included import STATISTICS
from engine.model.model import Model
from store.errors import Unavailable

router = direct_router()

TAGS: list[Any] = ["Open Inference Protocol"]
ModelName = Annotated[str, in_path(REF, TOUR)]
ModelVersion = Annotated[str, in_path("A version or an alias.", EXAMPLE_ALIAS)]
EXAMPLE_INPUTS = [
    {"name": name, "shape": [1], "datatype": "BYTES" if isinstance(v, str) else "FP64", "data": [v]}
    for name, v in examples.ROWS[0].items()
]


class ServerMetadata(BaseModel):
    name: str
    version: str
    extensions: list[str]


class TensorMetadata(BaseModel):
    name: str
    datatype: str
    shape: list[int]


class ModelMetadata(BaseModel):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


class OutputTensor(TensorMetadata):
    data: list[float | None]


class InferReply(BaseModel):
    model_name: str
    model_version: str
    id: str | None = None
    parameters: dict[str, Any] = Field(description="`effects` and `warnings` are JSON as text.")
    outputs: list[OutputTensor] = Field(description="Each has the shape [rows, effects].")


@router.get("/v2", tags=TAGS, response_model=ServerMetadata)
async def v2_server(request: Request) -> Response:
    """The server's name, version and extensions."""
    name = "cate-service"
    extensions = ["binary_tensor_data"]
    return json_reply({"name": name, "version": installed_version(name), "extensions": extensions})


@router.get("/v2/health/live", tags=TAGS, response_model=dict[str, bool])
async def v2_live(request: Request) -> Response:
    """The process answers."""
    return json_reply({"live": True})


@router.get("/v2/health/ready", tags=TAGS, response_model=dict[str, bool])
async def v2_ready(request: Request) -> Response:
    """200 while loaded models can answer, whatever the state of the database and storage."""
    service = service_of(request)
    if not service.warm or service.draining:
        raise Unavailable("not_ready", "The service is starting or stopping.")
    return json_reply({"ready": True})


async def _loaded(request: Request, name: str, version: str | None) -> Loaded[Model]:
    return await service_of(request).loaded(MODELS, f"{name}@{version}" if version else name)


async def _metadata(request: Request, name: str, version: str | None) -> Response:
    """The model's input and output tensors."""
    loaded = await _loaded(request, name, version)
    model = loaded.value
    inputs = [
        {"name": f.name, "datatype": "FP64" if f.type == "number" else "BYTES", "shape": [-1]}
        for f in model.schema.features
    ]
    outputs = [
        {"name": statistic, "datatype": "FP64", "shape": [-1, len(model.effects)]}
        for statistic in STATISTICS[: None if model.interval_method else 1]
    ]
    about = {"name": loaded.version.name, "versions": [str(loaded.version.version)]}
    return json_reply(about | {"platform": "cate", "inputs": inputs, "outputs": outputs})


async def _ready(request: Request, name: str, version: str | None) -> Response:
    """200 once the model has loaded."""
    await _loaded(request, name, version)
    return json_reply({"name": name, "ready": True})


async def _infer(request: Request, name: str, version: str | None) -> Response:
    """The same effects as `predict`, as tensors."""
    loaded = await _loaded(request, name, version)
    model = loaded.value
    asked: InferRequest

    def decode(body: bytearray, service: Service) -> tuple[Data, dict[str, Any]]:
        nonlocal asked
        length = request.headers.get(HEADER_LENGTH)
        asked, data = read_request(body, length, model.schema.names, service.settings)
        # Clients add parameters of their own, such as a timeout.
        given = asked.parameters or {}
        return data, {key: given[key] for key in ("level", "intervals", "include") if key in given}

    def reply(batch: Batch, options: PredictRequest) -> Response:
        arrays, about = answered(model, batch, options)
        head = {"model_name": loaded.version.name, "model_version": str(loaded.version.version)}
        # The protocol's parameters are strings, numbers and booleans only.
        parameters = {
            key: orjson.dumps(value).decode() if isinstance(value, list) else value
            for key, value in about.items()
            if value is not None
        }
        identity = {} if asked.id is None else {"id": asked.id}
        return tensor_reply({**head, **identity, "parameters": parameters}, asked, arrays)

    return await answer(
        request,
        model,
        PredictRequest,
        reply,
        partial(width, model),
        decode,
        partial(extra_cost, model),
    )


def _add_routes(suffix: str, method: str, handle: Any, title: str, **options: Any) -> None:
    """The protocol has each model route twice: with a version, and without."""

    async def newest(request: Request, name: ModelName) -> Response:
        return await handle(request, name, None)

    async def exact(request: Request, name: ModelName, version: ModelVersion) -> Response:
        return await handle(request, name, version)

    for path, endpoint, ending in (("", newest, ""), ("/versions/{version}", exact, "_version")):
        router.add_api_route(
            "/v2/models/{name}" + path + suffix,
            endpoint,
            methods=[method],
            name=f"v2_{title}{ending}",
            tags=TAGS,
            description=handle.__doc__,
            **options,
        )


_json = {"schema": schema_of(InferRequest), "examples": example({"inputs": EXAMPLE_INPUTS})}
_add_routes(
    "/infer",
    "POST",
    _infer,
    "infer",
    response_model=InferReply,
    responses={200: {"content": binary("application/octet-stream")}},
    openapi_extra={"requestBody": {"required": True, "content": {"application/json": _json}}},
)
_add_routes("", "GET", _metadata, "metadata", response_model=ModelMetadata)
_add_routes("/ready", "GET", _ready, "model_ready", response_model=dict[str, str | bool])

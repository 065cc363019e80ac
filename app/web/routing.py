"""The two kinds of route, and how they appear in the OpenAPI document."""

from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.concurrency import run_in_threadpool

from app.body import read_body
from app.json.reading import Document, plain
from app.service import service_of

Handler = Callable[[Request], Any]
SCHEMAS = "#/components/schemas/{model}"
# Deleting comes last in Swagger UI, so that the examples work from top to bottom.
CLEAN_UP = "Clean up"


class JsonRoute(APIRoute):
    """Reads a declared body as JSON whatever its Content-Type, as plain `curl -d` needs."""

    def get_route_handler(self) -> Handler:
        handle = super().get_route_handler()
        if self.body_field is None:
            return handle

        async def handle_json(request: Request) -> Response:
            settings = service_of(request).settings
            body = await read_body(
                request,
                *min(
                    (settings.max_options_bytes, "CATE_MAX_OPTIONS_BYTES"),
                    (settings.max_request_bytes, "CATE_MAX_REQUEST_BYTES"),
                ),
            ) or bytearray(b"{}")
            headers = [pair for pair in request.scope["headers"] if pair[0] != b"content-type"]
            request.scope["headers"] = [*headers, (b"content-type", b"application/json")]
            value = await run_in_threadpool(lambda: plain(Document(body, settings).root()))
            return await handle(_Parsed(request, bytes(body), value))

        return handle_json


class _Parsed(Request):
    def __init__(self, request: Request, body: bytes, value: Any) -> None:
        super().__init__(request.scope, request.receive)
        self._content, self._value = body, value

    async def body(self) -> bytes:
        return self._content

    async def json(self) -> Any:
        return self._value


class DirectRoute(APIRoute):
    """Calls `async endpoint(request, **path parameters)` and nothing else, for speed.

    The endpoint reads its own body and returns a `Response`. `response_model` and
    `openapi_extra` serve only to describe it.
    """

    def get_route_handler(self) -> Handler:
        endpoint: Callable[..., Awaitable[Response]] = self.endpoint

        async def handle(request: Request) -> Response:
            return await endpoint(request, **request.path_params)

        return handle


def _operation_id(route: APIRoute) -> str:
    """The name of the route's function in a generated client."""
    return route.name


def json_router() -> APIRouter:
    return APIRouter(route_class=JsonRoute, generate_unique_id_function=_operation_id)


def direct_router() -> APIRouter:
    return APIRouter(route_class=DirectRoute, generate_unique_id_function=_operation_id)


def schema_of(model: type[BaseModel]) -> dict[str, Any]:
    """A schema for `openapi_extra`. `app.web.openapi` moves its `$defs` to the components."""
    schema = model.model_json_schema(ref_template=SCHEMAS)
    definitions = {**schema.pop("$defs", {}), model.__name__: schema}
    return {"$ref": SCHEMAS.format(model=model.__name__), "$defs": definitions}


def binary(*media_types: str) -> dict[str, Any]:
    """The `content` of a body that is a file."""
    return {media: {"schema": {"type": "string", "format": "binary"}} for media in media_types}

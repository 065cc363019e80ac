"""Every error as a reply: RFC 9457 problems, and on /v2 that protocol's own form."""

from collections.abc import Sequence
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import Match

from app.json.writing import json_reply
from app.web.prefix import route_path
from app.web.slips import slips
from store.problems import Problem, problem, problem_for

RETRY_SECONDS = 1
METHODS = ("GET", "POST", "PUT", "DELETE")


def error_reply(request: Request, error: Exception) -> Response:
    headers: dict[str, str] = {}
    if isinstance(error, RequestValidationError):
        reason = _invalid(request, error.errors())
    elif isinstance(error, HTTPException):
        reason, headers = _refused(request, error)
    elif isinstance(error, ClientDisconnect):
        reason = problem(400, "incomplete_body", "The connection closed before the body ended.")
    else:
        reason = problem_for(error)
    status = reason["status"]
    if status == 503:
        headers["Retry-After"] = str(RETRY_SECONDS)
    if status == 401:
        browser = "text/html" in request.headers.get("accept", "")
        headers["WWW-Authenticate"] = 'Basic realm="API key as password"' if browser else "Bearer"
    if route_path(request.scope).startswith("/v2"):
        return json_reply({"error": reason["detail"]}, 400 if status == 422 else status, headers)
    return json_reply(reason, status, headers, "application/problem+json")


async def handle(request: Request, error: Exception) -> Response:
    return error_reply(request, error)


def _refused(request: Request, error: HTTPException) -> tuple[Problem, dict[str, str]]:
    path = request.scope["path"]
    if error.status_code == 404:
        return problem(404, "not_found", f"There is no route {path!r}. /docs lists them."), {}
    if error.status_code == 405:
        # The router knows only the first route that has this path.
        allowed = ", ".join(method for method in METHODS if _accepts(request, method))
        detail = f"{path!r} does not take {request.method}. Use {allowed}."
        return problem(405, "method_not_allowed", detail), {"Allow": allowed}
    return problem(error.status_code, "bad_request", str(error.detail)), dict(error.headers or {})


def _accepts(request: Request, method: str) -> bool:
    scope = {"type": "http", "path": route_path(request.scope), "method": method, "headers": []}
    return any(route.matches(dict(scope))[0] == Match.FULL for route in request.app.routes)


def _invalid(request: Request, errors: Sequence[Any]) -> Problem:
    document, route = request.app.openapi(), getattr(request.scope.get("route"), "path", "")
    operation = document["paths"].get(route, {}).get(request.method.lower(), {})
    body = operation.get("requestBody", {}).get("content", {}).get("application/json", {})
    # The parameters of /v2 are read as those of `predict`, and not by that route's schema.
    shown = slips(errors, None if route.startswith("/v2") else body.get("schema"), document)
    detail = " ".join(f"{entry['field']}: {entry['message']}" for entry in shown)
    return problem(422, "invalid_request", detail, errors=shown)

"""The one middleware: request ids, access, overload, errors, metrics and the access log."""

import asyncio
import random
import re
import time
from collections import defaultdict
from collections.abc import Sequence

from fastapi import Request
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app import metrics
from app.service import Service
from app.web.access import PROBES, Access
from app.web.errors import METHODS, error_reply
from app.web.prefix import apply_prefix
from app.web.routing import DirectRoute
from store import logs
from store.errors import Unavailable

REQUEST_ID = re.compile(rb"[\w.:=-]{1,128}")


class Gate:
    def __init__(self, app: ASGIApp, service: Service, routes: Sequence[BaseRoute]) -> None:
        self._app = app
        self._direct = [r for r in routes if isinstance(r, DirectRoute) and r.methods == {"POST"}]
        self._service = service
        self._access = Access(service.settings.keys)
        self._prefix = service.settings.root_path
        self._logged = service.settings.log_level in ("debug", "info")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        began = time.perf_counter()
        method, path, headers = scope["method"], scope["path"], dict(scope["headers"])
        if len(headers) < len(scope["headers"]):
            headers = _joined(scope["headers"])
            scope["headers"] = list(headers.items())
        if prefix := self._prefix or headers.get(b"x-forwarded-prefix", b"").decode("latin-1"):
            path = apply_prefix(scope, prefix)
        request_id = headers.get(b"x-request-id", b"")
        if not REQUEST_ID.fullmatch(request_id):
            request_id = b"%016x" % random.getrandbits(64)
        logs.context.set({"request_id": request_id.decode()})
        scope["service"], scope["slots"] = self._service, set()
        probe = PROBES.fullmatch(path)
        status = 0

        async def reply(message: Message) -> None:
            nonlocal status
            if not status:
                status = message["status"]
                added = (b"x-request-id", request_id), (b"x-content-type-options", b"nosniff")
                message["headers"] = [*message.get("headers", ()), *added]
            await send(message)

        try:
            if probe:
                await self._app(scope, receive, reply)
            else:
                self._access.check(method, path, headers)
                self._service.requests.hold(scope)
                await self._dispatch(path, scope, receive, reply)
        except (Exception, asyncio.CancelledError) as error:
            if status:
                raise
            if not isinstance(error, Exception):
                error = Unavailable("shutting_down", "The service is stopping. Try again.")
            await error_reply(Request(scope), error)(scope, receive, reply)
        finally:
            for slots in list(scope["slots"]):
                slots.release(scope)
            seconds = time.perf_counter() - began
            route = getattr(scope.get("route"), "path", "")
            metrics.timer(method if method in METHODS else "", route, status).observe(seconds)
            if self._logged and not probe:
                milliseconds = round(1000 * seconds, 3)
                logs.write(
                    "info", "request", method=method, path=path, status=status, ms=milliseconds
                )
        return None

    async def _dispatch(self, path: str, scope: Scope, receive: Receive, send: Send) -> None:
        # FastAPI's own way to a route costs as much as a forest's prediction.
        for route in self._direct if scope["method"] == "POST" else ():
            if match := route.path_regex.match(path):
                scope["route"] = route
                response = await route.endpoint(Request(scope, receive), **match.groupdict())
                return await response(scope, receive, send)
        return await self._app(scope, receive, send)


def _joined(lines: list[tuple[bytes, bytes]]) -> dict[bytes, bytes]:
    """Several lines of one header mean what one line with commas does."""
    values = defaultdict(list)
    for name, value in lines:
        values[name].append(value)
    return {name: b", ".join(each) for name, each in values.items()}

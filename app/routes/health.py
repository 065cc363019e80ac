"""Probes and metrics."""

import asyncio
from collections.abc import Callable
from typing import Any, Literal

from fastapi import Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import BaseModel, Field

from app import metrics
from app.service import Shared
from app.web.routing import json_router
from store.errors import ServerError, SetupError

router = json_router()

CHECK_SECONDS = 2


class Liveness(BaseModel):
    live: bool


class Readiness(BaseModel):
    ready: bool
    status: Literal["ok", "degraded", "unavailable", "starting", "stopping"] = Field(
        description="`degraded`: jobs wait for Redis or a worker, or some limit is `full`."
    )
    checks: dict[str, bool] = Field(description="Whether database, storage and queue answer.")
    workers: int = Field(description="Workers that are running jobs or ready to.")
    full: list[str] = Field(description="The limits on open requests that have been reached.")


@router.get("/health/live", tags=["Operations"])
async def check_live() -> Liveness:
    """The process answers."""
    return Liveness(live=True)


@router.get("/health/ready", tags=["Operations"], responses={503: {"model": Readiness}})
async def check_ready(service: Shared, response: Response) -> Readiness:
    """200 when the kernels are warm and the database and storage answer."""
    store = service.store
    (database, workers), (storage, _), (queue, _) = await asyncio.gather(
        *map(_attempt, (store.leases.count_workers, store.files.check, service.launcher.check))
    )
    full = [s.setting for s in (service.requests, service.batches, service.uploads) if not s.free]
    status: Any = "ok" if queue and workers and not full else "degraded"
    if service.draining or not service.warm:
        status = "stopping" if service.draining else "starting"
    elif not (database and storage):
        status = "unavailable"
    ready = status in ("ok", "degraded")
    if not ready:
        response.status_code = 503
        response.headers["Retry-After"] = "1"
    checks = {"database": database, "storage": storage, "queue": queue}
    return Readiness(ready=ready, status=status, checks=checks, workers=workers or 0, full=full)


async def _attempt(check: Callable[[], Any]) -> tuple[bool, Any]:
    try:
        return True, await asyncio.wait_for(asyncio.to_thread(check), CHECK_SECONDS)
    except (ServerError, SetupError, TimeoutError):
        return False, None


@router.get(
    "/metrics",
    tags=["Operations"],
    response_class=Response,
    responses={200: {"content": {"text/plain": {"schema": {"type": "string"}}}}},
)
def get_metrics(service: Shared) -> Response:
    """Metrics for Prometheus."""
    return Response(metrics.scrape(service.store), media_type=CONTENT_TYPE_PLAIN_0_0_4)

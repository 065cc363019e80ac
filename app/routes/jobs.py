"""Routes that read, follow, cancel and delete jobs."""

import math
import time
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Query, Request, Response
from fastapi.sse import EventSourceResponse, format_sse_event
from starlette.concurrency import run_in_threadpool

from app.service import Shared
from app.web.downloads import download
from app.web.jobs import JobView, Prefer, follow, settled, show, view
from app.web.routing import CLEAN_UP, binary, json_router
from app.web.schemas import TOUR, Limit, Listing, Offset, in_path
from store.errors import NotFound
from store.jobs import LATEST, Status

router = json_router()

JobId = Annotated[
    str,
    in_path(
        f"A job's id; `{LATEST}` for the newest job; or `{LATEST}@NAME` for the newest that "
        "makes or uses that name.",
        f"{LATEST}@{TOUR}",
    ),
]
KEEP_ALIVE_SECONDS = 15


@router.get("/v1/jobs", tags=["Jobs"])
def list_jobs(
    request: Request,
    service: Shared,
    limit: Limit = 100,
    offset: Offset = 0,
    status: Annotated[Status | None, Query(description="Only jobs in this state.")] = None,
) -> Listing[JobView]:
    """Jobs, newest first."""
    page = service.store.jobs.list(limit, offset, *filter(None, [status]))
    items = [view(request, job) for job in page.items]
    return Listing(items=items, total=page.total, limit=limit, offset=offset)


@router.get("/v1/jobs/{id}", tags=["Jobs"])
async def get_job(request: Request, service: Shared, id: JobId, prefer: Prefer = None) -> JobView:
    """A job's progress, and its result or error."""
    return await settled(request, await run_in_threadpool(service.store.jobs.get, id), prefer)


@router.get(
    "/v1/jobs/{id}/events",
    tags=["Jobs"],
    response_class=Response,
    responses={
        200: {"content": {"text/event-stream": {"schema": {"type": "string"}}}},
        204: {"description": "`Last-Event-ID` is that of the job's last event."},
    },
)
async def follow_job(request: Request, service: Shared, id: JobId) -> Response:
    """The job as a server-sent event, now and at each change. The stream ends when it does."""
    # EventSource comes back with the last id that it got, until a 204 stops it.
    seen, _, status = request.headers.get("last-event-id", "").partition(":")
    first = await run_in_threadpool(service.store.jobs.get, seen if seen and id == LATEST else id)
    if first.finished and (seen, status) == (first.id, first.status):
        return Response(status_code=204)

    async def events() -> AsyncIterator[bytes]:
        last, sent = None, 0.0
        async for job in follow(service, first, math.inf):
            state = (job.status, job.stage, job.progress, job.attempt)
            if state != last:
                data = show(request, job).model_dump_json()
                yield format_sse_event(data_str=data, id=f"{job.id}:{job.status}")
            elif time.monotonic() - sent > KEEP_ALIVE_SECONDS:
                yield format_sse_event(comment="waiting")
            else:
                continue
            last, sent = state, time.monotonic()

    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    return EventSourceResponse(events(), headers=headers)


@router.post("/v1/jobs/{id}/cancel", tags=["Jobs"])
async def cancel_job(request: Request, service: Shared, id: JobId) -> JobView:
    """Stop a job that waits or runs. One that has ended stays as it is."""
    return show(request, await run_in_threadpool(service.store.jobs.cancel, id))


@router.get(
    "/v1/jobs/{id}/files/{name}",
    tags=["Downloads"],
    response_class=Response,
    responses={200: {"content": binary("application/octet-stream")}},
)
def download_job_file(
    service: Shared,
    id: JobId,
    name: Annotated[str, in_path("As the job's result names it.", "scores.csv")],
) -> Response:
    """A file that a job has made. Only scoring jobs make one."""
    job = service.store.jobs.get(id)
    if job.status != "succeeded" or not job.folder:
        raise NotFound(f"Job {job.id} ({job.kind}, {job.status}) has no files.")
    # By the record, so that a file which the storage has lost is not blamed on the caller.
    if name != (made := (job.result or {})["url"].rpartition("/")[2]):
        raise NotFound(f"There is no file {name!r}. The job's file is {made}.")
    return download(*service.store.files.stream(job.folder, name), name)


@router.delete("/v1/jobs/{id}", tags=[CLEAN_UP], status_code=204)
def delete_job(service: Shared, id: JobId) -> None:
    """Forget a job that has ended, and delete its files. A model or policy that it made stays."""
    service.store.jobs.delete(id)

"""Starting a job from a route, showing it, and waiting for it."""

import asyncio
import re
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any

import orjson
from fastapi import Depends, Header, Request, Response
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool

from app.service import Service, Shared
from app.web.retries import IdempotencyKey, receipt_for
from app.web.schemas import Problem, example
from store.errors import Unavailable
from store.jobs import Job, Status

MAX_WAIT_SECONDS = 60
# How often a job is read while no end is announced: as often as its worker records progress.
LOOK_SECONDS = 0.25

Prefer = Annotated[
    str | None,
    Header(
        alias="Prefer",
        description=f"`wait=N` holds the reply until the job ends or N seconds pass "
        f"({MAX_WAIT_SECONDS} at most).",
        openapi_examples=example(f"wait={MAX_WAIT_SECONDS}"),
    ),
]


class JobView(BaseModel):
    id: str
    kind: str
    status: Status
    progress: float = Field(description="From 0 to 1.")
    stage: str
    model: str | None = Field(description="The model made or used, as `name@version`.")
    dataset: str | None
    result: dict[str, Any] | None
    error: Problem | None
    attempt: int = Field(description="How often the job has been started.")
    peak_memory: int | None = Field(description="The most bytes that its process held.")
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


def show(service: Service, job: Job) -> JobView:
    # Whoever has seen a job succeed must get what it published, from this process at least.
    if job.status == "succeeded":
        service.changed(job.request.get("name", ""))
    return JobView.model_validate(job, from_attributes=True)


async def follow(service: Service, job: Job, seconds: float) -> AsyncIterator[Job]:
    """The job now and at each later look, until it ends or the time is up."""
    began, ended = time.monotonic(), service.endings.next(job.id)
    yield job
    while not (job.finished or service.draining) and (waited := time.monotonic() - began) < seconds:
        # The first looks come sooner, for an end that was announced before anyone listened.
        with suppress(TimeoutError):
            await asyncio.wait_for(ended.wait(), min(0.02 + waited, LOOK_SECONDS, seconds - waited))
        ended = service.endings.next(job.id)
        with suppress(Unavailable):
            job = await run_in_threadpool(service.store.jobs.get, job.id)
        yield job


async def settled(service: Service, job: Job, prefer: str | None) -> JobView:
    asked = re.search(r'\bwait\s*=\s*"?(\d+)', prefer or "", re.ASCII | re.IGNORECASE)
    seconds = min(float(asked[1]), MAX_WAIT_SECONDS) if asked else 0
    return show(service, [seen async for seen in follow(service, job, seconds)][-1])


class Starter:
    """A route's way to queue a job. It honours `Prefer: wait` and `Idempotency-Key`."""

    def __init__(
        self,
        request: Request,
        response: Response,
        service: Shared,
        prefer: Prefer = None,
        key: IdempotencyKey = None,
    ) -> None:
        self._request, self._response, self._service = request, response, service
        self._prefer, self._key = prefer, key

    async def __call__(
        self,
        kind: str,
        request: dict[str, Any],
        dataset: str | None = None,
        model: str | None = None,
    ) -> JobView:
        """`request` is for the job's function. Its `name`, if any, is what the job publishes."""
        service = self._service
        body = orjson.dumps(await self._request.json(), option=orjson.OPT_SORT_KEYS)
        receipt = receipt_for(self._request, self._key, body)

        def submit() -> Job:
            job = service.store.jobs.submit(kind, request, dataset, model, receipt)
            if job.status == "queued":
                service.launcher.start(job.id)
            return job

        job = await run_in_threadpool(submit)
        self._response.headers["Location"] = f"/v1/jobs/{job.id}"
        return await settled(service, job, self._prefer)


Start = Annotated[Starter, Depends()]

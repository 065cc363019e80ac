"""Starting a job from a route, showing it, and waiting for it."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any

import orjson
from fastapi import Depends, Header, Request, Response
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool

from app.service import Service, Shared, service_of
from app.web.prefix import link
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


def view(request: Request, job: Job) -> JobView:
    shown = JobView.model_validate(job, from_attributes=True)
    if shown.result and "url" in shown.result:
        shown.result["url"] = link(request, shown.result["url"])
    return shown


def show(request: Request, job: Job) -> JobView:
    # Whoever has seen a job succeed must get what it published, from this process at least.
    if job.status == "succeeded":
        service_of(request).changed(job.request.get("name", ""))
    return view(request, job)


async def follow(service: Service, job: Job, seconds: float) -> AsyncIterator[Job]:
    """The job now and at each later look, until it ends or the time is up."""
    began, ended = time.monotonic(), service.endings.next(job.id)
    yield job
    while not job.finished and (waited := time.monotonic() - began) < seconds:
        if time.monotonic() >= service.closes_at:
            return
        # The first looks come sooner, for an end that was announced before anyone listened.
        with suppress(TimeoutError):
            await asyncio.wait_for(ended.wait(), min(0.02 + waited, LOOK_SECONDS, seconds - waited))
        ended = service.endings.next(job.id)
        with suppress(Unavailable):
            job = await run_in_threadpool(service.store.jobs.get, job.id)
        yield job


async def settled(request: Request, job: Job, prefer: str | None) -> JobView:
    asked = re.search(r'\bwait\s*=\s*"?(\d+)', prefer or "", re.ASCII | re.IGNORECASE)
    seconds = min(float(asked[1]), MAX_WAIT_SECONDS) if asked else 0
    return show(request, [seen async for seen in follow(service_of(request), job, seconds)][-1])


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

    async def __call__(self, kind: str, plan: Callable[[], Awaitable[dict[str, Any]]]) -> JobView:
        """`plan` checks the request, unless it is a retry, and gives that for the job's function.

        That names any `dataset` and `model` that the job uses, and the `name` that it publishes.
        """
        store, launcher = self._service.store, self._service.launcher
        body = orjson.dumps(await self._request.json(), option=orjson.OPT_SORT_KEYS)
        receipt = receipt_for(self._request, self._key, body)

        def submit(request: dict[str, Any]) -> Job:
            job = store.jobs.submit(
                kind, request, request["dataset"], request.get("model"), receipt
            )
            if job.status == "queued":
                launcher.start(job.id)
            return job

        if receipt and (made := await run_in_threadpool(store.made_for, receipt)):
            job = await run_in_threadpool(store.jobs.get, made)
        else:
            job = await run_in_threadpool(submit, await plan())
        self._response.headers["Location"] = link(self._request, f"/v1/jobs/{job.id}")
        return await settled(self._request, job, self._prefer)


Start = Annotated[Starter, Depends()]

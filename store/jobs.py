"""Jobs as callers see them: submit, read, cancel. `store.leases` is the workers' side."""

from dataclasses import dataclass
from typing import Any, Literal

import sqlalchemy as sa

from store import datasets, receipts
from store.database import Database
from store.errors import Conflict, NotFound, Unavailable
from store.files import Files
from store.names import is_name, new_id
from store.paging import Page, page
from store.tables import UNFINISHED, jobs

Status = Literal["queued", "running", "succeeded", "failed", "canceled"]
LATEST = "latest"
NEWEST_FIRST = sa.select(jobs).order_by(jobs.c.created_at.desc(), jobs.c.id)


@dataclass(frozen=True)
class Job:
    id: str
    kind: str
    request: dict[str, Any]
    dataset: str | None
    status: Status
    progress: float
    stage: str
    attempt: int
    losses: int
    lease_until: float | None
    folder: str | None
    model: str | None
    result: dict[str, Any] | None
    error: dict[str, Any] | None
    peak_memory: int | None
    created_at: float
    started_at: float | None
    finished_at: float | None

    @property
    def finished(self) -> bool:
        return self.status not in UNFINISHED


class Jobs:
    def __init__(self, database: Database, files: Files, max_queued: int) -> None:
        self._database = database
        self._files = files
        self._max_queued = max_queued

    def submit(
        self,
        kind: str,
        request: dict[str, Any],
        dataset: str | None = None,
        model: str | None = None,
        receipt: receipts.Receipt | None = None,
    ) -> Job:
        """Queue a job. The dataset that it names cannot be deleted until the job ends."""
        with self._database.write() as connection:

            def insert() -> str:
                queued = sa.select(sa.func.count()).where(jobs.c.status == "queued")
                if connection.execute(queued).scalar_one() >= self._max_queued:
                    raise Unavailable(
                        "queue_full",
                        f"{self._max_queued} jobs are waiting already (CATE_MAX_QUEUED_JOBS). "
                        "Try again later, or add workers.",
                    )
                new = new_id()
                connection.execute(
                    jobs.insert().values(
                        id=new,
                        kind=kind,
                        request=request,
                        dataset=dataset and datasets.find(connection, dataset).id,
                        model=model,
                        status="queued",
                        stage="queued",
                        progress=0,
                        attempt=0,
                        losses=0,
                        created_at=self._database.now,
                    )
                )
                return new

            return _find(connection, receipts.once(self._database, connection, receipt, insert))

    def get(self, job_id: str) -> Job:
        with self._database.read() as connection:
            return _find(connection, job_id)

    def list(self, limit: int = 100, offset: int = 0, *statuses: Status) -> Page[Job]:
        query = NEWEST_FIRST.where(jobs.c.status.in_(statuses)) if statuses else NEWEST_FIRST
        with self._database.read() as connection:
            return page(connection, query, Job, limit, offset)

    def queued(self) -> tuple[str, ...]:
        """The ids of the jobs that wait, oldest first."""
        query = sa.select(jobs.c.id).where(jobs.c.status == "queued").order_by(jobs.c.created_at)
        with self._database.read() as connection:
            return tuple(connection.scalars(query))

    def counts(self) -> dict[str, int]:
        query = sa.select(jobs.c.status, sa.func.count()).group_by(jobs.c.status)
        with self._database.read() as connection:
            return {row[0]: row[1] for row in connection.execute(query)}

    def cancel(self, job_id: str) -> Job:
        """End the job now. Its worker finds the lease gone at the next heartbeat and kills it."""
        with self._database.room(), self._database.write() as connection:
            job = _find(connection, job_id)
            connection.execute(
                jobs.update()
                .where(jobs.c.id == job.id, jobs.c.status.in_(UNFINISHED))
                .values(
                    status="canceled", stage="canceled", folder=None, finished_at=self._database.now
                )
            )
            return _find(connection, job.id)

    def delete(self, job_id: str) -> None:
        """Remove a finished job and its files. A version that it published stays."""
        with self._database.room():
            if folder := self._forget(job_id).folder:
                self._files.remove(folder)

    def _forget(self, job_id: str) -> Job:
        with self._database.write() as connection:
            job = _find(connection, job_id)
            if not job.finished:
                raise Conflict("job_unfinished", f"Job {job.id} is {job.status}. Cancel it first.")
            connection.execute(jobs.delete().where(jobs.c.id == job.id))
            receipts.forget(connection, job.id)
        return job


def _find(connection: sa.Connection, job_id: str) -> Job:
    query, name = NEWEST_FIRST, job_id.removeprefix(f"{LATEST}@")
    if name != job_id:
        uses = sa.func.substr(jobs.c.model, 1, len(name) + 1) == f"{name}@"
        query = query.where(uses | (jobs.c.request["name"].as_string() == name))
    elif job_id != LATEST:
        query = query.where(jobs.c.id == job_id)
    if is_name(name) and (row := connection.execute(query.limit(1)).mappings().first()):
        return Job(**row)
    raise NotFound(f"There is no job {job_id!r}. GET /v1/jobs lists them.")

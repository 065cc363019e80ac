"""Who may run a job, and how its result becomes visible.

Claiming a job raises its attempt number and starts a lease. Every later write names that number
and does nothing unless the job is still running under it. So an attempt that was canceled, or that
stalled and was replaced, can change nothing.
"""

from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from store import versions
from store.database import Database
from store.jobs import Job
from store.settings import Settings
from store.tables import jobs, workers


@dataclass(frozen=True)
class Outcome:
    """What a job has made."""

    result: dict[str, Any] = field(default_factory=dict)
    # Becomes a version that owns the job's files. Its `name@version` is added to `result` under
    # its kind. Without one, the files stay with the job.
    publish: versions.Draft | None = None


class Leases:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self._until = database.now + settings.lease_seconds
        self._max_attempts = settings.max_attempts

    def claim(self, job_id: str) -> Job | None:
        """Start an attempt, unless the job is no longer waiting."""
        claim = (
            jobs.update()
            .where(jobs.c.id == job_id, jobs.c.status == "queued")
            .values(
                status="running",
                stage="starting",
                attempt=jobs.c.attempt + 1,
                folder=sa.literal(f"job-{job_id}-") + sa.cast(jobs.c.attempt + 1, sa.String),
                lease_until=self._until,
                started_at=self._database.now,
            )
            .returning(jobs)
        )
        with self._database.write() as connection:
            row = connection.execute(claim).mappings().first()
        return Job(**row) if row else None

    def renew(self, job: Job, progress: float, stage: str) -> bool:
        """False when the attempt should stop."""
        with self._database.write() as connection:
            return _update(connection, job, lease_until=self._until, progress=progress, stage=stage)

    def succeed(self, job: Job, outcome: Outcome, size: int, peak_memory: int) -> bool:
        """Publish the attempt's stored folder and end the job, both or neither."""
        assert job.folder
        done: dict[str, Any] = {"result": outcome.result, "folder": job.folder if size else None}
        with self._database.write() as connection:
            if not _update(connection, job, peak_memory=peak_memory):
                return False
            if draft := outcome.publish:
                ref = versions.publish(self._database, connection, draft, job.folder, size, job.id)
                done = {"result": {**outcome.result, draft.kind: ref}, "folder": None}
                if draft.kind == versions.MODEL:
                    done["model"] = ref
            return _update(connection, job, **self._ended("succeeded"), progress=1, **done)

    def fail(self, job: Job, problem: dict[str, Any]) -> None:
        with self._database.write() as connection:
            _update(connection, job, **self._ended("failed"), error=problem, folder=None)

    def give_back(self, job: Job) -> None:
        """Queue the job again at no cost to it: its worker was told to stop."""
        with self._database.write() as connection:
            _requeue(connection, job, job.losses)

    def lose(self, job: Job, problem: dict[str, Any]) -> None:
        """The attempt died. Queue the job again, or fail it if it has no attempts left."""
        with self._database.write() as connection:
            self._lose(connection, job, problem)

    def recover(self, problem: dict[str, Any]) -> list[Job]:
        """Treat every attempt whose lease has run out as lost, and return those jobs."""
        now = self._database.now
        expired = sa.select(jobs).where(jobs.c.status == "running", jobs.c.lease_until < now)
        with self._database.write() as connection:
            lost = [Job(**row) for row in connection.execute(expired).mappings()]
            for job in lost:
                self._lose(connection, job, problem)
            connection.execute(workers.delete().where(workers.c.lease_until < now))
        return lost

    def report_worker(self, worker: str, present: bool = True) -> None:
        with self._database.write() as connection:
            connection.execute(workers.delete().where(workers.c.id == worker))
            if present:
                connection.execute(workers.insert().values(id=worker, lease_until=self._until))

    def count_workers(self) -> int:
        query = sa.select(sa.func.count()).where(workers.c.lease_until >= self._database.now)
        with self._database.read() as connection:
            return connection.execute(query).scalar_one()

    def _lose(self, connection: sa.Connection, job: Job, problem: dict[str, Any]) -> None:
        if job.losses + 1 < self._max_attempts:
            _requeue(connection, job, job.losses + 1)
        else:
            _update(connection, job, **self._ended("failed"), error=problem, folder=None)

    def _ended(self, status: str) -> dict[str, Any]:
        return {"status": status, "stage": status, "finished_at": self._database.now}


def _requeue(connection: sa.Connection, job: Job, losses: int) -> None:
    _update(
        connection, job, status="queued", stage="queued", progress=0, folder=None, losses=losses
    )


def _update(connection: sa.Connection, job: Job, **values: Any) -> bool:
    held = (jobs.c.id == job.id, jobs.c.attempt == job.attempt, jobs.c.status == "running")
    return connection.execute(jobs.update().where(*held).values(**values)).rowcount == 1

"""Runs jobs one at a time, each in a forked child that it watches.

The lease, cancelling, the limits and retries are all handled here, whichever queue named the job.
The heartbeat stays outside the job's process, so that no computation can hold it up.
"""

import logging
import math
import os
import socket
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from pydantic import ByteSize

from store import logs
from store.errors import Unavailable
from store.jobs import Job
from store.leases import Outcome
from store.names import new_id
from store.problems import Problem, problem, problem_for
from store.store import Store
from worker.attempt import Attempt
from worker.child import Child, Exceeded, Method, Send
from worker.queues.launchers import launcher_for
from worker.queues.sweep import LOST

log = logging.getLogger("cate.worker")

HEARTBEAT_SECONDS = 0.25
# On macOS a forked child crashes in system libraries that libpq or a proxy look-up has used.
START_METHOD: Method = "spawn" if sys.platform == "darwin" else "fork"


class Supervisor:
    def __init__(
        self,
        store: Store,
        kinds: Mapping[str, Callable[[Attempt], Outcome]],
        parent: int | None = None,
    ) -> None:
        self.store = store
        self._kinds = kinds
        self._launcher = launcher_for(store)
        self._parent = parent
        self._name = f"{socket.gethostname()}-{os.getpid()}-{new_id()[:6]}"
        self._stop_at = math.inf
        self._reported = -math.inf

    @property
    def stopping(self) -> bool:
        if self._parent is not None and os.getppid() != self._parent:
            self._stop_at = 0  # The `cate serve` that started us was killed.
        return self._stop_at < math.inf

    def stop(self, *_: object) -> None:
        """Take no more jobs. The running one gets a short while, then returns to the queue."""
        self._stop_at = min(self._stop_at, time.monotonic() + self.store.settings.shutdown_seconds)

    def report(self) -> None:
        """Tell the API, every so often, that this worker exists."""
        if time.monotonic() - self._reported > self.store.settings.lease_seconds / 4:
            self._reported = time.monotonic()
            self.store.clean_host()
            with suppress(Unavailable, OSError):
                self.store.leases.report_worker(self._name)
                if path := self.store.settings.heartbeat_file:
                    path.touch()

    def leave(self) -> None:
        with suppress(Unavailable):
            self.store.leases.report_worker(self._name, present=False)

    def run(self, job_id: str) -> None:
        """Make one attempt at the job, if it still waits.

        Raises Unavailable in an outage. What could not be recorded, the API's sweep puts right.
        """
        if not self.stopping and (job := self.store.leases.claim(job_id)):
            token = logs.context.set({"job": job.id, "attempt": job.attempt})
            try:
                self._attempt(job)
            finally:
                logs.context.reset(token)

    def _attempt(self, job: Job) -> None:
        try:
            with self.store.scratch.folder() as scratch:
                self.store.database.close()
                work = self.store, self._kinds[job.kind], job, scratch
                with Child(START_METHOD, _work, *work) as child:
                    log.info("Started a %s job in process %d", job.kind, child.pid)
                    record = self._watch(job, child)
                    # A heartbeat may find the job published before its process says so.
                    if not record:
                        self._launcher.announce(job.id)
        except Exceeded as exceeded:
            record = self._failure(job, self._past(exceeded.limit))
        except OSError as error:
            record = self._failure(job, problem_for(error))
        if record:
            record()
            self._launcher.announce(job.id)

    def _watch(self, job: Job, child: Child) -> Callable[[], None] | None:
        """Follow the attempt to its end. Returns what to record once its process is dead."""
        settings, leases = self.store.settings, self.store.leases
        progress, stage, beaten = 0.0, job.stage, time.monotonic()
        for message in child.watch(settings.max_job_memory, settings.max_job_seconds):
            match message:
                case ("progress", share, stage):
                    progress = max(progress, min(share, 1.0))
                case ("failed", reason):
                    return self._failure(job, reason)
                case ("done",):
                    log.info("The attempt has finished")
                    return None
            if self.stopping and time.monotonic() >= self._stop_at:
                log.info("Stopping; the job returns to the queue")
                return partial(leases.give_back, job)
            if time.monotonic() - beaten >= HEARTBEAT_SECONDS:
                self.report()
                # The job goes on while the database is away: the sweep is blind too.
                with suppress(Unavailable):
                    if not leases.renew(job, progress, stage):
                        log.info("The job has ended or passed to another worker")
                        return None
                beaten = time.monotonic()
        log.warning("The job's process died")
        return partial(leases.lose, job, LOST)

    def _failure(self, job: Job, reason: Problem) -> Callable[[], None]:
        log.warning("The job failed: %s", reason["code"])
        return partial(self.store.leases.fail, job, reason)

    def _past(self, limit: str) -> Problem:
        settings = self.store.settings
        if limit == "memory":
            allowed = f"{ByteSize(settings.max_job_memory).human_readable()} (CATE_MAX_JOB_MEMORY)"
        else:
            allowed = f"{settings.max_job_seconds:g} seconds (CATE_MAX_JOB_SECONDS)"
        return problem(
            422,
            f"job_{limit}_limit",
            f"The job passed its {limit} limit of {allowed}. Use fewer rows, columns, trees or "
            "replicates, or raise the limit.",
        )


def _work(
    send: Send, store: Store, run: Callable[[Attempt], Outcome], job: Job, scratch: Path
) -> None:
    logs.configure(store.settings.log_level)
    logs.context.set({"job": job.id, "attempt": job.attempt})
    Attempt(store, job, scratch, send).run(run)

"""The API's round of repairs: jobs whose worker or queue entry was lost, and orphaned files."""

import logging
import math
import threading
import time
from collections.abc import Callable

from store.errors import ServerError, Unavailable
from store.problems import problem
from store.store import Store
from worker.queues.launchers import Launcher

log = logging.getLogger("cate.sweep")

LOST = problem(
    503,
    "job_lost",
    "The job's process or worker died on every attempt (CATE_MAX_ATTEMPTS). The usual cause is "
    "that the system killed it for lack of memory.",
)


class Sweep:
    def __init__(self, store: Store, launcher: Launcher) -> None:
        self._store = store
        self._launcher = launcher
        self._blind_at = -math.inf
        self._stopped = threading.Event()

    def start(self) -> None:
        settings = self._store.settings
        # A thread each, so that slow storage never delays a lost job.
        rounds = {
            self.restart_jobs: settings.sweep_seconds,
            self._store.clean_host: min(60, settings.orphan_seconds / 4),
            self.clean: settings.orphan_seconds / 4,
        }
        for action, seconds in rounds.items():
            threading.Thread(target=self._repeat, args=(action, seconds), daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def restart_jobs(self) -> None:
        try:
            # No worker could renew its lease during an outage, so they get time to do it now.
            if time.monotonic() - self._blind_at > self._store.settings.lease_seconds / 2:
                for job in self._store.leases.recover(LOST):
                    log.warning("Attempt %d of job %s was lost", job.attempt, job.id)
            queued = self._store.jobs.queued()
        except Unavailable:
            self._blind_at = time.monotonic()
            raise
        self._launcher.restore(queued)

    def clean(self) -> None:
        for folder in self._store.clean():
            log.info("Removed the orphaned folder %s", folder)

    def _repeat(self, action: Callable[[], None], seconds: float) -> None:
        while not self._stopped.is_set():
            try:
                action()
            except ServerError:
                pass  # Logged where it was raised.
            except Exception:
                log.exception("The sweep failed")
            self._stopped.wait(seconds)

"""A worker that takes its jobs from RQ."""

import logging
import time
from contextlib import suppress
from typing import Any

from redis import RedisError
from rq import Queue, SimpleWorker
from rq.exceptions import StopRequested
from rq.job import Job
from rq.serializers import JSONSerializer

from store.errors import SetupError, Unavailable
from worker.queues.redis_queue import RedisQueue
from worker.supervisor import Supervisor

log = logging.getLogger("cate.worker")

WAIT_SECONDS = 1


class Listener(SimpleWorker):
    """RQ's worker that does not fork, since the supervisor forks for it."""

    max_connection_wait_time = 1.0

    def __init__(self, supervisor: Supervisor, queue: RedisQueue) -> None:
        super().__init__([queue.queue], connection=queue.redis, serializer=JSONSerializer)
        self._supervisor = supervisor
        self._queue = queue
        self._matched = False
        self.mismatched = False

    @property
    def dequeue_timeout(self) -> int:
        return WAIT_SECONDS

    def _install_signal_handlers(self) -> None:
        """The supervisor's handlers stay."""

    def subscribe(self) -> None:
        """Cancelling goes through SQL, so RQ's command thread, a risk in a fork, is not needed."""

    def execute_job(self, job: Job, queue: Queue) -> None:
        """Take only the id: whoever can write to Redis could name any function or callback."""
        queue.intermediate_queue.remove(job.id)
        self.connection.delete(job.key)
        with suppress(Unavailable):
            self._supervisor.run(job.id.partition("-")[0])

    def run_maintenance_tasks(self) -> None:
        """The API's sweep restores lost jobs. RQ's own would run the callbacks that they name."""

    def heartbeat(self, timeout: int | None = None, pipeline: Any = None) -> None:
        if pipeline is None:
            self._between_jobs()
        super().heartbeat(timeout, pipeline)

    def _between_jobs(self) -> None:
        if not self._matched:
            shared = self._queue.shares_database()
            self._matched, self.mismatched = shared is True, shared is False
        if self.mismatched or self._supervisor.stopping:
            raise StopRequested
        self._supervisor.report()


def work(supervisor: Supervisor) -> None:
    while not supervisor.stopping:
        # RQ's loop ends when Redis fails at the wrong moment, so it is begun again.
        try:
            listener = Listener(supervisor, RedisQueue(supervisor.store, WAIT_SECONDS + 5))
            listener.work(logging_level="WARNING")
        except RedisError as error:
            log.warning("Redis failed: %s", error)
            time.sleep(WAIT_SECONDS)
            continue
        if listener.mismatched:
            raise SetupError(
                "This worker does not share the API's database. Give both the same "
                "CATE_DATABASE_URL, or on one host the same CATE_DATA_DIR."
            )

"""The RQ queue. An entry holds a job's id and nothing else, and a duplicate does no harm."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry
from rq import Queue
from rq.serializers import JSONSerializer

from store.errors import SetupError, Unavailable
from store.names import new_id
from store.store import Store

log = logging.getLogger("cate.queue")

API_KEY_PREFIX = "cate:api:"
# RQ takes its jobs with BLMOVE, which came with it.
OLDEST_REDIS = (6, 2)


class RedisQueue:
    def __init__(self, store: Store, timeout: float = 2) -> None:
        assert store.settings.redis_url
        self._settings = store.settings
        self._api_key = API_KEY_PREFIX + store.installation
        try:
            self.redis = Redis.from_url(
                store.settings.redis_url,
                protocol=2,  # Any version speaks it, if only to say that it is too old.
                socket_connect_timeout=2,
                socket_timeout=timeout,
                retry=Retry(NoBackoff(), 1),
            )
        except ValueError as error:
            raise SetupError(f"CATE_REDIS_URL cannot be used: {error}") from error
        # Named for the database, so that a worker never takes jobs that it cannot see.
        self.queue = Queue(f"cate-{store.installation}", self.redis, serializer=JSONSerializer)

    def start(self, job_id: str) -> None:
        with suppress(Unavailable), _guarded():
            self._enqueue(job_id)

    def restore(self, queued: Sequence[str]) -> None:
        with _guarded():
            self.redis.set(self._api_key, 1, ex=int(5 * self._settings.sweep_seconds) + 1)
            present = {entry.partition("-")[0] for entry in self.queue.get_job_ids()}
            # These have waited their turn once already.
            for job_id in reversed(queued):
                if job_id not in present:
                    self._enqueue(job_id, at_front=True)

    def check(self) -> None:
        with _guarded():
            version = str(self.redis.info("server")["redis_version"])
        if tuple(map(int, version.split(".")[:2])) < OLDEST_REDIS:
            raise SetupError(f"Redis is at version {version}, and 6.2 or later is needed.")

    def announce(self, job_id: str) -> None:
        with suppress(Unavailable), _guarded():
            self.redis.publish(self.queue.name, job_id)

    def announcements(self) -> Iterator[str]:
        while True:
            with suppress(RedisError), self.redis.pubsub(ignore_subscribe_messages=True) as channel:
                channel.subscribe(self.queue.name)
                while True:
                    if message := channel.get_message(timeout=60):
                        yield message["data"].decode(errors="replace")
            time.sleep(1)

    def shares_database(self) -> bool | None:
        """Whether an API on this Redis uses our database; None while no API is running."""
        keys = {key.decode() for key in self.redis.scan_iter(API_KEY_PREFIX + "*", count=1000)}
        return self._api_key in keys if keys else None

    def _enqueue(self, job_id: str, at_front: bool = False) -> None:
        self.queue.enqueue(
            "cate",  # RQ wants a function, but the workers go by the id alone.
            job_id=f"{job_id}-{new_id()[:8]}",
            at_front=at_front,
        )


@contextmanager
def _guarded() -> Iterator[None]:
    try:
        yield
    except RedisError as error:
        log.warning("Redis failed: %s", error)
        raise Unavailable("queue_unavailable", "Redis does not answer.") from error

"""How the API tells workers that a job waits. SQL is the truth, so a lost signal loses nothing."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from store.store import Store

# `cate serve` names a folder here for its processes to share while it runs.
RUNTIME_VARIABLE = "CATE_RUNTIME_DIR"


class Launcher(Protocol):
    def start(self, job_id: str) -> None:
        """Never fails: the sweep starts the job later."""

    def restore(self, queued: Sequence[str]) -> None:
        """See that each of these jobs will be started."""

    def check(self) -> None:
        """Raise Unavailable if jobs cannot be started now."""


def doorbell() -> Path | None:
    """The named pipe on which the local workers wait."""
    folder = os.environ.get(RUNTIME_VARIABLE)
    return Path(folder, "doorbell") if folder else None


class LocalLauncher:
    """Local workers read the queue from SQL. This only wakes one at once."""

    def start(self, job_id: str) -> None:
        if bell := doorbell():
            with suppress(OSError), open(os.open(bell, os.O_WRONLY | os.O_NONBLOCK), "wb") as pipe:
                pipe.write(b".")

    def restore(self, queued: Sequence[str]) -> None:
        """An idle local worker looks for these by itself."""

    def check(self) -> None:
        """There is no server to ask."""


def launcher_for(store: Store) -> Launcher:
    if store.settings.redis_url is None:
        return LocalLauncher()
    from worker.queues.redis_queue import RedisQueue  # Slow to import.

    return RedisQueue(store)

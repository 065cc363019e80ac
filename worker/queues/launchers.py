"""How the API tells workers that a job waits, and how they tell it that one has ended.

SQL is the truth, so a lost signal costs a little time and nothing else.
"""

import os
from collections.abc import Iterator, Sequence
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
        """Raise Unavailable if jobs cannot be started now, and SetupError if they never can."""

    def announce(self, job_id: str) -> None:
        """Tell every API process that the job may have ended. Never fails."""

    def announcements(self) -> Iterator[str]:
        """Each id that is announced from now on. It blocks in between, and outlasts outages."""


def doorbell() -> Path:
    """The named pipe on which the local workers wait."""
    return Path(os.environ[RUNTIME_VARIABLE], "doorbell")


class LocalLauncher:
    """Named pipes: one that the workers share, and one for each API process."""

    def start(self, job_id: str) -> None:
        _ring(doorbell(), b".")

    def restore(self, queued: Sequence[str]) -> None:
        """An idle local worker looks for these by itself."""

    def check(self) -> None:
        """There is no server to ask."""

    def announce(self, job_id: str) -> None:
        for pipe in doorbell().parent.glob("api-*"):
            _ring(pipe, f"{job_id}\n".encode())

    def announcements(self) -> Iterator[str]:
        pipe = doorbell().with_name(f"api-{os.getpid()}")
        with suppress(FileExistsError):
            os.mkfifo(pipe)
        # Open for writing too, or the pipe would read as closed between lines.
        with open(os.open(pipe, os.O_RDWR)) as lines:
            yield from map(str.strip, lines)


def _ring(pipe: Path, message: bytes) -> None:
    """Never waits: a pipe that is full, or has no reader, loses the message."""
    with suppress(OSError), open(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK), "wb") as file:
        file.write(message)


def launcher_for(store: Store) -> Launcher:
    if store.settings.redis_url is None:
        return LocalLauncher()
    from worker.queues.redis_queue import RedisQueue  # Slow to import.

    return RedisQueue(store)

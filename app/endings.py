"""Wakes the requests that wait for a job, as soon as its end is announced."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import suppress
from weakref import WeakValueDictionary


class Endings:
    """For use from the event loop only."""

    def __init__(self) -> None:
        self._events: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()

    def listen(self, announcements: Iterator[str]) -> None:
        loop = asyncio.get_running_loop()

        def relay() -> None:
            for job_id in announcements:
                with suppress(RuntimeError):  # The loop has closed, and the process is ending.
                    loop.call_soon_threadsafe(self._wake, job_id)

        threading.Thread(target=relay, daemon=True).start()

    def next(self, job_id: str) -> asyncio.Event:
        """Set at the job's next announcement. It is forgotten once nobody holds it."""
        return self._events.setdefault(job_id, asyncio.Event())

    def _wake(self, job_id: str) -> None:
        if event := self._events.pop(job_id, None):
            event.set()

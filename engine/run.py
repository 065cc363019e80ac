"""The seed, threads and progress reporting of one computation."""

import operator
import threading
import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

Item = TypeVar("Item")
Result = TypeVar("Result")
Progress = Callable[[float, str], None]

_thread = threading.local()


@dataclass(frozen=True)
class Run:
    seed: int = 0
    threads: int = 1
    # Called with the share done and the stage's name. Work inside `map` takes a `silent` run.
    progress: Progress | None = None
    name: str = ""
    span: tuple[float, float] = (0.0, 1.0)

    def random(self, purpose: str, index: int = 0) -> np.random.Generator:
        """A stream of its own for each purpose and index, so that thread order never matters."""
        return np.random.default_rng([self.seed, zlib.crc32(purpose.encode()), index])

    def stage(self, name: str, start: float, end: float) -> "Run":
        """Begin the part of this run that lies between two shares of it."""
        low, high = self.span
        part = replace(self, name=name, span=(low + start * (high - low), low + end * (high - low)))
        part.report(0.0)
        return part

    def silent(self) -> "Run":
        return replace(self, progress=None)

    def report(self, done: float) -> None:
        if self.progress:
            low, high = self.span
            self.progress(low + done * (high - low), self.name)

    def map(self, work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Apply `work` in threads, in order, reporting the share done.

        `work` may call `map` in turn. Its items then go to whichever of the same threads are idle,
        so uneven pieces still keep all of them busy, and no more than `threads` ever run.
        """
        todo = list(items)
        threaded = min(self.threads, len(todo)) > 1
        if threaded and hasattr(_thread, "pool"):
            return _share(_thread.pool, [partial(work, item) for item in todo])
        results = []
        pool: ThreadPoolExecutor = ThreadPoolExecutor(
            self.threads, initializer=lambda: setattr(_thread, "pool", pool)
        )
        try:
            for result in (pool.map if threaded else map)(work, todo):
                results.append(result)
                self.report(len(results) / len(todo))
        finally:
            pool.shutdown(cancel_futures=True)
        return results

    def each(self, *works: Callable[[], Result]) -> list[Result]:
        """Do different things side by side."""
        return self.map(operator.call, works)


def _share(pool: ThreadPoolExecutor, calls: list[Callable[[], Result]]) -> list[Result]:
    """Offer the calls to the pool, and make here every one that no other thread has begun."""
    offers = [pool.submit(lambda index=index: calls[index]()) for index in range(len(calls))]  # type: ignore[misc]
    try:
        own = {index: calls[index]() for index, offer in enumerate(offers) if offer.cancel()}
        return [own[k] if k in own else offer.result() for k, offer in enumerate(offers)]
    finally:
        # Withdrawn offers wait in the pool's queue, and must not keep large arrays alive.
        calls.clear()

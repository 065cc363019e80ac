"""The seed, threads and progress reporting of one computation."""

import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

Item = TypeVar("Item")
Result = TypeVar("Result")
Progress = Callable[[float, str], None]


@dataclass(frozen=True)
class Run:
    seed: int = 0
    threads: int = 1
    # Called with the share done and the stage's name, always from the calling thread.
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

    def serial(self) -> "Run":
        """For work that is already inside a thread."""
        return replace(self, threads=1, progress=None)

    def report(self, done: float) -> None:
        if self.progress:
            low, high = self.span
            self.progress(low + done * (high - low), self.name)

    def map(self, work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Apply `work` in threads, in order, reporting the share done."""
        todo = list(items)
        results = []
        pool = ThreadPoolExecutor(self.threads)
        try:
            for result in (pool.map if min(self.threads, len(todo)) > 1 else map)(work, todo):
                results.append(result)
                self.report(len(results) / len(todo))
        finally:
            pool.shutdown(cancel_futures=True)
        return results

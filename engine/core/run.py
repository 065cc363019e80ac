"""The seed, threads and progress reporting of one computation."""

import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from engine.core.crew import make_calls

Item = TypeVar("Item")
Result = TypeVar("Result")
Progress = Callable[[float, str], None]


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
        """Apply `work` in threads, in order, reporting the share done. It may call `map` too."""
        return self.each(*(partial(work, item) for item in items))

    def each(self, *calls: Callable[[], Any]) -> list[Any]:
        """Do different things side by side."""
        if min(self.threads, len(calls)) > 1:
            return make_calls(list(calls), self.threads, self.report)
        results = []
        for call in calls:
            results.append(call())
            self.report(len(results) / len(calls))
        return results


SERIAL = Run()

"""Threads that share nested lists of calls.

A thread that waits for its own list takes calls from the lists that those calls open. So uneven
pieces keep every thread busy, and no more threads run than were allowed. An executor cannot do
this: its waiting threads are idle, and nested executors multiply.
"""

import threading
from collections import deque
from collections.abc import Callable
from typing import Any

Call = Callable[[], Any]

# `crew` and `batch`, while this thread makes a call.
_current = threading.local()


def make_calls(calls: list[Call], threads: int, report: Callable[[float], None]) -> list[Any]:
    """The results in order, or the first call's error. This thread reports the share done."""
    parent = getattr(_current, "batch", None)
    batch = _Batch(calls, parent)
    crew = _current.crew if parent else _Crew(batch, threads)
    try:
        crew.offer(batch)
        crew.work(batch, report)
    finally:
        if not parent:
            crew.dismiss()
    if batch.errors:
        raise batch.errors[min(batch.errors)]
    report(1.0)
    return batch.results


class _Batch:
    def __init__(self, calls: list[Call], parent: "_Batch | None") -> None:
        self.ancestors: tuple[_Batch, ...] = (*parent.ancestors, parent) if parent else ()
        self.waiting, self.running = deque(enumerate(calls)), 0
        self.results: list[Any] = [None] * len(calls)
        self.errors: dict[int, BaseException] = {}

    @property
    def left(self) -> int:
        return len(self.waiting) + self.running


class _Crew:
    def __init__(self, root: _Batch, threads: int) -> None:
        self._root, self._spare = root, threads - 1
        self._threads: list[threading.Thread] = []
        self._open: list[_Batch] = []
        self._changed = threading.Condition()

    def offer(self, batch: _Batch) -> None:
        with self._changed:
            self._open.append(batch)
            for _ in range(min(len(batch.waiting) - 1, self._spare - len(self._threads))):
                self._threads.append(threading.Thread(target=self.work, args=[self._root]))
                self._threads[-1].start()
            self._changed.notify_all()

    def work(self, batch: _Batch, report: Callable[[float], None] = lambda share: None) -> None:
        """Until the batch has ended. Only calls below it are taken: others may want our locks."""
        while self._make_one(batch):
            report(1 - batch.left / len(batch.results))

    def dismiss(self) -> None:
        with self._changed:
            self._root.waiting.clear()  # not empty if a report raised
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()

    def _make_one(self, wanted: _Batch) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: not wanted.left or self._next(wanted))
            if not (batch := self._next(wanted)):
                return False
            index, call = batch.waiting.popleft()
            batch.running += 1
        before = getattr(_current, "crew", None), getattr(_current, "batch", None)
        _current.crew, _current.batch = self, batch
        try:
            batch.results[index] = call()
        except BaseException as error:
            batch.errors[index] = error
        _current.crew, _current.batch = before
        with self._changed:
            batch.running -= 1
            if batch.errors:
                batch.waiting.clear()
            if not batch.left:
                self._open.remove(batch)
                self._changed.notify_all()
        return True

    def _next(self, wanted: _Batch) -> _Batch | None:
        below = (each for each in self._open if each is wanted or wanted in each.ancestors)
        return next((each for each in below if each.waiting), None)

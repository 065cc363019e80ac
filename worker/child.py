"""A function run in a process of its own, under a cap on memory and time."""

import multiprocessing
import os
import select
import signal
import threading
import time
from collections.abc import Callable, Iterator
from functools import cached_property
from multiprocessing.connection import Connection
from typing import Any, Literal

import psutil

Send = Callable[[Any], None]
Method = Literal["fork", "forkserver", "spawn"]
POLL_SECONDS = 0.025


def without_allocator_threads() -> None:
    """For a process that will fork, before it imports polars or Arrow, which would start them."""
    for variable in ("_RJEM_MALLOC_CONF", "JE_ARROW_MALLOC_CONF"):
        os.environ[variable] = "background_thread:false"


class Exceeded(Exception):
    def __init__(self, limit: Literal["memory", "time"]) -> None:
        self.limit = limit


class Child:
    """Runs `work(send, *args)`. Leaving the `with` block kills it, if it still runs."""

    def __init__(self, method: Method, work: Callable[..., None], *args: Any) -> None:
        context: Any = multiprocessing.get_context(method)
        self._pipe, theirs = context.Pipe()
        inherited = self._pipe if method == "fork" else None
        self._process = context.Process(target=_main, args=(theirs, inherited, work, args))
        self._process.start()
        theirs.close()

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()

    @property
    def pid(self) -> int:
        return self._process.pid

    def watch(self, max_memory: int, max_seconds: float) -> Iterator[Any]:
        """Yield what the child sends, and None at each poll in between, until it ends."""
        poller = select.poll()
        poller.register(self._pipe, select.POLLIN)
        began = measured = time.monotonic()
        while True:
            try:
                message = self._pipe.recv() if poller.poll(1000 * POLL_SECONDS) else None
            except (EOFError, OSError):
                return
            yield message
            if (now := time.monotonic()) - measured >= POLL_SECONDS:
                measured = now
                if self._memory() > max_memory:
                    raise Exceeded("memory")
                if now - began > max_seconds:
                    raise Exceeded("time")

    @cached_property
    def _measured(self) -> psutil.Process:
        return psutil.Process(self.pid)

    def _memory(self) -> int:
        try:
            memory = self._measured.memory_info()
        except psutil.Error:
            return 0
        # Mapped files do not count: the system can drop their pages at any time.
        return memory.rss - getattr(memory, "shared", 0)


def _main(
    pipe: Connection, inherited: Connection | None, work: Callable[..., None], args: tuple[Any, ...]
) -> None:
    if inherited:
        inherited.close()
    # A signal to the whole process group is the parent's to act on.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, args=(pipe,), daemon=True).start()
    work(pipe.send, *args)
    os._exit(0)


def _end_with_parent(pipe: Connection) -> None:
    # The parent never writes, so the pipe becomes readable only when the parent is gone.
    pipe.poll(None)
    os._exit(1)

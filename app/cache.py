"""Loaded versions, kept up to a total size, and what each `ref` last pointed at.

A ref is checked against SQL about once a second. One that is in steady use is checked, and its
new version loaded, in the background, so moving an alias holds up no request. While SQL or the
storage is away, what is loaded keeps answering.
"""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Generic, TypeVar

from cachetools import LRUCache

from app import metrics
from store.errors import Damaged, NotFound, Unavailable
from store.store import Store
from store.versions import Version

Value = TypeVar("Value")

# How long a request waits for the check of an idle ref before it takes the last known version.
PATIENCE_SECONDS = 2
MAX_REFS = 10_000
# Counted for each version beside its files, so that many tiny ones are bounded too.
OVERHEAD_BYTES = 2**17


@dataclass(frozen=True)
class Kind(Generic[Value]):
    """A kind of thing that has versions and aliases, and is served from memory."""

    name: str
    # Runs in a thread. Returns a value that is ready to answer at full speed, and its bytes.
    load: Callable[[Store, Version], tuple[Value, int]]


@dataclass(frozen=True)
class Loaded(Generic[Value]):
    version: Version
    value: Value
    bytes: int


@dataclass
class Pointer:
    folder: str
    checked: float


class Cache(Generic[Value]):
    """For use from the event loop only."""

    def __init__(self, store: Store, kind: Kind[Value]) -> None:
        self._store = store
        self._versions = store.versions(kind.name)
        self._kind = kind
        self._seconds = store.settings.alias_seconds
        capacity = store.settings.model_cache_bytes
        self._loaded: LRUCache[str, Loaded[Value]] = LRUCache(
            capacity, lambda loaded: min(loaded.bytes + OVERHEAD_BYTES, capacity)
        )
        self._pointers: LRUCache[str, Pointer] = LRUCache(MAX_REFS)
        self._checks: dict[str, asyncio.Task[Loaded[Value]]] = {}
        self._loads: dict[str, asyncio.Task[Loaded[Value]]] = {}

    async def get(self, ref: str) -> Loaded[Value]:
        pointer = self._pointers.get(ref)
        known = self._loaded.get(pointer.folder) if pointer else None
        if pointer is None or known is None:
            return await asyncio.shield(self._check(ref))
        age = time.monotonic() - pointer.checked
        if age < self._seconds / 2:
            return known
        check = self._check(ref)
        if age >= self._seconds:
            try:
                return await asyncio.wait_for(asyncio.shield(check), PATIENCE_SECONDS)
            except (TimeoutError, Unavailable):
                pass
        pointer.checked = time.monotonic()
        return known

    async def load(self, version: Version) -> Loaded[Value]:
        if known := self._loaded.get(version.folder):
            return known
        if version.folder not in self._loads:
            self._loads[version.folder] = _started(self._read(version))
        return await asyncio.shield(self._loads[version.folder])

    def expire(self, name: str) -> None:
        """Have the next request check this name's refs: this process knows of a change."""
        for ref in [ref for ref in self._pointers if ref.partition("@")[0] == name]:
            self._pointers[ref].checked = -math.inf
        for ref in [ref for ref in self._checks if ref.partition("@")[0] == name]:
            del self._checks[ref]

    def drop(self, folder: str) -> None:
        self._loaded.pop(folder, None)
        metrics.CACHED.labels(self._kind.name).set(self._loaded.currsize)

    def _check(self, ref: str) -> asyncio.Task[Loaded[Value]]:
        if ref not in self._checks:
            self._checks[ref] = _started(self._resolve(ref))
        return self._checks[ref]

    async def _resolve(self, ref: str) -> Loaded[Value]:
        try:
            loaded = await self.load(await asyncio.to_thread(self._versions.get, ref))
            # A check that `expire` has disowned may have read SQL before the change.
            if self._checks.get(ref) is asyncio.current_task():
                self._pointers[ref] = Pointer(loaded.version.folder, time.monotonic())
            return loaded
        except Unavailable:
            raise
        except Exception as error:
            # Never go on answering with a version that the ref is known to have left.
            pointer = self._pointers.pop(ref, None)
            if pointer and isinstance(error, NotFound) and ref.partition("@")[2].isdigit():
                self.drop(pointer.folder)
            raise
        finally:
            if self._checks.get(ref) is asyncio.current_task():
                del self._checks[ref]

    async def _read(self, version: Version) -> Loaded[Value]:
        try:
            loaded = await asyncio.to_thread(self._open, version)
        finally:
            del self._loads[version.folder]
        self._loaded[version.folder] = loaded
        metrics.LOADS.labels(version.kind).inc()
        metrics.CACHED.labels(version.kind).set(self._loaded.currsize)
        return loaded

    def _open(self, version: Version) -> Loaded[Value]:
        try:
            return Loaded(version, *self._kind.load(self._store, version))
        except Damaged:
            self._versions.get(version.ref)  # It may just have been deleted.
            raise


def _started(work: Coroutine[None, None, Value]) -> asyncio.Task[Value]:
    task = asyncio.create_task(work)
    # A background task's error is raised again for the next request that needs its result.
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    return task

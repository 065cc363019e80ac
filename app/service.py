"""What the routes of one API process share."""

import asyncio
import math
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import Annotated, Any, TypeVar

from anyio import CapacityLimiter, to_thread
from fastapi import Depends, Request

from app.cache import Cache, Kind, Loaded
from app.endings import Endings
from store.errors import Unavailable
from store.store import Store
from worker.queues.launchers import Launcher

Value = TypeVar("Value")


class Slots:
    """Counts open requests of one kind, and refuses at once those past the limit."""

    def __init__(self, limit: int, setting: str) -> None:
        self.free, self.setting = limit, setting
        self._refusal = f"{limit} such requests are open already ({setting}). Try again shortly."

    def hold(self, request: Mapping[str, Any]) -> None:
        """Until its reply has been sent, when the gate releases it. Asking again is harmless."""
        if self not in request["slots"]:
            if not self.free:
                raise Unavailable("overloaded", self._refusal)
            self.free -= 1
            request["slots"].add(self)

    def release(self, request: Mapping[str, Any]) -> None:
        request["slots"].remove(self)
        self.free += 1


class Service:
    def __init__(self, store: Store, launcher: Launcher) -> None:
        self.store = store
        self.settings = store.settings
        self.launcher = launcher
        self.endings = Endings()
        self.warm = False
        # Once it is told to stop: when the process will take no more requests.
        self.closes_at = math.inf
        self.requests = Slots(self.settings.max_open_requests, "CATE_MAX_OPEN_REQUESTS")
        self.batches = Slots(self.settings.max_open_batches, "CATE_MAX_OPEN_BATCHES")
        self.uploads = Slots(self.settings.max_open_uploads, "CATE_MAX_OPEN_UPLOADS")
        # Always the same few threads: malloc keeps, for each thread, what its largest request took.
        self._computing = ThreadPoolExecutor(max(2, self.settings.threads))
        # Apart from those, so that neither waits for the other or for plain routes.
        self._reading = CapacityLimiter(2)
        self._caches: dict[str, Cache[Any]] = {}

    @property
    def draining(self) -> bool:
        return self.closes_at < math.inf

    def cache(self, kind: Kind[Value]) -> Cache[Value]:
        if kind.name not in self._caches:
            self._caches[kind.name] = Cache(self.store, kind)
        return self._caches[kind.name]

    async def loaded(self, kind: Kind[Value], ref: str) -> Loaded[Value]:
        return await self.cache(kind).get(ref)

    def changed(self, name: str) -> None:
        """A version or alias of this name has come or gone."""
        for cache in self._caches.values():
            cache.expire(name)

    async def compute(self, request: Request, work: Callable[..., Value], *args: Any) -> Value:
        """Run heavy work in a thread, as one of the `batches`."""
        self.batches.hold(request)
        return await asyncio.wrap_future(self._computing.submit(copy_context().run, work, *args))

    async def read(self, work: Callable[..., Value], *args: Any) -> Value:
        """Run the reading of an uploaded file in a thread."""
        return await to_thread.run_sync(partial(work, *args), limiter=self._reading)


def service_of(request: Request) -> Service:
    return request.scope["service"]


async def _service(request: Request) -> Service:
    return service_of(request)


Shared = Annotated[Service, Depends(_service)]

"""The application: its routes, and what happens as one API process starts and stops."""

import asyncio
import gc
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import cache, partial
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException

import engine.decisions.prices.search
import engine.model.warm
from app import reading, unpacking
from app.json import scan
from app.routes import (
    datasets,
    decide,
    evidence,
    health,
    inference,
    jobs,
    models,
    pages,
    policies,
    predict,
    prices,
    tour,
    weights,
)
from app.serve import PARENT_VARIABLE
from app.service import Service
from app.web import errors, openapi
from app.web.gate import Gate
from store import logs
from store.settings import Settings
from store.store import Store
from worker.queues.launchers import launcher_for
from worker.queues.sweep import Sweep

log = logging.getLogger("cate")

SLOW_SECONDS = 5
SLOW_START = "Still preparing the kernels. Only the first start has to compile them"

# In the order of Swagger UI's examples, each of which may need those before it.
ROUTERS = [
    datasets.router,
    models.router,
    jobs.router,
    predict.router,
    weights.router,
    evidence.router,
    policies.router,
    decide.router,
    prices.router,
    pages.router,
    inference.router,
    health.router,
    tour.router,
]

# Each compiles or loads kernels. The process is ready when all have run.
WARM_UPS: list[Callable[[], None]] = [
    scan.warm_up,
    unpacking.warm_up,
    engine.model.warm.warm_up,
    engine.decisions.prices.search.warm_up,
]


def create_app(service: Service) -> FastAPI:
    app = FastAPIOffline(
        title="cate-service",
        version=version("cate-service"),
        description=openapi.DESCRIPTION,
        routes=[route for router in ROUTERS for route in router.routes],
        lifespan=partial(_lifespan, service),
        docs_url=None,
        redoc_url=None,
        static_url="/static",
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers=dict.fromkeys((HTTPException, RequestValidationError), errors.handle),
    )
    app.add_middleware(Gate, service, app.routes)
    inferred = app.openapi
    keyed = bool(service.settings.keys)
    app.openapi = cache(lambda: openapi.complete(inferred(), keyed))  # type: ignore[method-assign]
    return app


def from_environment() -> FastAPI:
    settings = Settings()
    logs.configure(settings.log_level)
    store = Store(settings)
    return create_app(Service(store, launcher_for(store)))


@asynccontextmanager
async def _lifespan(service: Service, app: FastAPI) -> AsyncIterator[None]:
    # Enough threads that calls to a server that hangs leave some for the probes and the cache.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(32))
    # A one-row request takes the GIL back a dozen times, each time from any large one's thread.
    sys.setswitchinterval(0.0005)
    sweep = Sweep(service.store, service.launcher)
    sweep.start()
    service.endings.listen(service.launcher.announcements())
    threading.Thread(target=_warm_up, args=(service, app), daemon=True).start()
    if (parent := int(os.environ.get(PARENT_VARIABLE, os.getpid()))) != os.getpid():
        threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, partial(_drain, service, signal.getsignal(number)))
    yield
    sweep.stop()
    service.store.database.close()


def _warm_up(service: Service, app: FastAPI) -> None:
    slow = threading.Timer(SLOW_SECONDS, log.info, [SLOW_START])
    slow.start()
    for warm_up in WARM_UPS:
        warm_up()
    app.openapi()  # An invalid request is explained from it.
    slow.cancel()
    # What exists now stays for good, and a large request makes many objects but no cycles. So
    # the collector need not look at the first at all, nor often at the second.
    gc.freeze()
    gc.set_threshold(50_000)
    service.warm = True
    log.info("The API is ready")
    reading.prepare()


def _drain(service: Service, uvicorn_handler: Any, number: int, frame: Any) -> None:
    """After SIGTERM, serve on while load balancers notice. Nobody waits for that after Ctrl-C."""
    config = uvicorn_handler.__self__.config
    if number == signal.SIGINT:
        config.timeout_lame_duck = 0
    service.closes_at = min(service.closes_at, time.monotonic() + config.timeout_lame_duck)
    uvicorn_handler(number, frame)


def _end_with(parent: int) -> None:
    """An orphan would keep the port from the `cate serve` that replaces a killed one."""
    while os.getppid() == parent:
        time.sleep(0.25)
    os.kill(os.getpid(), signal.SIGINT)

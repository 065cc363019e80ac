"""`cate serve`: the API's processes and the workers beside them."""

import logging
import os
import resource
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import uvicorn

from app.cli import SETUP_FAILED
from app.web.access import is_loopback
from app.web.connection import SILENCE_VARIABLE, Connection
from store.errors import SetupError, Unavailable
from store.settings import Settings
from store.store import Store
from worker.queues.launchers import RUNTIME_VARIABLE, doorbell, launcher_for

log = logging.getLogger("cate")

# Tells each API process whose death to follow.
PARENT_VARIABLE = "CATE_SERVE_PID"
# Longer than the idle time of common load balancers, so that they close first.
KEEP_ALIVE_SECONDS = 75


def serve(settings: Settings, host: str, port: int, workers: int, processes: int) -> None:
    if not settings.keys and not is_loopback(host):
        raise SetupError(
            f"{host or 'That address'} can be reached from other machines, so it needs keys: set "
            "CATE_API_KEYS=KEY:admin, or serve on 127.0.0.1."
        )
    _check_free(host, port)
    # Mistaken settings are told here, once and plainly, and not by each process.
    store = Store(settings)
    with suppress(Unavailable):
        launcher = launcher_for(store)
        launcher.check()
        launcher.restore(())
    store.database.close()
    if not workers and not settings.redis_url:
        log.warning("With no workers and no CATE_REDIS_URL, jobs will wait in the queue")
    # uvicorn raises the signal again once it has drained, and the workers must be stopped then.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    os.environ[SILENCE_VARIABLE] = str(settings.max_silence_seconds)
    # Each connection takes a descriptor, and the usual allowance is only 1,024.
    with suppress(ValueError):
        resource.setrlimit(
            resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2
        )
    with _runtime_folder(processes), _workers(workers, settings):
        log.info("Serving at http://%s:%d, with Swagger UI at /docs", host, port)
        uvicorn.run(
            "app.main:from_environment",
            factory=True,
            host=host,
            port=port,
            workers=processes,
            http=Connection,
            ws="none",
            lifespan="on",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_worker_healthcheck=60,
            timeout_lame_duck=settings.drain_seconds,
            timeout_graceful_shutdown=round(settings.shutdown_seconds),
        )


def _check_free(host: str, port: int) -> None:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        raise SetupError(f"Cannot listen on {host}:{port}: {error.strerror}") from error


@contextmanager
def _runtime_folder(processes: int) -> Iterator[None]:
    with tempfile.TemporaryDirectory(prefix="cate-") as folder:
        os.environ[RUNTIME_VARIABLE] = folder
        os.environ[PARENT_VARIABLE] = str(os.getpid())
        os.mkfifo(doorbell())
        if processes > 1:
            metrics = Path(folder, "metrics")
            metrics.mkdir()
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(metrics)
        yield


@contextmanager
def _workers(count: int, settings: Settings) -> Iterator[None]:
    command = [sys.executable, "-m", "app", "worker", "--parent", str(os.getpid())]
    running = [subprocess.Popen(command, stdin=subprocess.DEVNULL) for _ in range(count)]
    stopped = threading.Event()

    def replace_dead() -> None:
        while not stopped.wait(1):
            for place, process in enumerate(running):
                if process.poll() not in (None, SETUP_FAILED):
                    log.warning("A worker ended with status %d; starting another", process.poll())
                    running[place] = subprocess.Popen(command, stdin=subprocess.DEVNULL)

    keeper = threading.Thread(target=replace_dead, daemon=True)
    keeper.start()
    try:
        yield
    finally:
        stopped.set()
        keeper.join()
        for process in running:
            process.terminate()
        for process in running:
            try:
                process.wait(settings.shutdown_seconds + 5)
            except subprocess.TimeoutExpired:
                process.kill()

"""A real `cate serve` on a free loopback port, for benchmarks and tests.

with Service(threads=2) as service:
    job = service.fit(name="m", dataset=service.upload(frame), outcome="y", ...)
    print(job["seconds"], job["peak_memory"], service.predict("m", columns={...}))
"""

import io
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeVar

import httpx
import numpy as np
import orjson
import polars as pl
import psutil

Result = TypeVar("Result")
CATE = (sys.executable, "-P", "-m", "app")
# The first start compiles the kernels.
START_SECONDS = 600


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def until(condition: Callable[[], Result | None], seconds: float = 60) -> Result:
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Still false after {seconds} s: {condition}")
        time.sleep(0.02)
    return value


class Process:
    """A child process with its output in a file. It can be killed and started again."""

    def __init__(
        self, command: list[str], log: Path, environment: Mapping[str, str] = {}, **options: Any
    ) -> None:
        self.command, self.log = command, log
        self.environment = {**os.environ, **environment}
        self._options = {"stdin": subprocess.DEVNULL, **options}
        self.popen: subprocess.Popen[bytes] | None = None

    def start(self) -> Self:
        with open(self.log, "ab") as log:
            self.popen = subprocess.Popen(
                self.command, env=self.environment, stdout=log, stderr=log, **self._options
            )
        return self

    @property
    def pid(self) -> int:
        assert self.popen
        return self.popen.pid

    @property
    def running(self) -> bool:
        return self.popen is not None and self.popen.poll() is None

    def family(self) -> list[psutil.Process]:
        """The process and all its descendants."""
        with suppress(psutil.NoSuchProcess):
            if self.running:
                process = psutil.Process(self.pid)
                return [process, *process.children(recursive=True)]
        return []

    def kill(self, descendants: bool = True) -> None:
        for process in self.family()[: None if descendants else 1]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        if self.popen:
            self.popen.wait()

    def stop(self) -> None:
        if self.popen and self.running:
            self.popen.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.popen.wait(20)
            self.kill()

    def await_true(self, condition: Callable[[], Any], seconds: float = START_SECONDS) -> None:
        until(lambda: not self.running or condition(), seconds)
        if not self.running:
            raise RuntimeError(f"{self.command} ended:\n{self.log.read_text()[-4000:]}")


class Service:
    """Keyword arguments are settings: `threads=1` sets CATE_THREADS."""

    def __init__(
        self,
        workers: int = 1,
        processes: int = 1,
        folder: Path | None = None,
        key: str | None = None,
        command: tuple[str, ...] = CATE,
        environment: Mapping[str, str] = {},
        **settings: Any,
    ) -> None:
        self._temporary = None if folder else tempfile.TemporaryDirectory(prefix="cate-bench-")
        self.folder = Path(self._temporary.name if self._temporary else str(folder)).resolve()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.data_dir = self.folder / "data"
        self._workers, self._command, self._extra = workers, command, list[Process]()
        # Settings from the caller's shell must not point a benchmark at a real installation.
        cleared = dict.fromkeys(("redis_url", "database_url", "storage_url", "api_keys"), "")
        settings = cleared | {"data_dir": self.data_dir, "drain_seconds": 0} | settings
        self.environment = {f"CATE_{name.upper()}": str(value) for name, value in settings.items()}
        self.environment |= {"TMPDIR": str(self.folder), **environment}
        port = free_port()
        options = f"serve --port {port} --workers {workers} --processes {processes}".split()
        log = self.folder / "serve.log"
        self.process = Process([*command, *options], log, self.environment, cwd=self.folder)
        self.url = f"http://127.0.0.1:{port}"
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=600, trust_env=False)

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        for process in (*self._extra, self.process):
            process.stop()
        self.http.close()
        if self._temporary:
            self._temporary.cleanup()

    def start(self) -> Self:
        """Returns when the API and its workers are warm. `ready_seconds` is the API's share."""
        logged = self.process.log.stat().st_size if self.process.log.exists() else 0
        began = time.perf_counter()
        self.process.start().await_true(lambda: self.health().get("ready"))
        self.ready_seconds = time.perf_counter() - began
        self.process.await_true(lambda: self._has_workers(logged))
        return self

    def _has_workers(self, logged: int) -> bool:
        # The server would go on replacing a worker that cannot start.
        if b"A worker ended" in (log := self.process.log.read_bytes()[logged:]):
            raise RuntimeError(f"A worker failed to start:\n{log[-4000:].decode(errors='replace')}")
        return self.health().get("workers", 0) >= self._workers

    def health(self) -> dict[str, Any]:
        try:
            return self.http.get("/health/ready").json()
        except httpx.TransportError:
            return {}

    def add_worker(self, **environment: str) -> Process:
        """Start a `cate worker` with the same settings. It is not yet warm on return."""
        log = self.folder / f"worker-{len(self._extra)}.log"
        self._extra.append(Process([*self._command, "worker"], log, self.environment | environment))
        return self._extra[-1].start()

    def call(self, method: str, path: str, body: Any = None, **options: Any) -> Any:
        """The JSON of a reply that must succeed. `body` may hold NumPy arrays."""
        if body is not None:
            options["content"] = orjson.dumps(
                body, default=np.ndarray.tolist, option=orjson.OPT_SERIALIZE_NUMPY
            )
        reply = self.http.request(method, path, **options)
        if not reply.is_success:
            raise RuntimeError(f"{method} {path}: {reply.status_code} {reply.text}")
        return orjson.loads(reply.content) if reply.content else None

    def upload(self, table: pl.DataFrame | Mapping[str, Any] | Path | bytes, **query: Any) -> str:
        """The new dataset's id."""
        if isinstance(table, Mapping | pl.DataFrame):
            buffer = io.BytesIO()
            pl.DataFrame(table).write_parquet(buffer, compression="uncompressed")
            table = buffer.getvalue()
        with open(table, "rb") if isinstance(table, Path) else io.BytesIO(table) as file:
            return self.call("POST", "/v1/datasets", content=file, params=query)["id"]

    def wait(self, job: dict[str, Any]) -> dict[str, Any]:
        """The job once it has ended, however it did."""
        while job["status"] in ("queued", "running"):
            job = self.call("GET", f"/v1/jobs/{job['id']}", headers={"Prefer": "wait=60"})
        return job

    def run(self, path: str, body: Any) -> dict[str, Any]:
        """A job that must succeed, with `seconds` from the request to its end."""
        began = time.perf_counter()
        job = self.wait(self.call("POST", path, body, headers={"Prefer": "wait=60"}))
        if job["status"] != "succeeded":
            raise RuntimeError(f"The job {job['status']}: {job['error']}")
        return job | {"seconds": time.perf_counter() - began}

    def fit(self, **spec: Any) -> dict[str, Any]:
        """The finished job: `model` is its ref, and `peak_memory` is in bytes."""
        return self.run("/v1/models", {"name": "model", **spec})

    def model(self, ref: str) -> dict[str, Any]:
        return self.call("GET", f"/v1/models/{ref}")

    def predict(self, ref: str, **body: Any) -> dict[str, Any]:
        return self.call("POST", f"/v1/models/{ref}/predict", body)

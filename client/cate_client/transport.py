"""Requests that are safe to repeat, the service's errors and warnings, and waiting for jobs."""

import json
import time
import uuid
import warnings
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx
from tqdm.auto import tqdm

Json = dict[str, Any]
_BUSY = (502, 503, 504)
_LONGEST_PAUSE = 10


class ServiceError(Exception):
    """The service's own message. `problem` has any columns or rows that it names."""

    def __init__(self, problem: Json) -> None:
        super().__init__(problem)
        self.problem = problem
        self.status: int = problem["status"]
        self.code: str = problem["code"]

    def __str__(self) -> str:
        return str(self.problem["detail"])


class ServiceWarning(UserWarning):
    """What to know before acting on a result."""


def warn(notices: Iterable[Json], first_row: int = 0) -> None:
    for notice in notices:
        offset = (
            f" Rows are counted from row {first_row:,}." if first_row and "rows" in notice else ""
        )
        warnings.warn(notice["message"] + offset, ServiceWarning, stacklevel=4)


def path(*parts: object) -> str:
    return "/v1/" + "/".join(quote(str(part), safe="@") for part in parts)


def dumps(value: Any) -> str:
    """NumPy's numbers and arrays become Python's, and dates become text."""
    return json.dumps(value, default=lambda x: x.tolist() if hasattr(x, "tolist") else str(x))


class Transport:
    def __init__(self, http: httpx.Client, retries: int, progress: bool) -> None:
        self.http, self.retries, self.progress = http, retries, progress

    def send(
        self, method: str, url: str, body: Json | bytes | Path | None = None, **options: Any
    ) -> httpx.Response:
        """Every attempt has the same idempotency key, so a lost reply makes nothing twice."""
        headers = {"Idempotency-Key": uuid.uuid4().hex, **options.pop("headers", {})}
        content: Any = dumps(body) if isinstance(body, dict) else body
        attempt = 0
        while True:
            pause, last = min(0.25 * 2**attempt, _LONGEST_PAUSE), attempt == self.retries
            try:
                with ExitStack() as stack:
                    own = (
                        stack.enter_context(body.open("rb")) if isinstance(body, Path) else content
                    )
                    reply = self.http.request(method, url, content=own, headers=headers, **options)
            except httpx.TransportError as error:
                if last or isinstance(error, httpx.UnsupportedProtocol):
                    raise ConnectionError(
                        f"No answer from {self.http.base_url}: {error}"
                    ) from error
            else:
                # The attempt whose reply was lost may have deleted it.
                if reply.is_success or (
                    attempt and method == "DELETE" and reply.status_code == 404
                ):
                    return reply
                if last or reply.status_code not in _BUSY:
                    raise ServiceError(_problem(reply))
                if (asked := reply.headers.get("retry-after", "")).isdecimal():
                    pause = max(pause, min(int(asked), _LONGEST_PAUSE))
            time.sleep(pause)
            attempt += 1

    def call(
        self, method: str, url: str, body: Json | bytes | Path | None = None, **options: Any
    ) -> Any:
        return self.send(method, url, body, **options).json()

    def listing(self, url: str, **query: Any) -> list[Json]:
        found: list[Json] = []
        query = {name: value for name, value in query.items() if value is not None}
        while True:
            page = self.call("GET", url, params=query | {"limit": 1000, "offset": len(found)})
            found += page["items"]
            if not page["items"] or len(found) >= page["total"]:
                return found

    def run(self, url: str, body: Json) -> Json:
        """The result of the job that this starts. Interrupted, the job runs on."""
        waiting = {"Prefer": "wait=1"}
        job = self.call("POST", url, body, headers=waiting)
        shape = "{desc} {percentage:3.0f}%|{bar}| {elapsed}"
        with tqdm(desc=job["kind"], total=1.0, bar_format=shape, disable=not self.progress) as bar:
            while job["status"] in ("queued", "running"):
                bar.n = job["progress"]
                bar.set_description_str(f"{job['kind']}: {job['stage']}")
                job = self.call("GET", path("jobs", job["id"]), headers=waiting)
            bar.n = job["progress"]
            bar.set_description_str(f"{job['kind']}: {job['status']}")
        if job["status"] != "succeeded":
            stopped = {
                "status": 409,
                "code": "canceled",
                "detail": f"Job {job['id']} was canceled.",
            }
            raise ServiceError(job["error"] or stopped)
        result: Json = job["result"]
        warn(result.get("warnings", ()))
        return result | {"job": job["id"]}


def _problem(reply: httpx.Response) -> Json:
    if reply.headers.get("content-type") == "application/problem+json":
        return dict(reply.json())
    detail = f"{reply.url} gave {reply.status_code} {reply.reason_phrase}: {reply.text[:200]}"
    return {"status": reply.status_code, "code": "http_error", "detail": detail}

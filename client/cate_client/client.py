"""The connection, and what is not one model's: datasets, fits, listings and jobs."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import Any, Self

import httpx

from cate_client.frames import stream, to_arrow
from cate_client.served import Model, Policy
from cate_client.transport import Json, ServiceError, Transport, path, warn


class Client:
    """Data is a frame, a `Path` to a file, or as text the id or name of a stored dataset."""

    def __init__(
        self,
        url: str = "http://localhost:8000",
        key: str | None = None,
        *,
        progress: bool = True,
        retries: int = 5,
        timeout: float = 600,
    ) -> None:
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        http = httpx.Client(
            base_url=url, headers=headers, timeout=httpx.Timeout(timeout, connect=10)
        )
        self.transport = Transport(http, retries, progress)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.transport.http.close()

    def upload(self, data: Any, name: str | None = None, **options: Any) -> Json:
        """Store a frame or a file, which text may name here. Gives its `id` and `columns`."""
        body = Path(data) if isinstance(data, str | PathLike) else stream(to_arrow(data))
        query = options | ({"name": name} if name else {})
        found: Json = self.transport.call("POST", path("datasets"), body, params=query)
        warn(found["warnings"])
        return found

    @contextmanager
    def lent(self, data: Any, keep: bool = False) -> Iterator[str]:
        """A dataset's id. One that this uploads goes again, unless all went well and it is kept."""
        if isinstance(data, str):
            yield data
            return
        dataset, kept = self.upload(data)["id"], False
        try:
            yield dataset
            kept = keep
        finally:
            # A job that was only interrupted still needs it, and the service then refuses.
            with suppress(ServiceError, ConnectionError):
                if not kept:
                    self.delete_dataset(dataset)

    def fit(self, data: Any, name: str, **spec: Any) -> Model:
        """Fit the next version of `name`. The data stays stored, for groups and policies."""
        with self.lent(data, keep=True) as dataset:
            found = self.transport.run(path("models"), {"name": name, "dataset": dataset} | spec)
        return self.model(found["model"])

    def model(self, ref: str) -> Model:
        """`name` for the newest version, `name@3` or `name@alias`."""
        return Model(self, ref)

    def policy(self, ref: str) -> Policy:
        return Policy(self, ref)

    def import_model(self, file: str | PathLike[str], name: str) -> Model:
        found = self.transport.call(
            "POST", path("models", "import"), Path(file), params={"name": name}
        )
        return self.model(found["model"])

    def models(self, name: str | None = None) -> list[Json]:
        return self.transport.listing(path("models"), name=name)

    def policies(self, name: str | None = None) -> list[Json]:
        return self.transport.listing(path("policies"), name=name)

    def datasets(self) -> list[Json]:
        return self.transport.listing(path("datasets"))

    def dataset(self, ref: str) -> Json:
        return dict(self.transport.call("GET", path("datasets", ref)))

    def delete_dataset(self, ref: str) -> None:
        # By id: repeated by name, a lost request would delete the upload before it too.
        self.transport.send("DELETE", path("datasets", self.dataset(ref)["id"]))

    def jobs(self, status: str | None = None) -> list[Json]:
        return self.transport.listing(path("jobs"), status=status)

    def cancel(self, job: str) -> Json:
        return dict(self.transport.call("POST", path("jobs", job, "cancel")))

    def estimators(self) -> list[Json]:
        return list(self.transport.call("GET", path("estimators")))

"""Files under a prefix in S3. Nothing here needs a right outside that prefix."""

from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import s3fs
from aiobotocore.session import AioSession
from botocore.exceptions import NoCredentialsError, PartialCredentialsError

# It is silence that is timed, not work, and S3 begins to answer within a second or so.
_PATIENCE = {"connect_timeout": 3, "read_timeout": 5, "retries": {"total_max_attempts": 1}}
_TRIES = 2
# The client cannot time a silence while it sends, so a file has a deadline by its size.
_PUT_SECONDS, _SLOWEST_BYTES_A_SECOND = 10, 2**19
# Refusals that pass by themselves.
_PASSING = ("RequestTimeout", "ExpiredToken", "OperationAborted", "Throttling")


class Bucket:
    def __init__(self, root: str) -> None:
        self._root = root
        self._bucket, _, self._prefix = f"{root}/".partition("/")
        # Each forked job would otherwise read S3's descriptions again.
        self._session = AioSession()
        loader = self._session.get_component("data_loader")
        for part in ("service-2", "endpoint-rule-set-1"):
            loader.load_service_model("s3", part, api_version=None)
        loader.load_data("endpoints")

    @cached_property
    def _s3(self) -> Any:
        # Opened on first use: a worker must not start S3's thread before it forks.
        s3 = s3fs.S3FileSystem(
            use_listings_cache=False, session=self._session, config_kwargs=_PATIENCE
        )
        s3.retries = _TRIES
        return s3

    def put(self, path: Path, folder: str) -> None:
        seconds = _PUT_SECONDS + path.stat().st_size / _SLOWEST_BYTES_A_SECOND
        self._s3.put_file(str(path), f"{self._root}/{folder}/{path.name}", timeout=seconds)

    def get(self, folder: str, name: str, target: Path) -> None:
        self.copy(f"{folder}/{name}", target)

    def copy(self, key: str, target: Path) -> None:
        self._s3.get_file(f"{self._root}/{key}", str(target))

    def files(self) -> Iterator[tuple[str, int]]:
        """Every key under the prefix, with its size."""
        for each in self._objects(""):
            if not each["Key"].endswith("/"):
                yield each["Key"].removeprefix(self._prefix), each["Size"]

    def open(self, folder: str, name: str) -> IO[bytes]:
        return self._s3.open(f"{self._root}/{folder}/{name}", "rb", block_size=2**23)

    def sizes(self, folder: str) -> dict[str, int]:
        return {Path(each["Key"]).name: each["Size"] for each in self._objects(f"{folder}/")}

    def folders(self) -> dict[str, float]:
        """When each was last written to."""
        objects = sorted(self._objects(""), key=lambda each: each["LastModified"])
        return {self._folder(each): each["LastModified"].timestamp() for each in objects}

    def remove(self, folder: str) -> None:
        for each in list(self._objects(f"{folder}/")):
            self._call("delete_object", Key=each["Key"])

    def abort_uploads(self, before: float, spared: Collection[str]) -> None:
        """A killed process leaves the parts of its upload, which are billed but never listed."""
        for upload in self._call("list_multipart_uploads", Prefix=self._prefix).get("Uploads", ()):
            begun = upload["Initiated"].timestamp() if "Initiated" in upload else 0
            if begun < before and self._folder(upload) not in spared:
                self._call("abort_multipart_upload", Key=upload["Key"], UploadId=upload["UploadId"])

    def check(self) -> None:
        self._call("list_objects_v2", Prefix=self._prefix, MaxKeys=1)

    def refusal(self, error: Exception) -> str | None:
        """S3's name for an error that another try would only repeat."""
        if isinstance(error, NoCredentialsError | PartialCredentialsError):
            return str(error)
        if not isinstance(reply := getattr(error.__cause__, "response", None), dict):
            return None
        code, status = reply["Error"].get("Code"), reply["ResponseMetadata"]["HTTPStatusCode"]
        return code if status < 500 and status not in (408, 429) and code not in _PASSING else None

    def _folder(self, entry: dict[str, Any]) -> str:
        return entry["Key"].removeprefix(self._prefix).partition("/")[0]

    def _objects(self, start: str) -> Iterator[dict[str, Any]]:
        place: dict[str, str] = {}
        while True:
            page = self._call("list_objects_v2", Prefix=self._prefix + start, **place)
            yield from page.get("Contents", ())
            if not page["IsTruncated"]:
                return
            place = {"ContinuationToken": page["NextContinuationToken"]}

    def _call(self, operation: str, **arguments: Any) -> dict[str, Any]:
        return self._s3.call_s3(operation, Bucket=self._bucket, **arguments)

"""Stored files, in a local folder or any fsspec file system.

Files come in folders that are written once and never changed. Nobody reads a folder until a SQL
row names it, so a half-written one is never seen.
"""

import logging
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import fsspec

from store.errors import NotFound, SetupError, Unavailable, is_disk_full
from store.scratch import Scratch
from store.settings import Settings

log = logging.getLogger("cate.store")


class Files:
    def __init__(self, settings: Settings, installation: str, scratch: Scratch) -> None:
        url = settings.storage_url or str(settings.data_dir / "files")
        protocol, path = fsspec.core.split_protocol(url)
        self._protocol = protocol or "file"
        self._local = self._protocol == "file"
        self._scratch = scratch
        try:
            fsspec.get_filesystem_class(self._protocol)
        except (ValueError, ImportError) as error:
            raise SetupError(f"CATE_STORAGE_URL cannot be used: {error}") from error
        self._options = _s3_options() if self._protocol == "s3" else {}
        # Each database has a folder of its own, so that cleaning up after a new or mistaken
        # database never removes another's files.
        self._root = f"{os.path.abspath(path) if self._local else path.rstrip('/')}/{installation}"
        if self._local:
            os.makedirs(self._root, exist_ok=True)

    @cached_property
    def _system(self) -> Any:
        # Opened on first use: a worker must not start S3's thread before it forks.
        return fsspec.filesystem(self._protocol, use_listings_cache=False, **self._options)

    def put(self, source: Path, folder: str) -> int:
        """Store the files of a scratch folder durably, using it up. Returns their size."""
        paths = list(source.iterdir())
        target = f"{self._root}/{folder}"
        with _guarded():
            if not self._local:
                for path in paths:
                    self._system.put_file(str(path), f"{target}/{path.name}")
                return sum(path.stat().st_size for path in paths)
            # File by file, so that a second try after a failure does what is left.
            for path in paths:
                os.makedirs(target, exist_ok=True)
                shutil.move(path, f"{target}/{path.name}")
            if stored := list(Path(target).glob("*")):
                for written in (*stored, Path(target), Path(self._root)):
                    _flush(written)
            return sum(path.stat().st_size for path in stored)

    @contextmanager
    def fetch(self, folder: str, name: str) -> Iterator[Path]:
        """A stored file as a local path. What is mapped into memory outlives the block."""
        stored = f"{self._root}/{folder}/{name}"
        if self._local:
            with _guarded(name):
                os.stat(stored)
            yield Path(stored)
            return
        with self._scratch.folder() as scratch:
            with _guarded(name):
                self._system.get_file(stored, str(scratch / name))
            yield scratch / name

    def open(self, folder: str, name: str) -> IO[bytes]:
        with _guarded(name):
            return self._system.open(f"{self._root}/{folder}/{name}", "rb")

    def sizes(self, folder: str) -> dict[str, int]:
        return {Path(entry["name"]).name: entry["size"] for entry in self._list(folder)}

    def folders(self) -> list[str]:
        with _guarded():
            if self._local:
                return os.listdir(self._root)
            # By their files, since some object stores go on listing an emptied folder.
            parents = {Path(name).parent for name in self._system.find(self._root)}
            return [parent.name for parent in parents if parent.parent == Path(self._root)]

    def age(self, folder: str) -> float:
        """Seconds since anything was last written to the folder."""
        with _guarded():
            times = [self._system.modified(e["name"]).timestamp() for e in self._list(folder)]
            if self._local:
                times.append(os.stat(f"{self._root}/{folder}").st_ctime)
        return time.time() - max(times, default=0)

    def remove(self, folder: str) -> None:
        """Never fails: what stays behind is removed later as an orphan."""
        with suppress(NotFound, Unavailable), _guarded():
            self._system.rm(f"{self._root}/{folder}", recursive=True)

    def check(self) -> None:
        """Raise Unavailable unless the storage answers."""
        with suppress(NotFound), _guarded():
            if self._system.exists(self._root if self._local else self._root.split("/")[0]):
                return
        raise Unavailable("storage_unavailable", "The storage folder or bucket does not exist.")

    def _list(self, folder: str) -> list[dict[str, Any]]:
        with suppress(NotFound), _guarded():
            entries = self._system.ls(f"{self._root}/{folder}", detail=True)
            return [entry for entry in entries if entry["type"] == "file"]
        return []


def _s3_options() -> dict[str, Any]:
    """With a session that has read S3's descriptions, which each forked job would read again."""
    from aiobotocore.session import AioSession  # Slow to import.

    session = AioSession()
    loader = session.get_component("data_loader")
    for part in ("service-2", "endpoint-rule-set-1"):
        loader.load_service_model("s3", part, api_version=None)
    loader.load_data("endpoints")
    patience = {"connect_timeout": 3, "retries": {"max_attempts": 1}}
    return {"session": session, "config_kwargs": patience}


@contextmanager
def _guarded(name: str = "") -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        if not name:
            raise NotFound("The storage folder or bucket does not exist.") from error
        raise NotFound(
            f"The stored file {name} is missing. It was deleted, or this process does not share "
            "the others' CATE_STORAGE_URL or CATE_DATA_DIR."
        ) from error
    except Exception as error:  # Each file system has errors of its own.
        if is_disk_full(error):
            raise
        log.warning("The file storage failed: %r", error)
        raise Unavailable(
            "storage_unavailable", "The file storage does not answer. Try again shortly."
        ) from error


def _flush(path: Path) -> None:
    handle = os.open(path, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)

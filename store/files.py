"""Stored files, in a folder or in S3.

Files come in folders that are written once and never changed. Nobody reads a folder until a SQL
row names it, so a half-written one is never seen. Beside each file lies an empty one whose name
holds its checksum. Files that were stored before 0.3.0 have none.
"""

import hashlib
import logging
import re
import threading
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import xxhash
from cachetools import LRUCache, cached

from store.errors import Broken, Damaged, ServerError, SetupError, Unavailable, is_disk_full
from store.scratch import Scratch
from store.settings import Settings
from store.storage.copies import Copies
from store.storage.folder import Folder

if TYPE_CHECKING:
    from store.storage.bucket import Bucket

log = logging.getLogger("cate.store")

CHUNK_BYTES = 2**20
_CHECKSUM_FILE = re.compile(r"(.+)\.(\d+)-([0-9a-f]{16})\.xxh3")


class Entry(NamedTuple):
    """A file as it was stored."""

    size: int
    checksum: str | None


class Files:
    def __init__(self, settings: Settings, installation: str, scratch: Scratch) -> None:
        self._scratch, self._copies = scratch, Copies(settings)
        # Each database has a folder of its own, so that cleaning up after a new or mistaken
        # database never removes another's files.
        self._place = _place(settings.storage_url or str(settings.data_dir / "files"), installation)

    def put(self, source: Path, folder: str) -> int:
        """Store the files of a scratch folder durably. Returns their size."""
        sizes = {p: p.stat().st_size for p in source.iterdir() if p.suffix != ".xxh3"}
        for path, size in sizes.items():
            marker = path.with_name(f"{path.name}.{size}-{_checksum(path)}.xxh3")
            marker.touch()
            with self._guarded():
                self._place.put(path, folder)
                self._place.put(marker, folder)
        return sum(sizes.values())

    def entries(self, folder: str) -> dict[str, Entry]:
        """What was stored in a folder, be it still there or not."""
        return self._list(folder)[0]

    @contextmanager
    def fetch(self, folder: str, name: str) -> Iterator[Path]:
        """A stored file as a local path, once it has been found whole."""
        entry = self._find(folder, name)
        with ExitStack() as stack:
            if isinstance(place := self._place, Folder):
                path = place.root / folder / name
            else:
                path = stack.enter_context(self._scratch.folder()) / name
                key = f"{folder}-{name}-{entry.checksum}"
                with self._guarded():
                    self._copies.link(key, path, lambda: place.get(folder, name, path))
            with self._guarded():
                whole = entry.checksum is None or entry.checksum == _known_checksum(path)
            if not whole:
                self._copies.forget(folder)
                raise Damaged(folder, name)
            yield path

    def stream(self, folder: str, name: str) -> tuple[Iterator[bytes], int]:
        """A stored file in chunks, and its size. Damage is raised in place of the last chunk."""
        entry = self._find(folder, name)

        def chunks() -> Iterator[bytes]:
            digest, left = xxhash.xxh3_64(), entry.size
            with self._guarded(), self._place.open(folder, name) as file:
                while left:
                    digest.update(chunk := file.read(min(CHUNK_BYTES, left)))
                    left -= len(chunk)
                    if not chunk or (not left and entry.checksum not in (None, digest.hexdigest())):
                        raise Damaged(folder, name)
                    yield chunk

        return chunks(), entry.size

    def folders(self) -> dict[str, float]:
        """When each was last written to."""
        with self._guarded():
            return self._place.folders()

    def remove(self, folder: str) -> None:
        """Never fails: what stays behind is removed later as an orphan."""
        self._copies.forget(folder)
        with suppress(ServerError), self._guarded():
            self._place.remove(folder)

    def abort_uploads(self, before: float, spared: Collection[str]) -> None:
        if not isinstance(self._place, Folder):
            with suppress(Broken), self._guarded():
                self._place.abort_uploads(before, spared)

    def trim_copies(self) -> None:
        self._copies.trim()

    def check(self) -> None:
        """Raise unless the storage answers."""
        with self._guarded():
            self._place.check()

    def _list(self, folder: str) -> tuple[dict[str, Entry], dict[str, int]]:
        """The files as they were stored, and their sizes now."""
        with self._guarded():
            sizes = self._place.sizes(folder)
        entries: dict[str, Entry] = {}
        for name, size in sizes.items():
            if marker := _CHECKSUM_FILE.fullmatch(name):
                entries[marker[1]] = Entry(int(marker[2]), marker[3])
            else:
                entries.setdefault(name, Entry(size, None))
        return entries, sizes

    def _find(self, folder: str, name: str) -> Entry:
        entries, sizes = self._list(folder)
        if name not in sizes:
            elsewhere = "does not share the others' CATE_STORAGE_URL or CATE_DATA_DIR"
            raise Damaged(folder, name, f"missing, or this process {elsewhere}")
        if sizes[name] != entries[name].size:
            raise Damaged(folder, name)
        return entries[name]

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # S3's client raises errors of many families.
            if isinstance(error, ServerError) or is_disk_full(error):
                raise
            log.warning("The file storage failed: %r", error)
            if refusal := self._place.refusal(error):
                message = f"The file storage refuses the service ({refusal}). Check its rights."
                raise Broken("storage_refused", message) from error
            raise Unavailable(
                "storage_unavailable", "The file storage does not answer. Try again shortly."
            ) from error


def _place(url: str, installation: str) -> "Folder | Bucket":
    scheme, _, path = url.rpartition("://")
    if scheme == "s3":
        from store.storage.bucket import Bucket  # Slow to import.

        return Bucket(f"{path.rstrip('/')}/{installation}")
    if scheme not in ("", "file"):
        raise SetupError("CATE_STORAGE_URL must be a folder, or start with s3://.")
    try:
        return Folder(Path(path).absolute() / installation)
    except OSError as error:
        raise SetupError(f"The storage folder cannot be written: {error}") from error


def _checksum(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()


def _identity(path: Path) -> tuple[object, ...]:
    about = path.stat()
    return path.name, about.st_dev, about.st_ino, about.st_size, about.st_mtime_ns


# A process reads a file again only if it has been written to since.
_known_checksum = cached(LRUCache(1024), _identity, threading.Lock())(_checksum)

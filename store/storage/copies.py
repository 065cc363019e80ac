"""This host's copies of files in S3, shared by its processes."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from store.settings import Settings

# After this long unused a copy goes, so that a deleted dataset does not stay on other hosts.
KEPT_SECONDS = 600


class Copies:
    def __init__(self, settings: Settings) -> None:
        self._root = settings.data_dir / "copies"
        self._capacity = settings.file_cache_bytes

    def link(self, key: str, target: Path, download: Callable[[], None]) -> None:
        """Have the file at `target`. As a hard link, it outlasts the removal of the copy."""
        copy = self._root / key
        try:
            os.link(copy, target)
            os.utime(target, ns=(time.time_ns(), target.stat().st_mtime_ns))
        except OSError:
            download()
            with suppress(OSError):
                self._root.mkdir(exist_ok=True)
                os.link(target, copy)
            self.trim()

    def forget(self, start: str) -> None:
        for copy in self._root.glob(f"{start}*"):
            copy.unlink(missing_ok=True)

    def trim(self) -> None:
        with suppress(FileNotFoundError):
            found = [(copy.stat(), copy) for copy in self._root.iterdir()]
            total = 0
            for about, copy in sorted(found, key=lambda each: -each[0].st_atime):
                total += about.st_size
                if total > self._capacity or time.time() - about.st_atime > KEPT_SECONDS:
                    copy.unlink(missing_ok=True)

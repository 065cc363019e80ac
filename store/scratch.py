"""Working folders on this host's disk, which are removed even after a crash."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# Covers the moment between making a folder and locking it.
SETTLING_SECONDS = 2


class Scratch:
    def __init__(self, root: Path) -> None:
        self._root = root
        root.mkdir(exist_ok=True)

    @contextmanager
    def folder(self) -> Iterator[Path]:
        path = tempfile.mkdtemp(dir=self._root)
        try:
            with _locked(path):
                yield Path(path)
        finally:
            shutil.rmtree(path, ignore_errors=True)

    def clean(self) -> None:
        """Remove the folders of dead processes: the system has released their locks."""
        for path in self._root.iterdir():
            with suppress(BlockingIOError, FileNotFoundError):
                if time.time() - path.stat().st_mtime > SETTLING_SECONDS:
                    with _locked(path):
                        shutil.rmtree(path, ignore_errors=True)


@contextmanager
def _locked(folder: str | Path) -> Iterator[None]:
    handle = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(handle)

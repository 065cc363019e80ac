"""Files in a folder of this host, or of a shared disk."""

import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import IO


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root
        root.mkdir(parents=True, exist_ok=True)

    def put(self, path: Path, folder: str) -> None:
        target = self.root / folder / path.name
        target.parent.mkdir(exist_ok=True)
        # Copied where it cannot be linked, so that a second try still finds the source.
        target.unlink(missing_ok=True)
        try:
            os.link(path, target)
        except OSError:
            shutil.copyfile(path, target)
        for written in (target, target.parent, self.root):
            _flush(written)

    def open(self, folder: str, name: str) -> IO[bytes]:
        return open(self.root / folder / name, "rb")

    def sizes(self, folder: str) -> dict[str, int]:
        with suppress(FileNotFoundError):
            return {path.name: path.stat().st_size for path in (self.root / folder).iterdir()}
        return {}

    def folders(self) -> dict[str, float]:
        """When each was last written to."""
        found = {}
        for path in self.root.iterdir():
            with suppress(FileNotFoundError):
                found[path.name] = max(each.stat().st_ctime for each in (path, *path.glob("*")))
        return found

    def remove(self, folder: str) -> None:
        shutil.rmtree(self.root / folder, ignore_errors=True)

    def check(self) -> None:
        self.root.stat()

    def refusal(self, error: Exception) -> str | None:
        return str(error) if isinstance(error, PermissionError) else None


def _flush(path: Path) -> None:
    handle = os.open(path, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)

"""Copying a folder of parts from under a prefix that the operator lists, and from nowhere else."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import unquote

from engine.core.errors import InputError
from engine.table.files.archives import Part, check_parts, data_names
from engine.table.wording import brief, quoted
from store.errors import TooLarge, Unavailable, is_disk_full
from store.problems import Failure, problem
from store.settings import Settings, split_source

_FOLDER = os.O_RDONLY | os.O_DIRECTORY


def fetch_parts(settings: Settings, url: str, scratch: Path) -> list[Part]:
    scheme, steps = split_source(url)
    prefixes = (own for kind, own in map(split_source, settings.sources) if kind == scheme)
    prefix = max((own for own in prefixes if steps[: len(own)] == own), key=len, default=None)
    if prefix is None or not _is_plain(steps):
        raise _forbidden(f"{quoted(url)} is not under a prefix that CATE_SOURCE_URLS lists")
    with ExitStack() as stack:
        folder = _Bucket(steps) if scheme == "s3" else _Folder(prefix, steps[len(prefix) :], stack)
        sizes = {}
        for name, size in folder.files():
            sizes[name] = size
            check_parts(len(sizes) // 2)
        parts = [Part(name, scratch / f"upload-{at}") for at, name in enumerate(data_names(sizes))]
        if not parts:
            raise InputError("empty_source", f"{quoted(url)} is no folder with files of data.")
        if sum(sizes[part.name] for part in parts) > settings.max_upload_bytes:
            raise TooLarge(
                "body_too_large", "The parts are larger than CATE_MAX_UPLOAD_BYTES allows."
            )
        for part in parts:
            if not _is_plain(part.name.split("/")):
                raise _forbidden(f"The part {quoted(part.name)} may lie outside the folder")
            folder.copy(*part)
    return parts


def _is_plain(steps: list[str]) -> bool:
    """Some stores resolve dots, escaped or not, and s3fs takes a `?` to start a version."""
    return all(
        unquote(s) not in ("", ".", "..") and s.isprintable() and not {*s} & {*"\\?"} for s in steps
    )


def _forbidden(cause: str) -> Failure:
    return Failure(problem(403, "source_not_allowed", f"{cause}."))


class _Folder:
    """Each step is opened from the one before, and never through a link."""

    def __init__(self, prefix: list[str], steps: list[str], stack: ExitStack) -> None:
        try:
            stack.callback(os.close, root := os.open(Path("/", *prefix), _FOLDER))
            stack.callback(os.close, folder := _open(root, steps, _FOLDER))
        except OSError as error:
            raise _unreadable("The folder", error) from None
        self._folder = folder

    def files(self) -> Iterator[tuple[str, int]]:
        def fail(error: OSError) -> None:
            raise _unreadable(quoted(error.filename), error)

        for place, folders, files, descriptor in os.fwalk(".", onerror=fail, dir_fd=self._folder):
            for name in (*folders, *files):
                found = os.stat(name, dir_fd=descriptor, follow_symlinks=False)
                if not stat.S_ISDIR(found.st_mode):
                    yield str(Path(place, name)), found.st_size

    def copy(self, name: str, target: Path) -> None:
        try:
            file = os.fdopen(
                _open(self._folder, name.split("/"), os.O_RDONLY | os.O_NONBLOCK), "rb"
            )
        except OSError as error:
            raise _unreadable(f"The part {quoted(name)}", error) from None
        with file, target.open("wb") as copy:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise _forbidden(f"The part {quoted(name)} is not a plain file")
            shutil.copyfileobj(file, copy, 2**20)


def _open(folder: int, steps: list[str], flags: int) -> int:
    descriptor = os.dup(folder)
    for left, step in zip(reversed(range(len(steps))), steps, strict=True):
        try:
            if stat.S_ISLNK(os.stat(step, dir_fd=descriptor, follow_symlinks=False).st_mode):
                raise _forbidden(f"{quoted(step)} is a link, and links are not followed")
            inner = os.open(step, (_FOLDER if left else flags) | os.O_NOFOLLOW, dir_fd=descriptor)
        finally:
            os.close(descriptor)
        descriptor = inner
    return descriptor


def _unreadable(what: str, error: Exception) -> InputError:
    return InputError(
        "unreadable_source",
        f"{what} cannot be read: {getattr(error, 'strerror', None) or brief(error)}.",
    )


class _Bucket:
    def __init__(self, steps: list[str]) -> None:
        from store.storage.bucket import Bucket  # Slow to import.

        self._bucket = Bucket("/".join(steps))

    def files(self) -> Iterator[tuple[str, int]]:
        with self._errors_named("The folder"):
            yield from self._bucket.files()

    def copy(self, name: str, target: Path) -> None:
        with self._errors_named(f"The part {quoted(name)}"):
            self._bucket.copy(name, target)

    @contextmanager
    def _errors_named(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if is_disk_full(error):
                raise
            if self._bucket.refusal(error) or isinstance(
                error, FileNotFoundError | PermissionError
            ):
                raise _unreadable(what, error) from None
            raise Unavailable(
                "source_unavailable", "The source's S3 does not answer. Try again."
            ) from error

"""From an upload to the plain files that it holds. No name in an archive ever becomes a path."""

import bz2
import errno
import gzip
import lzma
import re
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

from engine.core.errors import InputError, LimitError
from engine.core.limits import Limits
from engine.table.files.pieces import BLOCK
from engine.table.files.source import check_size, joined_files, unreadable_file
from engine.table.wording import by_numbers, quoted

MAX_PARTS = 50_000
ZIP = b"PK\x03\x04"
TAR = rb".{257}ustar(\0|  \0)"
_PACKED: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
_BAD_ARCHIVE = (
    EOFError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    tarfile.TarError,
    NotImplementedError,
)
# After this much output, a packed file's size can be told from the share of it read so far.
_ENOUGH_TO_PROJECT = 256 * 2**20
# Such a table's folder also holds the files of its earlier versions.
_VERSIONED = re.compile(r"(^|/)(_delta_log/|\.hoodie/|metadata/[^/]*\.metadata\.json$)")


class Part(NamedTuple):
    name: str
    path: Path


def start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4096)


@contextmanager
def damage_refused() -> Iterator[None]:
    try:
        yield
    except (*_BAD_ARCHIVE, UnicodeError, OSError) as error:
        # Bad data gives an OSError with no number, or a seek to nowhere. Others are the disk's.
        if getattr(error, "errno", None) not in (None, errno.EINVAL):
            raise
        raise unreadable_file(f"its archive is damaged or cut short ({error})") from error


def data_names(names: Iterable[str]) -> list[str]:
    """A folder's parts, in the order of their numbers, without markers such as `_SUCCESS`."""
    names = list(names)
    check_parts(len(names) // 2)  # Each may have a checksum beside it.
    if log := next(filter(_VERSIONED.search, names), None):
        message = (
            f"{quoted(log)} belongs to a Delta, Iceberg or Hudi table, whose folder also holds "
            "deleted rows. Export the table as plain Parquet."
        )
        raise InputError("versioned_table", message)
    kept = [
        name
        for name in names
        if not any(step[0] in "._" and "=" not in step for step in PurePosixPath(name).parts)
    ]
    return sorted(kept or names[: len(names) == 1], key=by_numbers)


def check_parts(parts: int) -> None:
    if parts > MAX_PARTS:
        message = f"There are more than {MAX_PARTS:,} parts. Export fewer and larger ones."
        raise LimitError("too_many_parts", message, limit=MAX_PARTS)


class Unpacker:
    """Writes to a scratch folder, and holds all that it writes to one limit."""

    def __init__(self, scratch: Path, limits: Limits | None) -> None:
        self._scratch, self._limits, self._written, self._numbers = scratch, limits, 0, count()

    def parts(self, upload: Part) -> list[Part]:
        """Each of them, or the archive as a whole, may be compressed."""
        with damage_refused():
            path = self._inflated(upload.path)
            start, members = start_of(path), None
            if start.startswith(ZIP):
                members = self._from_zip(path)
            elif re.match(TAR, start, re.DOTALL):
                members = self._from_tar(path)
            if members is None:
                return [Part(upload.name, path)]
            return [Part(name, self._inflated(own)) for name, own in members]

    def _inflated(self, path: Path) -> Path:
        start = start_of(path)
        opener = next((_PACKED[mark] for mark in _PACKED if re.match(mark, start)), None)
        if opener is None:
            return path
        with path.open("rb") as file:
            return self._copied(opener(file), lambda: file.tell() / path.stat().st_size)

    def _copied(self, stream: IO[bytes], share_read: Callable[[], float] = lambda: 1) -> Path:
        with stream, (target := self._scratch / f"part-{next(self._numbers)}").open("wb") as output:
            while block := stream.read(BLOCK):
                self._written += len(block)
                # Half the projection, so that only a file far past the limit is refused early.
                projected = int(output.tell() / share_read() / 2) * (
                    output.tell() > _ENOUGH_TO_PROJECT
                )
                check_size(self._limits, size=max(self._written, projected))
                output.write(block)
        return target

    def _from_zip(self, path: Path) -> list[Part] | None:
        """None for a workbook."""
        with zipfile.ZipFile(path) as archive:
            # An archive is read from its end, which knows nothing of archives before it.
            if all(member.header_offset for member in archive.infolist()):
                raise joined_files("zip")
            if {"[Content_Types].xml", "mimetype"} & {*archive.namelist()}:
                return None
            files = _by_name((m.filename, m) for m in archive.infolist() if not m.is_dir())
            if any(member.flag_bits & 1 for member in files.values()):
                raise unreadable_file("its zip archive has a password")
            _refuse_links(n for n, m in files.items() if stat.S_ISLNK(m.external_attr >> 16))
            check_size(self._limits, size=sum(member.file_size for member in files.values()))
            return [Part(name, self._copied(archive.open(m))) for name, m in files.items()]

    def _from_tar(self, path: Path) -> list[Part]:
        # Past the zeros that end one archive, another may have been joined on.
        with tarfile.open(path, "r:", ignore_zeros=True) as archive:
            files = _by_name((member.name, member) for member in archive if not member.isdir())
            _refuse_links(name for name, member in files.items() if not member.isfile())
            check_size(self._limits, size=sum(member.size for member in files.values()))
            # tarfile takes a file that is cut short between two members for a whole one.
            with path.open("rb") as file:
                file.seek(-tarfile.BLOCKSIZE, 2)
                if any(file.read()):
                    raise EOFError("it has no end")
            streams: Any = map(archive.extractfile, files.values())
            return [Part(name, self._copied(own)) for name, own in zip(files, streams, strict=True)]


def _by_name(members: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, member in members:
        check_parts(len(found) // 2)
        if found.setdefault(name, member) is not member:
            raise unreadable_file(f"its archive holds {quoted(name)} twice")
    return {name: found[name] for name in data_names(found)}


def _refuse_links(names: Iterable[str]) -> None:
    for name in names:
        raise unreadable_file(f"{quoted(name)} in its archive is a link, and not a file")

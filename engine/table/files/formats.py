"""Tell a file's format from its content, unpacking it first if need be."""

import bz2
import errno
import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from engine.core.limits import Limits
from engine.table.files.columnar import ARROW_FILE, ARROW_STREAM, PARQUET, open_arrow, open_parquet
from engine.table.files.delimited import open_delimited
from engine.table.files.encoding import BLOCK, as_utf8
from engine.table.files.records import open_json
from engine.table.files.sheets import open_workbook
from engine.table.files.source import Source, check_size, unreadable_file
from engine.table.options import ReadOptions

_PACKED: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
_ZIP = b"PK\x03\x04"
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
# Also below a comment, which is then refused as JSON instead of being split at its commas.
_JSON = rb'(\xef\xbb\xbf)?\s*+(?:(?://|/\*|#|```).*\s*+)*+(\{\s*["}]|\[\s*[\[\]{])'
_FOREIGN = {
    rb"%PDF-": "a PDF document",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a": "an image",
    rb"\x28\xb5\x2f\xfd": "packed with Zstandard",
    rb"SQLite format 3\x00": "a SQLite database",
    rb"\x80[\x02-\x05]": "a Python pickle",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|\?xml|table|stata_dta)": "a web page or XML",
    rb"\x1f\x8b": "packed twice",
}
# After this much output, a packed file's size can be told from the share of it read so far.
_ENOUGH_TO_PROJECT = 256 * 2**20


def open_source(path: Path, scratch: Path, options: ReadOptions, limits: Limits | None) -> Source:
    """Open any supported file. What it writes to `scratch` must outlive the source."""
    try:
        path = _unpacked(path, scratch / "unpacked", limits)
        start = _start(path)
        if start.startswith((_ZIP, _OLD_EXCEL)):
            return open_workbook(path, options, limits)
    except (
        EOFError,
        zlib.error,
        lzma.LZMAError,
        zipfile.BadZipFile,
        NotImplementedError,
        UnicodeError,
    ) as error:
        raise _damaged(error) from error
    except OSError as error:
        # Bad data gives an OSError with no number, or a seek to nowhere. Others are the disk's.
        if error.errno not in (None, errno.EINVAL):
            raise
        raise _damaged(error) from error
    check_size(limits, size=path.stat().st_size)
    if start.startswith(PARQUET) and b"\x15" in start[4:5]:
        return open_parquet(path, options, limits)
    if start.startswith((ARROW_FILE, ARROW_STREAM)):
        return open_arrow(path, options, limits)
    for pattern, kind in _FOREIGN.items():
        if re.match(pattern, start):
            raise unreadable_file(f"it is {kind}")
    path, notices = as_utf8(path, scratch / "decoded", options.encoding)
    if re.match(_JSON, _start(path)):
        source = open_json(path, options, limits)
    else:
        source = open_delimited(path, scratch / "delimited", options, limits)
    source.options += ("encoding",)
    source.notices += notices
    return source


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4096)


def _damaged(error: Exception) -> Exception:
    return unreadable_file(f"its archive is damaged or cut short ({error})")


def _unpacked(path: Path, target: Path, limits: Limits | None) -> Path:
    start = _start(path)
    with path.open("rb") as file:
        for pattern, opener in _PACKED.items():
            if re.match(pattern, start):
                return _copy(
                    opener(file), target, lambda: file.tell() / path.stat().st_size, limits
                )
        if not start.startswith(_ZIP):
            return path
        archive = zipfile.ZipFile(file)
        if {"[Content_Types].xml", "mimetype"} & {*archive.namelist()}:
            return path
        members = [
            member
            for member in archive.infolist()
            if not member.is_dir() and not member.filename.startswith("__MACOSX/")
        ]
        if len(members) != 1 or members[0].flag_bits & 1:
            raise unreadable_file("a zip archive must hold just one file, with no password")
        check_size(limits, size=members[0].file_size)
        return _copy(archive.open(members[0]), target, lambda: 1.0, limits)


def _copy(
    stream: IO[bytes], target: Path, share_read: Callable[[], float], limits: Limits | None
) -> Path:
    with stream, target.open("wb") as output:
        while block := stream.read(BLOCK):
            size = output.tell() + len(block)
            # Half the projection, so that only a file far past the limit is refused early.
            projected = int(size / share_read() / 2) if size > _ENOUGH_TO_PROJECT else 0
            check_size(limits, size=max(size, projected))
            output.write(block)
    return target

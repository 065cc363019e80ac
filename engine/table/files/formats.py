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

from engine.core.errors import notice
from engine.core.limits import Limits
from engine.table.files.columnar import ARROW_FILE, ARROW_STREAM, PARQUET, open_columnar
from engine.table.files.delimited import open_delimited
from engine.table.files.encoding import Text, find_encoding
from engine.table.files.pieces import BLOCK
from engine.table.files.records import open_json
from engine.table.files.sheets import open_workbook
from engine.table.files.source import Source, check_size, joined_files, unreadable_file
from engine.table.options import ReadOptions

_PACKED: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
_BAD_ARCHIVE = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, NotImplementedError)
_ZIP = b"PK\x03\x04"
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
# Also below a comment, which is then refused as JSON instead of being split at its commas.
_JSON = r'\s*+(?:(?://|/\*|#|```).*\s*+)*+(\{\s*["}]|\[\s*[\[\]{])'
# Libraries of signatures lack most of these, and take a column named BMI for a bitmap.
_FOREIGN = {
    rb"RD[ABX][23]\n|[BX]\n[\0\x02\x03]\0\0|A\n[23]\n\d{6}\n\d{6}\n": "an R data file",
    rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}": "a SAS file",
    rb"\$FL[23]@\(#\)": "an SPSS file",
    rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01": "a Stata file",
    rb"Obj\x01": "an Avro file",
    rb"ORC.{0,20}\0": "an ORC file",
    rb"\x89HDF": "an HDF5 file",
    rb"\x93NUMPY|\x80[\x02-\x05]": "a NumPy array or a Python pickle",
    rb"SQLite format 3\0": "a SQLite database",
    rb".{257}ustar(\0|  \0)": "a tar archive",
    rb"\x28\xb5\x2f\xfd": "packed with Zstandard",
    rb"\x1f\x8b": "packed twice",
    rb"%PDF-": "a PDF document",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a": "an image",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|\?xml|table)": "a web page or XML",
}
_CONTROL = re.compile(r"[\0-\x08\x0e-\x19]")
# After this much output, a packed file's size can be told from the share of it read so far.
_ENOUGH_TO_PROJECT = 256 * 2**20


def open_source(path: Path, scratch: Path, options: ReadOptions, limits: Limits | None) -> Source:
    """Open any supported file. What it writes to `scratch` must outlive the source."""
    try:
        path = _unpacked(path, scratch / "unpacked", limits)
        start = _start(path)
        if start.startswith((_ZIP, _OLD_EXCEL)):
            return open_workbook(path, options, limits)
    except (*_BAD_ARCHIVE, UnicodeError, OSError) as error:
        # Bad data gives an OSError with no number, or a seek to nowhere. Others are the disk's.
        if getattr(error, "errno", None) not in (None, errno.EINVAL):
            raise
        raise unreadable_file(f"its archive is damaged or cut short ({error})") from error
    check_size(limits, size=path.stat().st_size)
    if start.startswith((PARQUET + b"\x15", ARROW_FILE, ARROW_STREAM)):
        return open_columnar(path, start, options, limits)
    for pattern, kind in _FOREIGN.items():
        if re.match(pattern, start, re.DOTALL):
            raise unreadable_file(f"it is {kind}")
    text = Text(path, options.encoding or find_encoding(path))
    opening = start.decode(text.encoding, "replace").removeprefix("\ufeff")
    # A twelfth of random bytes are control characters, and text has only stray ones.
    if len(_CONTROL.findall(opening)) > 2 + len(opening) / 32:
        raise unreadable_file(
            "it is binary, and not a table that we read (UTF-16 text with no byte-order mark "
            "needs `encoding=utf-16-le`)"
        )
    source = (open_json if re.match(_JSON, opening) else open_delimited)(text, options, limits)
    source.options += ("encoding",)
    if text.encoding == "Windows-1252":
        message = "The file was read as Windows-1252. If letters look wrong, set `encoding`."
        source.notices.append(notice("encoding", message, option="encoding"))
    return source


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4096)


def _unpacked(path: Path, target: Path, limits: Limits | None) -> Path:
    start = _start(path)
    with path.open("rb") as file:
        opener = next((_PACKED[mark] for mark in _PACKED if re.match(mark, start)), None)
        stream = _only_member(file, limits) if start.startswith(_ZIP) else opener and opener(file)
        if not stream:
            return path
        with stream, target.open("wb") as output:
            while block := stream.read(BLOCK):
                size = output.tell() + len(block)
                # Half the projection, so that only a file far past the limit is refused early.
                projected = size * path.stat().st_size // file.tell() // 2
                check_size(limits, size=max(size, projected * (size > _ENOUGH_TO_PROJECT)))
                output.write(block)
    return target


def _only_member(file: IO[bytes], limits: Limits | None) -> IO[bytes] | None:
    """The one file in a zip archive; None for a workbook."""
    archive = zipfile.ZipFile(file)
    members = archive.infolist()
    # An archive is read from its end, which knows nothing of archives before it.
    if all(member.header_offset for member in members):
        raise joined_files("zip")
    if {"[Content_Types].xml", "mimetype"} & {*archive.namelist()}:
        return None
    members = [one for one in members if not (one.is_dir() or one.filename.startswith("__MACOSX/"))]
    if len(members) != 1 or members[0].flag_bits & 1:
        raise unreadable_file("a zip archive must hold just one file, with no password")
    check_size(limits, size=members[0].file_size)
    return archive.open(members[0])

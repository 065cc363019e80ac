"""Tell a file's format from its content."""

import re
from pathlib import Path

from engine.core.errors import notice
from engine.core.limits import Limits
from engine.table.files.archives import TAR, ZIP, damage_refused, start_of
from engine.table.files.columnar import ARROW_FILE, ARROW_STREAM, PARQUET, open_columnar
from engine.table.files.delimited import open_delimited
from engine.table.files.encoding import Text, find_encoding
from engine.table.files.records import open_json
from engine.table.files.sheets import open_workbook
from engine.table.files.source import Source, check_size, unreadable_file
from engine.table.options import ReadOptions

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
    TAR: "a tar archive inside another archive",
    rb"\x28\xb5\x2f\xfd": "packed with Zstandard",
    rb"\x1f\x8b": "packed twice",
    rb"%PDF-": "a PDF document",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a": "an image",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|\?xml|table)": "a web page or XML",
}
_CONTROL = re.compile(r"[\0-\x08\x0e-\x19]")


def open_source(path: Path, options: ReadOptions, limits: Limits | None) -> Source:
    """Open any supported file that has been unpacked."""
    if (start := start_of(path)).startswith((ZIP, _OLD_EXCEL)):
        with damage_refused():
            return open_workbook(path, options, limits)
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

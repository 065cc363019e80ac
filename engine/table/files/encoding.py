"""Bring a text file to UTF-8."""

import shutil
from pathlib import Path

from charset_normalizer import from_bytes

from engine.core.errors import InputError, Notice, notice

BLOCK = 2**20
# In order of preference: almost any bytes are also valid Windows-1252.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def as_utf8(path: Path, target: Path, encoding: str | None) -> tuple[Path, list[Notice]]:
    notices = []
    if encoding is None:
        # No threshold: a table of codes and numbers looks like noise to the library.
        found = from_bytes(_sample(path), cp_isolation=_ENCODINGS, threshold=1e9)
        possible = {name for match in found for name in match.could_be_from_charset}
        encoding = next((name for name in _ENCODINGS if name in possible), None)
        if encoding is None:
            raise undecodable("UTF-8, UTF-16 or Windows-1252")
        if encoding == "cp1252":
            message = "The file was read as Windows-1252. If letters look wrong, set `encoding`."
            notices.append(notice("encoding", message, option="encoding"))
    if encoding in ("utf_8", "utf-8"):
        return path, notices
    try:
        with (
            path.open(encoding=encoding, newline="") as text,
            target.open("w", encoding="utf-8", newline="") as output,
        ):
            shutil.copyfileobj(text, output, BLOCK)
    except UnicodeError as error:
        raise undecodable(encoding) from error
    return target, notices


def undecodable(encoding: str) -> InputError:
    return InputError(
        "unknown_encoding",
        f"The file is not {encoding} text throughout. If it is a table, save it as UTF-8 or "
        "upload with `encoding`, such as `encoding=utf-16-le` or `encoding=windows-1251`.",
        option="encoding",
    )


def _sample(path: Path) -> bytes:
    """The first block that is not ASCII, which may lie far into the file."""
    with path.open("rb") as file:
        while block := file.read(BLOCK // 4):
            # End after a line, and on an even byte, so that no character is cut.
            block += file.readline(BLOCK)
            if not block.isascii():
                return block + b"\0" * (len(block) % 2 and bool(file.read(1)))
    return b"ascii"

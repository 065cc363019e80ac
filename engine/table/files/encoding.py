"""A file's bytes as text."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import chardet

from engine.core.errors import InputError
from engine.table.files.pieces import BLOCK

_USUAL = ("utf-8", "utf-8-sig", "utf-16", "cp1252")


def find_encoding(path: Path) -> str:
    # Only a block that is not ASCII tells them apart, and it may lie far into the file.
    with path.open("rb") as file:
        while (sample := file.read(BLOCK)) and sample.isascii():
            pass
        # Up to the end of a line, lest a last letter be taken for half of another.
        sample += file.readline(BLOCK) + b"\n" * bool(sample)
    found = chardet.detect(sample, max_bytes=3 * BLOCK, include_encodings=_USUAL)
    return found["encoding"] or "utf-8"


@dataclass(frozen=True)
class Text:
    path: Path
    encoding: str

    @contextmanager
    def open(self) -> Iterator[IO[str]]:
        """With no byte-order mark, and every kind of line end as a line feed."""
        try:
            with self.path.open(encoding=self.encoding) as file:
                if file.read(1) != "\ufeff":
                    file.seek(0)
                yield file
        except UnicodeError as error:
            raise InputError(
                "unknown_encoding",
                f"The file is not {self.encoding} text throughout. Save it as UTF-8, or upload "
                "with `encoding`, such as `encoding=windows-1251`.",
                option="encoding",
            ) from error

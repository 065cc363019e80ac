"""Walk a JSON file of any size, decoding one value at a time."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import IO, Any

from engine.core.errors import InputError, LimitError
from engine.table.files.encoding import BLOCK
from engine.table.wording import quoted

_SPACE = re.compile(r"[ \t\r\n]*")
# A value that ends or fails this close to the end of the buffer may just be cut off.
_MARGIN = 32


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise repeated_key(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return members


def repeated_key(key: str) -> InputError:
    message = f"A JSON object has the key {quoted(key)} twice. Rename or remove one."
    return InputError("duplicate_column", message, column=key)


def too_deep(limit: int | None) -> LimitError:
    stated = "" if limit is None else f" of {limit} levels"
    message = f"The JSON is nested past the limit{stated}. Send flat records or columns."
    return LimitError("json_too_deep", message, limit=limit)


class JsonStream:
    # Unlike faster parsers, this one can stop after a value, and takes the NaN that Python writes.
    _decode = json.JSONDecoder(object_pairs_hook=_object).raw_decode

    def __init__(self, file: IO[str], max_depth: int | None) -> None:
        self._file, self._max_depth = file, max_depth
        self._text, self._at, self._lines_before = "", 0, 0

    def peek(self) -> str:
        """The next character that is not white space; empty at the end."""
        while True:
            space = _SPACE.match(self._text, self._at)
            self._at = space.end() if space else self._at
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def opens(self, pattern: str) -> bool:
        """Whether the next value starts like this."""
        self.peek()
        if len(self._text) - self._at < 4096:
            self._read_more()
        return re.compile(pattern).match(self._text, self._at) is not None

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = self._decode(self._text, self._at)
            except json.JSONDecodeError as error:
                cut = error.pos + _MARGIN > len(self._text) or "Unterminated" in error.msg
                if not (cut and self._read_more()):
                    raise self.invalid(error.msg, error.pos) from None
            except RecursionError:
                raise too_deep(self._max_depth) from None
            except ValueError:
                raise self.invalid("A number has too many digits") from None
            else:
                if end + _MARGIN <= len(self._text) or not self._read_more():
                    self._at = end
                    return value

    def items(self) -> Iterator[Any]:
        """The values of the array that comes next."""
        for _ in self._entries("[", "]"):
            yield self.value()

    def members(self) -> Iterator[str]:
        """The keys of the object that comes next. Read each one's value before the next."""
        for _ in self._entries("{", "}"):
            if self.peek() != '"':
                raise self.invalid("Expecting a key in double quotes")
            key = self.value()
            self._take(":")
            yield key

    def invalid(self, cause: str, at: int | None = None) -> InputError:
        line = self._lines_before + self._text.count("\n", 0, self._at if at is None else at) + 1
        message = (
            f"The file is not valid JSON at line {line}: {cause}. Correct it, or export it again."
        )
        return InputError("invalid_json", message, line=line)

    def _entries(self, opening: str, closing: str) -> Iterator[None]:
        self._take(opening)
        if self.peek() == closing:
            self._take(closing)
            return
        yield
        while self._take("," + closing) == ",":
            yield

    def _take(self, allowed: str) -> str:
        found = self.peek()
        if not found or found not in allowed:
            raise self.invalid("Expecting " + " or ".join(map(repr, allowed)))
        self._at += 1
        return found

    def _read_more(self) -> bool:
        # Growing in proportion keeps the retries of one long value linear in its length.
        more = self._file.read(max(BLOCK, 3 * (len(self._text) - self._at)))
        if more:
            self._lines_before += self._text.count("\n", 0, self._at)
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

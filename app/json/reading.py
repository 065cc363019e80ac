"""A request's JSON. Long arrays and objects stay text, and are parsed as they are read.

So a body takes little more memory than its bytes, and its rows are counted before any is parsed.
"""

import codecs
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

import numpy as np
import orjson

from app.json.scan import scan
from engine.core.errors import InputError
from store.errors import TooLarge
from store.settings import Settings

# Parsed in about a quarter of a millisecond.
PIECE_BYTES = 2**16
# Up to here, counting brackets is quicker than a scan.
_SHORT_BYTES = 2**12
_SPACE = re.compile(rb"[ \t\r\n]*+")
_LONGEST_KEY = 2**16
_KEY = re.compile(rb'[ \t\r\n]*+("(?:[^"\\]++|\\.)*+")[ \t\r\n]*+:')


@dataclass(frozen=True)
class Document:
    text: bytearray
    settings: Settings
    loads: Callable[[Any], Any] = orjson.loads

    def root(self, end: int | None = None) -> Any:
        text, end = self.text, len(self.text) if end is None else min(end, len(self.text))
        start = len(codecs.BOM_UTF8) * text.startswith(codecs.BOM_UTF8)
        if (
            end < _SHORT_BYTES
            and text.count(b"[") + text.count(b"{") <= self.settings.max_json_depth
        ):
            return self.parsed(start, end)
        # The scan checks the depth.
        if end - start <= PIECE_BYTES and text[(at := self._skip(start, end)) : at + 1] in (
            b"[",
            b"{",
        ):
            self._scan(at, end, end, 1)
        return self.value(start, end)

    def value(self, start: int, end: int, least: int | None = None) -> Any:
        """Left as text if it is an array or object of more than `least` bytes."""
        start = self._skip(start, end)
        if end - start <= (PIECE_BYTES if least is None else least):
            return self.parsed(start, end)
        if (opening := self.text[start : start + 1]) not in (b"[", b"{"):
            self.check_size(end - start)
            return self.parsed(start, end)
        if opening == b"[":
            bounds, counts = self._scan(
                start, end, PIECE_BYTES, 2 * (end - start) // PIECE_BYTES + 2
            )
        else:
            bounds, counts = self._scan(start, end, 0, self.settings.max_columns)
        if not bounds or self._skip(bounds[-1] + 1, end) < end:
            raise self._invalid(bounds[-1] + 1 if bounds else end, "a value does not end properly")
        if self._skip(start + 1, end) == bounds[-1]:
            return [] if opening == b"[" else {}
        return LongArray(self, bounds, counts) if opening == b"[" else self._object(bounds)

    def parsed(self, start: int, end: int, around: bytes = b"") -> Any:
        part = self.text[start:end]
        try:
            return self.loads(around[:1] + part + around[1:] if around else part)
        except orjson.JSONDecodeError as error:
            near = error.doc[error.pos : error.pos + 4]
            hint = ". Send null for a missing value" * near.startswith(("NaN", "Inf", "-Inf"))
            at = start + len(error.doc[len(around) // 2 : error.pos].encode(errors="replace"))
            raise self._invalid(at, error.msg + hint) from None
        except ValueError as error:
            raise self._invalid(start, str(error)) from None

    def items(self, start: int, end: int, count: int) -> list[Any]:
        if count == 1:
            return [self.value(start, end)]
        if len(items := self.parsed(start, end, b"[]")) != count:
            raise self._invalid(start, "a value is missing")
        return items

    def check_size(self, size: int) -> None:
        if size > self.settings.max_options_bytes:
            raise TooLarge(
                "options_too_large",
                "Apart from its rows, the body is larger than "
                f"{self.settings.max_options_bytes.human_readable()} (CATE_MAX_OPTIONS_BYTES).",
            )

    def _object(self, bounds: list[int]) -> "LongObject":
        spans = {}
        for start, end in pairwise(bounds):
            if not (key := _KEY.match(self.text, start + 1, min(end, start + _LONGEST_KEY))):
                raise self._invalid(start + 1, "a key is missing")
            spans[self.parsed(*key.span(1))] = key.end(), end
        return LongObject(self, spans, bounds[-1] - bounds[0])

    def _scan(self, start: int, end: int, size: int, most: int) -> tuple[list[int], list[int]]:
        text = np.frombuffer(self.text, np.uint8, end - start, start)
        bounds, counts, pieces, depth = scan(text, size, most)
        if depth > (limit := self.settings.max_json_depth):
            message = f"The JSON nests more than {limit} levels deep (CATE_MAX_JSON_DEPTH)."
            raise InputError("json_too_deep", message)
        if pieces < 0 and bounds[most] and not size:
            message = f"A JSON object has more than {most:,} keys (CATE_MAX_COLUMNS)."
            raise TooLarge("too_many_columns", message)
        return (start + bounds[: pieces + 1]).tolist(), counts[: pieces + 1].tolist()

    def _skip(self, start: int, end: int) -> int:
        space = _SPACE.match(self.text, start, end)
        return space.end() if space else start

    def _invalid(self, at: int, cause: str) -> InputError:
        where = f"byte {at + 1:,}"
        if at < 2**24:
            line, column = self.text.count(b"\n", 0, at) + 1, at - self.text.rfind(b"\n", 0, at)
            where = f"line {line}, column {column}"
        return InputError("invalid_json", f"The body is not valid JSON at {where}: {cause}.")


class LongArray(Sequence[Any]):
    def __init__(self, document: Document, bounds: list[int], counts: list[int]) -> None:
        self.document, self.size = document, bounds[-1] - bounds[0]
        self._bounds, self._counts = bounds, counts

    def __len__(self) -> int:
        return self._counts[-1]

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(self.pieces())

    def __getitem__(self, place: Any) -> Any:
        piece = int(np.searchsorted(self._counts, place, "right")) - 1
        return self._piece(piece)[place - self._counts[piece]]

    def pieces(self) -> Iterator[list[Any]]:
        return map(self._piece, range(len(self._bounds) - 1))

    def _piece(self, at: int) -> list[Any]:
        count = self._counts[at + 1] - self._counts[at]
        return self.document.items(self._bounds[at] + 1, self._bounds[at + 1], count)


class LongObject(Mapping[str, Any]):
    def __init__(self, document: Document, spans: dict[str, tuple[int, int]], size: int) -> None:
        self.document, self.size = document, size
        self._spans, self._long = spans, dict[str, Any]()

    def __len__(self) -> int:
        return len(self._spans)

    def __iter__(self) -> Iterator[str]:
        return iter(self._spans)

    def __contains__(self, key: object) -> bool:
        return key in self._spans

    def __getitem__(self, key: str) -> Any:
        if key in self._long:
            return self._long[key]
        # Short columns stay text too, for there may be thousands of them.
        value = self.document.value(*self._spans[key], least=_SHORT_BYTES)
        if isinstance(value, LongArray | LongObject):
            self._long[key] = value
        return value


ARRAYS = (list, LongArray)


def plain(value: Any) -> Any:
    """As lists and dicts. That is for options, which are small."""
    if not isinstance(value, LongArray | LongObject):
        return value
    value.document.check_size(value.size)
    if isinstance(value, LongArray):
        return [plain(item) for item in value]
    return {key: plain(item) for key, item in value.items()}

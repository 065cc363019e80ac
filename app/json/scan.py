"""Find where a JSON array or object can be cut, without making any Python object."""

import numpy as np

from engine.core.arrays import Array, Ints
from engine.core.kernel import kernel

_QUOTE, _BACKSLASH, _COMMA = b'"\\,'
_OPEN, _CLOSE = b"[]"
# Without this bit a brace is a bracket.
_BRACE = 0x20


@kernel
def scan(text: Array, size: int, most: int) -> tuple[Ints, Ints, int, int]:
    """Cut the container that `text` starts with, at commas, into at most `most` pieces.

    A piece holds whole items and about `size` bytes, and a longer item is a piece of its own.
    Returns the bounds (the opening bracket, each cut, the closing bracket), the count of items
    before each bound, the count of pieces, and the greatest depth. With no proper end, or too
    many pieces, the count is −1.
    """
    bounds, counts = np.zeros(most + 2, np.int64), np.zeros(most + 2, np.int64)
    at = last = pieces = items = depth = deepest = 0
    while at < len(text) and pieces < most:
        byte = text[at]
        if byte == _QUOTE:
            at += 1
            while at < len(text) and text[at] != _QUOTE:
                at += 2 if text[at] == _BACKSLASH else 1
        elif byte & ~_BRACE == _OPEN:
            depth += 1
            deepest = max(deepest, depth)
        elif byte & ~_BRACE == _CLOSE or (byte == _COMMA and depth == 1):
            depth -= byte != _COMMA
            if byte == _COMMA or depth == 0:
                if at - last > size and last > bounds[pieces]:
                    pieces += 1
                    bounds[pieces], counts[pieces] = last, items
                last, items = at, items + 1
                if at - bounds[pieces] > size or depth == 0:
                    pieces += 1
                    bounds[pieces], counts[pieces] = at, items
                if depth == 0:
                    return bounds, counts, pieces if byte == text[0] + 2 else -1, deepest
        at += 1
    return bounds, counts, -1, deepest


def warm_up() -> None:
    scan(np.frombuffer(bytearray(b"[]"), np.uint8), 1, 1)

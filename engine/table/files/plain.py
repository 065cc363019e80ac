"""The fast way through delimited text: blocks with no quote and no ragged line, read by polars.

polars parses on every core and straight to numbers, but it pads short lines in silence. So it
only gets blocks whose separators have been counted.
"""

import re
from collections.abc import Mapping

import numpy as np
import polars as pl

from engine.table.spelling import PlainNumbers

_CACHE_BYTES = 2**17
_LONE_RETURN = re.compile(rb"\r(?!\n)")


def has_lone_return(block: bytes) -> bool:
    """Whether a line ends as on an old Mac, where `readline` does not see it."""
    return b"\r" in block and _LONE_RETURN.search(block) is not None


def read_plain(
    block: bytes, separator: str, names: list[str], numbers: Mapping[str, PlainNumbers]
) -> pl.DataFrame | None:
    """Whole lines as text, or as numbers in the columns named; None unless they are plain."""
    if len(names) < 2 or b'"' in block or has_lone_return(block):
        return None
    separators, padded = _scan(block, separator, "whole" in numbers.values())
    # With decimal commas polars would also take the point in 1.234 for a decimal mark.
    mark = "point" if separator == "," or b"." in block else "comma"
    types = {mark: pl.Float64, "whole": pl.String if padded else pl.Int64}
    for typed in (numbers, {}):
        try:
            frame = pl.read_csv(
                block,
                has_header=False,
                separator=separator,
                quote_char=None,
                decimal_comma=mark == "comma",
                schema={name: types.get(typed.get(name, ""), pl.String) for name in names},
            )
        except (pl.exceptions.PolarsError, OSError):
            continue
        # polars refuses a line that is too long, so with the right total none is too short.
        return frame if separators == frame.height * (len(names) - 1) else None
    return None


def _scan(block: bytes, separator: str, find_padding: bool) -> tuple[int, bool]:
    """The number of separators, and whether some cell may start like 007."""
    characters = np.frombuffer(block, np.uint8)
    count, padded = 0, block[:1] == b"0" and block[1:2].isdigit()
    for start in range(0, len(block), _CACHE_BYTES):
        part = characters[start : start + _CACHE_BYTES + 2]
        splits = part == ord(separator)
        count += int(np.count_nonzero(splits[:_CACHE_BYTES]))
        if find_padding and not padded:
            opens = splits[:-2] | (part[:-2] <= ord(" "))
            padded = bool((opens & (part[1:-1] == ord("0")) & (part[2:] - ord("0") < 10)).any())
    return count, padded

"""The fast way through delimited text: blocks with no quote and no ragged line, read by polars.

polars parses on every core and straight to numbers, but it pads short lines in silence. So it
only gets blocks whose separators have been counted.
"""

import re
from collections.abc import Mapping

import numpy as np
import polars as pl

from engine.table.spelling import DecimalMark

_LONE_RETURN = re.compile(rb"\r(?!\n)")


def has_lone_return(block: bytes) -> bool:
    """Whether a line ends as on an old Mac, where `readline` does not see it."""
    return b"\r" in block and _LONE_RETURN.search(block) is not None


def read_plain(
    block: bytes, separator: str, names: list[str], numbers: Mapping[str, DecimalMark]
) -> pl.DataFrame | None:
    """Whole lines as text, and as floats in the `numbers` columns; None unless they are plain."""
    if len(names) < 2 or b'"' in block or has_lone_return(block):
        return None
    characters = np.frombuffer(block, np.uint8)
    lines = np.count_nonzero(characters == ord("\n")) + (not block.endswith(b"\n"))
    # polars refuses a line that is too long, so with the right total none is too short.
    if np.count_nonzero(characters == ord(separator)) != lines * (len(names) - 1):
        return None
    # With decimal commas polars would also take the point in 1.234 for a decimal mark.
    mark = "point" if separator == "," or b"." in block else "comma"
    for typed in (numbers, {}):
        try:
            frame = pl.read_csv(
                block,
                has_header=False,
                separator=separator,
                quote_char=None,
                decimal_comma=mark == "comma",
                schema={n: pl.Float64 if typed.get(n) == mark else pl.String for n in names},
            )
        except (pl.exceptions.PolarsError, OSError):
            continue
        return frame if frame.height == lines else None
    return None

"""Names, values and rows as they appear in messages."""

import difflib
import re
from collections.abc import Iterable, Sequence

from engine.core.arrays import Bools
from engine.core.errors import InputError, Notice, notice

# A message shows this many items, and a warning's details this many rows.
SHOWN = 10
LISTED_ROWS = 100


def quoted(value: object) -> str:
    text = str(value)
    return repr(text if len(text) <= 80 else text[:77] + "...")


def brief(error: BaseException) -> str:
    """The start of a library's message."""
    return str(error).partition("\n")[0][:200]


def listed(values: Iterable[object]) -> str:
    items = list(values)
    more = f" and {len(items) - SHOWN:,} more" if len(items) > SHOWN else ""
    return ", ".join(map(quoted, items[:SHOWN])) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def row_list(rows: Sequence[int], count: int) -> str:
    """The first of `count` row positions, which count from 0."""
    more = f" and {count - SHOWN:,} more" if count > SHOWN else ""
    return ("row " if count == 1 else "rows ") + ", ".join(map(str, rows[:SHOWN])) + more


def naming(code: str, message: str, where: Bools) -> list[Notice]:
    """A warning if it holds for any row. `message` has a place for the rows."""
    if not len(rows := where.nonzero()[0]):
        return []
    first = rows[:LISTED_ROWS].tolist()
    return [notice(code, message.format(row_list(first, len(rows))), rows=first, count=len(rows))]


def near_match(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name most like `name`, or nothing."""
    folded = {other[:200].strip().casefold(): other for other in known}
    close = difflib.get_close_matches(name[:200].strip().casefold(), folded, n=1, cutoff=0.7)
    return f" Did you mean {quoted(folded[close[0]])}?" if close else ""


def unknown_column(name: str, known: Sequence[str]) -> InputError:
    hint = near_match(name, known) or f" Its columns are {listed(known)}."
    return InputError(
        "unknown_column", f"The dataset has no column {quoted(name)}.{hint}", column=name
    )


def by_numbers(text: str) -> str:
    """A key for sorting under which runs of digits count as numbers: W2 is before W10."""
    return re.sub(r"\d+", lambda run: run[0].zfill(20), text)

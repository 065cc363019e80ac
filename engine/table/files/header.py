"""Find the column names among the first rows of a sheet or a delimited file."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from engine.core.arrays import Bools
from engine.core.errors import InputError, Notice, notice
from engine.table.dates import read_dates
from engine.table.files.source import no_rows
from engine.table.options import ReadOptions
from engine.table.spelling import BOOLEANS, is_gap, read_numbers
from engine.table.wording import counted, listed

# The header is looked for among this many rows that are not blank.
HEAD_ROWS = 60
OPTIONS = ("header", "skip_rows", "header_rows", "keep_totals")


@dataclass(frozen=True)
class Line:
    # Where the row starts in the file, from 1.
    number: int
    cells: Sequence[str]


@dataclass(frozen=True)
class Header:
    # One for each column; blank where there is none.
    names: list[str]
    # Lines above the first row of data.
    lines: int
    notices: list[Notice]


def find_header(head: list[Line], options: ReadOptions) -> Header:
    """`head` holds the first rows after `skip_rows` that are not blank, with cells stripped."""
    if not head:
        raise no_rows()
    if options.header is False:
        return Header([""] * _usual_width(head), head[0].number - 1, [])
    filled, values, words = _classify(head)
    position = 0
    if options.skip_rows is None:
        position = _first_header(filled, values, words)
    line = head[position]
    if options.header is None and _is_data(values[position], words[position]):
        raise InputError(
            "no_header",
            f"Line {line.number} looks like data, not column names: {listed(line.cells)}. Upload "
            "with `header=false` to name the columns column_1, column_2 and so on, or with "
            "`header=true` if these are the names. `skip_rows` passes over lines above a header.",
            line=line.number,
            option="header",
        )
    below = position + 1
    if (
        options.header_rows is None
        and below < len(head) - 1
        and words[below].sum() > 1
        and not values[below].any()
    ):
        raise InputError(
            "two_headers",
            f"Lines {line.number} and {head[below].number} both look like column names. Upload "
            f"with `header_rows=2` to use the first, or `skip_rows={head[below].number - 1}` to "
            "use the second.",
            line=head[below].number,
            option="header_rows",
        )
    notices = []
    if position:
        message = (
            f"Skipped {counted(line.number - 1, 'line')} above the column names. `skip_rows` "
            "sets how many."
        )
        notices.append(notice("title_skipped", message, option="skip_rows"))
    body = head[position + (options.header_rows or 1) :]
    if not body:
        raise no_rows()
    return Header(_fit_names(list(line.cells), body), body[0].number - 1, notices)


def _usual_width(lines: list[Line]) -> int:
    return Counter(len(line.cells) for line in lines).most_common(1)[0][0]


def _classify(head: list[Line]) -> tuple[Bools, Bools, Bools]:
    """Which cells are filled; and, in the columns that mostly hold numbers, dates or booleans,
    which cells are such values and which are other words."""
    width = max(_usual_width(head), len(head[0].cells))
    cells = [cell for line in head for cell in (*line.cells, *[""] * width)[:width]]
    text = pl.Series(cells, dtype=pl.String)
    readings = pl.concat([read_numbers(text), read_dates(text)], how="horizontal")
    is_value = readings.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
    is_value |= text.str.to_lowercase().is_in(list(BOOLEANS))
    filled, values, gaps = (
        column.to_numpy().reshape(-1, width) for column in (text != "", is_value, is_gap(text))
    )
    words = ~values & ~gaps
    # The lower half is taken to be data, however long the title is.
    half = len(head) // 2
    typed = values[half:].sum(axis=0) > words[half:].sum(axis=0)
    return filled, values & typed, words & typed


def _is_data(values: Bools, words: Bools) -> bool:
    return bool(values.sum() > words.sum())


def _first_header(filled: Bools, values: Bools, words: Bools) -> int:
    """The first of the fullest rows that look like names. Titles and notes fill fewer cells."""
    used = filled.any(axis=0)
    fullness = filled.sum(axis=1)
    # An index column has no name, so a row that lacks only its first cell is full.
    fullness += (fullness == used.sum() - 1) & ~filled[:, used.argmax()]
    wide = fullness > used.sum() / 2
    if not values.any():
        return int(wide.argmax())
    named = words.any(axis=1) & (words.sum(axis=1) >= values.sum(axis=1))
    # Names do not come after two full rows of data.
    data = wide & ~named & (fullness == fullness.max())
    named &= np.cumsum(data) < 2
    best = int((fullness * named).argmax())
    if named[best] and not (fullness[:best] >= fullness[best]).any():
        return best
    return int(wide.argmax())


def _fit_names(names: list[str], body: list[Line]) -> list[str]:
    """Make up for a header that is longer or shorter than its rows only in form."""
    width = _usual_width(body)
    rows = [line.cells for line in body if len(line.cells) == width]
    if len(names) > width and not any(names[width:]):
        return names[:width]
    if len(names) < width and not any(any(cells[len(names) :]) for cells in rows):
        return names + [""] * (width - len(names))
    # R writes row numbers with no name above them.
    if len(names) == width - 1 and all(cells[0] == str(n) for n, cells in enumerate(rows, 1)):
        return ["", *names]
    return names

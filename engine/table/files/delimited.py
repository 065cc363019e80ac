"""CSV and its kin, read in blocks of whole rows."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import IO

import numpy as np
import pyarrow as pa
from pyarrow.csv import InvalidRow

from engine.core.errors import InputError, LimitError, Notice, notice
from engine.core.limits import Limits
from engine.table.files.columnar import to_frame
from engine.table.files.dialect import ESCAPES, SEPARATORS, Dialect, find_dialect
from engine.table.files.encoding import Text
from engine.table.files.header import HEAD_ROWS, OPTIONS, Line, find_header
from engine.table.files.pieces import BLOCK, holds, in_batches
from engine.table.files.source import Source, check_size, name_columns, no_rows
from engine.table.options import ReadOptions
from engine.table.wording import counted, quoted

LONGEST_LINE = 4 * 2**20


def open_delimited(text: Text, options: ReadOptions, limits: Limits | None) -> Source:
    dialect, head = _read_head(text, options, limits)
    header = find_header(head, options)
    columns, notices = name_columns(header.names, options), header.notices
    reader = _Reader(text, dialect, header.lines, [*columns], options.ragged, limits, notices)
    if options.quotes and not options.escape:
        reader.dialect = replace(dialect, escape=reader.find_escape())
    return Source(
        lambda: map(to_frame, in_batches(reader.tables())),
        columns,
        reader.locate,
        header.names,
        semicolons=dialect.separator == ";",
        options=(*OPTIONS, "separator", "quotes", "escape", "ragged"),
        notices=notices,
    )


def _read_head(
    text: Text, options: ReadOptions, limits: Limits | None
) -> tuple[Dialect, list[Line]]:
    """The file's dialect, and its first rows after `skip_rows` that are not blank."""
    skipped = options.skip_rows or 0
    with text.open() as file:
        for _ in range(skipped):
            _read_lines(file, 0)
        start = _read_lines(file, 2 * LONGEST_LINE)
    head = _first_lines(start, 5 * HEAD_ROWS)
    if head.count('"') % 2:  # It may end inside a long value.
        head = _first_lines(start, 100 * HEAD_ROWS)
    separators = [*SEPARATORS.values()]
    # Excel's own way to name the separator.
    if named := re.match(r'"?sep=([\t;,| ])"?[ \t]*(?=\n)', head):
        separators, head = [named[1]], head[named.end() :]
    if options.separator:
        separators = [SEPARATORS[options.separator]]
    dialect = find_dialect(head, separators, options)
    # A stray quote does no harm in a title, and among the rows it is refused later.
    rows, lines, _, widths = dialect.head(head).get_columns()
    if rows.is_empty():
        raise no_rows()
    check_size(limits, columns=max(widths))
    cells, _ = dialect.parse("".join(rows), [*map(str, range(max(widths)))], pad=True)
    return dialect, [
        Line(skipped + line + 1, [(cell or "").strip() for cell in row[:width]])
        for line, width, row in zip(lines, widths, to_frame(cells).rows(), strict=True)
    ]


def _first_lines(text: str, filled: int) -> str:
    return next(re.finditer(rf"(?:\n*+.*+\n){{0,{filled}}}", text))[0]


def _read_lines(file: IO[str], size: int) -> str:
    """That many characters, and the rest of the line."""
    text = file.read(size) + file.readline(LONGEST_LINE + 1)
    text += "\n" if text and not text.endswith("\n") else ""
    if len(text) - text.rfind("\n", 0, -1) - 2 > LONGEST_LINE:
        message = f"A line is longer than the limit of {LONGEST_LINE:,} bytes. Is the file a table?"
        raise LimitError("line_too_long", message, limit=LONGEST_LINE)
    # Files joined end to end may each bring a byte-order mark.
    return text.removeprefix("\ufeff").replace("\n\ufeff", "\n")


@dataclass
class _Reader:
    text: Text
    dialect: Dialect
    skipped_lines: int
    names: list[str]
    ragged: str
    limits: Limits | None
    notices: list[Notice]

    def find_escape(self) -> str | None:
        """Whether a backslash escapes a quote, as Spark writes it, or just ends a path."""
        if not holds(self.text.path, b"\\") or self._fits("none"):
            return "double"
        fitting = [escape for escape in ESCAPES if self._fits(escape)]
        if len(fitting) > 1:
            raise InputError(
                "ambiguous_escape",
                'The file holds \\", which reads two ways. Upload with `escape=backslash` if it '
                "stands for a quote, or `escape=double` if a backslash is an ordinary character.",
                option="escape",
            )
        return fitting[0] if fitting else self.dialect.escape

    def tables(self) -> Iterator[pa.Table]:
        # Some editors end a file with the DOS end-of-file mark.
        skipped, blank = 0, f" \t\x1a{self.dialect.separator}"
        for line, text in self._blocks(self.dialect):
            table, ragged = self.dialect.parse(text, self.names, self.ragged == "pad")
            for row in (row for row in ragged if row.text.strip(blank)):
                # A line break inside it may be a quote that has swallowed good lines.
                if self.ragged != "skip" or "\n" in row.text:
                    raise _ragged_row(row, line + self.dialect.rows(text)["line"][row.number - 1])
                skipped += 1
            check_size(self.limits, rows=skipped)
            yield table
        if skipped and not any(known["code"] == "ragged_rows" for known in self.notices):
            message = f"Skipped {counted(skipped, 'line')} with too few or too many values."
            self.notices.append(notice("ragged_rows", message, count=skipped))

    def locate(self, row: int) -> str:
        for line, text in self._blocks(self.dialect):
            table, ragged = self.dialect.parse(text, self.names, self.ragged == "pad")
            if row < table.num_rows:
                kept = np.delete(self.dialect.rows(text)["line"], [r.number - 1 for r in ragged])
                return f"line {line + kept[row]}"
            row -= table.num_rows
        raise IndexError(row)

    def _fits(self, escape: str) -> bool:
        try:
            return all(self._blocks(replace(self.dialect, escape=escape)))
        except InputError:
            return False

    def _blocks(self, dialect: Dialect) -> Iterator[tuple[int, str]]:
        """Whole, sound rows, after the number of their first line."""
        # Small enough for the processor's cache, unless the cost per column outweighs that.
        usual = BLOCK * min(2 + len(self.names) // 100, 32)
        line, rest, size = self.skipped_lines + 1, "", usual // 4
        with self.text.open() as file:
            for _ in range(self.skipped_lines):
                _read_lines(file, 0)
            while len(rest) <= LONGEST_LINE and (more := _read_lines(file, size)):
                text, rest, size = rest + more, "", usual
                # A quote that is still open may close in the next block.
                if not dialect.is_sound(text):
                    rest = text.split("\n", dialect.rows(text).filter(sound=False)["line"][0])[-1]
                if text := text.removesuffix(rest):
                    yield line, text
                # `str.count` takes twice as long.
                line += int(np.count_nonzero(np.frombuffer(text.encode(), np.uint8) == ord("\n")))
        if rest:
            raise InputError(
                "unclosed_quote",
                f"A quote on line {line} does not close where its value ends. Correct the line, "
                'or upload with `quotes=false` to read `"` as an ordinary character. If the '
                "columns were split at the wrong character, set `separator`.",
                line=line,
                option="quotes",
            )


def _ragged_row(row: InvalidRow, line: int) -> InputError:
    short = row.actual_columns < row.expected_columns
    remedy = ", or `ragged=pad` to read the absent values as missing" if short else ""
    return InputError(
        "ragged_row",
        f"Line {line} has {counted(row.actual_columns, 'value')}, and the table has "
        f"{counted(row.expected_columns, 'column')}: {quoted(row.text)}. Correct it, or upload "
        f"with `ragged=skip` to leave such lines out{remedy}. If the columns were split at "
        "the wrong character, set `separator`.",
        line=line,
        option="ragged",
    )

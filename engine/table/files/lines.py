"""Delimited text row by row: slow, but it knows line numbers and every dialect."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from engine.core.errors import InputError, LimitError
from engine.table.files.encoding import undecodable
from engine.table.files.header import HEAD_ROWS, Line
from engine.table.options import ReadOptions

LONGEST_LINE = 4 * 2**20
# Ties go to the earlier one: a comma may also be a decimal mark, and a space is in most labels.
SEPARATORS = {"tab": "\t", "semicolon": ";", "comma": ",", "pipe": "|", "spaces": " "}
_HEAD_CHARACTERS = 2 * LONGEST_LINE
_WIDE_GAP = re.compile(r"[ \t]{2,}|\t")

csv.field_size_limit(LONGEST_LINE)


@dataclass(frozen=True)
class Dialect:
    separator: str
    quotes: bool = True
    # Columns are lined up with two spaces or more, so a single space belongs to its label.
    aligned: bool = False

    def rows(self, lines: Iterable[str], strict: bool = False) -> Iterator[Line]:
        """Every row, blank ones included. `strict` refuses a quote that does not close."""
        if self.aligned:
            lines = (_WIDE_GAP.sub("\t", line.strip()) + "\n" for line in lines)
        elif self.separator == " ":
            lines = (line.strip().replace("\t", " ") + "\n" for line in lines)
        reader = csv.reader(
            lines,
            delimiter="\t" if self.aligned else self.separator,
            quoting=csv.QUOTE_MINIMAL if self.quotes else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=strict,
        )
        number = 1
        try:
            for cells in reader:
                yield Line(number, reader.line_num, cells)
                number = reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                "unclosed_quote",
                f"A quote on line {number} does not close where its value ends. Correct the line, "
                'or upload with `quotes=false` to read `"` as an ordinary character.',
                line=number,
                option="quotes",
            ) from error


def read_lines(path: Path, blanked: int = 0) -> Iterator[str]:
    """The first `blanked` lines come empty, so that the rest keep their numbers."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(iter(partial(file.readline, LONGEST_LINE), "")):
                if len(line) == LONGEST_LINE:
                    raise line_too_long()
                yield "\n" if number < blanked else line
    except UnicodeDecodeError as error:
        raise undecodable("UTF-8") from error


def line_too_long() -> LimitError:
    message = f"A line is longer than the limit of {LONGEST_LINE:,} bytes. Is the file a table?"
    return LimitError("line_too_long", message, limit=LONGEST_LINE)


def read_head(path: Path, options: ReadOptions) -> tuple[Dialect, list[Line]]:
    """The file's dialect, and its first rows after `skip_rows` that are not blank."""
    skipped = options.skip_rows or 0
    lines, size = [], 0
    for line in islice(read_lines(path), skipped, skipped + 100 * HEAD_ROWS):
        lines.append(line)
        if (size := size + len(line)) > _HEAD_CHARACTERS:
            break
    if "".join(lines[:HEAD_ROWS]).count("\0") > sum(map(len, lines[:HEAD_ROWS])) / 4:
        raise undecodable("UTF-8")
    separators = [SEPARATORS[options.separator]] if options.separator else [*SEPARATORS.values()]
    # Excel's own way to name the separator.
    if lines and (named := re.fullmatch(r'"?sep=([\t;,| ])"?\s*', lines[0])):
        separators, lines[0] = separators if options.separator else [named[1]], "\n"
    dialects = [Dialect(separator, options.quotes) for separator in separators]
    if " " in separators:
        dialects.append(Dialect(" ", options.quotes, aligned=True))
    heads = {dialect: _filled_rows(dialect, ["\n"] * skipped + lines) for dialect in dialects}
    dialect = max(dialects, key=lambda dialect: _evenness(dialect, heads[dialect]))
    if not _evenness(dialect, heads[dialect]) and not options.separator:
        dialect = next((one for one in dialects if one.separator == ","), dialect)
    return dialect, heads[dialect]


def _filled_rows(dialect: Dialect, lines: list[str]) -> list[Line]:
    rows = (
        Line(row.number, row.end, [cell.strip() for cell in row.cells])
        for row in dialect.rows(lines)
    )
    return list(islice((row for row in rows if any(row.cells)), HEAD_ROWS))


def _evenness(dialect: Dialect, rows: list[Line]) -> float:
    """The share of rows that split into the usual number of cells, if that is two or more.

    `csv.Sniffer` gives up on a title above the table, which this only counts against all alike.
    """
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    if widths.total() < len(rows) / 3 or not widths:
        return 0.0
    width, count = widths.most_common(1)[0]
    # One column of labels such as "New York" is not two columns.
    if dialect.separator == " " and count < len(rows) and (width == 2 or count < len(rows) / 2):
        return 0.0
    return count / len(rows)

"""CSV and its kin, streamed in batches."""

import csv
from collections.abc import Iterator, Mapping
from itertools import chain, islice, repeat
from pathlib import Path
from typing import IO

import polars as pl
import pyarrow as pa
import pyarrow.csv

from engine.core.errors import InputError, Notice, notice
from engine.core.limits import Limits
from engine.table.files.encoding import undecodable
from engine.table.files.header import OPTIONS, find_header
from engine.table.files.lines import LONGEST_LINE, Dialect, line_too_long, read_head, read_lines
from engine.table.files.plain import has_lone_return, read_plain
from engine.table.files.source import Source, check_size, name_columns, unreadable_file
from engine.table.options import ReadOptions
from engine.table.spelling import PlainNumbers
from engine.table.wording import counted, quoted

# Finding a row's line means reading up to it slowly, so later rows are given by their number.
_LOCATED_ROWS = 200_000
_BATCH_BYTES = (2**24, 2**28)


def open_delimited(
    path: Path, scratch: Path, options: ReadOptions, limits: Limits | None
) -> Source:
    dialect, head = read_head(path, options)
    check_size(limits, columns=max((len(line.cells) for line in head), default=0))
    header = find_header(head, options)
    check_size(limits, columns=len(header.names))
    names, unnamed = name_columns(header.names, options)
    semicolons = dialect.separator == ";"
    if dialect.separator == " " or _spaces_before_quotes(path, dialect, head[-1].end):
        path, dialect = _rewrite(path, scratch, dialect, header.lines), Dialect(",")
    reader = _Reader(path, dialect, header.lines, names, options.ragged, limits)
    source: Source = Source(
        lambda: reader.batches(source.numbers),
        reader.locate,
        unnamed,
        grid=True,
        semicolons=semicolons,
        options=(*OPTIONS, "separator", "quotes", "ragged"),
        notices=reader.notices,
    )
    source.notices += header.notices
    return source


def _spaces_before_quotes(path: Path, dialect: Dialect, lines: int) -> bool:
    opening = f'{dialect.separator} "'
    return dialect.quotes and any(opening in line for line in islice(read_lines(path), lines))


def _rewrite(path: Path, target: Path, dialect: Dialect, skipped: int) -> Path:
    """As plain CSV, line for line: Arrow's parser knows nothing of padding."""
    with target.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(row.cells for row in dialect.rows(read_lines(path, skipped)))
    return target


class _Reader:
    def __init__(
        self,
        path: Path,
        dialect: Dialect,
        skipped_lines: int,
        names: list[str],
        ragged: str,
        limits: Limits | None,
    ) -> None:
        self.path, self.dialect, self.skipped_lines = path, dialect, skipped_lines
        self.names, self.ragged, self.limits = names, ragged, limits
        self.notices: list[Notice] = []
        self._quotes_checked = not dialect.quotes
        self._passed_over = self._skipped = self._plain_rows = 0
        self._refused: pyarrow.csv.InvalidRow | None = None

    def batches(self, numbers: Mapping[str, PlainNumbers]) -> Iterator[pl.DataFrame]:
        self._passed_over = self._skipped = self._plain_rows = 0
        # Each batch costs a little per column, so a wide table comes in larger ones.
        least, most = _BATCH_BYTES
        usual = min(max(least, len(self.names) * 2**17), most)
        # The first batch is read with no knowledge of its columns, which is slow.
        sizes = chain([usual // 32], repeat(usual))
        with self.path.open("rb") as file:
            title = b"".join(file.readline(LONGEST_LINE) for _ in range(self.skipped_lines))
            start = 0
            while not has_lone_return(title):
                block = _whole_lines(file, next(sizes))
                if block == b"":
                    return
                frame = block and read_plain(block, self.dialect.separator, self.names, {**numbers})
                if not isinstance(frame, pl.DataFrame):
                    break
                start = file.tell()
                self._plain_rows += frame.height
                yield frame
        yield from self._careful_batches(start, sizes)

    def _careful_batches(self, start: int, sizes: Iterator[int]) -> Iterator[pl.DataFrame]:
        """The rest of the file from a byte on, through Arrow, which reports ragged lines."""
        blocks: list[pa.RecordBatch] = []
        wanted = next(sizes)
        try:
            for block in self._open(start):
                if not self._quotes_checked and any(map(_has_line_break, block.columns)):
                    self._check_quotes()
                blocks.append(block)
                if sum(block.nbytes for block in blocks) >= wanted:
                    yield pl.DataFrame(pa.Table.from_batches(blocks))
                    blocks, wanted = [], next(sizes)
        except pa.ArrowInvalid as error:
            raise self._explain(error) from error
        if blocks:
            yield pl.DataFrame(pa.Table.from_batches(blocks))
        if self._skipped and not any(known["code"] == "ragged_rows" for known in self.notices):
            message = f"Skipped {counted(self._skipped, 'line')} with too few or too many values."
            self.notices.append(notice("ragged_rows", message, count=self._skipped))

    def locate(self, row: int) -> str:
        if row < _LOCATED_ROWS:
            kept = (number for number, width in self._widths() if self._keeps(width))
            for number in islice(kept, row, None):
                return f"line {number}"
        return f"data row {row + 1}"

    def _open(self, start: int) -> pyarrow.csv.CSVStreamingReader:
        file = pa.OSFile(str(self.path))
        file.seek(start)
        return pyarrow.csv.open_csv(
            file,
            pyarrow.csv.ReadOptions(
                column_names=self.names,
                skip_rows=0 if start else self.skipped_lines,
                block_size=LONGEST_LINE,
                use_threads=False,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.dialect.separator,
                quote_char='"' if self.dialect.quotes else False,
                newlines_in_values=True,
                invalid_row_handler=self._on_ragged,
                pad_short_rows=self.ragged == "pad",
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(self.names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )

    def _keeps(self, width: int) -> bool:
        return width == len(self.names) or (self.ragged == "pad" and width < len(self.names))

    def _on_ragged(self, row: pyarrow.csv.InvalidRow) -> str:
        # Some editors end a file with the DOS end-of-file mark.
        blank = not row.text.strip(f" \t\x1a{self.dialect.separator}")
        self._passed_over += 1
        too_many = self.limits is not None and self._passed_over > self.limits.max_rows
        # A line break inside it may be a quote that has swallowed good lines.
        if not too_many and (blank or (self.ragged == "skip" and "\n" not in row.text)):
            self._skipped += not blank
            return "skip"
        self._refused = row
        return "error"

    def _widths(self) -> Iterator[tuple[int, int]]:
        """The line and the number of cells of each row that is not an empty line."""
        rows = self.dialect.rows(read_lines(self.path, self.skipped_lines))
        return ((row.number, len(row.cells)) for row in rows if row.cells)

    def _check_quotes(self) -> None:
        """A value with a line break is either meant, or a stray quote that has swallowed rows."""
        self._quotes_checked = True
        for _ in self.dialect.rows(read_lines(self.path, self.skipped_lines), strict=True):
            pass

    def _explain(self, error: pa.ArrowInvalid) -> InputError:
        check_size(self.limits, rows=self._passed_over)
        if "UTF8" in str(error):
            return undecodable("UTF-8")
        row = self._refused
        if not self._quotes_checked and (row is None or "\n" in row.text):
            self._check_quotes()
        if row is None:
            return line_too_long() if "straddl" in str(error) else unreadable_file(str(error))
        position = row.number - 1 + (self._plain_rows or -self.skipped_lines)
        found = islice(self._widths(), position, None) if position < _LOCATED_ROWS else iter(())
        line = next(found, (self.skipped_lines + position + 1, 0))[0]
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


def _whole_lines(file: IO[bytes], size: int) -> bytes | None:
    """The next bytes, up to the end of a line; None if no line ends in reach."""
    start = file.tell()
    file.seek(start + size)
    rest = len(file.readline(LONGEST_LINE))
    file.seek(start)
    return file.read(size + rest) if rest < LONGEST_LINE else None


def _has_line_break(column: pa.Array) -> bool:
    characters = column.buffers()[2]
    return characters is not None and b"\n" in characters.to_pybytes()

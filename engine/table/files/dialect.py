"""One way to write delimited text, and which of them a file is written in.

Arrow's parser gives the cells. It takes a stray quote in silence, counts no lines and knows
nothing of padding, so a pattern for a row does those.
"""

from collections import Counter
from dataclasses import dataclass

import polars as pl
import pyarrow as pa
from pyarrow import csv

from engine.table.files.header import HEAD_ROWS
from engine.table.options import ReadOptions

# Ties go to the earlier one: a comma may also be a decimal mark, and a space is in most labels.
SEPARATORS = {"tab": "\t", "semicolon": ";", "comma": ",", "pipe": "|", "spaces": " "}
ESCAPES = ("double", "backslash")
# A quoted value, by how it spells a quote. "none" has no backslash before one.
_QUOTED = {
    "double": r'"(?:[^"]|"")*"',
    "backslash": r'"(?:[^"\\]|\\(?s:.))*"',
    "none": r'"(?:\\*[^"\\]|"")*"',
}


@dataclass(frozen=True)
class Dialect:
    separator: str
    # None where a quote is an ordinary character.
    escape: str | None
    # Columns are lined up with two spaces or more, so a single space belongs to its label.
    aligned: bool = False

    def is_sound(self, text: str) -> bool:
        """Whether each quote that opens a value closes where the value ends."""
        return '"' not in text or _contains(text, f"^(?:{self._patterns()[1]})*$")

    def rows(self, text: str) -> pl.DataFrame:
        """Each row's `text`, `line` from 0 and `width`. One not `sound` loses its quotes."""
        field, whole = self._patterns()
        row = pl.col("text")
        breaks = row.str.count_matches("\n", literal=True).cast(pl.Int64)
        empty = r"^[ \t]*\n$" if self.separator == " " else r"^\n$"
        return (
            _matches(text, rf"{whole}|.*\n")
            .with_columns(line=breaks.cum_sum() - breaks, sound=row.str.contains(f"^{whole}$"))
            .filter(~row.str.contains(empty))
            .with_columns(text=pl.when("sound").then(row).otherwise(row.str.replace_all('"', "")))
            .with_columns(width=row.str.count_matches(field))
        )

    def head(self, text: str) -> pl.DataFrame:
        """The first rows that are not blank."""
        filled = pl.col("text").str.contains(rf'[^\s"\x1a{self.separator}]')
        return self.rows(text).filter(filled).head(HEAD_ROWS)

    def parse(
        self, text: str, names: list[str], pad: bool
    ) -> tuple[pa.Table, list[csv.InvalidRow]]:
        """The cells of sound text, and the rows left out for their width."""
        content = self._plain(text).encode()
        ragged: list[csv.InvalidRow] = []

        def leave_out(row: csv.InvalidRow) -> str:
            ragged.append(row)
            return "skip"

        table = csv.read_csv(
            pa.py_buffer(content),
            # Only on one thread does Arrow give a ragged row's number.
            csv.ReadOptions(column_names=names, block_size=len(content) + 1, use_threads=False),
            csv.ParseOptions(
                delimiter=self.separator.replace(" ", "\t"),
                quote_char='"' if self.escape else False,
                newlines_in_values=True,
                invalid_row_handler=leave_out,
                pad_short_rows=pad,
            ),
            csv.ConvertOptions(
                default_column_type=pa.string(),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
        return table, ragged

    def _plain(self, text: str) -> str:
        """With tabs for runs of spaces, doubled quotes, and no space before an opening quote."""
        field = pl.col("text")
        if self.separator == " ":
            field = field.str.strip_chars_start(" \t").str.replace(r"[ \t]+\n$", "\n")
            field = field.str.replace(r"[ \t]+$", "\t")
        elif self.escape and '"' in text and _contains(text, rf'(?:^|[\n{self.separator}]) +"'):
            field = field.str.replace('^ +"', '"')
        elif self.escape != "backslash":
            return text
        if self.escape == "backslash":
            doubled = field.str.replace_many({"\\\\": "\\", '\\"': '""'})
            field = pl.when(field.str.starts_with('"')).then(doubled).otherwise(field)
        return _matches(text, self._patterns()[0]).select(field.str.join()).item()

    def _patterns(self) -> tuple[str, str]:
        """For a value with what ends it, and for a row."""
        pad, stop, gap = " *", self.separator, f" *[{self.separator}]"
        if self.separator == " ":
            pad, stop, gap = r"[ \t]*", r" \t", r"(?:[ \t]{2,}|\t)" if self.aligned else r"[ \t]+"
        rest = rf"(?: ?[^\n{stop}])*" if self.aligned else rf"[^\n{stop}]*"
        start = rf'{_QUOTED[self.escape]}|[^\n {stop}"]' if self.escape else rf"[^\n {stop}]"
        value = f"{pad}(?:{start}{rest})?"
        return rf"{value}(?:{pad}\n|{gap})", rf"(?:{value}{gap})*{value}{pad}\n"


def find_dialect(head: str, separators: list[str], options: ReadOptions) -> Dialect:
    """The one that splits the first rows most evenly. Text that none splits counts as CSV."""
    escapes = [options.escape] if options.escape else ESCAPES if '\\"' in head else ["double"]
    dialects = [
        Dialect(separator, escape if options.quotes else None, aligned)
        for separator in separators
        for aligned in ([False, True] if separator == " " else [False])
        for escape in escapes
    ]
    heads = {dialect: dialect.head(head) for dialect in dialects}
    best = max(dialects, key=lambda one: (_evenness(one, heads[one]), heads[one]["sound"].sum()))
    if _evenness(best, heads[best]):
        return best
    return next((dialect for dialect in dialects if dialect.separator == ","), dialects[0])


def _evenness(dialect: Dialect, rows: pl.DataFrame) -> float:
    """The share of rows that split into the usual number of cells, if that is two or more."""
    split = Counter(width for width in rows["width"] if width > 1)
    if not split or split.total() < rows.height / 3:
        return 0.0
    width, count = split.most_common(1)[0]
    share = count / rows.height
    # One column of labels such as "New York" is not two columns.
    return 0.0 if dialect.separator == " " and share < (1 if width == 2 else 0.5) else share


def _matches(text: str, pattern: str) -> pl.DataFrame:
    return pl.Series([text]).str.extract_all(pattern)[0].to_frame("text")


def _contains(text: str, pattern: str) -> bool:
    return bool(pl.Series([text]).str.contains(pattern)[0])

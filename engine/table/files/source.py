"""What every format's reader gives, and the limits and refusals that they share."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import polars as pl

from engine.core.errors import InputError, LimitError, Notice
from engine.core.limits import Limits
from engine.table.options import ReadOptions
from engine.table.wording import quoted

# What programs call a column that has no name, and the names that polars takes for patterns.
_NO_NAME = re.compile(r"|Unnamed: \d+|__index_level_0__|\*|\^.*\$")
_LONGEST_NAME = 1000


@dataclass
class Source:
    # Yields the rows in order, and may be called again. Cells may be typed or still text.
    batches: Callable[[], Iterator[pl.DataFrame]]
    # Every column so far, skipped ones too, and whether its name was made up.
    columns: dict[str, bool]
    # Where the row at a position stands in the file, in words.
    locate: Callable[[int], str] = lambda row: f"row {row + 1}"
    # The header's cells as written, in a sheet or a delimited file. Only these hold clutter.
    header: list[str] | None = None
    # The file states each column's type.
    typed: bool = False
    # Semicolons hint at decimal commas, so 1.234 cannot be taken at face value.
    semicolons: bool = False
    # The options that only some formats take, as far as this one did.
    options: tuple[str, ...] = ()
    notices: list[Notice] = field(default_factory=list)


def name_columns(header: Sequence[str], options: ReadOptions) -> dict[str, bool]:
    """Distinct, trimmed names, and whether each had to be made up."""
    given = [unicodedata.normalize("NFC", name.replace("\n", " ")).strip() for name in header]
    taken = set(given)
    names: dict[str, bool] = {}
    copies: dict[str, int] = {}
    for position, name in enumerate(given, 1):
        if len(name) > _LONGEST_NAME or "\0" in name:
            raise unreadable_file(f"column {position} has no usable name ({quoted(name)})")
        blank = bool(_NO_NAME.fullmatch(name))
        if not blank and name in names and options.duplicates == "error":
            raise InputError(
                "duplicate_column",
                f"Columns {given.index(name) + 1} and {position} are both named {quoted(name)}. "
                "Rename one, or upload with `duplicates=rename` to number the later ones.",
                column=name,
                option="duplicates",
            )
        if blank or name in names:
            name = stem = f"column_{position}" if blank else name
            while name in taken:
                copies[stem] = copies.get(stem, 1) + 1
                name = f"{stem}_{copies[stem]}"
            taken.add(name)
        names[name] = blank
    return names


def check_size(limits: Limits | None, rows: int = 0, columns: int = 0, size: int = 0) -> None:
    if limits is None:
        return
    for count, limit, code, unit in (
        (rows, limits.max_rows, "too_many_rows", "rows"),
        (columns, limits.max_columns, "too_many_columns", "columns"),
        (size, limits.max_unpacked_bytes, "too_large_unpacked", "bytes once unpacked"),
    ):
        if count > limit:
            message = (
                f"The file has more than the limit of {limit:,} {unit}. Upload only the rows "
                "and columns that the model needs."
            )
            raise LimitError(code, message, limit=limit)


def unreadable_file(cause: str) -> InputError:
    formats = "CSV, TSV, Parquet, Arrow, xlsx, JSON or JSON Lines, plain or gzipped"
    return InputError("unreadable_file", f"The file cannot be read: {cause}. Send {formats}.")


def joined_files(kind: str) -> InputError:
    message = f"The file is several {kind} files joined end to end. Save their rows as one table."
    return InputError("joined_files", message)


def no_rows() -> InputError:
    message = "The file holds no rows of data. Check the export that made it."
    return InputError("empty_file", message)

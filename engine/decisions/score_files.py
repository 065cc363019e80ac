"""Writing a scored table in batches, and adding up the batches' warnings."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq

from engine.core.errors import Notice, notice
from engine.table.wording import LISTED_ROWS, listed

# A spreadsheet runs a cell that starts with one of these, unless it is a plain number.
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def writer(
    target: Path, kind: str, stack: ExitStack, warnings: "Warnings"
) -> Callable[[pl.DataFrame], None]:
    out = stack.enter_context(open(target, "wb"))  # noqa: SIM115
    parquet: list[pq.ParquetWriter] = []

    def write_parquet(frame: pl.DataFrame) -> None:
        table = frame.to_arrow()
        if not parquet:
            texts = [name for name, dtype in frame.schema.items() if dtype == pl.String]
            writer = pq.ParquetWriter(out, table.schema, use_dictionary=texts, compression="snappy")
            parquet.append(stack.enter_context(writer))
        parquet[0].write_table(table)

    def write_csv(frame: pl.DataFrame) -> None:
        names = _as_text(pl.Series(frame.columns))
        columns = [_as_text(column) if column.dtype == pl.String else column for column in frame]
        if not all(safe.equals(column) for safe, column in zip(columns, frame, strict=True)):
            message = (
                "Some text starts with =, +, - or @, and has an apostrophe put before it so that "
                "a spreadsheet will not run it. Parquet keeps it unchanged."
            )
            warnings.add([notice("text_escaped", message)], 0)
        safe = pl.DataFrame(dict(zip(names, columns, strict=True)))
        safe.write_csv(out, include_header=not out.tell())

    return write_csv if kind == "csv" else write_parquet


def _as_text(cells: pl.Series) -> pl.Series:
    risky = (cells.str.contains(_FORMULA) & ~cells.str.contains(_NUMBER)).fill_null(False)
    return ("'" + cells).zip_with(risky, cells).rename(cells.name) if risky.any() else cells


class Warnings:
    """One warning for each code and column, with rows counted over the whole file."""

    def __init__(self) -> None:
        self._found: dict[tuple[str, str | None], Notice] = {}

    def add(self, notices: list[Notice], offset: int) -> None:
        for new in notices:
            key = new["code"], new.get("column")
            if "rows" not in new:
                self._found.setdefault(key, new)
                continue
            known = self._found.setdefault(key, new | {"rows": [], "count": 0})
            known["rows"] = (known["rows"] + [row + offset for row in new["rows"]])[:LISTED_ROWS]
            known["count"] += new["count"]
            if offset:
                where = f" in column {listed([key[1]])}" if key[1] else ""
                what = new["code"].replace("_", " ").capitalize()
                known["message"] = f"{what}{where}: {known['count']:,} rows. `rows` has the first."

    def merged(self) -> list[Notice]:
        return list(self._found.values())

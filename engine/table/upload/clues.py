"""What a column's cells look like, gathered batch by batch until the whole file has been seen."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import islice
from typing import get_args

import polars as pl

from engine.table.columns import column_type
from engine.table.dates import read_dates
from engine.table.spelling import (
    GROUPED_BY_POINT,
    LABEL_GAPS,
    DecimalMark,
    PlainNumbers,
    is_gap,
    read_booleans,
    read_numbers,
    read_units,
)
from engine.table.upload.cells import Entries

# Distinct values are remembered up to this many.
FEW = 20
# A column with this many words, and ten for each value, is text whatever follows.
_SURELY_TEXT = 1000
# Countries, states and currencies, and the sales regions that stand beside North America.
_CODE = r"^(?:[A-Z]{2,3}|EMEA|APAC|APJC|LATAM|ASIA|MENA|DACH)$"


@dataclass(frozen=True)
class Example:
    text: str
    row: int


@dataclass
class Clues:
    # Cells by what they read as: number, boolean, date or word. Gaps are not counted.
    counts: Counter[str] = field(default_factory=Counter)
    # Up to FEW + 1 distinct values of each of those, and of the gaps.
    seen: dict[str, set[object]] = field(default_factory=dict)
    # The first cell with each trait that bears on how the column is read.
    first: dict[str, Example] = field(default_factory=dict)
    # The first number with each currency, with a percent sign, or bare ("").
    units: dict[str, Example] = field(default_factory=dict)
    # Every word so far is short and in capitals, like a country code.
    codes: bool = True
    # The column counts the rows from this number, so far.
    counts_from: int | None = None

    @property
    def surely_text(self) -> bool:
        words = self.counts["word"]
        return words >= _SURELY_TEXT and words >= 10 * (self.counts.total() - words)

    @property
    def plain_numbers(self) -> PlainNumbers | None:
        """How the column spells its numbers, if it holds nothing else and leaves no doubt."""
        pure = self.counts["number"] == self.counts.total() and not self.seen.get("gap")
        if not pure or list(self.units) != [""]:
            return None
        if not {"fraction", "zero", "long"} & self.first.keys():
            return "whole"
        marks = [mark for mark in get_args(DecimalMark) if mark in self.first]
        return marks[0] if len(marks) == 1 else None

    def distinct(self, kind: str) -> int:
        return len(self.seen.get(kind, ()))

    def add(self, cells: pl.Series | Entries, rows: pl.Series) -> None:
        """One batch; `rows` holds each cell's position in the file."""
        if isinstance(cells, pl.Series):
            self._add_typed(cells, rows)
        elif cells.numbers is None:
            self._add_labels(cells.text)
        else:
            self._add_text(cells.entries(rows), cells.numbers)

    def _add_typed(self, column: pl.Series, rows: pl.Series) -> None:
        if not column.count():
            return
        self._count(column_type(column), column, rows, column.count())
        traits = {pl.Float64: "fraction", pl.Datetime: "time"}
        if trait := traits.get(column.dtype.base_type()):
            self._note(trait, column, rows, column.is_not_null())

    def _add_labels(self, text: pl.Series) -> None:
        gaps = text.is_in(LABEL_GAPS)
        if gaps.any():
            self._remember("gap", text.filter(gaps).unique())
            text = text.filter(~gaps)
        self._check_codes(text)

    def _add_text(self, entries: pl.DataFrame, numbers: pl.Series) -> None:
        plain = numbers.is_not_nan().fill_null(False)
        if plain.all():
            self._add_plain(entries, numbers)
            return
        if plain.any():
            self._add_plain(entries.filter(plain), numbers.filter(plain))
        rest = ~plain & entries["text"].is_not_null()
        if rest.any():
            self._add_spelt(entries.filter(rest))

    def _add_plain(self, entries: pl.DataFrame, numbers: pl.Series) -> None:
        text, rows, counts = entries.get_columns()
        self._count("number", numbers, rows, int(counts.sum()))
        if "" not in self.units and (at := _first(numbers != 0)) is not None:
            self.units[""] = Example(text[at], rows[at])
        if "fraction" not in self.first:
            whole = numbers if numbers.dtype == pl.Int64 else text.cast(pl.Int64, strict=False)
            if whole.has_nulls():
                broken, digits = whole.is_null(), text.str.contains(r"^\d+$")
                self._note("fraction", text, rows, broken & ~digits)
                self._note("long", text, rows, broken & digits)
            self._note("zero", text, rows, text.str.starts_with("0") & (text != "0"))
        unsettled = "fraction" in self.first and "point" not in self.first
        if unsettled and (dotted := text.str.contains(".", literal=True)).any():
            grouped = text.str.contains(GROUPED_BY_POINT)
            self._note("point", text, rows, dotted & ~grouped)
            self._note("point_or_group", text, rows, grouped)

    def _add_spelt(self, entries: pl.DataFrame) -> None:
        gaps = is_gap(entries["text"])
        if gaps.any():
            text, _, counts = entries.filter(gaps).get_columns()
            self._remember("gap", text.unique(maintain_order=True))
            self.counts["none"] += int(counts.filter(text.str.to_lowercase() == "none").sum())
            entries = entries.filter(~gaps)
        # No text is of two kinds, so trying the commonest first only saves work.
        adders = {
            "boolean": self._add_booleans,
            "number": self._add_numbers,
            "date": self._add_dates,
        }
        for kind in sorted(adders, key=lambda kind: -self.counts[kind]):
            if entries.height:
                entries = entries.filter(~adders[kind](entries))
        self._count_entries("word", entries)
        if entries.height:
            self._check_codes(entries["text"])

    def _add_booleans(self, entries: pl.DataFrame) -> pl.Series:
        found = read_booleans(entries["text"]).is_not_null()
        if found.any():
            lowered = entries.filter(found).with_columns(pl.col("text").str.to_lowercase())
            self._count_entries("boolean", lowered)
        return found

    def _add_numbers(self, entries: pl.DataFrame) -> pl.Series:
        text, rows, _ = entries.get_columns()
        point, comma = read_numbers(text).get_columns()
        found = point.is_not_null() | comma.is_not_null()
        if not found.any():
            return found
        self._count_entries("number", entries.filter(found))
        self._note("fraction", text, rows, found)
        self._note("point", text, rows, found & comma.is_null())
        self._note("comma", text, rows, found & point.is_null())
        commas = text.str.contains(",", literal=True)
        self._note("comma_or_group", text, rows, (point != comma) & commas)
        self._note("point_or_group", text, rows, (point != comma) & ~commas)
        units = entries.with_columns(unit=read_units(text))
        units = units.filter(found & (point.fill_null(comma) != 0))
        firsts = units.unique("unit", keep="first", maintain_order=True)
        for example, row, _, unit in firsts.iter_rows():
            self.units.setdefault(unit, Example(example, row))
        return found

    def _add_dates(self, entries: pl.DataFrame) -> pl.Series:
        text, rows, _ = entries.get_columns()
        day_first, month_first = read_dates(text).get_columns()
        moments = day_first.fill_null(month_first)
        found = moments.is_not_null()
        if not found.any():
            return found
        self._count_entries("date", entries.filter(found))
        self._note("day_first", text, rows, found & month_first.is_null())
        self._note("month_first", text, rows, found & day_first.is_null())
        self._note("either_order", text, rows, day_first != month_first)
        self._note("time", text, rows, moments != moments.dt.truncate("1d"))
        return found

    def _check_codes(self, words: pl.Series) -> None:
        self.codes = self.codes and words.str.contains(_CODE).all()

    def _count_entries(self, kind: str, entries: pl.DataFrame) -> None:
        if entries.height:
            text, rows, counts = entries.get_columns()
            self._count(kind, text, rows, int(counts.sum()))

    def _count(self, kind: str, values: pl.Series, rows: pl.Series, count: int) -> None:
        self.counts[kind] += count
        if kind not in self.first:
            self._note(kind, values, rows, values.is_not_null())
        self._remember(kind, values)

    def _remember(self, kind: str, values: pl.Series) -> None:
        seen = self.seen.setdefault(kind, set())
        if len(seen) <= FEW:
            distinct = dict.fromkeys(values.head(1000).to_list())
            distinct.pop(None, None)
            seen.update(islice(distinct, FEW + 1))

    def _note(self, trait: str, values: pl.Series, rows: pl.Series, where: pl.Series) -> None:
        if trait not in self.first and (at := _first(where)) is not None:
            self.first[trait] = Example(str(values[at]), rows[at])


def _first(where: pl.Series) -> int | None:
    return where.arg_max() if where.any() else None

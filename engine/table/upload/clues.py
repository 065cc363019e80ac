"""What a column's cells look like, gathered batch by batch until the whole file has been seen."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import islice

import polars as pl

from engine.table.columns import column_type
from engine.table.dates import read_dates
from engine.table.spelling import (
    GROUPED,
    LABEL_GAPS,
    is_gap,
    read_booleans,
    read_numbers,
    read_units,
)
from engine.table.upload.cells import Cells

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
    # Cells by what they read as: number, boolean, date or word. Of gaps, only "none" counts.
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

    def distinct(self, kind: str) -> int:
        return len(self.seen.get(kind, ()))

    def add(self, cells: Cells, rows: pl.Series) -> None:
        """One batch; `rows` holds each cell's position in the file."""
        column, words = cells.values, self.counts["word"]
        entries = cells.entries(rows)
        if column.dtype != pl.String:
            self._count(column_type(column), entries, column.count())
            if trait := {pl.Float64: "fraction", pl.Datetime: "time"}.get(column.dtype.base_type()):
                self._note(trait, entries, column.is_not_null())
        elif words >= max(_SURELY_TEXT, 10 * (self.counts.total() - words)):
            gaps = column.is_in(LABEL_GAPS)
            self._remember("gap", column.filter(gaps).unique())
            self.codes = self.codes and column.filter(~gaps).str.contains(_CODE).all()
        else:
            numbers = cells.numbers
            if numbers.count():
                plain = entries.filter(numbers.is_not_null()) if numbers.has_nulls() else entries
                self._add_plain(plain, numbers.drop_nulls(), cells.decimal)
            if numbers.count() < column.count():
                rest = entries.filter(numbers.is_null() & column.is_not_null()).group_by("text")
                self._add_spelt(rest.agg(pl.min("row"), pl.sum("count")).sort("row"))

    def _add_plain(self, entries: pl.DataFrame, numbers: pl.Series, mark: str) -> None:
        text = entries["text"]
        self._count("number", entries, int(entries["count"].sum()))
        if "" not in self.units and (at := _first(numbers != 0)) is not None:
            self.units[""] = Example(text[at], entries["row"][at])
        if "fraction" not in self.first and numbers.dtype != pl.Int64:
            broken = entries.filter(text.cast(pl.Int64, strict=False).is_null())
            digits = broken["text"].str.contains(r"^[-+]?\d+$")
            self._note("fraction", broken, ~digits)
            self._note("long", broken, digits)
        if "fraction" not in self.first:
            self._note("zero", entries, text.str.starts_with("0") & (text != "0"))
        elif mark not in self.first:
            marked = text.str.contains("." if mark == "point" else ",", literal=True)
            grouped = text.str.contains(GROUPED[mark])
            self._note(mark, entries, marked & ~grouped)
            self._note(f"{mark}_or_group", entries, grouped)

    def _add_spelt(self, entries: pl.DataFrame) -> None:
        """Each distinct `text`, with the first `row` that holds it and the `count` that do."""
        gaps = is_gap(entries["text"])
        text, _, counts = entries.filter(gaps).get_columns()
        if len(text):
            self._remember("gap", text)
            self.counts["none"] += int(counts.filter(text.str.to_lowercase() == "none").sum())
        entries = entries.filter(~gaps)
        kinds = {"boolean": self._booleans, "number": self._numbers, "date": self._dates}
        # No text is of two kinds, so trying the commonest first only saves work.
        for kind in (*sorted(kinds, key=lambda kind: -self.counts[kind]), "word"):
            if entries.height:
                found = kinds.get(kind, self._words)(entries)
                self._count(kind, entries.filter(found), int(entries["count"].filter(found).sum()))
                entries = entries.filter(~found)

    def _booleans(self, entries: pl.DataFrame) -> pl.Series:
        return read_booleans(entries["text"]).is_not_null()

    def _numbers(self, entries: pl.DataFrame) -> pl.Series:
        text = entries["text"]
        point, comma = read_numbers(text).get_columns()
        found = point.is_not_null() | comma.is_not_null()
        if not found.any():
            return found
        self._note("fraction", entries, found)
        self._note("point", entries, found & comma.is_null())
        self._note("comma", entries, found & point.is_null())
        commas = text.str.contains(",", literal=True)
        self._note("comma_or_group", entries, (point != comma) & commas)
        self._note("point_or_group", entries, (point != comma) & ~commas)
        units = entries.with_columns(unit=read_units(text)).filter(point.fill_null(comma) != 0)
        for example, row, _, unit in units.unique("unit", keep="first", maintain_order=True).rows():
            self.units.setdefault(unit, Example(example, row))
        return found

    def _dates(self, entries: pl.DataFrame) -> pl.Series:
        day_first, month_first = read_dates(entries["text"]).get_columns()
        moments = day_first.fill_null(month_first)
        found = moments.is_not_null()
        self._note("day_first", entries, found & month_first.is_null())
        self._note("month_first", entries, found & day_first.is_null())
        self._note("either_order", entries, day_first != month_first)
        self._note("time", entries, moments != moments.dt.truncate("1d"))
        return found

    def _words(self, entries: pl.DataFrame) -> pl.Series:
        self.codes = self.codes and entries["text"].str.contains(_CODE).all()
        return entries["text"].is_not_null()

    def _count(self, kind: str, entries: pl.DataFrame, count: int) -> None:
        if count:
            text = entries["text"]
            self.counts[kind] += count
            if kind not in self.first:
                self._note(kind, entries, text.is_not_null())
            self._remember(kind, text)

    def _remember(self, kind: str, values: pl.Series) -> None:
        seen = self.seen.setdefault(kind, set())
        if len(seen) <= FEW:
            distinct = dict.fromkeys(values.drop_nulls().head(1000).to_list())
            seen.update(islice(distinct, FEW + 1))

    def _note(self, trait: str, entries: pl.DataFrame, where: pl.Series) -> None:
        if trait not in self.first and (at := _first(where)) is not None:
            self.first[trait] = Example(str(entries["text"][at]), entries["row"][at])


def _first(where: pl.Series) -> int | None:
    return where.arg_max() if where.any() else None

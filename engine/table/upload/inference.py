"""Decide each column's type and spelling from its evidence, or say what is ambiguous."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from engine.core.errors import InputError, Notice, notice
from engine.table.options import ReadOptions
from engine.table.spelling import BOOLEAN_LETTERS, BOOLEANS, LABEL_GAPS
from engine.table.upload.cells import Reading
from engine.table.upload.clues import FEW, Clues, Example
from engine.table.upload.parts import Parts
from engine.table.wording import counted, listed, quoted

# Up to this share of a column, words among its values are slips rather than labels.
_STRAY_SHARE = 0.05
_WITH_UNIT = re.compile(r"[-+]?\d[\d.,]* ?[^\d\s]{1,8}")


@dataclass
class Verdicts:
    """The readings are a best guess even where there are doubts."""

    readings: dict[str, Reading] = field(default_factory=dict)
    notices: list[Notice] = field(default_factory=list)
    # Per doubt: code, column, the cell that shows it, what is wrong, and the option to set.
    doubts: list[tuple[str, str, Example, str, str]] = field(default_factory=list)

    def refuse_doubts(self, source: Parts) -> None:
        for code, name, example, problem, option in self.doubts[:1]:
            others = dict.fromkeys(other for kind, other, *_ in self.doubts[1:] if kind == code)
            also = f" The same goes for {listed(others)}." if others else ""
            raise InputError(
                code,
                f"Column {quoted(name)} holds {quoted(example.text)} ({source.locate(example.row)})"
                f"{problem}{also}",
                column=name,
                option=option,
            )


def decide(columns: Mapping[str, Clues], source: Parts, options: ReadOptions) -> Verdicts:
    decisions = Verdicts()
    deciders = [_Column(name, seen, options, decisions) for name, seen in columns.items()]
    kinds = [column.kind() for column in deciders]
    # One program wrote the file, so a column that shows its spelling speaks for the others.
    shown = {
        trait
        for column, kind in zip(deciders, kinds, strict=True)
        if kind != "text"
        for trait in column.seen.first
    }
    for column, kind in zip(deciders, kinds, strict=True):
        if kind == "number":
            reading = column.numbers(shown, source.semicolons)
        elif kind == "date":
            reading = column.dates(shown)
        else:
            reading = Reading(pl.Boolean) if kind == "boolean" else column.labels()
        decisions.readings[column.name] = reading
    return decisions


@dataclass
class _Column:
    name: str
    seen: Clues
    options: ReadOptions
    decisions: Verdicts

    def kind(self) -> str:
        if self.name in self.options.text_columns:
            return "text"
        if self.name in self.options.number_columns:
            return "number"
        seen, counts = self.seen, self.seen.counts
        kind = max(("number", "date", "boolean"), key=lambda kind: counts[kind])
        values, total = counts[kind], counts.total()
        strays = total - values - counts["none"]
        padded = "fraction" not in seen.first and ("zero" in seen.first or "long" in seen.first)
        # "none" beside a few other values is a label, as in discounts of none, 10 and 20.
        with_none = counts["none"] > max(_STRAY_SHARE * total, 1) and seen.distinct(kind) <= 10
        if padded or with_none or (strays and (kind == "boolean" or not values)):
            return "text"
        if kind == "boolean":
            words = {str(word).lower() for word in seen.seen["boolean"]}
            meanings = {(BOOLEANS | BOOLEAN_LETTERS)[word] for word in words}
            # NO alone is as likely Norway, and F female.
            return kind if len(meanings) == 2 or words <= {"true", "false", "yes"} else "text"
        if not strays:
            return kind
        others = [other for other in ("word", "boolean", "date", "number") if other != kind]
        example = min((seen.first[o] for o in others if o in seen.first), key=lambda e: e.row)
        slips = values > strays and strays <= max(1, _STRAY_SHARE * total)
        fillers = sum(map(seen.distinct, others)) <= 5 and seen.distinct(kind) > FEW
        if slips or fillers:
            blank = "`number_columns` to make all such cells missing, " if kind == "number" else ""
            self._doubt(
                "stray_value",
                example,
                f" among {kind}s, and has {counted(strays, 'such cell')} in all. Correct them, or "
                f"upload with `missing_values={example.text[:80]}` to make that text missing, "
                f"{blank}or `text_columns={self.name}` to read the column as labels."
                + " If that line is part of the header, set `header_rows=2`."
                * (example.row == 0),
                "missing_values",
            )
            return kind
        if values >= strays:
            self._warn(
                "mixed_column",
                f"mixes {kind}s with text such as {quoted(example.text)}, so it was read as "
                "labels. `missing_values` makes such text missing.",
            )
        return "text"

    def labels(self) -> Reading:
        if self.name in self.options.text_columns:
            return Reading(pl.String)
        seen = self.seen
        words = seen.seen.get("word", set())
        # Namibia, or North America.
        norway = "no" in (str(word).lower() for word in seen.seen.get("boolean", ()))
        country = seen.codes and not seen.counts["number"] and (words or norway)
        gaps = tuple(gap for gap in LABEL_GAPS if not (gap == "NA" and country))
        found = seen.seen.get("gap", set())
        if country and "NA" in found:
            self._warn(
                "na_is_label",
                "holds codes, so NA is a label. `missing_values=NA` makes it missing.",
            )
        if blanked := [gap for gap in gaps if gap in found]:
            self._warn(
                "labels_missing",
                f"holds {listed(blanked)}, read as missing. `text_columns` keeps them as labels.",
            )
        if len(words) > 3 and all(_WITH_UNIT.fullmatch(str(word)) for word in words):
            self._warn(
                "numbers_with_units",
                f"holds text such as {quoted(seen.first['word'].text)}, so it was read as labels. "
                "If these are quantities, remove the units.",
            )
        return Reading(pl.String, gaps=gaps)

    def numbers(self, shown: set[str], semicolons: bool) -> Reading:
        seen, first = self.seen, self.seen.first
        forced = self.name in self.options.number_columns
        if not seen.counts["number"]:
            self._warn("empty_column", "has no values.")
            return Reading(pl.Float64)
        if lost := seen.counts.total() - seen.counts["number"] - seen.counts["none"]:
            self._warn(
                "values_missing", f"has {counted(lost, 'cell')} that are no numbers, now missing."
            )
        usual = {gap.lower() for gap in LABEL_GAPS}
        if odd := sorted(
            str(gap) for gap in seen.seen.get("gap", ()) if str(gap).lower() not in usual
        ):
            self._warn("values_missing", f"holds {listed(odd)}, read as missing.")
        if "fraction" not in first and "long" not in first:
            commas = self.options.decimal == "comma" or shown & {"point", "comma"} == {"comma"}
            return Reading(pl.Int64, "comma" if commas else None)
        units = [unit for unit in seen.units if unit or "%" in seen.units]
        if len(units) > 1 and not forced:
            self._doubt(
                "mixed_units",
                seen.units[units[1]],
                f" and also {quoted(seen.units[units[0]].text)}, which are in different units. "
                f"Convert them, or upload with `number_columns={self.name}` to take each as it is.",
                "number_columns",
            )
        if "%" in units:
            self._warn("percentages", "holds percentages, read as fractions: 5% is 0.05.")
        doubtful = first.get("comma_or_group")
        if doubtful is None and (semicolons or "comma" in shown):
            doubtful = first.get("point_or_group")
        mark = self._choose("decimal", ("point", "comma"), shown, doubtful)
        # A column of plain numbers has no spelling to pass on to the model.
        plain = mark == "point" and not {"comma", "comma_or_group"} & first.keys()
        return Reading(pl.Float64, None if plain else mark)

    def dates(self, shown: set[str]) -> Reading:
        doubtful = self.seen.first.get("either_order")
        order = self._choose("date_order", ("day_first", "month_first"), shown, doubtful)
        return Reading(pl.Datetime if "time" in self.seen.first else pl.Date, date_order=order)

    def _choose(
        self, option: str, ways: tuple[str, str], shown: set[str], doubtful: Example | None
    ) -> Any:
        """One of two spellings: by the column's own cells, the option, or the other columns."""
        own = [way for way in ways if way in self.seen.first]
        if len(own) == 1:
            return own[0]
        if chosen := getattr(self.options, option):
            return chosen
        choices = f"`{option}={ways[0]}` or `{option}={ways[1]}`"
        code = "ambiguous_number" if option == "decimal" else "ambiguous_date"
        if own:
            one, other = sorted((self.seen.first[way] for way in ways), key=lambda e: e.row)
            problem = (
                f" and also {quoted(one.text)}, which are spelt in opposite ways. Correct them, "
                f"or upload with {choices} to settle the values that read both ways."
            )
            self._doubt(code, other, problem, option)
        elif doubtful and len(elsewhere := shown.intersection(ways)) == 1:
            way = elsewhere.pop()
            self._warn(
                "spelling_assumed",
                f"holds {quoted(doubtful.text)}, which reads two ways. It was read like the other "
                f"columns, as with `{option}={way}`.",
            )
            return way
        elif doubtful:
            self._doubt(code, doubtful, f", which reads two ways. Upload with {choices}.", option)
        return None

    def _warn(self, code: str, problem: str) -> None:
        message = f"Column {quoted(self.name)} {problem}"
        self.decisions.notices.append(notice(code, message, column=self.name))

    def _doubt(self, code: str, example: Example, problem: str, option: str) -> None:
        self.decisions.doubts.append((code, self.name, example, problem, option))

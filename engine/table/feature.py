"""One feature: what training saw of it, and how its values become numbers."""

import math
import struct
from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import chain, repeat
from typing import Any

import numpy as np
import polars as pl
from pydantic import BaseModel, ConfigDict, Field

from engine.core.arrays import Bools, Floats
from engine.core.errors import InputError, Notice, notice
from engine.table.columns import LARGEST, ColumnType, as_numbers, tidy, unreadable
from engine.table.distinct import factorize
from engine.table.labels import (
    hashed_key,
    is_hidden,
    label_key,
    label_positions,
    label_text,
    number_twins,
)
from engine.table.spelling import LABEL_GAPS, Spelling
from engine.table.wording import LISTED_ROWS, quoted, row_list

# Stands for a label that training never saw, until `review` reports it.
UNSEEN = -1.0
# Below this, finding the distinct values takes longer than looking up every cell.
_FEW_ROWS = 1000


class Feature(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    type: ColumnType = Field(description="The column's type in training.")
    had_missing: bool = Field(False, description="Whether training saw gaps in it.")
    minimum: float | None = Field(None, description="In training. Dates are days since 1970.")
    maximum: float | None = None
    median: float | None = Field(None, description="Stands in for a null if training saw none.")
    labels: list[str] | None = Field(None, description="The labels, the commonest first.")
    rare_labels: list[str] | None = Field(
        [], description="Labels that share one last code; null when there are some, unlisted."
    )
    further_labels: list[str] = Field(
        [], description="Labels with codes beyond that one. Trees and rules count them as rare."
    )
    hidden_labels: int | None = Field(
        None, description="How many labels too few rows hold to be listed. They still match."
    )
    spelling: Spelling | None = Field(None, description="How values sent as text are read.")

    @property
    def codes(self) -> int:
        """How many label codes trees tell apart; 0 for a number."""
        return 0 if self.labels is None else len(self.labels) + (self.rare_labels != [])

    @property
    def worded(self) -> bool:
        """Whether a number sent for it is not its own encoding."""
        return self.labels is not None or self.type == "date"

    @property
    def bounds(self) -> tuple[float, float]:
        """Encoded values within these need no review."""
        if self.labels is not None:
            return 0.0, self.codes + len(self.further_labels) - 1.0
        if self.minimum is None or self.maximum is None:
            return math.inf, -math.inf
        return self.minimum, self.maximum

    def label(self, code: int) -> str:
        """As it may be shown."""
        label = (self.labels or [])[code]
        return hidden_label(code) if is_hidden(label) else label

    def described(self) -> dict[str, Any]:
        """What a model says of it."""
        found = self.model_dump(mode="json", exclude={"further_labels"})
        if self.labels is not None:
            found["labels"] = [label for label in self.labels if not is_hidden(label)]
            found["rare_labels"] = None if self.rare_labels else self.rare_labels
        return found

    def read_column(self, column: pl.Series) -> Floats:
        """Numbers or label codes, not yet reviewed."""
        if self.labels is None:
            return as_numbers(column, self.type, self.spelling)
        column = tidy(column)
        # Text that must be a number is read cell by cell too, so that a refusal can name its row.
        if len(column) < _FEW_ROWS or (column.dtype == pl.String and self.type != "text"):
            return self._label_codes(column.to_list())
        values, positions = factorize(column)
        return self._label_codes(values.to_list())[positions]

    def read_values(self, values: Sequence[Any]) -> Floats:
        """The same for JSON values, which may mix types."""
        try:
            if self.labels is not None:
                return self._label_codes(values)
            return self._numbers(values)
        except (TypeError, OverflowError, UnicodeError, struct.error):
            row = next(row for row, value in enumerate(values) if not self._accepts(value))
            wanted = "label" if self.labels is not None else self.type
            raise unreadable(self.name, ascii(values[row]), wanted, row) from None

    def review(self, values: Floats) -> list[Notice]:
        """Report what training never saw, and replace it in place by the documented rules."""
        low, high = self.bounds
        gaps = np.isnan(values)
        outside = (values < low) | (values > high)
        if (infinite := np.abs(values) > LARGEST).any():
            problem = self._notice("infinite_value", infinite, "is infinite", "Send null instead.")
            raise InputError(**problem)
        notices = []
        if not self.had_missing and gaps.any():
            rule = "They count as an unknown label."
            if self.median is not None:
                values[gaps] = self.median
                rule = "The training median stands in."
            notices.append(
                self._notice("new_missing", gaps, "is null, as never in training,", rule)
            )
        if not outside.any():
            return notices
        if self.labels is None:
            found = "is outside the training range"
            if self.type == "number" and low <= high:
                found += f" ({low:g} to {high:g})"
            rule = "The answer there is an extrapolation."
            return [*notices, self._notice("out_of_range", outside, found, rule)]
        pooled = self.rare_labels is None
        values[outside] = self.codes - 1 if pooled else np.nan
        found = "has a rare or new label" if pooled else "has a label that training never saw"
        rule = "It counts as one of the rare labels." if pooled else "It counts as missing."
        return [*notices, self._notice("unseen_label", outside, found, rule)]

    def _notice(self, code: str, where: Bools, found: str, rule: str) -> Notice:
        rows = np.flatnonzero(where)
        first = rows[:LISTED_ROWS].tolist()
        message = f"Column {quoted(self.name)} {found} in {row_list(first, len(rows))}. {rule}"
        return notice(code, message, column=self.name, rows=first, count=len(rows))

    def _accepts(self, value: object) -> bool:
        if isinstance(value, str):
            return value == value.encode(errors="replace").decode()
        if isinstance(value, int | float):
            return self.type != "date" and (isinstance(value, float) or abs(value) < LARGEST)
        return value is None

    def _numbers(self, values: Sequence[Any]) -> Floats:
        if self.type != "date":
            try:
                return _floats(values)
            except struct.error:
                pass  # A null or some text.
        texts = [value if isinstance(value, str) else None for value in values]
        others = [math.nan if v is None or isinstance(v, str) else v for v in values]
        numbers = _floats(others)
        if self.type == "date" and not np.isnan(numbers).all():
            raise TypeError
        if texts.count(None) == len(texts):
            return numbers
        read = _read_short_text if len(texts) == 1 and len(texts[0] or "") < 50 else _read_text
        return np.fmax(numbers, read(self.name, tuple(texts), self.type, self.spelling))

    @cached_property
    def _code_of_key(self) -> dict[str, float]:
        labels = self.labels or []
        positions = label_positions(labels + (self.rare_labels or self.further_labels))
        gaps = dict.fromkeys(map(label_key, ("", *LABEL_GAPS)), math.nan)
        if self.further_labels:
            return gaps | {key: at + float(at >= len(labels)) for key, at in positions.items()}
        return gaps | {key: float(min(at, len(labels))) for key, at in positions.items()}

    @cached_property
    def _code_of_label(self) -> dict[object, float]:
        """Spares the usual spellings the work of finding their key."""
        # Beside a decimal comma, the text "1.234" is not the label of 1.234.
        if self.spelling:
            return {}
        listed = chain(enumerate(self.labels or []), enumerate(self.further_labels, self.codes))
        return {label: float(code) for code, label in listed}

    def _label_codes(self, values: Sequence[Any]) -> Floats:
        codes = list(map(self._code_of_label.get, values, repeat(UNSEEN)))
        if UNSEEN not in codes:
            return np.array(codes, np.float64)
        others = [row for row, code in enumerate(codes) if code == UNSEEN]
        if self.type != "text" and any(isinstance(values[row], str) for row in others):
            numbers = self._numbers(values).tolist()
            # Whole numbers stay as they are: a long id does not survive as a float.
            values = [n if isinstance(v, str) else v for v, n in zip(values, numbers, strict=True)]
        # Typed, because True == 1.
        code_of = lru_cache(None, typed=True)(self._code) if len(others) > 1 else self._code
        for row in others:
            codes[row] = code_of(values[row])
        return np.array(codes, np.float64)

    def _code(self, value: object) -> float:
        if value is None or value != value:
            return math.nan
        for each in number_twins(value) if isinstance(value, float) else (value,):
            key = label_key(label_text(each))
            code = self._code_of_key.get(key)
            if code is None:
                code = self._code_of_key.get(hashed_key(key, self.name))
            if code is not None:
                return code
        return UNSEEN


def hidden_label(code: int) -> str:
    return f"(rare label {code + 1})"


def _floats(numbers: Sequence[Any]) -> Floats:
    """Unlike NumPy, this takes neither text nor None for a number."""
    return np.frombuffer(bytearray(struct.pack(f"{len(numbers)}d", *numbers)))


def _read_text(
    name: str, texts: tuple[str | None, ...], wanted: ColumnType, spelling: Spelling | None
) -> Floats:
    return as_numbers(pl.Series(name, texts, pl.String), wanted, spelling)


# Single rows repeat their dates, and reading one takes a thousand times longer than a number.
_read_short_text = lru_cache(4096)(_read_text)

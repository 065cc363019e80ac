"""Labels: their text, and which spellings are the same label."""

import unicodedata
from collections.abc import Iterable, Mapping
from datetime import datetime, time

import polars as pl

from engine.core.errors import Notice, notice
from engine.table.columns import tidy
from engine.table.distinct import count_values
from engine.table.spelling import BOOLEAN_LETTERS, BOOLEANS
from engine.table.wording import listed, quoted


def label_text(value: object) -> str:
    """The label of a value: "1" for 1 and 1.0, "true" for True, ISO 8601 for a date."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**63:
        return str(int(value))
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    return str(value).strip()


def label_key(label: str) -> str:
    """Labels with the same key differ only in case, spaces or how accents are stored."""
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split())


def label_positions(labels: Iterable[str]) -> dict[str, int]:
    """Each label's position by its key. "yes" also answers to "true", as files mix the two."""
    positions = {label_key(label): position for position, label in enumerate(labels)}
    for word, meaning in BOOLEANS.items():
        if word in positions:
            for other in (other for other in BOOLEANS if BOOLEANS[other] == meaning):
                positions.setdefault(other, positions[word])
    return positions


def find_label(value: object, labels: list[str] | tuple[str, ...]) -> int | None:
    """The position of the label that a user means by `value`: "1.0" finds "1", 0 finds "false"."""
    positions = label_positions(labels)
    key = label_key(label_text(value))
    if key in positions:
        return positions[key]
    if set(labels) <= {"true", "false"}:
        meaning = (BOOLEAN_LETTERS | {"0": False, "1": True}).get(key)
        return positions.get(label_text(meaning))
    if key in BOOLEANS:
        return positions.get(str(int(BOOLEANS[key])))
    try:
        return positions.get(label_text(float(key)))
    except ValueError:
        return None


def count_labels(column: pl.Series) -> dict[str, int]:
    """Rows per spelling, without gaps."""
    return add_labels({}, *count_values(tidy(column)))


def add_labels(before: Mapping[str, int], values: pl.Series, counts: pl.Series) -> dict[str, int]:
    """Rows per spelling, with `counts` more rows of `values`."""
    totals = dict(before)
    for value, count in zip(values.to_list(), counts.to_list(), strict=True):
        if value is not None and (label := label_text(value)):
            totals[label] = totals.get(label, 0) + count
    return totals


def merge_spellings(name: str, counts: Mapping[str, int]) -> tuple[dict[str, int], list[Notice]]:
    """Rows per label, the commonest first, each label under its commonest spelling."""
    spellings: dict[str, str] = {}
    totals: dict[str, int] = {}
    merged = []
    for spelling in sorted(counts, key=lambda spelling: (-counts[spelling], spelling)):
        label = spellings.setdefault(label_key(spelling), spelling)
        totals[label] = totals.get(label, 0) + counts[spelling]
        if label != spelling:
            merged.append(spelling)
    ranked = dict(sorted(totals.items(), key=lambda item: (-item[1], label_key(item[0]))))
    if not merged:
        return ranked, []
    message = (
        f"In column {quoted(name)}, labels that differ only in case or spaces count as one: "
        f"{listed(merged)} joined their commoner spellings."
    )
    return ranked, [notice("labels_merged", message, column=name)]

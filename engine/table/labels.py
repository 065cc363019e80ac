"""Labels: their text, and which spellings are the same label."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Mapping
from datetime import datetime, time

import numpy as np
import polars as pl

from engine.core.errors import Notice, notice
from engine.table.columns import tidy
from engine.table.distinct import count_values
from engine.table.spelling import BOOLEAN_LETTERS, BOOLEANS
from engine.table.wording import listed, quoted

# A label that fewer rows hold is not readable from a model.
FEW_ROWS = 10
_LONGEST_KEPT = 200
_HASH = re.compile(r"#[0-9a-f]{24}")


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
    positions = {kept_key(label): position for position, label in enumerate(labels)}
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
        keys = map(label_text, number_twins(float(key)))
    except ValueError:
        return None
    return next((positions[each] for each in keys if each in positions), None)


def number_twins(number: float) -> list[float]:
    """The number, and what it is taken for in single precision: 0.1 and 0.10000000149 are twins."""
    if number.is_integer() or not abs(number) < 2**24:
        return [number]
    single = np.float32(number)
    twins = [float(single), float(str(single))]
    return [number, *twins] if number in twins else [number]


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
            merged.append((spelling, label))
    ranked = dict(sorted(totals.items(), key=lambda item: (-item[1], label_key(item[0]))))
    if not merged:
        return ranked, []
    common = [spelling for spelling, label in merged if totals[label] >= FEW_ROWS]
    return ranked, [merged_notice(name, common)]


def merged_notice(name: str, spellings: list[str]) -> Notice:
    such = f": {listed(spellings)} joined their commoner spellings" if spellings else ""
    message = (
        f"In column {quoted(name)}, labels that differ only in case or spaces count as one{such}."
    )
    return notice("labels_merged", message, column=name)


def seal(label: str, column: str, rows: int = 0) -> str:
    """What a model keeps of a label that `rows` rows hold: only a hash, if it may name a person.

    A long label is cut short, and is then matched by its hash too.
    """
    key = label_key(label)
    if key in BOOLEANS or (rows >= FEW_ROWS and len(label) <= _LONGEST_KEPT):
        return label
    shown = f"{label[: _LONGEST_KEPT // 2]}… " if rows >= FEW_ROWS else ""
    return shown + hashed_key(key, column)


def hashed_key(key: str, column: str) -> str:
    text = f"{column}\0{key}".encode(errors="surrogatepass")
    return "#" + hashlib.blake2b(text, digest_size=12).hexdigest()


def is_hidden(label: str) -> bool:
    return _HASH.fullmatch(label) is not None


def kept_key(label: str) -> str:
    """The key of a label as a model keeps it."""
    return label[-25:] if label[-25:-24] == "#" and is_hidden(label[-25:]) else label_key(label)

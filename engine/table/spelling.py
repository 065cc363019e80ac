"""How people spell gaps, numbers and booleans. Uploads and predictions both read by these rules.

Each reader takes stripped text and gives null where the text is not of its kind.
"""

from typing import Literal

import polars as pl
from pydantic import BaseModel, ConfigDict, Field

DecimalMark = Literal["point", "comma"]
DateOrder = Literal["day_first", "month_first"]

# Missing in any column. "None" and "-" are missing only among numbers, dates and booleans,
# since they are common labels.
LABEL_GAPS = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "NaN", "nan", "\\N")
GAPS = (
    *sorted({word.lower() for word in LABEL_GAPS}),
    *("", "none", "nil", "nat", "n.a.", "(null)", "(blank)", "-", "--", "–", "—", ".", "?"),
    *("#na", "#nv", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"),
    *("0000-00-00", "0000-00-00 00:00:00"),
)
BOOLEANS = {"true": True, "yes": True, "false": False, "no": False}
# One letter is a boolean only in a column that holds nothing else: F is also female.
BOOLEAN_LETTERS = {"t": True, "y": True, "f": False, "n": False}
# A decimal with this mark, or thousands as they are written beside the other.
GROUPED = {"point": r"^[-+]?[1-9]\d{0,2}\.\d{3}$", "comma": r"^[-+]?[1-9]\d{0,2},\d{3}$"}

_CURRENCY = (
    r"(?:(?:US|[ACRS]|AU|CA|HK|MX|NZ)?\p{Sc}|USD|EUR|GBP|JPY|CHF|CAD|AUD|CNY|INR|BRL|MXN|SEK|NOK"
    r"|DKK|PLN|CZK|kr\.?|zł|Kč)"
)


class Spelling(BaseModel):
    """What a column's text left open, as its file or the upload options settled it."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    decimal: DecimalMark | None = Field(None, description="The decimal mark.")
    date_order: DateOrder | None = Field(None, description="How a date like 01/02/2024 is read.")


def is_gap(text: pl.Series) -> pl.Series:
    return text.str.to_lowercase().is_in(GAPS).fill_null(True)


def read_booleans(text: pl.Series) -> pl.Series:
    words = BOOLEANS | BOOLEAN_LETTERS
    return text.str.to_lowercase().replace_strict(words, default=None, return_dtype=pl.Boolean)


def read_numbers(text: pl.Series) -> pl.DataFrame:
    """Each value as read with a decimal `point` and with a decimal `comma`.

    Takes thousands separators, currencies, accountants' negatives and percentages (5% is 0.05).
    """
    bare = (
        pl.col("text")
        .str.replace_many(["−", "–", "\u00a0", "\u202f", "\u2009", "’"], [*"--   '"])
        .str.replace(rf"^([-+(]?) ?{_CURRENCY} ?| ?{_CURRENCY}(\)?)$", "${1}${2}")
        .str.replace(r"^\( ?([\d.,].*?) ?\)$|^([\d.,' ]+)-$", "-${1}${2}")
        # An exponent moves the point exactly, where dividing by 100 would round.
        .str.replace(r" ?%$", "e-2")
    )
    return (
        text.to_frame("text")
        .select(bare)
        .select(point=_number(r"\.", ","), comma=_number(",", r"\."))
    )


def read_units(text: pl.Series) -> pl.Series:
    """Each number's currency or percent sign, and "" where it has none."""
    return text.str.extract(rf"({_CURRENCY}|%)").fill_null("")


def _number(mark: str, group: str) -> pl.Expr:
    thousands = rf"[1-9]\d{{0,2}}(?:(?:{group}\d{{3}})+|(?:[ ']\d{{3}})+)"
    lakhs = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if group == "," else ""
    digits = rf"(?:\d+|{thousands}{lakhs})(?:{mark}\d*)?|{mark}\d+"
    pattern = rf"^[-+]?(?:(?:{digits})(?:[eE][-+]?\d+)?|(?i:inf|infinity))$"
    text = pl.col("text")
    plain = text.str.replace_all(rf"[{group} ']", "").str.replace(",", ".", literal=True)
    return pl.when(text.str.contains(pattern)).then(plain.cast(pl.Float64, strict=False))

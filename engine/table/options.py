"""The upload options. Each one settles something that a file may leave ambiguous."""

import codecs
import re
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from engine.table.spelling import DateOrder, DecimalMark

Separator = Literal["comma", "semicolon", "tab", "pipe", "spaces"]

# Python also has codecs, such as punycode and zlib, that are no character sets.
_CHARACTER_SETS = "utf-|cp|iso8859|mac-|ascii|shift_jis|euc_|gb|big5|koi8"
_REPEAT = " Repeat the option for several."


class ReadOptions(BaseModel):
    model_config = ConfigDict(extra="forbid")

    encoding: str | None = Field(
        None, description="The character set, when it is not UTF-8, UTF-16 or Windows-1252."
    )
    separator: Separator | None = Field(None, description="What stands between a line's values.")
    quotes: bool = Field(True, description='False reads `"` as an ordinary character.')
    escape: Literal["double", "backslash"] | None = Field(
        None, description='How a quoted value spells a quote: `""`, or `\\"` as Spark does.'
    )
    ragged: Literal["error", "skip", "pad"] = Field(
        "error",
        description="For a line with too few or too many values: refuse the file, skip the line, "
        "or pad a short line with missing values.",
    )
    sheet: str | None = Field(
        None, description="The workbook's sheet, by name. Left out, the largest."
    )
    header: bool | None = Field(
        None,
        description="Whether a line of column names comes first. Without one, the columns are "
        "named `column_1`, `column_2` and so on.",
    )
    skip_rows: int | None = Field(
        None, ge=0, le=10_000, description="Lines above the table, blank ones included."
    )
    header_rows: int | None = Field(
        None,
        ge=1,
        le=20,
        description="Lines in the header. The first gives the names, and the rest are skipped.",
    )
    keep_totals: bool = Field(False, description="Keep a last row that is labelled as a total.")
    duplicates: Literal["error", "rename"] = Field(
        "error", description="`rename` names a second column `x` as `x_2`."
    )
    decimal: DecimalMark | None = Field(
        None, description="The decimal mark, for numbers such as `1,234` that read both ways."
    )
    date_order: DateOrder | None = Field(
        None, description="For dates such as `01/02/2024` that read both ways."
    )
    missing_values: list[str] = Field([], description="More text that means missing." + _REPEAT)
    text_columns: list[str] = Field(
        [], description="A column to keep as labels, just as they are written." + _REPEAT
    )
    number_columns: list[str] = Field(
        [], description="A column to read as numbers, with anything else missing." + _REPEAT
    )
    skip_columns: list[str] = Field([], description="A column to leave out." + _REPEAT)

    @field_validator("encoding")
    @classmethod
    def _character_set(cls, name: str | None) -> str | None:
        try:
            known = name and codecs.lookup(name).name
        except (LookupError, ValueError):
            known = "unknown"
        if known and not re.match(_CHARACTER_SETS, known):
            raise ValueError("not a known character set: try utf-8, utf-16-le or windows-1251")
        return known or None

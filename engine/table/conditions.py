"""Encoded values, and conditions on them, in the features' own names and units."""

import math
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import numpy as np

from engine.table.feature import Feature

POOLED = "(rare labels)"


def shown(feature: Feature, value: float) -> str | float | bool | None:
    """As a caller would send it."""
    if math.isnan(value):
        return None
    if feature.labels is not None:
        return feature.label(int(value)) if value < len(feature.labels) else POOLED
    if feature.type == "date" and -719_000 < value < 2_932_000:
        moment = datetime(1970, 1, 1) + timedelta(seconds=round(value * 86_400))
        return moment.isoformat().removesuffix("T00:00:00")
    return bool(value) if feature.type == "boolean" and value in (0, 1) else float(value)


def written(feature: Feature, value: float, digits: int = 15) -> str:
    """As a sentence would have it."""
    found = shown(feature, value)
    if isinstance(found, bool | float):
        return f"{found:.{digits}g}" if isinstance(found, float) else str(found).lower()
    return str(found).replace("T", " ") if feature.type == "date" else str(found)


class Wording(NamedTuple):
    among: str
    joined: str
    above: str
    at_most: str
    known: str
    or_missing: str
    digits: int


FORMULA = Wording("in [{}]", ", ", "> {}", "<= {}", "is not missing", "({} or missing)", 6)
PROSE = Wording("is {}", " or ", "is above {}", "is at most {}", "is known", "{} or missing", 15)


class Condition(NamedTuple):
    """Holds for the codes `among`, or without them for the values above `low`, up to `high`."""

    feature: Feature
    missing: bool
    low: float = -math.inf
    high: float = math.inf
    among: list[int] | None = None

    @property
    def _codes(self) -> list[int] | None:
        if self.among is None and self.feature.type == "boolean":
            return [code for code in (0, 1) if self.low < code <= self.high]
        return self.among

    def json(self) -> dict[str, Any]:
        feature, ends = self.feature, {"above": self.low, "at_most": self.high}
        found: Any = {key: shown(feature, end) for key, end in ends.items() if math.isfinite(end)}
        if self._codes is not None:
            found = {"among": [shown(feature, code) for code in self._codes]}
        return {"feature": feature.name, **found, "missing": self.missing}

    def text(self, words: Wording) -> str:
        feature, ends = self.feature, np.array([self.low, self.high])
        if self._codes == []:
            return f"{feature.name} is missing"
        if feature.type == "date" and not any(end % 1 for end in feature.bounds):
            # Cuts between whole days fall at noon, which would only clutter the words.
            ends = np.floor(ends)
        values = [written(feature, v, words.digits) for v in self._codes or ends[np.isfinite(ends)]]
        form = words.at_most if ends[1] < math.inf else words.above if values else words.known
        if self._codes:
            form, values = words.among, [words.joined.join(values)]
        phrase = "".join(f"{low} < " for low in values[:-1])
        phrase += f"{feature.name} {form.format(*values[-1:])}"
        return words.or_missing.format(phrase) if self.missing and feature.had_missing else phrase

"""Encoded values in the features' own names and units, for coefficients, cells and rules."""

import math
from datetime import datetime, timedelta

from engine.nuisance import Nuisances
from engine.table.feature import Feature

_POOLED = "(rare labels)"


def features_of(nuisances: Nuisances) -> list[Feature]:
    assert nuisances.schema is not None
    return nuisances.schema.features[: nuisances.sample.feature_count]


def shown(feature: Feature, value: float) -> str | float | bool | None:
    """As a caller would send it."""
    if math.isnan(value):
        return None
    if feature.labels is not None:
        return feature.labels[int(value)] if value < len(feature.labels) else _POOLED
    if feature.type == "date":
        moment = datetime(1970, 1, 1) + timedelta(seconds=round(value * 86_400))
        return moment.isoformat().removesuffix("T00:00:00")
    return bool(value) if feature.type == "boolean" else float(value)


def written(feature: Feature, value: float) -> str:
    """As a sentence would have it."""
    found = shown(feature, value)
    if isinstance(found, bool):
        return str(found).lower()
    return f"{found:.6g}" if isinstance(found, float) else str(found)

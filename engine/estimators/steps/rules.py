"""The way to a tree's leaf, as conditions on the features."""

import math
from typing import Any, NamedTuple

import numpy as np

from engine.arrays import Bools
from engine.estimators.steps.naming import shown, written
from engine.model.inputs import Binning
from engine.table.feature import Feature


class Turn(NamedTuple):
    column: int  # of bins
    taken: Bools  # per bin


def describe_rule(path: list[Turn], binning: Binning, features: list[Feature]) -> dict[str, Any]:
    """`conditions` has one entry for each feature on the path, and `rule` says them in words."""
    conditions, phrases = [], []
    for index in dict.fromkeys(binning.source[turn.column] for turn in path):
        turns = [turn for turn in path if binning.source[turn.column] == index]
        feature = features[index]
        gaps = all(turn.taken[binning.gap[turn.column]] for turn in turns)
        # Bin k + 1 holds the values above edge k − 1, up to edge k.
        edges = binning.edges[index]
        inner = np.all([turn.taken[1:] for turn in turns], axis=0)
        places = np.flatnonzero(inner & (np.r_[-math.inf, edges[:-2]] < edges[:-1]))
        low = edges[places[0] - 1] if len(places) and places[0] else -math.inf
        high = edges[places[-1]] if len(places) else -math.inf
        if not feature.had_missing and feature.median is not None:
            gaps = bool(low < feature.median <= high)  # The median stands in for a new null.
        found: dict[str, Any]
        if feature.labels is not None or feature.type == "boolean":
            codes = [code for code in (0, 1) if low < code <= high]
            values = codes if feature.labels is None else places.tolist()
            found = {"among": [shown(feature, value) for value in values]}
            phrase = f"{feature.name} in [{', '.join(written(feature, v) for v in values)}]"
        else:
            found, phrase = _between(feature, low, high)
        if not len(places):
            found, phrase = {"among": []}, f"{feature.name} is missing"
        elif gaps and feature.had_missing:
            phrase = f"({phrase} or missing)"
        conditions.append({"feature": feature.name, **found, "missing": gaps})
        phrases.append(phrase)
    return {"rule": " and ".join(phrases) or "all rows", "conditions": conditions}


def _between(feature: Feature, low: float, high: float) -> tuple[dict[str, Any], str]:
    ends = {"above": low, "at_most": high}
    found = {key: shown(feature, end) for key, end in ends.items() if math.isfinite(end)}
    name = feature.name
    if feature.type == "date" and not any(end % 1 for end in feature.bounds):
        # Cuts between whole days fall at noon, which would only clutter the words.
        low, high = np.floor([low, high])
    if len(found) == 2:
        return found, f"{written(feature, low)} < {name} <= {written(feature, high)}"
    if "above" in found:
        return found, f"{name} > {written(feature, low)}"
    return found, f"{name} <= {written(feature, high)}" if found else f"{name} is not missing"

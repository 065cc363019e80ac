"""Rules on the features, and the tests of whether effects vary, as a reader would say them."""

from collections.abc import Iterable

from engine.core.sampling import Json
from engine.model.model import Model
from engine.table.feature import Feature

_LISTED = 6


def listing(items: Iterable[object], last: str = "and", most: int = _LISTED) -> str:
    words = list(map(str, items))
    if len(words) > most + 1:
        words[most:] = [f"{len(words) - most} more"]
    return f"{', '.join(words[:-1])} {last} {words[-1]}" if words[1:] else "".join(words)


def rule(model: Model, conditions: list[Json]) -> str:
    features = {feature.name: feature for feature in model.schema.features}
    return " and ".join(_condition(features[c["feature"]], c) for c in conditions) or "any row"


def _condition(feature: Feature, condition: Json) -> str:
    low, high, among = (condition.get(key) for key in ("above", "at_most", "among"))
    if among == []:
        return f"{feature.name} is missing"
    if among:
        others = [x for x in map(feature.label, range(len(feature.labels or ()))) if x not in among]
        shorter = feature.rare_labels == [] and 0 < len(others) < len(among) - 2
        told = "not " * shorter + listing((f"“{x}”" for x in (others if shorter else among)), "or")
    elif feature.bounds == (0, 1) and feature.median in (0, 1) and [low, high].count(0.5) == 1:
        told = "1" if low else "0"
    else:
        ends = (("above", low), ("at most", high))
        told = (
            " and ".join(f"{word} {_cut(end)}" for word, end in ends if end is not None) or "known"
        )
    return f"{feature.name} is {told}" + " or missing" * (
        condition["missing"] and feature.had_missing
    )


def _cut(value: float | str) -> str:
    if isinstance(value, str):
        return value.partition("T")[0]
    return f"{value:,.0f}" if abs(value) >= 10_000 else f"{value:.{5 if value % 0.5 == 0 else 4}g}"


def about(model: Model, key: str, effect: Json) -> list[Json]:
    """The diagnostics' entries for one effect."""
    return [each for each in model.diagnostics.get(key, ()) if effect.items() <= each.items()]


def bar(model: Model) -> float:
    """With several effects, each gets its share of the 5% that may be wrong."""
    return 0.05 / len(model.effects)


def confirmed_segments(model: Model, effect: Json) -> list[Json]:
    """If the rows that did not find them bear them out."""
    each = about(model, "segments", effect)
    return [
        g
        for s in each
        if s["p_value"] is not None and s["p_value"] < bar(model)
        for g in s["groups"]
    ]


def varies(model: Model, effect: Json) -> bool:
    tests = about(model, "heterogeneity", effect)
    tested = any(test["p_value"] is not None and test["p_value"] < bar(model) for test in tests)
    return tested or bool(confirmed_segments(model, effect))


def is_clear(entry: Json) -> bool:
    return entry["lower"] is not None and entry["lower"] * entry["upper"] > 0

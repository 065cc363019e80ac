"""Hide the rare labels of a model from before format 3, which kept every label as it was.

Such a model does not say how many rows held each. So a label stays readable only where its
dataset's summary, or the model's own diagnostics, show it to be common.
"""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from engine.model.model import Model
from engine.table.feature import Feature, hidden_label
from engine.table.labels import FEW_ROWS, is_hidden, label_key, merge_spellings, merged_notice, seal
from engine.table.schema import FeatureSchema

# What `Model.describe` gives.
Record = dict[str, Any]


def without_rare_labels(record: Record, counts: Mapping[str, Any]) -> Record:
    """`counts` has the dataset's rows by value, for the columns where those are known."""
    record = copy.deepcopy(record)
    features = record["schema"]["features"]
    for at, feature in enumerate(map(Feature.model_validate, features)):
        if feature.labels is not None and feature.hidden_labels is None:
            common = _common(record, feature, counts.get(feature.name) or {})
            features[at] = _sealed(feature, common).described()
            hidden = {x: hidden_label(k) for k, x in enumerate(feature.labels) if x not in common}
            _hide(record, feature.name, hidden)
            record["warnings"] = without_spellings(record["warnings"])
    return record


def without_spellings(warnings: list[Record]) -> list[Record]:
    return [
        merged_notice(each.get("column", ""), []) if each["code"] == "labels_merged" else each
        for each in warnings
    ]


def sealed_schema(schema: FeatureSchema, record: Record) -> FeatureSchema:
    """With only those labels readable that the record shows."""
    shown = (set(each["labels"] or ()) for each in record["schema"]["features"])
    return FeatureSchema(features=list(map(_sealed, schema.features, shown)))


def sealed_as(model: Model, record: Record) -> Model:
    """A model that tells no more than its record does. Its answers stay the same."""
    if all(f.labels is None or f.hidden_labels is not None for f in model.schema.features):
        return model
    told = {name: record[name] for name in ("diagnostics", "details", "warnings")}
    return replace(model, schema=sealed_schema(model.schema, record), **told)


def _sealed(feature: Feature, common: set[str]) -> Feature:
    if feature.labels is None or feature.hidden_labels is not None:
        return feature
    lists = {
        name: [x if x in common else seal(x, feature.name) for x in labels]
        for name in ("labels", "rare_labels", "further_labels")
        if (labels := getattr(feature, name))
    }
    hidden = sum(is_hidden(label) for labels in lists.values() for label in labels)
    return Feature(**dict(feature) | lists | {"hidden_labels": hidden})


def _common(record: Record, feature: Feature, counts: dict[str, int]) -> set[str]:
    labels = feature.labels or []
    shown = set(_shown_common(record, feature))
    # Labels are in order of their counts, so all before a common one are common too.
    last = max((at for at, label in enumerate(labels) if label in shown), default=-1)
    merged = merge_spellings(feature.name, counts)[0]
    counted = {label_key(label) for label, rows in merged.items() if rows >= FEW_ROWS}
    return {label for at, label in enumerate(labels) if at <= last or label_key(label) in counted}


def _shown_common(record: Record, feature: Feature) -> Iterator[str]:
    for entry, about in _entries(record):
        label = entry.get("label") if about == feature.name else _cell(entry).get(feature.name)
        # A projection's terms give no rows, but a label got one only with as many.
        if isinstance(label, str) and _number(entry.get("rows", FEW_ROWS)) >= FEW_ROWS:
            yield label
        # And so it was with the terms of `dml`.
        if isinstance(term := entry.get("term"), str):
            yield term.removeprefix(f"{feature.name} = ")
        if (entry.get("code"), entry.get("column")) == ("labels_pooled", feature.name):
            pooled = _number(entry.get("labels"))
            if pooled and _number(entry.get("count")) >= FEW_ROWS * pooled:
                yield from feature.labels or ()


def _hide(record: Record, name: str, hidden: dict[str, str]) -> None:
    def hide(value: Any) -> Any:
        return hidden.get(value, value) if isinstance(value, str) else value

    rule: Record = {}
    for entry, about in _entries(record):
        rule = entry if "rule" in entry else rule
        if name in _cell(entry):
            entry["cell"][name] = hide(entry["cell"][name])
        if about == name and "label" in entry:
            entry["label"] = hide(entry["label"])
        if about == name and isinstance(among := entry.get("among"), list):
            entry["among"] = list(map(hide, among))
            old, new = (f"{name} in [{', '.join(map(str, x))}]" for x in (among, entry["among"]))
            rule["rule"] = str(rule.get("rule")).replace(old, new)


def _entries(node: Any, about: Any = None) -> Iterator[tuple[Record, Any]]:
    """Every object, outer ones first, and the feature that it is about."""
    if isinstance(node, dict):
        yield node, (about := node.get("feature", about))
        node = [value for key, value in node.items() if key != "cell"]
    for child in node if isinstance(node, list) else ():
        if isinstance(child, dict | list):
            yield from _entries(child, about)


# An imported file may hold anything in these places.
def _cell(entry: Record) -> Record:
    return cell if isinstance(cell := entry.get("cell"), dict) else {}


def _number(value: Any) -> float:
    return value if isinstance(value, int | float) else 0

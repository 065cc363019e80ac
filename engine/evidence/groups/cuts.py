"""Sort rows into groups by the values of some columns."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Self

import numpy as np
import polars as pl
from pydantic import BeforeValidator, Field, model_validator

from engine.core.arrays import Floats, Ints
from engine.core.errors import InputError, LimitError
from engine.evidence.bins import quantile_edges, short_edges
from engine.spec.spec import ModelSpec, Part, named
from engine.table.conditions import POOLED, written
from engine.table.feature import Feature
from engine.table.learning import MAX_LABELS, learn_feature
from engine.table.wording import quoted

MAX_GROUPS = 250
# A number with no more values than this gets a group for each, unless a cut is asked for.
_FEW_VALUES = 10
_QUANTILES = 4


class Cut(Part):
    column: str
    quantiles: int | None = Field(
        None, ge=2, le=100, description=f"Groups of equal size. Left out: {_QUANTILES}."
    )
    edges: list[float | str] | None = Field(
        None,
        min_length=1,
        max_length=MAX_GROUPS - 1,
        description="Rising numbers or dates. A group holds the values up to and at its edge.",
    )

    @model_validator(mode="after")
    def _one_cut(self) -> Self:
        if self.quantiles and self.edges:
            raise ValueError("give `quantiles` or `edges`, not both")
        return self


By = Annotated[Cut, BeforeValidator(named, json_schema_input_type=str | Cut)]


@dataclass(frozen=True)
class Grouping:
    of_row: Ints
    # Per group, in order: what each column holds there.
    values: list[dict[str, str]]

    @property
    def labels(self) -> list[str]:
        return [", ".join(values.values()) or "all" for values in self.values]


def group_rows(frame: pl.DataFrame, by: list[Cut], spec: ModelSpec, weight: Floats) -> Grouping:
    """Only combinations that occur become groups. Missing values form one of their own."""
    grouping = Grouping(np.zeros(len(weight), np.int64), [{}])
    for cut in by:
        column = frame[cut.column]
        as_labels = cut.column in spec.categorical and not (cut.edges or cut.quantiles)
        feature = learn_feature(column, as_labels, most=MAX_LABELS - 1, sealed=False)[0]
        codes, names = _levels(feature, feature.read_column(column), cut, weight)
        combined, of_row = np.unique(grouping.of_row * len(names) + codes, return_inverse=True)
        if len(combined) > MAX_GROUPS:
            message = f"`by` makes more than {MAX_GROUPS} groups. Use fewer or coarser columns."
            raise LimitError("too_many_groups", message, limit=MAX_GROUPS)
        values = [
            grouping.values[code // len(names)] | {cut.column: names[code % len(names)]}
            for code in combined
        ]
        grouping = Grouping(of_row, values)
    return grouping


def _levels(feature: Feature, values: Floats, cut: Cut, weight: Floats) -> tuple[Ints, list[str]]:
    gaps = np.isnan(values)
    if feature.labels is not None:
        if cut.edges or cut.quantiles:
            message = f"Column {quoted(cut.column)} holds labels, which cannot be cut."
            raise InputError("invalid_cut", f"{message} Give only its name.", column=cut.column)
        labels = feature.labels
        # Numbers read as labels sort as numbers.
        names = sorted(labels, key=float if feature.type == "number" else str.casefold)
        places = [*map(names.index, labels), len(names)]
        codes = np.array(places)[np.nan_to_num(values).astype(np.int64)]
        names.append(POOLED)
    elif not (cut.edges or cut.quantiles) and len(few := np.unique(values[~gaps])) <= _FEW_VALUES:
        codes, names = np.searchsorted(few, values), [written(feature, value) for value in few]
    else:
        edges = _edges(feature, values, cut, weight)
        texts = [written(feature, edge) for edge in edges]
        codes, names = np.searchsorted(edges, values), ["any"]
        if texts:
            inner = [f"({low}, {high}]" for low, high in pairwise(texts)]
            names = [f"<= {texts[0]}", *inner, f"> {texts[-1]}"]
    codes[gaps] = len(names)
    return codes, [*names, "(missing)"]


def _edges(feature: Feature, values: Floats, cut: Cut, weight: Floats) -> Floats:
    if cut.edges is None:
        return short_edges(values, quantile_edges(values, weight, cut.quantiles or _QUANTILES))
    edges = feature.read_values(cut.edges)
    if np.isnan(edges).any() or (np.diff(edges) <= 0).any():
        message = f"The edges of {quoted(cut.column)} must be values in rising order."
        raise InputError("invalid_cut", message, column=cut.column)
    return edges

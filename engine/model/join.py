"""Putting predictors side by side.

Parts of one shape, such as replicates, merge into one part with more outputs, so that a prediction
costs the same few calls however many there are.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.linalg

from engine.core.arrays import Floats, Ints
from engine.model.predictors import (
    Affine,
    Blend,
    Columns,
    Fixed,
    Link,
    Picked,
    Predictor,
    Sum,
    TreeSum,
)
from engine.model.terms import Terms
from engine.model.trees import Trees


def join(parts: Sequence[Any]) -> Predictor:
    """The parts' outputs side by side. A part that is listed twice is computed once."""
    if len(parts) == 1:
        return parts[0]
    if any(isinstance(each, Picked) for each in parts):
        inners = [each.inner if isinstance(each, Picked) else each for each in parts]
        columns = [
            places[each.columns] if isinstance(each, Picked) else places
            for each, places in zip(parts, _places(inners), strict=True)
        ]
        return _pick(join(inners), columns)
    if len(distinct := list(dict.fromkeys(parts))) < len(parts):
        place = dict(zip(distinct, _places(distinct), strict=True))
        return _pick(join(distinct), [place[each] for each in parts])
    alike = all(type(each) is type(parts[0]) for each in parts)
    return (_merge(parts) if alike else None) or Columns(tuple(parts))


def lookup(tree: Trees, table: Floats) -> Predictor:
    """Gives the row of a (leaves, outputs) table that is the leaf of one tree."""
    first = np.zeros(1, np.int64)
    return join([TreeSum(tree, column.copy(), first, np.zeros(1)) for column in table.T])


def _merge(parts: Sequence[Any]) -> Predictor | None:
    first = parts[0]
    match first:
        case TreeSum():
            places = zip(parts, _places(parts), strict=True)
            return TreeSum(
                Trees.join([each.trees for each in parts]),
                np.concatenate([each.values for each in parts]),
                np.concatenate([own[each.output] for each, own in places]),
                np.concatenate([each.bias for each in parts]),
            )
        case Affine():
            inners, weights = [each.inner for each in parts], [each.weights for each in parts]
            bias = np.concatenate([each.bias for each in parts])
            if all(inner is first.inner for inner in inners):
                return Affine(first.inner, np.hstack(weights), bias)
            if not isinstance(first.inner, Terms):
                return Affine(join(inners), scipy.linalg.block_diag(*weights), bias)
        case Link() if all(each.function == first.function for each in parts):
            return Link(join([each.inner for each in parts]), first.function)
        case Fixed() if all(np.array_equal(each.indicators, first.indicators) for each in parts):
            return Fixed(join([each.inner for each in parts]), first.indicators)
        case Sum() | Blend() | Columns() if len({len(each.parts) for each in parts}) == 1:
            groups = list(zip(*(each.parts for each in parts), strict=True))
            merged = tuple(map(join, groups))
            if isinstance(first, Sum):
                return Sum(merged, np.hstack([each.weights for each in parts]))
            if isinstance(first, Blend):
                return Blend(merged)
            by_group = _places([member for group in groups for member in group])
            by_part = [own for k in range(len(parts)) for own in by_group[k :: len(parts)]]
            return Picked(Columns(merged), np.concatenate(by_part))
    return None


def _places(parts: Sequence[Predictor]) -> list[Ints]:
    """Where each part's outputs lie when they stand side by side."""
    ends = np.cumsum([each.outputs for each in parts])
    return np.split(np.arange(ends[-1]), ends[:-1])


def _pick(inner: Predictor, columns: list[Ints]) -> Picked:
    chosen = np.concatenate(columns)
    if isinstance(inner, Picked):
        return Picked(inner.inner, inner.columns[chosen])
    return Picked(inner, chosen)

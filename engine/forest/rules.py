"""The way to a tree's leaf, as conditions on the features."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from engine.core.arrays import Bools
from engine.model.inputs import BINS, Binning
from engine.model.trees import Trees, unpack
from engine.table.conditions import FORMULA, Condition
from engine.table.feature import Feature


class Turn(NamedTuple):
    column: int  # of bins
    taken: Bools  # per bin


def goes_right(tree: Trees, node: int) -> tuple[int, Bools]:
    """A split's column of bins, and which bins it sends right."""
    _, column, payload, by_set = unpack(tree.nodes[node])
    if by_set:
        return int(column), np.unpackbits(tree.sets[payload], bitorder="little") > 0
    return int(column), np.arange(BINS) > payload


def leaf_paths(tree: Trees, node: int = 0, path: Sequence[Turn] = ()) -> dict[int, list[Turn]]:
    """By leaf, for one tree."""
    ahead, _, payload, _ = unpack(tree.nodes[node])
    if not ahead:
        return {int(payload) - BINS: list(path)}
    column, right = goes_right(tree, node)
    left = leaf_paths(tree, int(node + ahead), [*path, Turn(column, ~right)])
    return left | leaf_paths(tree, int(node + ahead + 1), [*path, Turn(column, right)])


def describe_rule(
    path: list[Turn], binning: Binning, features: Sequence[Feature]
) -> dict[str, Any]:
    """`conditions` has one entry for each feature on the path, and `rule` says them in words."""
    conditions = []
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
        listed = feature.labels is not None or not len(places)
        conditions.append(Condition(feature, gaps, low, high, places.tolist() if listed else None))
    rule = " and ".join(each.text(FORMULA) for each in conditions)
    return {"rule": rule or "all rows", "conditions": [each.json() for each in conditions]}

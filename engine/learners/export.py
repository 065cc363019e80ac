"""LightGBM's trees as a `TreeSum` over the same bins."""

import re

import lightgbm
import numpy as np

from engine.core.arrays import Array, Bins, Floats, Ints
from engine.model.inputs import BINS
from engine.model.predictors import TreeSum
from engine.model.trees import Trees, pack


def export(booster: lightgbm.Booster | None, rounds: int, scale: float, bias: float) -> TreeSum:
    """bias + scale × the first `rounds` trees.

    This reads the text format, a few lines a tree, because the JSON dump costs as much as training.
    """
    text = booster.model_to_string(num_iteration=rounds) if booster and rounds else ""

    def lines(key: str) -> list[str]:
        return re.findall(f"\n{key}=(.*)", text)

    def numbers(key: str, dtype: type = np.int64) -> Array:
        return np.array(" ".join(lines(key)).split(), dtype)

    leaves = numbers("num_leaves")
    roots = np.cumsum(2 * leaves - 1) - (2 * leaves - 1)
    first_leaf, first_split = np.cumsum(leaves) - leaves, np.cumsum(leaves - 1) - (leaves - 1)
    tree = np.repeat(np.arange(len(leaves)), leaves - 1)
    # The children of a tree's i-th split go to its places 2i + 1 and 2i + 2, always past the split.
    left = roots[tree] + 2 * (np.arange(len(tree)) - first_split[tree]) + 1
    split_place, leaf_place = roots[tree], np.repeat(roots, leaves)
    for side, key in enumerate(("left_child", "right_child")):
        child = numbers(key)
        splits = child >= 0
        split_place[(first_split[tree] + child)[splits]] = left[splits] + side
        leaf_place[(first_leaf[tree] + ~child)[~splits]] = left[~splits] + side
    by_set = numbers("decision_type") & 1
    threshold: Floats = numbers("threshold", float)
    payload: Ints = np.where(by_set, by_set.cumsum() - 1, threshold.clip(0, BINS - 1)).astype(int)
    nodes = np.empty(len(split_place) + len(leaf_place), np.int64)
    nodes[split_place] = pack(left - split_place, numbers("split_feature"), payload, by_set)
    nodes[leaf_place] = pack(0, 0, BINS + np.arange(len(leaf_place)), 0)
    sets = _sets(lines("cat_boundaries"), lines("cat_threshold"))
    return TreeSum(
        Trees(nodes, roots, sets, len(leaf_place)),
        scale * numbers("leaf_value", float),
        np.zeros(len(roots), np.int64),
        np.array([bias], float),
    )


def _sets(boundaries: list[str], words: list[str]) -> Bins:
    """LightGBM lists the labels that go left, as runs of 32-bit words, in the splits' order."""
    runs = [
        run
        for cuts, line in zip(boundaries, words, strict=True)
        for run in np.split(np.array(line.split(), "<u4"), np.array(cuts.split()[1:-1], int))
    ]
    left = np.zeros((len(runs), BINS // 32), "<u4")
    for index, run in enumerate(runs):
        left[index, : len(run)] = run
    return (~left).view(np.uint8)

"""Search for the shallow tree whose arms earn the most on doubly robust scores.

This is the empirical welfare maximisation of Athey and Wager. A greedy split cannot see a gain
that takes two conditions, so each split is the first of the best pair of levels below it: exact
at depth 2 over the binned features, and a look ahead beyond that.
"""

import math
from dataclasses import dataclass

import numpy as np

from engine.core.arrays import Bins, Floats, Ints
from engine.core.sampling import Sampling
from engine.decisions.tree.node import Node, Split
from engine.decisions.tree.scan import BINS, best_split
from engine.evidence.bins import quantile_edges, short_edges

# The search costs the square of the columns, so only the most promising enter it.
_COLUMNS = 16
# A split must beat one arm for all its rows by this many standard errors. It was the best of
# many, so the bar is higher than for a single test.
_EVIDENCE = 2.5


@dataclass(frozen=True)
class _Column:
    """One feature in an order that splits may cut: `splits[b]` sends bins up to b left."""

    bins: Bins
    splits: list[Split]


class TreeSearch:
    def __init__(
        self, features: Floats, labels: Ints, gains: Floats, sampling: Sampling, min_leaf: int
    ) -> None:
        """`gains` is (arms, rows): scores of each arm's net gain over control."""
        self.gains, self.sampling, self.min_leaf = gains, sampling, min_leaf
        columns = []
        for feature, values in enumerate(features.T):
            if labels[feature]:
                pooled = np.minimum(values, labels[feature] - 1)
                columns += _label_columns(feature, pooled, labels[feature], gains, sampling.weight)
            else:
                columns += _number_columns(feature, values, sampling.weight)
        columns = [column for column in columns if column.splits]
        if len(columns) > _COLUMNS:
            columns = sorted(columns, key=self._promise, reverse=True)[:_COLUMNS]
        self.columns = columns
        self.bins = np.array([c.bins for c in columns], np.uint8).reshape(-1, sampling.rows)

    def grow(self, depth: int, charges: Floats) -> Node:
        """The best tree when each arm also pays its (arms, rows or 1) charges."""
        rewards = np.ascontiguousarray((self.gains - charges).T)
        return self._grow(np.arange(self.sampling.rows), depth, rewards)[0]

    def _grow(self, rows: Ints, depth: int, rewards: Floats) -> tuple[Node, Floats]:
        """A subtree, and the reward that it gives each of its rows."""
        part, own = self.sampling.take(rows), rewards[rows]
        leaf = Node(gains=(self.gains[:, rows] @ part.share).tolist())
        plain = own[:, (part.share @ own).argmax()]
        if depth == 0 or not self.columns:
            return leaf, plain
        bins = np.ascontiguousarray(self.bins[:, rows])
        cells = np.column_stack([own * part.share[:, None], np.ones(len(rows))])
        # Trees are judged net of noise: a needless split always seems to add about this much.
        toll = (own.std(axis=0).max() / math.sqrt(len(rows))) * 0.25
        column, cut = best_split(bins, cells, self.min_leaf, depth > 1, toll)
        if column < 0:
            return leaf, plain
        left, earned, children = bins[column] <= cut, np.empty(len(rows)), []
        for side in (left, ~left):
            child, earned[side] = self._grow(rows[side], depth - 1, rewards)
            children.append(child)
        gain = part.mean(earned - plain)
        bar = _EVIDENCE if len(rows) == self.sampling.rows else _EVIDENCE - 0.5
        if not gain["estimate"] > bar * (gain["std_error"] or 0):
            return leaf, plain
        return Node(split=self.columns[column].splits[cut], children=children), earned

    def _promise(self, column: _Column) -> float:
        """How far the gains' running sum strays along the column, in any arm."""
        centred = self.gains[1:] - (self.gains[1:] @ self.sampling.share)[:, None]
        sums = [np.bincount(column.bins, arm * self.sampling.share) for arm in centred]
        return float(np.ptp(np.cumsum(sums, axis=1), axis=1).max())


def _number_columns(feature: int, values: Floats, weight: Floats) -> list[_Column]:
    edges = short_edges(values, quantile_edges(values, weight, BINS - 1))
    bins, gaps = np.searchsorted(edges, values), np.isnan(values)

    def splits(missing_left: bool) -> list[Split]:
        return [Split(feature=feature, at=cut, missing_left=missing_left) for cut in edges]

    if not gaps.any():
        return [_Column(bins.astype(np.uint8), splits(False))]
    only_gaps = Split(feature=feature, missing_left=True)
    return [
        _Column(np.where(gaps, 0, bins + 1).astype(np.uint8), [only_gaps, *splits(True)]),
        _Column(np.where(gaps, len(edges), bins).astype(np.uint8), splits(False)),
    ]


def _label_columns(
    feature: int, values: Floats, count: int, gains: Floats, weight: Floats
) -> list[_Column]:
    """The labels, with missing as one more, in the order of each arm's gain."""
    codes = np.nan_to_num(values, nan=count).astype(np.int64)
    mass = np.bincount(codes, weight, count + 1)
    columns = []
    for arm in gains[1:]:
        # Shrunk, so that a rare label's noise does not put it at an end.
        centred = arm - np.average(arm, weights=weight)
        means = np.bincount(codes, centred * weight, count + 1) / (mass + 10 * weight.mean())
        rank = means.argsort(kind="stable").argsort().astype(np.float64)
        edges = quantile_edges(rank[codes], weight, BINS)
        splits = [
            Split(
                feature=feature,
                codes=np.flatnonzero(rank[:count] <= edge).tolist(),
                missing_left=bool(rank[count] <= edge),
            )
            for edge in edges
        ]
        columns.append(_Column(np.searchsorted(edges, rank)[codes].astype(np.uint8), splits))
    return columns

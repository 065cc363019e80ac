"""Choosing the leaf size, which is also how near the local lassos look."""

import math

import numpy as np

from engine.arrays import Array, Floats, Ints
from engine.forest.split import MAX_ROWS
from engine.orthogonal.forests import Forests
from engine.run import Run

_ANCHORS = 32
_TUNING_ROWS = 50_000
_LEAST_LEAF = 3
_MOST_STEPS = 5


def choose_leaf(forests: Forests, run: Run) -> int:
    """From a rule of thumb, halve or double the leaves while the out-of-bag loss falls.

    Quantiles keep the rule of thumb. A loss would favour leaves that mix unlike rows, and for a
    quantile that is a bias which no interval shows.
    """
    high, count = forests.nursery.high, forests.features.rows
    shaping = min(count * forests.options.subsample / 4, MAX_ROWS)
    rarest = shaping * min(high.mean(axis=0).min(), 1 - high.mean(axis=0).max())
    first = max(1, min(round(0.6 * math.sqrt(rarest)), int(rarest // 3)))
    if forests.options.quantiles or not len(forests.features.source):
        return first
    # The floor grows with the rows, which bounds the model's size.
    least, most = max(_LEAST_LEAF, first // 4), max(first, rarest / 3)
    pilots = _Pilots(forests, first, run)
    best = first
    for factor in (0.5, 2.0):
        for _ in range(_MOST_STEPS):
            size = round(best * factor)
            if not (least <= size <= most and pilots.loss(size) < pilots.loss(best)):
                break
            best = size
        if best != first:
            break
    return best


class _Pilots:
    """Small forests of several leaf sizes, judged on the first one's residuals."""

    def __init__(self, forests: Forests, first: int, run: Run) -> None:
        self.forests, self.run, self.losses = forests, run, dict[int, float]()
        count = forests.features.rows
        self.rows = np.arange(0, count, count // _TUNING_ROWS + 1)
        self.shape = (32 if count < 20_000 else 16, 1)
        self.values: Array | None = None
        self.loss(first)

    def loss(self, size: int) -> float:
        if size not in self.losses:
            forests, run, (equation, scale) = self.forests, self.run.silent(), self.forests.means
            grown = forests.grow(size, self.shape, run)
            linear = forests.residualise(grown, forests.local_fits(grown, run), _ANCHORS, run)[0]
            if self.values is None:
                self.values = forests.values(equation, linear)[self.rows]
            bags = forests.bags(grown, linear)
            one, other = (forests.out_of_bag(bags[k::2], self.rows, run) / scale for k in (0, 1))
            self.losses[size] = _loss(self.values, equation.layout, one, other)
            self.run.report(len(self.losses) / (_MOST_STEPS + 2))
        return self.losses[size]


def _loss(values: Array, layout: Ints, one: Floats, other: Floats) -> float:
    """Σ θ'Aθ − 2 b'θ over the rows, which is the squared error but for a constant.

    Two independent forests stand for the two θ, so the noise of having few trees cancels.
    """
    effects = one.shape[1]
    entries = np.argwhere(layout[:effects, :effects] >= 0)
    means = np.append(values.mean(axis=0, dtype=float), 0.0)
    overall = np.linalg.lstsq(means[layout[:effects, :effects]], means[layout[:effects, -1]])[0]
    one, other = (np.where(np.isfinite(each), each, overall) for each in (one, other))
    loss = sum(values[:, layout[i, j]] @ (one[:, i] * other[:, j]) for i, j in entries)
    loss -= np.sum(values[:, layout[:effects, -1]] * (one + other))
    # An instrument may lower the treatment.
    return float(loss * np.sign(means[layout[0, 0]]))

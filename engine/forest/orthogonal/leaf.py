"""Choosing the leaf size, which is also how near the local lassos look."""

import math

import numpy as np

from engine.core.arrays import Array, Floats, Ints
from engine.core.run import Run
from engine.forest.bags import out_of_bag
from engine.forest.orthogonal.forests import Forests
from engine.forest.split import MAX_ROWS
from engine.model.moments import Moments

_ANCHORS = 32
_TUNING_ROWS = 50_000
_LEAST_LEAF = 3
# Of the rule of thumb. It grows with the rows, so the least of them bounds the model's size.
_FACTORS = (1, 0.25, 0.5, 2, 4, 8, 24)


def choose_leaf(forests: Forests, run: Run) -> int:
    """The size with the least out-of-bag loss, around a rule of thumb.

    Quantiles keep the rule of thumb: their pilots would cost several times the fit.
    """
    high, count = forests.nursery.high, forests.features.rows
    shaping = min(count * forests.options.subsample / 4, MAX_ROWS)
    rarest = shaping * min(high.mean(axis=0).min(), 1 - high.mean(axis=0).max())
    first = max(1, min(round(0.6 * math.sqrt(rarest)), int(rarest // 3)))
    sizes = [round(first * factor) for factor in _FACTORS]
    sizes = [size for size in sizes if _LEAST_LEAF <= size <= rarest / 2]
    if len(sizes) < 2 or forests.options.quantiles or not len(forests.features.source):
        return first
    losses = np.array(_pilot_losses(forests, sizes, run))[np.argsort(sizes)]
    # The losses are noisy, and the true ones change slowly, so neighbours have a say.
    smoothed = np.convolve(np.pad(losses, 1, "edge"), [1, 3, 1], "valid")
    return sorted(sizes)[smoothed.argmin()]


def _pilot_losses(forests: Forests, sizes: list[int], run: Run) -> list[float]:
    """Of small forests with their own local fits, all judged on the first one's residuals."""
    (equation, scale), inputs, quiet = forests.means, forests.features, run.silent()
    rows = np.arange(0, inputs.rows, inputs.rows // _TUNING_ROWS + 1)

    def pilot(size: int) -> tuple[Array, Floats, Floats]:
        grown = forests.grow(size, (32 if inputs.rows < 20_000 else 16, 1), quiet)
        linear = forests.residualise(grown, forests.local_fits(grown, quiet), _ANCHORS, quiet)[0]
        moments = Moments(forests.values(equation, linear), equation.layout, np.ones(len(scale)))
        bags = grown.filled(moments.values)
        one, other = (out_of_bag(bags[k::2], inputs, moments, rows, quiet) for k in (0, 1))
        return moments.values[rows], one, other

    pilots = run.map(pilot, sizes)
    return [_loss(pilots[0][0], equation.layout, one, other) for _, one, other in pilots]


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
    gain = np.sum(values[:, layout[:effects, -1]] * (one + other))
    # An instrument may lower the treatment.
    return float((loss - gain) * np.sign(means[layout[0, 0]]))

"""Local fits at a few points: to choose their penalty, and to residualise every row once."""

from dataclasses import replace
from functools import partial

import numpy as np

from engine.core.arrays import Array, Bins, Floats
from engine.core.run import Run
from engine.forest.orthogonal.grow import Grown
from engine.forest.orthogonal.halves import Half, errors, strict_bar
from engine.model.orthogonal.local import LocalFits

# Penalties on the kept columns, in standard errors.
_BARS = (4.0, 1.5, 0.6, 0.2)
_TUNING_POINTS = 8
# A row is near enough to an anchor with which it shares this part of its leaves.
_NEAR = 0.75
_TREES_COMPARED = 64
# More rows than this add little to a local fit but its cost.
_MOST_ROWS = 10_000


def with_bars(fits: LocalFits, halves: tuple[Half, Half], bars: Floats) -> LocalFits:
    """Penalise each target's kept columns by its bar, and the others at least strictly."""
    strict = np.maximum(bars, strict_bar(fits.design.shape[1]))
    noise = [half.noise * np.where(half.kept, bars[:, None], strict[:, None]) for half in halves]
    return replace(fits, noise=np.stack(noise))


def choose_bars(
    fits: LocalFits, halves: tuple[Half, Half], grown: Grown, bins: Bins, run: Run
) -> Floats:
    """Per target, the bar whose local fits best predict the other half's rows near them.

    Low bars cost the most, so a target tries the next one only while its loss falls.
    """
    points = run.random("penalty points").integers(len(bins), size=_TUNING_POINTS)
    kernels = run.map(
        lambda row: [_kernel(grown, bins[row : row + 1], half, len(bins)) for half in (0, 1)],
        points,
    )

    def loss(candidate: LocalFits, both: list[tuple[Array, Floats]]) -> Floats:
        total = np.zeros(len(fits.logistic))
        for half, (rows, kernel) in enumerate(both):
            linear = candidate.predict(1 - half, *both[1 - half], rows)
            left = errors(fits.observed[rows], linear, fits.logistic)
            total += kernel * fits.weight[rows] @ left**2
        return total

    best, least = np.full((2, len(fits.logistic)), [[_BARS[0]], [np.inf]])
    trying = fits.learnt
    for bar in _BARS:
        candidate = replace(with_bars(fits, halves, np.full(len(best), bar)), learnt=trying)
        losses = np.sum(run.map(partial(loss, candidate), kernels), axis=0)
        trying = trying[losses[trying] <= least[trying]]
        best[trying], least[trying] = bar, losses[trying]
        if not len(trying):
            break
    return best


def at_anchors(
    fits: LocalFits, halves: tuple[Half, Half], grown: Grown, bins: Bins, most: int, run: Run
) -> tuple[Array, int]:
    """Each row's linear predictors from the other half's fit at its nearest anchor; the anchors."""
    linear = np.empty(fits.observed.shape, np.float32)

    def fit(half: int, anchor: int, rows: Array) -> None:
        near = _kernel(grown, bins[anchor : anchor + 1], half, len(bins))
        linear[rows] = fits.predict(half, *near, rows)

    def from_half(half: int) -> int:
        roots, rows = np.split(grown.trees.roots, 2)[half], halves[1 - half].side.rows
        some = replace(grown.trees, roots=roots[:: -(-len(roots) // _TREES_COMPARED)].copy())
        anchors, nearest = _cover(some.find(bins[rows]), most)
        run.silent().map(
            lambda k: fit(half, rows[anchors[k]], rows[nearest == k]), range(len(anchors))
        )
        return len(anchors)

    return linear, sum(run.map(from_half, (0, 1)))


def _cover(leaves: Array, most: int) -> tuple[list[int], Array]:
    """Make the row furthest from every anchor the next one. `leaves` is (trees, rows)."""
    shared, nearest = np.zeros((2, leaves.shape[1]), np.uint8)
    anchors: list[int] = []
    while len(anchors) < most and shared.min() < _NEAR * len(leaves):
        anchor = int(shared.argmin())
        with_new = (leaves == leaves[:, anchor, None]).sum(axis=0, dtype=np.uint8)
        nearest[with_new > shared] = len(anchors)
        np.maximum(shared, with_new, out=shared)
        anchors.append(anchor)
    return anchors, nearest


def _kernel(grown: Grown, point: Bins, half: int, count: int) -> tuple[Array, Floats]:
    rows, weight = grown.members.kernel(grown.trees.find(point).reshape(2, -1)[half], count)
    if len(rows) <= _MOST_ROWS:
        return rows, weight
    # Evenly spaced in cumulative weight: heavy rows all stay, and light ones stand for others.
    marks = (np.arange(_MOST_ROWS) + 0.5) * weight.sum() / _MOST_ROWS
    places, counts = np.unique(np.searchsorted(weight.cumsum(), marks), return_counts=True)
    return rows[places], counts * weight.sum() / _MOST_ROWS

"""Weights on the simplex for some candidates, from their out-of-fold predictions.

The weights that minimise the loss jump from corner to corner with its noise, and most often follow
it. So they are a posterior mean, under a prior that favours one trusted blend.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from engine.core.arrays import Floats
from engine.learners.random_effects import shifts
from engine.learners.task import Task

_DRAWS = 4000
# Jeffreys' "strong evidence": what it takes to leave the trusted blend.
_TRUST = 10.0
# A candidate with less is not worth its serving time.
_LEAST_WEIGHT = 0.04


class Stacked(NamedTuple):
    weights: Floats
    losses: Floats
    # Each fold's rows under weights from the other folds, around their mean.
    out_of_fold: Floats


def stack(
    held_out: Floats, task: Task, trusted: Floats | None, random: np.random.Generator
) -> Stacked:
    """From (rows, candidates) predictions. Only their shapes within each fold count."""
    share, found = task.weight / task.weight.sum(), np.zeros(len(held_out))
    folds = [np.flatnonzero(task.folds == fold) for fold in range(task.fold_count)]
    losses = share @ (held_out - task.target[:, None]) ** 2
    shapes = np.column_stack([task.within_folds(each) for each in (*held_out.T, task.target)])
    grams = np.array([(shapes[rows].T * share[rows]) @ shapes[rows] for rows in folds])
    noise = _noise(shapes[:, :-1], shapes[:, -1], task)
    count = held_out.shape[1]
    # This Dirichlet law has as much mass near the faces as near the middle.
    draws = random.dirichlet(np.full(count, 2 / count), _DRAWS)

    def weigh(gram: Floats, noise: float) -> Floats:
        ends = np.c_[np.eye(count), -np.ones(count)]
        tried = np.vstack(
            [draws, _simplex(ends @ gram @ ends.T), draws[0] if trusted is None else trusted]
        )
        loss = np.sum(tried @ gram[:-1, :-1] * tried, axis=1) - 2 * tried @ gram[:-1, -1]
        odds = np.exp((loss.min() - loss) / (2 * noise + 1e-300))
        odds[-1] *= 1 if trusted is None else _TRUST * _DRAWS
        weights = odds @ tried / odds.sum()
        weights[weights < _LEAST_WEIGHT] = 0
        return weights / weights.sum()

    for rows, own in zip(folds, grams, strict=True):
        found[rows] = shapes[rows, :-1] @ weigh(grams.sum(axis=0) - own, noise)
    return Stacked(weigh(grams.sum(axis=0), noise), losses, found)


def levelled(task: Task, shape: Floats) -> Floats:
    """Each fold at the other folds' level."""
    sums = np.array([np.bincount(task.folds, task.weight * each) for each in (task.target, 1)])
    totals, mass = sums.sum(axis=1, keepdims=True) - sums
    return task.within_folds(shape) + (totals / mass.clip(1e-300))[task.folds]


def _noise(shapes: Floats, target: Floats, task: Task) -> float:
    """The sampling variance of the target's slope on a shape of variance 1, like these."""
    share, left = task.weight / task.weight.sum(), target - shapes.mean(axis=1)
    variance = (share * left) ** 2 @ np.sum(shapes**2, axis=1)
    if task.clusters is not None:
        between = shifts(task.clusters, task.clusters.max() + 1, left, task.weight).between
        variance += between * sum(
            np.sum(np.bincount(task.clusters, share * s) ** 2) for s in shapes.T
        )
    return float(variance / (np.sum(share @ shapes**2) + 1e-300))


def _simplex(gram: Floats) -> Floats:
    """argmin a'Ga over a ≥ 0 with Σa = 1.

    The non-negative minimum of a'Ga + (Σa − 1)² lies on the same ray, so it only needs rescaling.
    """
    sizes, axes = np.linalg.eigh(gram / (gram.max() or 1))
    root = (axes * np.sqrt(sizes.clip(0))).T
    found = nnls(np.vstack([root, np.ones(len(gram))]), np.eye(len(gram) + 1)[-1])[0]
    return found / found.sum()

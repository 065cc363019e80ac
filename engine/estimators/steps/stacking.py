"""Weights on the simplex that minimise the candidates' joint out-of-fold loss."""

import numpy as np
from scipy.optimize import nnls

from engine.core.arrays import Floats
from engine.core.resample import Units
from engine.learners.task import Task

_REWEIGHTINGS = 48
# Units are reweighted in this many random batches, so the cost is one pass over the rows.
_BATCHES = 200
# A candidate with less is not worth its serving time.
_LEAST_WEIGHT = 0.04


def stack_weights(
    held_out: Floats, task: Task, units: Units, random: np.random.Generator
) -> tuple[Floats, Floats]:
    """From (rows, candidates) out-of-fold predictions, each candidate's weight and mean loss.

    The best weights jump from corner to corner with the noise, so they are averaged over Bayesian
    bootstrap reweightings of the units.
    """
    errors = (held_out - task.target[:, None]) * np.sqrt(task.weight / task.weight.sum())[:, None]
    batch = units.folds(_BATCHES, random)
    order = np.argsort(batch.astype(np.uint16), kind="stable")  # short integers sort by radix
    parts = np.split(errors.take(order, axis=0), np.bincount(batch).cumsum()[:-1])
    grams = np.array([part.T @ part for part in parts])
    losses = np.diag(grams.sum(axis=0))
    draws = random.exponential(size=(_REWEIGHTINGS, len(grams))) / (losses.min() or 1)
    weights = np.mean([_simplex(gram) for gram in np.tensordot(draws, grams, 1)], axis=0)
    weights[weights < _LEAST_WEIGHT] = 0
    return weights / weights.sum(), losses


def _simplex(gram: Floats) -> Floats:
    """argmin a'Ga over a ≥ 0 with Σa = 1.

    The non-negative minimum of a'Ga + (Σa − 1)² lies on the same ray, so it only needs rescaling.
    """
    sizes, axes = np.linalg.eigh(gram)
    root = (axes * np.sqrt(sizes.clip(0))).T
    found = nnls(np.vstack([root, np.ones(len(gram))]), np.eye(len(gram) + 1)[-1])[0]
    return found / found.sum()

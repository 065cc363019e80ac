"""Bayesian least squares in which each group of coefficients is absent or has a size of its own.

A group's prior variance is drawn from a grid that includes zero, and the grid's probabilities are
learnt from the groups of its kind. So sparse and dense problems both get the shrinkage they need,
and what the data cannot settle is averaged over, not selected. All of it runs on a Gram matrix.
"""

from typing import NamedTuple

import numpy as np

from engine.core.arrays import Floats, Ints
from engine.core.kernel import kernel

_BURN_IN = 30
SWEEPS = 200
DRAWS = 25


class Regression(NamedTuple):
    """The target has variance 1. Within a group the terms are uncorrelated, with variance 1."""

    correlation: Floats
    slopes: Floats  # each term's correlation with the target
    shape: Floats  # each term's share of its group's prior variance
    starts: Ints  # group g holds the terms from starts[g] to starts[g + 1]
    kind: Ints  # per group
    absent: Floats  # per kind: the prior's count of absent groups, against one that is present
    rows: float
    # Per term: its slope's variance, over what it would be with independent rows of equal noise.
    noisier: Floats


@kernel
def sample(problem: Regression, seed: int, kept: int) -> tuple[Floats, Floats, Floats]:
    """The posterior mean, (DRAWS, terms) draws, and each group's probability of being present."""
    correlation, slopes, shape, starts, kind, absent, rows, noisier = problem
    np.random.seed(seed)  # noqa: NPY002 (numba keeps this state per thread)
    # Sizes run in steps of four from the whole variance down to one row's worth of noise.
    levels = int(np.log(max(rows, 4.0)) / np.log(4.0)) + 2
    counts = np.zeros((len(absent), levels))
    level = np.zeros(len(kind), np.int64)
    for group in range(len(kind)):
        counts[kind[group], 0] += 1
    value, residual, odds = np.zeros(len(slopes)), slopes.copy(), np.empty(levels)
    noises = np.empty(len(slopes))
    mean, draws, present = (
        np.zeros(len(slopes)),
        np.zeros((DRAWS, len(slopes))),
        np.zeros(len(kind)),
    )
    for sweep in range(-_BURN_IN, kept):
        unexplained = 1.0
        for term in range(len(value)):
            unexplained -= value[term] * (slopes[term] + residual[term])
        for term in range(len(value)):
            noises[term] = max(unexplained, 1e-10) / rows * noisier[term]
        for group in range(len(kind)):
            first, stop, own = starts[group], starts[group + 1], counts[kind[group]]
            own[level[group]] -= 1
            span = slice(first, stop)
            _weigh(residual[span], value[span], shape[span], noises[span], odds)
            total = 0.0
            for index in range(levels):
                odds[index] *= own[index] + (1 / (levels - 1) if index else absent[kind[group]])
                total += odds[index]
            chosen, mark = 0, np.random.random() * total - odds[0]  # noqa: NPY002
            while mark > 0 and chosen < levels - 1:
                chosen += 1
                mark -= odds[chosen]
            level[group] = chosen
            own[chosen] += 1
            for term in range(first, stop):
                seen, noise = residual[term] + value[term], noises[term]
                if sweep >= 0:
                    # Averaging conditional means, not draws, takes out most of the sampler's noise.
                    for index in range(1, levels):
                        prior = _size(index) * shape[term]
                        mean[term] += seen * prior / (prior + noise) * odds[index] / total / kept
                prior = _size(chosen) * shape[term]
                trust = prior / (prior + noise)
                new = trust * seen + np.sqrt(trust * noise) * np.random.normal() if chosen else 0.0  # noqa: NPY002
                change, value[term] = new - value[term], new
                if change != 0:
                    for other in range(len(value)):
                        residual[other] -= change * correlation[term, other]
            if sweep >= 0:
                present[group] += (1 - odds[0] / total) / kept
        if sweep >= 0:
            for term in range(len(value)):
                draws[sweep * DRAWS // kept, term] = value[term]
    return mean, draws, present


@kernel
def _size(level: int) -> float:
    return 1 / (1 << 2 * (level - 1)) if level else 0.0


@kernel
def _weigh(residual: Floats, value: Floats, shape: Floats, noise: Floats, odds: Floats) -> None:
    """The likelihood of each size for one group, given the others, up to a common factor."""
    best = odds[0] = 0.0
    for index in range(1, len(odds)):
        fit, spread = 0.0, 1.0
        for term in range(len(shape)):
            ratio = _size(index) * shape[term] / noise[term]
            fit += (residual[term] + value[term]) ** 2 / noise[term] * ratio / (1 + ratio)
            spread *= 1 + ratio
            if spread > 1e200:
                fit, spread = fit - np.log(spread), 1.0
        odds[index] = (fit - np.log(spread)) / 2
        best = max(best, odds[index])
    for index in range(len(odds)):
        odds[index] = np.exp(odds[index] - best)

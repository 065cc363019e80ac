"""Fitting a mean through a link. Each step of Newton's method is a weighted regression."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from engine.core.arrays import Floats
from engine.designs.fitter import Fitter
from engine.designs.sample.sample import Sample
from engine.learners.levels import Levels
from engine.model.inputs import Inputs
from engine.model.links import index_of, mean_of, shortened, slope_of

_MOST_STEPS = 25
# Of the mean weight. It shortens steps where the mean is next to 0, and moves no solution.
_LEAST_WEIGHT = 1e-4
# Squared steps in the index: an error of this size biases the next step by about as much.
_ROUGHLY, _EXACTLY = 1e-2, 1e-8


class Working(NamedTuple):
    """Around some index, the outcome is that index plus `left`, with these weights."""

    left: Floats
    weight: Floats
    mean: Floats


def working(sample: Sample, index: Floats) -> Working:
    """An `index` never holds the exposure."""
    mean = mean_of(index + sample.exposure, sample.link)
    slope = slope_of(mean, sample.link)
    weight = np.maximum(slope, _LEAST_WEIGHT * np.average(slope, weights=sample.weight))
    return Working((sample.outcome - mean) / weight, weight, mean)


def levels_of(fitter: Fitter, weight: Floats) -> Levels:
    """Without fixed effects there is one level: the intercept."""
    codes = fitter.levels.codes if fitter.levels else [np.zeros(len(weight), np.int64)]
    return Levels(codes, fitter.sample.weight * weight)


def start(fitter: Fitter, inputs: Inputs) -> Floats:
    """The index of an additive regression on these inputs and the levels."""
    sample = fitter.sample
    mean = sample.weight @ sample.outcome / np.sum(sample.weight * np.exp(sample.exposure))
    index = index_of(np.full(sample.rows, mean), sample.link)
    task = replace(fitter.task(sample.outcome), inputs=inputs, binary=False)
    basis = fitter.basis_beside(fitter.learners.outcome, task)
    for _ in range(_MOST_STEPS):
        left, weight, _ = working(sample, index)
        levels = levels_of(fitter, weight)
        step = sum(levels.fit_beside(task.retargeted(index + left), basis, fitter.run)) - index
        index = index + shortened(step)
        if np.average(step**2, weights=levels.weight) < _ROUGHLY:
            break
    return index


def settle(fitter: Fitter, index: Floats, moved: Floats) -> tuple[Floats, Floats]:
    """Solve exactly for the levels and for a slope on each (rows, k) `moved`: index and slopes."""
    slopes = np.zeros(moved.shape[1])
    for _ in range(_MOST_STEPS):
        left, weight, _ = working(fitter.sample, index)
        levels = levels_of(fitter, weight)
        within = np.reshape([levels.within(own) for own in moved.T], moved.T.shape)
        more = np.linalg.lstsq(within * levels.weight @ within.T, within @ (levels.weight * left))[
            0
        ]
        step = levels.fit(left) + more @ within
        size = np.average(step**2, weights=levels.weight)
        # The slopes' part must stay a line, so it is shortened as a whole.
        line = moved @ (more := more / max(1, np.sqrt(size)))
        index, slopes = index + line + shortened(step - line), slopes + more
        if size < _EXACTLY:
            break
    return index, slopes

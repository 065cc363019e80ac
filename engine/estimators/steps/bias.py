"""How far a smoother's effects may be from the true ones, beyond their sampling error.

Resampling cannot see what a learner smooths away, but held-out rows can. So what the out-of-fold
effects leave of the signal is regressed on the features by the Bayesian smooth model. Its posterior
mean is the bias that the data show, and its posterior spread the bias that they cannot rule out.
"""

import math
from dataclasses import replace

import numpy as np

from engine.core.arrays import Floats
from engine.core.run import Run
from engine.designs.design import Design
from engine.designs.scores import Signal
from engine.learners import smooth
from engine.learners.task import Task
from engine.model.effects import Allowance
from engine.model.join import join
from engine.model.predictors import Affine, Predictor

# Variation in the effect under about two standard errors of its average cannot be found, so every
# smoother drops it. Three variances of the average make room for it (chosen on simulations).
_UNDETECTABLE = 3.0


def allowance(design: Design, out_of_fold: Floats, signal: Signal, run: Run) -> Allowance:
    def part(task: Task) -> Predictor:
        found = smooth.posterior(task, run.silent())
        error = replace(design.sample.sampling, weight=task.weight).ratio(task.target).std_error
        basis = found.mean.inner
        floor = Affine.of(basis, np.zeros(basis.outputs), math.sqrt(_UNDETECTABLE) * error)
        return join([found.mean, found.spread, floor])

    tasks = design.fitter.effect_tasks(signal.target - out_of_fold, signal.weight)
    return Allowance(tuple(run.map(part, tasks)))

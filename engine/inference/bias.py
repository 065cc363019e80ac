"""How far a smoother's effects may be from the true ones, beyond their sampling error.

Resampling cannot see what a learner smooths away, but held-out rows can. So what the out-of-fold
effects leave of the signal is regressed on the features and on those effects themselves, which
exposes shrinkage, by the Bayesian smooth model. Its posterior mean is the bias that the data show,
and its posterior spread the bias that they cannot rule out.
"""

from dataclasses import replace

import numpy as np

from engine.arrays import Floats
from engine.inference.scores import Signal
from engine.learners import smooth
from engine.model.effects import Allowance
from engine.model.predictors import join
from engine.nuisance import Nuisances
from engine.run import Run


def allowance(nuisances: Nuisances, out_of_fold: Floats, signal: Signal, run: Run) -> Allowance:
    parts = []
    for target, weight, effect in zip(signal.target.T, signal.weight.T, out_of_fold.T, strict=True):
        task = nuisances.effect_task(target - effect, weight)
        # Effects that differ only by rounding must not be blown up into a feature.
        varies = np.ptp(effect) > 1e-9 * np.abs(effect).max()
        inputs = task.inputs.with_value(effect if varies else np.zeros(len(effect)))
        found = smooth.posterior(replace(task, inputs=inputs), run.silent())
        parts.append(join([found.mean, found.spread]))
    return Allowance(tuple(parts))

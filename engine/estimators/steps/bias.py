"""How far a smoother's effects may be from the true ones, beyond their sampling error.

Resampling cannot see what a learner smooths away, but held-out rows can. So what the out-of-fold
effects leave of the signal is regressed on the features by the Bayesian smooth model. Its posterior
mean is the bias that the data show, and its posterior spread the bias that they cannot rule out.
"""

from dataclasses import replace

import numpy as np

from engine.core.run import Run
from engine.designs.design import Design
from engine.estimators.steps.estimate import Estimate
from engine.learners import smooth
from engine.model.effects import Allowance
from engine.model.join import join
from engine.model.predictors import Affine, Predictor


def allowance(design: Design, estimate: Estimate, run: Run) -> Allowance:
    fitted, signal = estimate.judged or (estimate.out_of_fold, design.signal(estimate.out_of_fold))
    tasks = design.fitter.effect_tasks(signal.target - fitted, signal.weight)

    def part(effect: int) -> Predictor:
        # What a smoother leaves is a little of everything.
        task = replace(tasks[effect], sparse=False)
        found = smooth.posterior(task, run.silent())
        # The regression's intercept has an error too.
        sampling = replace(design.sample.sampling, weight=task.weight)
        if not estimate.effects:
            sampling = replace(sampling, events=design.events()).about(effect)
        basis, error = found.mean.inner, sampling.ratio(task.target, loading=1.0).std_error
        level = Affine.of(basis, np.zeros(basis.outputs), error)
        further = estimate.unresolved[effect] if estimate.unresolved else ()
        return join([join([found.mean, found.spread, level]), *further])

    return Allowance(tuple(run.map(part, range(len(tasks)))))

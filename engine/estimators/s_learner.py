"""The S-learner: one outcome model μ(x, arm), and τ(x) = μ(x, arm) − μ(x, control)."""

import numpy as np

from engine.core.run import Run
from engine.designs.arms import Arms, beside_arms
from engine.estimators.steps.estimate import Estimate, replicate
from engine.estimators.steps.projection import on_features
from engine.learners.task import Tuned, combine
from engine.model.join import join
from engine.model.predictors import Fixed, Predictor, Sum
from engine.spec.options import SLearner


def fit(design: Arms, options: SLearner, replicates: int | None, run: Run) -> Estimate:
    model, count = design.outcome_model, design.sample.effects
    if design.fitter.levels:
        task = beside_arms(design.outcome_task(), design.sample)
        model = design.fitter.learn(options.learners.outcome, task)
    assert model
    contrasts = contrast(model, count, *range(1, count + 1))
    effects = on_features(design, contrasts, options.learners.final, run)
    return replicate(design, effects, replicates, run)


def contrast(outcome_model: Tuned, effects: int, *arms: int) -> Tuned:
    """These arms' effects given all covariates."""
    codes = np.eye(effects + 1)[:, 1:]

    def build(model: Predictor) -> Predictor:
        control = Fixed(model, codes[0])
        return join([Sum.of([Fixed(model, codes[arm]), control], [1, -1]) for arm in arms])

    return combine(build, outcome_model)

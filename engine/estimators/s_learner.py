"""The S-learner: one outcome model μ(x, arm), and τ(x) = μ(x, arm) − μ(x, control)."""

import numpy as np

from engine.core.run import Run
from engine.designs.arms import Arms
from engine.estimators.steps.estimate import Estimate, replicate
from engine.estimators.steps.projection import on_features
from engine.learners.task import Tuned, combine
from engine.model.join import join
from engine.model.predictors import Fixed, Predictor, Sum
from engine.spec.options import SLearner


def fit(design: Arms, options: SLearner, replicates: int | None, run: Run) -> Estimate:
    contrasts = contrast(design, *range(1, design.sample.effects + 1))
    effects = on_features(design, contrasts, options.learners.final, run)
    return replicate(design, effects, replicates, run)


def contrast(design: Arms, *arms: int) -> Tuned:
    """These arms' effects given all covariates."""
    codes = np.eye(design.sample.effects + 1)[:, 1:]

    def build(model: Predictor) -> Predictor:
        control = Fixed(model, codes[0])
        return join([Sum.of([Fixed(model, codes[arm]), control], [1, -1]) for arm in arms])

    return combine(build, design.outcome_model)

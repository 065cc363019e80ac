"""The S-learner: one outcome model μ(x, arm), and τ(x) = μ(x, arm) − μ(x, control)."""

import numpy as np

from engine.estimators.steps.estimate import Estimate, replicate
from engine.estimators.steps.projection import on_features
from engine.learners.task import Tuned, combine
from engine.model.join import join
from engine.model.predictors import Fixed, Predictor, Sum
from engine.nuisance import Nuisances
from engine.run import Run
from engine.spec.options import SLearner


def fit(nuisances: Nuisances, options: SLearner, replicates: int | None, run: Run) -> Estimate:
    contrasts = contrast(nuisances, *range(1, nuisances.sample.effects + 1))
    effects = on_features(nuisances, contrasts, options.learners.final, run)
    return replicate(nuisances, effects, replicates, run)


def contrast(nuisances: Nuisances, *arms: int) -> Tuned:
    """These arms' effects given all covariates."""
    codes = np.eye(nuisances.sample.effects + 1)[:, 1:]

    def build(model: Predictor) -> Predictor:
        control = Fixed(model, codes[0])
        return join([Sum.of([Fixed(model, codes[arm]), control], [1, -1]) for arm in arms])

    return combine(build, nuisances.outcome_model)

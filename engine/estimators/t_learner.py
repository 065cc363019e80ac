"""The T-learner: one outcome model per arm, and τ(x) = μ_arm(x) − μ_control(x)."""

from engine.core.run import Run
from engine.designs.arms import Arms
from engine.estimators.steps.estimate import Estimate, replicate
from engine.estimators.steps.projection import on_features
from engine.learners.choose import learn_each
from engine.learners.task import Tuned, combine
from engine.model.join import join
from engine.model.predictors import Predictor, Sum
from engine.spec.options import TLearner


def fit(design: Arms, options: TLearner, replicates: int | None, run: Run) -> Estimate:
    contrasts = contrast(arm_models(design, run), *range(1, design.sample.effects + 1))
    effects = on_features(design, contrasts, options.learners.final, run)
    return replicate(design, effects, replicates, run)


def contrast(models: list[Tuned], *arms: int) -> Tuned:
    """These arms' effects given all covariates."""

    def build(control: Predictor, *treated: Predictor) -> Predictor:
        return Sum.of([join(treated), join([control] * len(arms))], [1, -1])

    return combine(build, models[0], *(models[arm] for arm in arms))


def arm_models(design: Arms, run: Run) -> list[Tuned]:
    """The outcome's regression on the covariates within each arm, control first."""
    tasks = map(design.outcome_task, design.sample.indicators.T)
    return learn_each(design.fitter.learners.outcome, tasks, run)

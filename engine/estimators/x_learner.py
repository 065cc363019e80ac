"""The X-learner (Künzel et al. 2019).

Each row's effect is imputed from the other arm's outcome model. The imputed effects are regressed
on the covariates within each arm, and the two regressions are blended by the propensity.
"""

from dataclasses import replace

from engine.core.run import Run
from engine.designs.arms import Arms
from engine.designs.assignment import pair_models
from engine.estimators.steps.estimate import Estimate, replicate, side_by_side
from engine.estimators.steps.projection import Stage, chain, on_features
from engine.estimators.t_learner import arm_models
from engine.learners.task import Tuned, combine
from engine.model.predictors import Blend, Predictor
from engine.spec.options import XLearner


def fit(design: Arms, options: XLearner, replicates: int | None, run: Run) -> Estimate:
    final = options.learners.final
    control, *others = arm_models(design, run)

    def imputed(arm: int, sign: int) -> Stage:
        task = replace(design.outcome_task(design.sample.indicators[:, arm]), binary=False)
        return lambda other_arm: replace(task, target=sign * (task.target - other_arm[:, 0]))

    def build(share: Predictor, among_treated: Predictor, among_control: Predictor) -> Predictor:
        if options.blend == "smaller_arm":
            return Blend((share, among_control, among_treated))
        return Blend((share, among_treated, among_control))

    treated_stages = [imputed(arm, 1) for arm in range(1, len(others) + 1)]
    sources = [(control, treated_stages), *((other, [imputed(0, -1)]) for other in others)]
    quiet = run.silent()
    shares, (among_treated, *among_control) = quiet.each(
        lambda: _fitted_once(side_by_side(design.assignment.models or pair_models(design.fitter))),
        lambda: quiet.map(lambda source: chain(design, *source, final, run), sources),
    )
    blended = combine(build, shares, among_treated, side_by_side(among_control))
    return replicate(design, on_features(design, blended, final, run), replicates, run)


def _fitted_once(shares: Tuned) -> Tuned:
    """Both regressions estimate the same effect, so the blend's own noise hardly matters."""
    whole = shares.fit()
    return Tuned(shares.folds, lambda rows=None, target=None: whole)

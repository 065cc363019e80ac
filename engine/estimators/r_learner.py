"""The R-learner (Nie and Wager 2021): any learner on the loss Σ (Ỹ − T̃ τ(X))²."""

from dataclasses import replace

from engine.estimators.steps.estimate import Estimate, final_stage, replicate, variance_weighted
from engine.inference.scores import Signal, has_arm_scores, residual_signal
from engine.learners.options import Stack
from engine.nuisance import Nuisances
from engine.run import Run
from engine.spec.options import RLearner


def fit(nuisances: Nuisances, options: RLearner, replicates: int | None, run: Run) -> Estimate:
    learner = final_stage(nuisances, options.learners.final, signal(nuisances, run), run)
    found = replicate(nuisances, learner, replicates, run)
    return replace(found, warnings=variance_weighted(nuisances))


def signal(nuisances: Nuisances, run: Run) -> Signal:
    """Without arms, a first round of effects sharpens the outcome's residual.

    It also supplies the other treatments' effects, when there are several.
    """
    first = residual_signal(nuisances)
    if has_arm_scores(nuisances) or not nuisances.sample.feature_count:
        return first
    learner = final_stage(nuisances, Stack(), first, run)
    pilot = learner.out_of_fold(nuisances.features, nuisances.folds, nuisances.run)
    nuisances.refine_outcome(pilot)
    return residual_signal(nuisances, pilot)

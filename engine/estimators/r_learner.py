"""The R-learner (Nie and Wager 2021): any learner on the loss Σ (Ỹ − T̃ τ(X))²."""

from dataclasses import replace

from engine.estimators.estimate import Estimate, final_stage, replicate, variance_weighted
from engine.estimators.options import RLearner
from engine.inference.scores import Signal, residual_signal
from engine.learners.options import Stack
from engine.nuisance import Nuisances
from engine.run import Run


def fit(nuisances: Nuisances, options: RLearner, replicates: int | None, run: Run) -> Estimate:
    learner = final_stage(nuisances, options.learners.final, signal(nuisances, run), run)
    found = replicate(nuisances, learner, replicates, run)
    return replace(found, warnings=variance_weighted(nuisances))


def signal(nuisances: Nuisances, run: Run) -> Signal:
    """With several continuous treatments, a first round supplies the other treatments' effects."""
    first = residual_signal(nuisances)
    if nuisances.sample.arm is not None or nuisances.sample.effects == 1:
        return first
    pilot = final_stage(nuisances, Stack(), first, run)
    return residual_signal(nuisances, pilot.out_of_fold(nuisances.features, nuisances.folds))

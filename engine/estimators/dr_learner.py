"""The DR-learner (Kennedy 2023): any learner on the doubly robust scores."""

from engine.estimators.steps.estimate import Estimate, final_stage, replicate
from engine.inference.scores import score_signal
from engine.nuisance import Nuisances
from engine.run import Run
from engine.spec.options import DRLearner


def fit(nuisances: Nuisances, options: DRLearner, replicates: int | None, run: Run) -> Estimate:
    learner = final_stage(nuisances, options.learners.final, score_signal(nuisances), run)
    return replicate(nuisances, learner, replicates, run)

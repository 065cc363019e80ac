"""The DR-learner (Kennedy 2023): any learner on the doubly robust scores."""

from engine.core.run import Run
from engine.designs.arms import Arms
from engine.estimators.steps.estimate import Estimate, final_stage, replicate
from engine.spec.options import DRLearner


def fit(design: Arms, options: DRLearner, replicates: int | None, run: Run) -> Estimate:
    learner = final_stage(design, options.learners.final, design.score_signal(), run)
    return replicate(design, learner, replicates, run)

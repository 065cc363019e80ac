"""The R-learner (Nie and Wager 2021): any learner on the loss Σ (Ỹ − T̃ τ(X))²."""

from dataclasses import replace

from engine.core.run import Run
from engine.designs.design import Design
from engine.estimators.steps.estimate import Estimate, final_stage, replicate, sharpen
from engine.spec.options import RLearner


def fit(design: Design, options: RLearner, replicates: int | None, run: Run) -> Estimate:
    design, pilot = sharpen(design, run)
    learner = final_stage(design, options.learners.final, design.signal(pilot), run)
    found = replicate(design, learner, replicates, run)
    return replace(found, warnings=design.caveats(), design=design)

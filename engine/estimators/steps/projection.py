"""Second stages, which learn from what a first learner predicts."""

from collections.abc import Callable

from engine.core.arrays import Bools, Floats
from engine.core.run import Run
from engine.designs.design import Design
from engine.learners.choose import learn_each
from engine.learners.task import Task, Tuned, predict
from engine.model.join import join
from engine.model.predictors import Predictor
from engine.spec.learners import LearnerOptions

# A task whose target is made anew from the first stage's (rows, outputs) predictions.
Stage = Callable[[Floats], Task]


def chain(
    design: Design, first: Tuned, stages: list[Stage], learner: LearnerOptions, run: Run
) -> Tuned:
    """The stages' learners side by side. Every fold and replicate refits the whole chain."""
    inputs = design.fitter.covariates
    pilot = design.fitter.out_of_fold(first)
    seconds = learn_each(learner, (stage(pilot) for stage in stages), run)

    def follow(model: Predictor, rows: Bools | None) -> Predictor:
        predicted = predict(model, inputs, where=rows)
        pairs = zip(seconds, stages, strict=True)
        return join([second.fit(rows, stage(predicted).target) for second, stage in pairs])

    # The tuning's own fold models will not do: their targets carry the held-out outcomes.
    folds = run.silent().map(
        lambda fold: follow(first.folds[fold], design.fitter.folds != fold), range(len(first.folds))
    )
    return Tuned(folds, lambda rows=None, target=None: follow(first.fit(rows), rows))


def on_features(design: Design, effects: Tuned, learner: LearnerOptions, run: Run) -> Tuned:
    """Average the confounders out of a learner of effects, by regressing it on the features."""
    sample = design.sample
    if not sample.has_confounders:
        return effects

    def stage(effect: int) -> Stage:
        return lambda found: design.fitter.effect_tasks(found[:, [effect]], sample.weight[:, None])[
            0
        ]

    return chain(design, effects, [stage(k) for k in range(effects.folds[0].outputs)], learner, run)

"""Second stages, which learn from what a first learner predicts."""

from collections.abc import Callable

from engine.arrays import Bools, Floats
from engine.learners.choose import learn_each
from engine.learners.options import LearnerOptions
from engine.learners.task import Task, Tuned, predict
from engine.model.join import join
from engine.model.predictors import Predictor
from engine.nuisance import Nuisances
from engine.run import Run

# A task whose target is made anew from the first stage's (rows, outputs) predictions.
Stage = Callable[[Floats], Task]


def chain(
    nuisances: Nuisances, first: Tuned, stages: list[Stage], learner: LearnerOptions, run: Run
) -> Tuned:
    """The stages' learners side by side. Every fold and replicate refits the whole chain."""
    inputs = nuisances.covariates
    pilot = first.out_of_fold(inputs, nuisances.folds, nuisances.run)
    seconds = learn_each(learner, (stage(pilot) for stage in stages), run)

    def follow(model: Predictor, rows: Bools | None) -> Predictor:
        predicted = predict(model, inputs, where=rows)
        pairs = zip(seconds, stages, strict=True)
        return join([second.fit(rows, stage(predicted).target) for second, stage in pairs])

    # The tuning's own fold models will not do: their targets carry the held-out outcomes.
    folds = run.silent().map(
        lambda fold: follow(first.folds[fold], nuisances.folds != fold), range(len(first.folds))
    )
    return Tuned(folds, lambda rows=None, target=None: follow(first.fit(rows), rows))


def on_features(nuisances: Nuisances, effects: Tuned, learner: LearnerOptions, run: Run) -> Tuned:
    """Average the confounders out of a learner of effects, by regressing it on the features."""
    sample = nuisances.sample
    if not sample.has_confounders:
        return effects

    def stage(effect: int) -> Stage:
        return lambda found: nuisances.effect_task(found[:, effect], sample.weight)

    return chain(
        nuisances, effects, [stage(k) for k in range(effects.folds[0].outputs)], learner, run
    )

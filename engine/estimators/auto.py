"""The default: a stack of differently shaped candidates, weighted by their out-of-fold loss.

Each effect gets its own stack. The candidates give its shape, and the signal's mean its level.
Replicates are shared out among the candidates by weight, so their spread holds both the shape's
sampling error and the disagreement that the data leave open.
"""

from typing import NamedTuple

import numpy as np

from engine.core.arrays import Floats, Ints
from engine.core.resample import some_rows
from engine.core.run import Run
from engine.designs.arms import Arms
from engine.designs.design import Design
from engine.designs.support import TOLERATED, share_lacking
from engine.estimators import s_learner, t_learner
from engine.estimators.steps.candidates import baseline, by_precision, on_signal
from engine.estimators.steps.estimate import Estimate, sharpen
from engine.estimators.steps.projection import on_features
from engine.estimators.steps.stacking import Stacked, levelled, stack
from engine.learners.task import Task, Tuned, predict
from engine.model.effects import PerEffect, Replicated
from engine.model.join import join
from engine.model.predictors import Predictor, Sum, constant
from engine.spec.learners import Stack
from engine.spec.options import Auto

# The outcome models are refitted for each arm's replicates, which many arms cannot afford.
_MOST_EFFECTS_FOR_OUTCOME_MODELS = 4
# These already average over their own doubt, and fall back to a constant where they find nothing.
_TRUSTED = ("smooth", "relative", "s_learner")
_CENTRED_ROWS = 1000


class _Effect(NamedTuple):
    task: Task
    candidates: dict[str, Tuned]
    stacked: Stacked
    # The outcome's mean, where it is mostly zero.
    baseline: Tuned | None


def fit(design: Design, options: Auto, replicates: int | None, run: Run) -> Estimate:
    sample = design.sample
    if replicates is None:
        replicates = 48 if sample.rows < 50_000 else 24
    design, pilot = sharpen(design, run)
    effects, parts = _weigh(design, pilot, run.stage("trying candidates", 0.1, 0.5).silent()), []
    for index, effect in enumerate(effects):
        ends = 0.5 + 0.5 * np.array([index, index + 1]) / sample.effects
        parts.append(_refit(design, effect, replicates, run.stage("bootstrap", *ends.tolist())))
    table = [
        {"treatment": treatment, "candidate": name, "loss": float(loss), "weight": float(weight)}
        for treatment, (_, names, (weights, losses, _), _) in zip(
            sample.effect_names, effects, strict=True
        )
        for name, loss, weight in zip(names, losses, weights, strict=True)
    ]
    return Estimate(
        parts[0] if len(parts) == 1 else PerEffect(tuple(parts)),
        np.column_stack([levelled(each.task, each.stacked.out_of_fold) for each in effects]),
        "half_samples+candidates",
        {"replicates": replicates, "candidates": table},
        design.caveats(),
        max(replicates - 1, 1),
        design=design,
    )


def _weigh(design: Design, pilot: Floats | None, run: Run) -> list[_Effect]:
    sample, tasks = design.sample, design.fitter.effect_tasks(*design.signal(pilot))
    few = sample.feature_count and sample.effects <= _MOST_EFFECTS_FOR_OUTCOME_MODELS
    arms = design if few and isinstance(design, Arms) else None
    precise, scale, arm_models = run.each(
        lambda: run.map(lambda task: by_precision(design, task, run), tasks),
        lambda: baseline(design, tasks[0], run),
        lambda: t_learner.arm_models(arms, run) if arms else [],
    )

    def one(index: int) -> _Effect:
        task, own = precise[index], on_signal(precise[index], scale, run)
        if arms and arms.outcome_model:
            for name, contrast in (
                ("s_learner", s_learner.contrast(arms.outcome_model, sample.effects, index + 1)),
                ("t_learner", t_learner.contrast(arm_models, index + 1)),
            ):
                own[name] = on_features(design, contrast, Stack(), run)
        features = design.fitter.features
        held_out = run.map(lambda each: design.fitter.out_of_fold(each, features), own.values())
        # Where an arm is all but absent the signal is silent, and only the other's model speaks.
        apart = arms and share_lacking(design.unsupported()[:, [index]], sample.weight) > TOLERATED
        trusted = np.isin(list(own), ["t_learner"] if apart else _TRUSTED) | (len(own) == 1)
        stacked = stack(np.hstack(held_out), task, trusted / trusted.sum(), run.random("stack"))
        return _Effect(tasks[index], own, stacked, scale if design.events() else None)

    return run.map(one, range(sample.effects))


def _refit(design: Design, effect: _Effect, replicates: int, run: Run) -> Replicated:
    task, candidates, weights = (
        effect.task,
        list(effect.candidates.values()),
        effect.stacked.weights,
    )
    live, inputs = np.flatnonzero(weights), design.fitter.features
    turns = np.searchsorted(weights.cumsum(), (np.arange(replicates) + 0.5) / replicates)
    fits, draws = run.each(
        lambda: run.silent().each(*(candidates[k].fit for k in live)),
        lambda: design.fitter.on_halves([candidates[k].fit for k in turns], run.silent()),
    )

    def mean(predictor: Predictor, rows: Ints) -> Floats:
        return np.average(predict(predictor, inputs, rows), axis=0, weights=task.weight[rows])

    # Moved in proportion to a baseline, an effect stays as small as a rare outcome is.
    shape, width = Sum.of(fits, weights[live]), len(inputs.labels)
    along = effect.baseline.fit() if effect.baseline else constant(np.ones(1), width)
    step = (task.mean - mean(shape, task.used)[0]) / mean(along, task.used)[0]
    point = Sum.of([shape, along], [1, step])
    if not draws:
        return Replicated(point, None)
    alike = [[draws[i] for i in np.flatnonzero(turns == k)] for k in np.unique(turns)]
    shapes = join([join(group) for group in alike])
    levels = mean(shapes, some_rows(task.used, _CENTRED_ROWS, run.random("centre")))
    return Replicated(point, Sum.of([shapes, constant(levels, width)], [1, -1]))

"""The default: a stack of differently shaped candidates, weighted by their out-of-fold loss.

Each effect gets its own stack. Its replicates are shared out among the candidates by weight, so
their spread holds both the sampling error and the disagreement that the data leave open.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from engine.core.arrays import Floats, Ints
from engine.core.run import Run
from engine.designs.arms import Arms
from engine.designs.design import Design
from engine.estimators import s_learner, t_learner
from engine.estimators.steps.estimate import Estimate, sharpen
from engine.estimators.steps.projection import on_features
from engine.estimators.steps.stacking import stack_weights
from engine.learners import boosting, smooth
from engine.learners.choose import learn
from engine.learners.task import Task, Tuned
from engine.model.effects import PerEffect, Replicated
from engine.model.join import join
from engine.model.predictors import Predictor, Sum, constant
from engine.spec.learners import Boosting, NeuralNetwork, Stack
from engine.spec.options import Auto

# The outcome models are refitted for each arm's replicates, which many arms cannot afford.
_MOST_EFFECTS_FOR_OUTCOME_MODELS = 4
_MOST_FOCUSED = 8
# Each label is an input of the network. The other candidates learn long lists of them for less.
_MOST_NETWORK_LABELS = 12
# Single candidates vary more than their weighted mean does. Refitting two for each replicate
# leaves this share of the variance on the tuning designs, so it stands in for that second fit.
_AVERAGING = 0.75


@dataclass(frozen=True)
class _Stack:
    candidates: dict[str, Tuned]
    weights: Floats
    losses: Floats
    out_of_fold: Floats


def fit(design: Design, options: Auto, replicates: int | None, run: Run) -> Estimate:
    sample = design.sample
    if replicates is None:
        replicates = 48 if sample.rows < 50_000 else 24
    design, pilot = sharpen(design, run)
    few = sample.feature_count and sample.effects <= _MOST_EFFECTS_FOR_OUTCOME_MODELS
    arms, signal = design if few and isinstance(design, Arms) else None, design.signal(pilot)
    quiet, tasks = (
        run.stage("trying candidates", 0.1, 0.5).silent(),
        design.fitter.effect_tasks(*signal),
    )
    candidates, arm_models = quiet.each(
        lambda: quiet.map(lambda task: _on_signal(task, quiet), tasks),
        lambda: t_learner.arm_models(arms, quiet) if arms else [],
    )

    def weigh(effect: int) -> _Stack:
        own, task = candidates[effect], tasks[effect]
        if arms:
            for name, contrast in (
                ("s_learner", s_learner.contrast(arms.outcome_model, sample.effects, effect + 1)),
                ("t_learner", t_learner.contrast(arm_models, effect + 1)),
            ):
                own[name] = on_features(design, contrast, Stack(), quiet)
        held_out = np.hstack(
            quiet.map(lambda each: each.out_of_fold(task.inputs, task.folds, quiet), own.values())
        )
        weights, losses = stack_weights(
            held_out, task, design.sample.units, run.random("stack", effect)
        )
        return _Stack(own, weights, losses, held_out @ weights)

    stacks, parts = quiet.map(weigh, range(sample.effects)), []
    for effect, stack in enumerate(stacks):
        ends = 0.5 + 0.5 * np.array([effect, effect + 1]) / sample.effects
        parts.append(_refit(design, stack, replicates, run.stage("bootstrap", *ends.tolist())))
    table = [
        {"treatment": effect, "candidate": name, "loss": float(loss), "weight": float(weight)}
        for effect, stack in zip(sample.effect_names, stacks, strict=True)
        for name, loss, weight in zip(stack.candidates, stack.losses, stack.weights, strict=True)
    ]
    return Estimate(
        parts[0] if len(parts) == 1 else PerEffect(tuple(parts)),
        np.column_stack([stack.out_of_fold for stack in stacks]),
        "half_samples+candidates",
        {"replicates": replicates, "candidates": table},
        design.caveats(),
        max(replicates - 1, 1),
        design=design,
    )


def _on_signal(task: Task, run: Run) -> dict[str, Tuned]:
    """The candidates that regress the signal on the features."""

    def mean(rows: Any = None, target: Floats | None = None) -> Predictor:
        some = task.among(rows)
        value = np.average(task.target[some], weights=task.weight[some])
        return constant(np.array([value]), len(task.inputs.labels))

    candidates = {"constant": Tuned([mean(task.folds != k) for k in range(task.fold_count)], mean)}
    if not len(task.inputs.labels):
        return candidates
    additive = smooth.tune(task, run)
    # Flexible learners do far better without the features that are noise. Each fold picks its own.
    focus = [_focus(relevance) for relevance in additive.relevance]
    narrow = [[k for k in own if task.inputs.labels[k] <= _MOST_NETWORK_LABELS] for own in focus]
    shallow = Boosting(leaves=4 if len(task.used) < 20_000 else 16, learning_rate=0.2)
    found = run.each(
        lambda: boosting.tune(Boosting(), task, run, additive),
        lambda: learn(shallow, replace(task, focus=focus), run),
        lambda: learn(NeuralNetwork(units=8, penalty=5), replace(task, focus=narrow), run),
    )
    return candidates | dict(zip(("smooth", "boosting", "network"), found, strict=True))


def _focus(relevance: Floats) -> list[int]:
    first, *others = np.argsort(-relevance, kind="stable")[:_MOST_FOCUSED].tolist()
    return [first, *(column for column in others if relevance[column] > 0.5)]


def _refit(design: Design, stack: _Stack, replicates: int, run: Run) -> Replicated:
    candidates, weights = list(stack.candidates.values()), stack.weights
    live = np.flatnonzero(weights)
    turns: Ints = np.searchsorted(weights.cumsum(), (np.arange(replicates) + 0.5) / replicates)

    fits, draws = run.each(
        lambda: run.silent().each(*(candidates[k].fit for k in live)),
        lambda: design.fitter.on_halves([candidates[k].fit for k in turns], run.silent()),
    )
    point = Sum.of(fits, weights[live])
    if not draws:
        return Replicated(point, None)
    alike = [[draws[i] for i in np.flatnonzero(turns == k)] for k in np.unique(turns)]
    return Replicated(point, Sum.of([join([join(group) for group in alike])], [_AVERAGING**0.5]))

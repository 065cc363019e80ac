"""The default: a stack of differently shaped candidates, weighted by their out-of-fold loss.

Each effect gets its own stack. Its replicates are shared out among the candidates by weight, so
their spread holds both the sampling error and the disagreement that the data leave open.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from engine.arrays import Floats, Ints
from engine.estimators import r_learner, s_learner, t_learner
from engine.estimators.estimate import Estimate, half_sample, variance_weighted
from engine.estimators.options import Auto
from engine.estimators.projection import on_features
from engine.inference.scores import has_arm_scores
from engine.inference.stacking import stack_weights
from engine.learners import boosting, smooth
from engine.learners.choose import learn
from engine.learners.options import Boosting, NeuralNetwork, Stack
from engine.learners.task import Task, Tuned
from engine.model.effects import PerEffect, Replicated
from engine.model.predictors import Predictor, Sum, constant, join
from engine.nuisance import Nuisances
from engine.run import Run

# The outcome models are refitted for each arm's replicates, which many arms cannot afford.
_MOST_EFFECTS_FOR_OUTCOME_MODELS = 4
_MOST_FOCUSED = 8
# Single candidates vary more than their weighted mean does. Refitting two for each replicate
# leaves this share of the variance on the tuning designs, so it stands in for that second fit.
_AVERAGING = 0.75


def fit(nuisances: Nuisances, options: Auto, replicates: int | None, run: Run) -> Estimate:
    sample = nuisances.sample
    if replicates is None:
        replicates = 48 if sample.rows < 50_000 else 24
    signal = r_learner.signal(nuisances, run)
    with_arms = has_arm_scores(nuisances) and sample.effects <= _MOST_EFFECTS_FOR_OUTCOME_MODELS
    arm_models = t_learner.arm_models(nuisances, run) if with_arms and sample.feature_count else []
    stacks, out_of_fold, table = [], [], []
    for effect, name in enumerate(sample.effect_names):
        part = run.stage(
            "trying candidates", effect / sample.effects, (effect + 1) / sample.effects
        )
        task = nuisances.effect_task(signal.target[:, effect], signal.weight[:, effect])
        candidates = _on_signal(task, part.silent())
        if arm_models:
            for label, contrast in (
                ("s_learner", s_learner.contrast(nuisances, effect + 1)),
                ("t_learner", t_learner.contrast(arm_models, effect + 1)),
            ):
                candidates[label] = on_features(nuisances, contrast, Stack(), part)
        held_out = np.hstack(
            [
                each.out_of_fold(task.inputs, task.folds, nuisances.run)
                for each in candidates.values()
            ]
        )
        weights, losses = stack_weights(
            held_out, task, nuisances.units, run.random("stack", effect)
        )
        stacks.append(_refit(nuisances, list(candidates.values()), weights, replicates, part))
        out_of_fold.append(held_out @ weights)
        table += _listed(name, list(candidates), losses, weights)
    return Estimate(
        stacks[0] if len(stacks) == 1 else PerEffect(tuple(stacks)),
        np.column_stack(out_of_fold),
        "half_samples+candidates",
        {"replicates": replicates, "candidates": table},
        variance_weighted(nuisances),
        max(replicates - 1, 1),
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
    focused = replace(task, focus=[_focus(relevance) for relevance in additive.relevance])
    leaves = 4 if len(task.used) < 20_000 else 16
    return candidates | {
        "smooth": boosting.tune(Boosting(), task, run, additive),
        "boosting": learn(Boosting(leaves=leaves, learning_rate=0.2), focused, run),
        "network": learn(NeuralNetwork(units=8, penalty=5), focused, run),
    }


def _focus(relevance: Floats) -> list[int]:
    first, *others = np.argsort(-relevance, kind="stable")[:_MOST_FOCUSED].tolist()
    return [first, *(column for column in others if relevance[column] > 0.5)]


def _refit(
    nuisances: Nuisances, candidates: list[Tuned], weights: Floats, replicates: int, run: Run
) -> Replicated:
    live = np.flatnonzero(weights)
    point = Sum.of(run.silent().map(lambda k: candidates[k].fit(), live), weights[live])
    if not replicates:
        return Replicated(point, None)
    turns: Ints = np.searchsorted(weights.cumsum(), (np.arange(replicates) + 0.5) / replicates)
    draws = run.stage("bootstrap", 0.5, 1).map(
        lambda index: candidates[turns[index]].fit(half_sample(nuisances, index)), range(replicates)
    )
    alike = [[draws[i] for i in np.flatnonzero(turns == k)] for k in np.unique(turns)]
    return Replicated(point, Sum.of([join([join(group) for group in alike])], [_AVERAGING**0.5]))


def _listed(effect: str, names: list[str], losses: Floats, weights: Floats) -> list[dict[str, Any]]:
    return [
        {"treatment": effect, "candidate": name, "loss": float(loss), "weight": float(weight)}
        for name, loss, weight in zip(names, losses, weights, strict=True)
    ]

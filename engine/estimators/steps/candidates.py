"""The candidates of `auto` that regress an effect's signal on the features."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from engine.core.arrays import Bools, Floats
from engine.core.resample import some_rows
from engine.core.run import Run
from engine.designs.design import Design
from engine.learners import smooth
from engine.learners.choose import learn
from engine.learners.task import Task, Tuned, combine, predict
from engine.model.predictors import Blend, Link, Predictor, constant
from engine.spec.learners import Boosting, NeuralNetwork

_MOST_FOCUSED = 8
# Each label is an input of the network. The other candidates learn long lists of them for less.
_MOST_NETWORK_LABELS = 12
# Of the mean: no row's noise is taken to be smaller, so a wrong guess costs little.
_LEAST_NOISE = 0.15
# Weights need not be exact.
_NOISE_ROWS = 30_000


def by_precision(design: Design, task: Task, run: Run) -> Task:
    """With less weight where the features say that the signal is noisy. That biases no effect."""
    weight = design.sample.weight
    squares = task.weight / weight * (task.target - task.mean) ** 2
    if not squares.any():
        return task
    noise = _relative(task, squares, weight * (task.weight > 0))
    noise = noise.take(some_rows(noise.used, _NOISE_ROWS, run.random("noise")))
    found = expit(predict(smooth.posterior(noise, run).mean, task.inputs)[:, 0])
    return replace(task, weight=task.weight / (_LEAST_NOISE + found / found.mean()))


def baseline(design: Design, task: Task, run: Run) -> Tuned | None:
    """In proportion, the mean of an outcome that is never negative, given the features."""
    outcome = design.sample.outcome
    if design.sample.link:
        return None
    # An outcome that stays near its mean has too even a baseline for a share of it to differ.
    if outcome.min() < 0 or outcome.std() < outcome.mean() / 2:
        return None
    odds = smooth.tune(_relative(task, outcome, design.sample.weight), run)
    return combine(lambda each: Link(each, "logistic"), odds)


def _relative(task: Task, values: Floats, weight: Floats) -> Task:
    """Values from 0 up as shares of a large one, whose log odds then add as their logs would."""
    large = weight @ values**2 / (weight @ values)
    target = np.minimum(values / large, 1)
    return replace(task, target=target, weight=weight, binary=True, sparse=False)


def on_signal(task: Task, scale: Tuned | None, run: Run) -> dict[str, Tuned]:
    def mean(rows: Bools | None = None, target: Floats | None = None) -> Predictor:
        some = task.among(rows)
        value = np.average(task.target[some], weights=task.weight[some])
        return constant(np.array([value]), len(task.inputs.labels))

    found = {"constant": Tuned([mean(task.folds != k) for k in range(task.fold_count)], mean)}
    if not len(task.inputs.labels):
        return found
    additive, relative = run.each(
        lambda: smooth.tune(task, run), lambda: scale and _times(scale, task, run)
    )
    # Flexible learners do far better without the features that are noise. Each fold picks its own.
    focus = [_focus(relevance) for relevance in additive.relevance]
    narrow = [[k for k in own if task.inputs.labels[k] <= _MOST_NETWORK_LABELS] for own in focus]
    shallow = Boosting(leaves=4 if len(task.used) < 20_000 else 16, learning_rate=0.2)
    trees, network = run.each(
        lambda: learn(shallow, replace(task, focus=focus), run),
        lambda: learn(NeuralNetwork(units=8, penalty=5), replace(task, focus=narrow), run),
    )
    found |= {"smooth": additive, "relative": relative, "boosting": trees, "network": network}
    return {name: each for name, each in found.items() if each}


def _times(scale: Tuned, task: Task, run: Run) -> Tuned:
    """The smooth model of the effect as a share of the scale."""
    size = scale.out_of_fold(task.inputs, task.folds, run)[:, 0].clip(1e-9)
    share = smooth.tune(replace(task, target=task.target / size, weight=task.weight * size**2), run)
    whole, nothing = scale.fit(), constant(np.zeros(1), len(task.inputs.labels))
    once = Tuned(scale.folds, lambda rows=None, target=None: whole)
    return combine(lambda first, second: Blend((first, second, nothing)), once, share)


def _focus(relevance: Floats) -> list[int]:
    first, *others = np.argsort(-relevance, kind="stable")[:_MOST_FOCUSED].tolist()
    return [first, *(column for column in others if relevance[column] > 0.5)]

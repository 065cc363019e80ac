"""A small neural network from scikit-learn, with its weight decay chosen by cross-validation."""

import numpy as np
from sklearn.neural_network import MLPRegressor

from engine.core.arrays import Bools, Floats, Ints
from engine.core.run import Run
from engine.learners.basis import tamed_lines
from engine.learners.task import Task, Tuned, predict
from engine.model.predictors import Affine, Link, Predictor, constant
from engine.model.terms import Terms
from engine.spec.learners import NeuralNetwork

_PENALTIES = (30.0, 8.0, 2.0)
# Up to this many rows, quasi-Newton steps on all of them; past it, small batches.
_FULL_BATCH_ROWS = 20_000
_ITERATIONS = 100
_STEPS = 250


def tune(options: NeuralNetwork, task: Task, run: Run) -> Tuned:
    seed = int(run.random("network").integers(2**32))
    folds = range(task.fold_count)

    def trial(fold: int, penalty: float) -> tuple[Predictor, float]:
        lines = tamed_lines(task.inputs, task.focus_of(fold))
        network = _train(task, lines, task.training(fold), options.units, penalty, seed)
        held = task.held_out(fold)
        return network, task.loss(predict(network, task.inputs, held)[:, 0], held)

    penalties = [options.penalty] if options.penalty else _PENALTIES
    trials = {each: run.map(lambda k, p=each: trial(k, p), folds) for each in penalties}  # type: ignore[misc]
    chosen = min(trials, key=lambda each: sum(loss for _, loss in trials[each]))
    whole = tamed_lines(task.inputs, task.focus_of(None))

    def fit(rows: Bools | None = None, target: Floats | None = None) -> Predictor:
        return _train(task.retargeted(target), whole, task.among(rows), options.units, chosen, seed)

    return Tuned([network for network, _ in trials[chosen]], fit)


def _train(
    task: Task, lines: Terms, rows: Ints, units: int, penalty: float, seed: int
) -> Predictor:
    batches = len(rows) > _FULL_BATCH_ROWS
    if batches:
        # Shuffled once here, scikit-learn takes its batches as slices.
        rows = np.random.default_rng(seed).permutation(rows)
    target, weight = task.target[rows], task.weight[rows] / task.weight[rows].mean()
    centre = np.average(target, weights=weight)
    spread = np.sqrt(np.average((target - centre) ** 2, weights=weight))
    if not lines.outputs or spread == 0:
        return constant(np.array([centre]), len(task.inputs.labels))
    network = MLPRegressor(
        hidden_layer_sizes=(units,),
        solver="lbfgs",
        alpha=penalty,
        max_iter=_ITERATIONS,
        random_state=seed,
    )
    if batches:
        # scikit-learn divides the penalty by the batch's size, not the sample's.
        # Large batches let NumPy work outside the GIL, so that folds can share threads.
        size = max(4096, len(rows) // 100)
        epochs = max(5, _STEPS * size // len(rows))
        network.set_params(
            solver="adam",
            alpha=penalty * size / len(rows),
            batch_size=size,
            shuffle=False,
            learning_rate_init=0.03,
            max_iter=epochs,
            n_iter_no_change=epochs,
        )
    columns = predict(lines, task.inputs, rows), (target - centre) / spread, weight
    network.fit(*(each.astype(np.float32 if batches else np.float64) for each in columns))
    (first, second), (first_bias, second_bias) = network.coefs_, network.intercepts_
    hidden = Link(Affine.of(lines, first, first_bias), "rectifier")
    return Affine.of(hidden, spread * second, centre + spread * second_bias)

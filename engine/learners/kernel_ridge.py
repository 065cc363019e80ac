"""Kernel ridge regression on random Fourier features (Rahimi and Recht 2007).

A fixed number of features makes the time linear in the rows, and the model's size constant.
"""

import numpy as np
from sklearn.kernel_approximation import RBFSampler

from engine.core.arrays import Bools, Floats
from engine.core.run import Run
from engine.learners.basis import tamed_lines
from engine.learners.gram import Gram, affine, gram
from engine.learners.task import Task, Tuned
from engine.model.predictors import Affine, Link, Predictor
from engine.spec.learners import KernelRidge

_PENALTIES = np.geomspace(1e-8, 10, 28)
# Length scales, as multiples of the root of the number of columns.
_SCALES = (3.0, 1.2, 0.5)
_TUNING_ROWS = 20_000


def tune(options: KernelRidge, task: Task, run: Run) -> Tuned:
    seed = int(run.random("kernel ridge").integers(2**32))
    folds = range(task.fold_count)

    def features(fold: int | None, scale: float) -> Predictor:
        lines = tamed_lines(task.inputs, task.focus_of(fold))
        if not lines.outputs:
            return lines
        length = options.length_scale or scale * np.sqrt(len(np.unique(lines.column)))
        sampler = RBFSampler(
            gamma=0.5 / length**2, n_components=options.components, random_state=seed
        )
        sampler.fit(np.zeros((1, lines.outputs)))
        return Link(Affine.of(lines, sampler.random_weights_, sampler.random_offset_), "cosine")

    def trial(fold: int, scale: float, step: int = 1) -> tuple[Predictor, Floats, Floats]:
        basis = features(fold, scale)
        path = _path(gram(task, basis, task.training(fold)[::step], run))
        return basis, path, gram(task, basis, task.held_out(fold)[::step], run).squared_error(path)

    step = len(task.used) // _TUNING_ROWS + 1
    scales = _SCALES[:1] if options.length_scale else _SCALES
    trials = {scale: run.map(lambda k, s=scale: trial(k, s, step), folds) for scale in scales}  # type: ignore[misc]
    scale = min(scales, key=lambda each: np.sum([t[2] for t in trials[each]], axis=0).min())
    found = trials[scale] if step == 1 else run.map(lambda fold: trial(fold, scale), folds)
    best = np.argmin(np.sum([errors for _, _, errors in found], axis=0))
    whole = features(None, scale)

    def fit(rows: Bools | None = None, target: Floats | None = None) -> Predictor:
        sums = gram(task.retargeted(target), whole, task.among(rows), run)
        return affine(whole, _path(sums)[:, best])

    return Tuned([affine(basis, path[:, best]) for basis, path, _ in found], fit)


def _path(sums: Gram) -> Floats:
    """(1 + features, penalties) coefficients."""
    sizes, axes = np.linalg.eigh(sums.covariance[:-1, :-1])
    shrunk = (axes.T @ sums.covariance[:-1, -1])[:, None] / np.add.outer(
        sizes, _PENALTIES * len(sizes)
    )
    return sums.with_intercept(axes @ shrunk)

"""Least squares, the lasso and their logistic forms, all solved from Gram matrices."""

import warnings

import numpy as np
from scipy.special import logit
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import lasso_path

from engine.core.arrays import Bools, Floats, Ints
from engine.core.run import Run
from engine.learners.basis import additive_terms
from engine.learners.gram import Gram, affine, fold_grams, gram, others
from engine.learners.task import Task, Tuned, predict
from engine.model.predictors import Predictor
from engine.spec.learners import Lasso, Linear

# Iterations are capped on purpose, and cross-validation judges the result as it stands.
warnings.filterwarnings("ignore", category=ConvergenceWarning)

_PENALTIES = 12
_NEWTON_STEPS = 25


def tune(options: Linear | Lasso, task: Task, run: Run) -> Tuned:
    """Predictors of a 0/1 target give log odds."""
    knots = getattr(options, "knots", 0)
    basis = additive_terms(task.inputs, knots, task.indicators, tamed=knots > 0)
    penalty = options.penalty if isinstance(options, Lasso) else 0.0
    folds = range(task.fold_count)

    def solve(problem: Task, rows: Ints, penalty: float) -> Floats:
        if problem.binary:
            return _newton(problem, basis, rows, penalty, run)
        return _path(gram(problem, basis, rows, run), [penalty])[:, 0]

    if not task.binary:
        grams = fold_grams(task, basis, run)
        training = [others(grams, fold) for fold in folds]
        chosen = _cross_validate(grams, training, run) if penalty is None else penalty
        found = run.map(lambda each: _path(each, [chosen])[:, 0], training)
    else:
        if penalty is None:
            # The penalty is chosen on the quadratic around a pilot fit; folds are then fitted anew.
            start = solve(task, task.used, 1 / np.sqrt(len(task.used)))
            grams = fold_grams(task, basis, run, start)
            penalty = _cross_validate(grams, [others(grams, fold) for fold in folds], run)
        chosen = penalty
        found = run.map(lambda fold: solve(task, task.training(fold), chosen), folds)

    def fit(rows: Bools | None = None, target: Floats | None = None) -> Predictor:
        return affine(basis, solve(task.retargeted(target), task.among(rows), chosen))

    return Tuned([affine(basis, coefficients) for coefficients in found], fit)


def pilot(task: Task, run: Run) -> Floats:
    """Rough log odds of a 0/1 target: a lasso at the level of noise, on all rows."""
    basis, rows = additive_terms(task.inputs, 0, tamed=True), task.used
    found = _newton(task, basis, rows, np.sqrt(2 * np.log(basis.outputs + 1) / len(rows)), run)
    return predict(affine(basis, found), task.inputs)[:, 0]


def _path(problem: Gram, penalties: list[float]) -> Floats:
    """(1 + terms, penalties) coefficients, with terms and target standardised."""
    matrix, slopes = problem.correlation[:-1, :-1].copy(), problem.correlation[:-1, -1].copy()
    if not slopes.any():
        return problem.unscale(np.zeros((len(slopes), len(penalties))))
    if penalties == [0]:
        return problem.unscale((np.linalg.pinv(matrix, 1e-10, hermitian=True) @ slopes)[:, None])
    # Given a Gram matrix, the solver reads only the rows' count and y'y: here, one row and 1.
    standard = lasso_path(
        np.zeros((1, len(slopes)), order="F"),
        np.ones(1),
        alphas=np.array(penalties),
        precompute=matrix,
        Xy=slopes,
        tol=min(1e-4, 0.1 * min(penalties) ** 2),
        max_iter=300,
        check_input=False,
    )[1]
    return problem.unscale(standard)


def _cross_validate(grams: list[Gram], training: list[Gram], run: Run) -> float:
    """The penalty with the least held-out error, between no terms and the level of noise."""
    whole = sum(grams[1:], grams[0])
    largest = np.abs(whole.correlation[:-1, -1]).max(initial=0.0)
    if largest == 0:
        return 1.0
    unexplained = 0.01
    if whole.rows > 2 * len(whole.sums):
        rough = _path(whole, list(largest * np.geomspace(1, 0.003, 4)))[:, -1:]
        unexplained = whole.squared_error(rough)[0] / whole.sums[0, 0] / whole.spread[-1] ** 2
    smallest = min(0.3 * np.sqrt(max(unexplained, 1e-6) / whole.rows), largest / 3)
    penalties = [1.0, *np.geomspace(largest, smallest, _PENALTIES + 1)[1:]]
    errors = run.map(
        lambda fold: grams[fold].squared_error(_path(training[fold], penalties)),
        range(len(grams)),
    )
    return float(penalties[np.argmin(np.sum(errors, axis=0))])


def _newton(task: Task, basis: Predictor, rows: Ints, penalty: float, run: Run) -> Floats:
    """Logistic regression as repeated weighted least squares, from the constant fit."""
    share = np.average(task.target[rows], weights=task.weight[rows])
    coefficients = np.zeros(basis.outputs + 1)
    coefficients[0] = logit(np.clip(share, 0.5 / len(rows), 1 - 0.5 / len(rows)))
    if share in (0, 1):
        return coefficients
    for _ in range(_NEWTON_STEPS):
        quadratic = gram(task, basis, rows, run, coefficients)
        step = _path(quadratic, [penalty])[:, 0] - coefficients
        # Root mean square change of the log odds. A long step would leave the quadratic's reach.
        moved = np.sqrt(max(step @ quadratic.sums[:-1, :-1] @ step, 0) / quadratic.sums[0, 0])
        coefficients += step / max(1.0, moved / 2)
        # Newton's error is about the square of its last step.
        if moved < (0.1 if penalty else 1e-5):
            break
    return coefficients

"""The Gram solvers against scikit-learn, and what every base learner owes."""

from typing import get_args

import numpy as np
import pytest
from scipy.special import expit
from sklearn import linear_model

from engine.core.run import Run
from engine.learners.choose import learn
from engine.learners.task import Task
from engine.model.inputs import Binning
from engine.spec import learners as options

ROWS = 900
rng = np.random.default_rng(0)
PLAIN = rng.normal(size=(ROWS, 6)) + rng.normal(size=(ROWS, 1))
X = PLAIN * [1, 1e4, 1e-3, 1, 1, 1] + [0, 1e6, 0, 0, 0, 0]
SIGNAL = PLAIN[:, :3] @ [1, -0.5, 0.2]
Y, WEIGHT, FOLDS = SIGNAL + rng.normal(size=ROWS), rng.uniform(0.2, 2, ROWS), np.arange(ROWS) % 3
YES = (rng.random(ROWS) < expit(SIGNAL)) * 1.0
INPUTS = Binning.fit(X, np.zeros(6, np.int64))(X)


def standardised(values, rows):
    """By the weighted mean and spread of some rows, which it also returns."""
    mean = np.average(values[rows], axis=0, weights=WEIGHT[rows])
    spread = np.sqrt(np.average((values[rows] - mean) ** 2, axis=0, weights=WEIGHT[rows]))
    return (values - mean) / spread, mean, spread


@pytest.mark.parametrize("penalty", [None, 0.003, 0.05, 0.3])
def test_least_squares_and_the_lasso_match_scikit_learn(penalty):
    chosen = options.Lasso(penalty=penalty) if penalty else options.Linear()
    peer = linear_model.Lasso(penalty, tol=1e-12) if penalty else linear_model.LinearRegression()
    tuned = learn(chosen, Task(INPUTS, Y, WEIGHT, FOLDS), Run())
    for ours, rows in ((tuned.fit(), FOLDS >= 0), (tuned.folds[1], FOLDS != 1)):
        x, (y, mean, spread) = standardised(X, rows)[0], standardised(Y, rows)
        expected = mean + spread * peer.fit(x[rows], y[rows], WEIGHT[rows]).predict(x)
        assert ours(INPUTS)[:, 0] == pytest.approx(expected, abs=5e-3 if penalty else 1e-9)


def test_logistic_regression_matches_scikit_learn():
    ours = learn(options.Linear(), Task(INPUTS, YES, WEIGHT, FOLDS, binary=True), Run()).fit()
    peer = linear_model.LogisticRegression(C=np.inf, tol=1e-10).fit(PLAIN, YES, WEIGHT)
    assert ours(INPUTS)[:, 0] == pytest.approx(peer.predict_proba(PLAIN)[:, 1], abs=1e-6)


@pytest.mark.parametrize("kind", get_args(options.LearnerOptions))
def test_a_learner_learns_and_ignores_rows_without_weight(kind):
    ignored = np.arange(ROWS) % 7 == 0
    task = Task(INPUTS, np.where(ignored, 50, Y), WEIGHT * ~ignored, FOLDS)
    tuned = learn(kind(), task, Run())
    for found in (tuned.out_of_fold(INPUTS, FOLDS, Run()), tuned.fit()(INPUTS)):
        assert np.mean((found[:, 0] - SIGNAL) ** 2) < 0.3 * SIGNAL.var()


def test_random_splits_are_the_same_whether_trees_are_added_in_steps_or_at_once(capfd):
    tuned = learn(
        options.Boosting(random_splits=True), Task(INPUTS, Y, WEIGHT, FOLDS), Run(threads=2)
    )
    assert tuned.folds[1](INPUTS) == pytest.approx(tuned.fit(FOLDS != 1)(INPUTS))
    assert "LightGBM" not in capfd.readouterr().out

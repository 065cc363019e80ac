"""The coordinate-descent solver against scikit-learn's."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import Lasso, LogisticRegression

from engine.model.orthogonal.lasso import lasso


def problem(seed, rows, columns, shared=0.0):
    """A float32 design, some of its rows, their weights, a sparse signal and uneven penalties."""
    rng = np.random.default_rng(seed)
    design = rng.normal(size=(2 * rows, columns)) + shared * rng.normal(size=(2 * rows, 1))
    design[:, 0] = 1
    chosen = rng.permutation(2 * rows)[:rows].astype(np.uint32)
    signal = design[chosen, :6] @ rng.normal(size=6)
    weight, factors = rng.dirichlet(np.full(rows, 3.0)), rng.uniform(0.5, 2, columns)
    return rng, design.astype(np.float32), chosen, weight, signal, factors


def solve(design, rows, target, weight, penalty, logistic=False, start=None, offset=0.0):
    coefficients = np.zeros(len(penalty)) if start is None else start.copy()
    linear = offset + design[rows] @ coefficients
    lasso(design, rows, target, weight, penalty, logistic, 1e-4, coefficients, linear)
    assert linear == pytest.approx(offset + design[rows] @ coefficients, abs=1e-9)
    return coefficients


@pytest.mark.parametrize(
    ("rows", "columns", "shared", "penalty"),
    [(301, 20, 0, 0.05), (82, 400, 0, 0.15), (603, 150, 2, 0.02), (500, 120, 0, 0.003)],
)
def test_the_lasso_matches_scikit_learn(rows, columns, shared, penalty):
    rng, design, chosen, weight, signal, factors = problem(rows, rows, columns, shared)
    target, offset = signal + rng.normal(size=rows), rng.normal(size=rows)
    peer = Lasso(penalty, fit_intercept=False, tol=1e-10, max_iter=100_000)
    peer.fit(design[chosen] / factors, target, sample_weight=weight)
    found = solve(design, chosen, target + offset, weight, penalty * factors, offset=offset)
    assert np.count_nonzero(peer.coef_) > 5
    assert found == pytest.approx(peer.coef_ / factors, abs=2e-4)


@pytest.mark.parametrize(("rows", "columns", "shift"), [(400, 30, 0), (150, 300, 0), (900, 10, -4)])
def test_the_logistic_lasso_matches_scikit_learn(rows, columns, shift):
    rng, design, chosen, weight, signal, factors = problem(rows, rows, columns)
    target = 1.0 * (rng.random(rows) < expit(signal + shift))
    peer = LogisticRegression(
        l1_ratio=1, C=1 / 0.02, solver="liblinear", fit_intercept=False, tol=1e-9, random_state=0
    )
    peer.fit(design[chosen] / factors, target, sample_weight=weight)
    found = solve(design, chosen, target, weight, 0.02 * factors, logistic=True)
    assert found == pytest.approx(peer.coef_[0] / factors, abs=1e-3)


@pytest.mark.parametrize("logistic", [False, True])
def test_any_warm_start_ends_at_the_same_solution(logistic):
    rng, design, chosen, weight, signal, factors = problem(5, 300, 40)
    target = 1.0 * (signal + rng.normal(size=300) > 0)
    given = design, chosen, target, weight, 0.02 * factors, logistic
    assert solve(*given, start=rng.normal(size=40)) == pytest.approx(solve(*given), abs=1e-3)


def test_copied_and_empty_columns_and_separated_classes_stay_finite():
    _, design, chosen, weight, _, factors = problem(6, 200, 12)
    design[:, 2], design[:, 3] = design[:, 1], 0
    target = 1.0 * (design[chosen, 1] > 0)
    found = solve(design, chosen, target, weight, 0.001 * factors, logistic=True)
    assert np.isfinite(found).all() and found[3] == 0
    assert np.mean((design[chosen] @ found > 0) == target) > 0.99

"""Contributions beside brute force: every coalition, against every mixture of the marginals."""

from dataclasses import replace
from itertools import product
from math import factorial

import numpy as np
import pytest
from scipy.special import expit

from engine.model.included import BASE, CONTRIBUTION, predicted
from engine.model.marginals import Marginals
from tests.engine.fitting import each_estimator, quick_fit

NAMES = ["a", "b", "kind"]


def table(rows=3000, binary=False):
    """Three arms, a number with gaps, and a label."""
    rng = np.random.default_rng(0)
    a, b, kind, arm = (rng.integers(count, size=rows) for count in (4, 3, 2, 3))
    effect = (arm == 1) * (a * (b - 1) * (1 + kind) / 3 + kind) + (arm == 2) * (b == 2)
    y = a + effect + 0.3 * rng.normal(size=rows)
    return {
        "a": a,
        "b": np.where(b == 2, np.nan, b),
        "kind": np.array(["x", "y"])[kind],
        "t": np.array(["0", "p", "q"])[arm],
        "y": 1 * (rng.random(rows) < expit(y - 3)) if binary else y,
    }


def brute_force(model, row):
    """The base, and (features, effects) values."""
    grids = [np.unique(column, return_counts=True) for column in model.marginals.values.T]
    rows = np.array(list(product(*(values for values, _ in grids))))
    weight = np.prod(list(product(*(counts for _, counts in grids))), axis=1)
    worth = {
        taken: np.average(model.estimate(model.binning(np.where(taken, row, rows))), 0, weight)
        for taken in product((False, True), repeat=len(row))
    }
    found = np.zeros((len(row), len(model.effects)))
    for taken, feature in product(worth, range(len(row))):
        if not taken[feature]:
            added = (*taken[:feature], True, *taken[feature + 1 :])
            share = (
                factorial(sum(taken)) * factorial(len(row) - 1 - sum(taken)) / factorial(len(row))
            )
            found[feature] += share * (worth[added] - worth[taken])
    return worth[(False,) * len(row)], found


def worst_error(model, sample):
    """As a share of the largest contribution."""
    rows = sample.features[:6].copy()
    arrays, _ = predicted(model, rows, 0.95, False, ["contributions"], 1)
    found = np.array([arrays[CONTRIBUTION + name] for name in NAMES])
    assert arrays[BASE] + found.sum(axis=0) == pytest.approx(arrays["estimate"], abs=1e-13)
    bases, wanted = zip(*(brute_force(model, row) for row in rows), strict=True)
    errors = np.r_[(np.transpose(wanted, (1, 2, 0)) - found).ravel(), bases[0] - arrays[BASE][:, 0]]
    return np.abs(errors).max() / np.abs(wanted).max()


@each_estimator("discrete")
def test_contributions_are_shapley_values(name):
    fitted = quick_fit(name, table(), features=NAMES)
    assert worst_error(fitted.model, fitted.prepared.sample) < 0.08


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("dml", {"basis": "polynomial"}),
        ("causal_tree", {}),
        ("r_learner", {"learners": {"final": "boosting"}}),
        ("s_learner", {}),
        ("t_learner", {}),
    ],
)
def test_terms_and_trees_are_exact(name, options):
    fitted = quick_fit(name, table(), options=options, features=NAMES)
    assert worst_error(fitted.model, fitted.prepared.sample) < 1e-9


def test_a_link_and_a_clipped_effect_are_explained_too():
    fitted = quick_fit("auto", table(binary=True), features=NAMES)
    model, sample = fitted.model, fitted.prepared.sample
    assert worst_error(model, sample) < 0.08
    clipped = replace(model, bounds=(0.0, 0.1))
    arrays, _ = predicted(clipped, sample.features[:50].copy(), 0.95, False, ["contributions"], 1)
    total = arrays[BASE] + sum(arrays[CONTRIBUTION + name] for name in NAMES)
    assert total == pytest.approx(arrays["estimate"], abs=1e-13) and total.max() == pytest.approx(
        0.1
    )


def test_a_model_that_knows_one_typical_row_explains_against_it():
    fitted = quick_fit("causal_forest", table(), features=NAMES)
    model = replace(fitted.model, marginals=Marginals(np.zeros((1, 3))))
    assert worst_error(model, fitted.prepared.sample) < 0.05

"""Leaf moments against the explicit regression under the rebuilt weights."""

from dataclasses import replace

import numpy as np
import pytest

from engine.core.errors import InputError
from engine.core.resample import Units
from engine.forest.bags import honest_halves
from engine.forest.weights import row_weights
from tests.engine.fitting import quick_fit

ROWS = 1200
LINEAR = {"learners": {"outcome": "linear", "treatment": "linear"}}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    a, b, c, z = rng.normal(size=(4, ROWS))
    t, arm = z + rng.normal(size=ROWS) / 2, rng.integers(3, size=ROWS)
    y = (t + arm) * 3 * (a > 0) + c + rng.normal(size=ROWS)
    columns = {"a": a, "b": np.where(b > 1, np.nan, b), "c": c, "z": z, "t": t, "arm": arm, "y": y}
    return columns | {"w": rng.uniform(0.5, 2, ROWS), "store": np.arange(ROWS) // 6}


ARMS = {"column": "arm", "kind": "discrete"}


@pytest.mark.parametrize("name", ["causal_forest", "causal_tree"])
@pytest.mark.parametrize(
    "spec",
    [
        {"weight": "w", "cluster": "store", "seed": 3, "replicates": 5},
        {"instrument": "z", "holdout": {"fraction": 0.2}},
        {"treatment": ARMS},
        {"treatment": ARMS, "confounders": ["c"]},
        {"features": ["b"]},
    ],
)
def test_a_prediction_is_the_regression_under_its_weights(table, name, spec):
    fitted = quick_fit(name, table, **{"features": ["a", "b"], "options": LINEAR} | spec)
    design, sample = fitted.design, fitted.prepared.sample
    right = np.column_stack([design.residuals.treatment, np.ones(sample.rows)])
    left = np.c_[design.residuals.instrument, right[:, 1]] if "instrument" in spec else right
    for row in sample.features[:3, None].copy():
        weights = row_weights(fitted.model, sample, row)
        assert weights.sum() == pytest.approx(1) and weights.min() >= 0
        if "confounders" in spec:
            expected = weights @ design.effect_scores()
        else:
            weighted = left.T * weights
            expected = np.linalg.solve(weighted @ right, weighted @ design.residuals.outcome)[:-1]
        if fitted.model.scale:
            # The effect does not vary with `b`, and so this forest gave way to a constant.
            assert spec == {"features": ["b"]}
            shift = fitted.model.shift(fitted.model.binning(row))[0]
            expected = expected * fitted.model.details["scale"] + shift
        assert fitted.model.predict(row).estimate[:, 0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("local", ["fit", "query"])
def test_the_orthogonal_forests_weights_give_nearly_its_effect(table, local):
    """Its residuals are local, so the global ones only come close."""
    fitted = quick_fit("orthogonal_forest", table, features=["a"], options={"local": local})
    residuals = fitted.design.residuals.treatment[:, 0], fitted.design.residuals.outcome
    for row in np.array([[[-1.0]], [[1.0]]]):
        weights = row_weights(fitted.model, fitted.prepared.sample, row)
        assert weights @ (table["a"] * row[0] > 0) > 0.95
        expected = np.polyfit(*residuals, 1, w=np.sqrt(weights))[0]
        assert fitted.model.predict(row).estimate[0, 0] == pytest.approx(expected, abs=0.3)


def test_a_cluster_never_both_shapes_and_fills_a_tree():
    store = np.arange(ROWS) // 6
    rows, trees = honest_halves(Units(store, store % 2), 4, np.random.default_rng(0))
    assert len(rows) == ROWS // 2
    for shaping, filling, _ in trees:
        assert sorted([*shaping, *filling]) == sorted(rows)
        assert not set(store[shaping]) & set(store[filling])


def test_an_estimator_without_weights_names_those_with_them(table):
    fitted = quick_fit("dml", table, features=["a"], options=LINEAR)
    with pytest.raises(InputError, match="causal_tree, causal_forest"):
        row_weights(fitted.model, fitted.prepared.sample, np.zeros((1, 1)))


@pytest.mark.parametrize("name", ["causal_forest", "causal_tree", "orthogonal_forest"])
@pytest.mark.parametrize("marked", [True, False])
def test_a_replay_under_other_random_streams_is_refused(table, name, marked, monkeypatch):
    fitted = quick_fit(name, table, features=["a"], options=LINEAR)
    model = fitted.model if marked else replace(fitted.model, replay=None)
    asked = model, fitted.prepared.sample, np.zeros((1, 1))
    assert row_weights(*asked).sum() == pytest.approx(1)
    monkeypatch.setattr(np.random, "default_rng", lambda s: np.random.Generator(np.random.SFC64(s)))
    with pytest.raises(InputError, match="random streams"):
        row_weights(*asked)

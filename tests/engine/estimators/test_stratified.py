"""The stratified estimator against its formulas."""

import json

import numpy as np
import pytest

from engine.core.errors import InputError
from tests.engine.fitting import average, codes, predict, quick_fit

ROWS = 3000


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x, c = rng.integers(3, size=ROWS), rng.integers(2, size=ROWS)
    t = (rng.random(ROWS) < 0.2 + 0.1 * x + 0.3 * c) * 1
    return {"x": x, "c": c, "t": t, "y": c + t * (x + 3 * c) + rng.normal(size=ROWS) * (1 + t)}


def stratified(table, **spec):
    return quick_fit("stratified", table, replicates=None, **{"features": ["x"]} | spec).model


def by_formula(table, rows):
    """Σ share × difference, with the variance (Var τ + E[σ₀² / (1 − e) + σ₁² / e]) / n."""
    cell, t, y = (2 * table["x"] + table["c"])[rows], table["t"][rows], table["y"][rows]
    effect, noise = np.empty((2, len(cell)))
    for inside in (cell == value for value in np.unique(cell)):
        control, treated, e = y[inside & (t == 0)], y[inside & (t == 1)], t[inside].mean()
        effect[inside] = treated.mean() - control.mean()
        noise[inside] = control.var() / (1 - e) + treated.var() / e
    return effect.mean(), np.sqrt((effect.var() + noise.mean()) / len(cell))


def test_averages_and_predictions_follow_the_formulas(table):
    model = stratified(table, confounders=["c"])
    (entry,), (value, error) = average(model), by_formula(table, slice(None))
    assert entry["estimate"] == pytest.approx(value, rel=1e-10)
    assert entry["std_error"] == pytest.approx(error, rel=1e-3)
    values, errors = np.transpose([by_formula(table, table["x"] == x) for x in range(3)])
    found = predict(model, x=[0, 1, 2])
    assert found.estimate[0] == pytest.approx(values, rel=1e-6)
    assert found.std_error[0] == pytest.approx(errors, rel=0.01)
    listed = {cell["cell"]["x"]: cell["effects"][0] for cell in model.details["cells"]}
    assert [listed[x]["upper"] for x in range(3)] == pytest.approx(found.upper[0])


def test_a_cell_that_is_new_or_lacks_an_arm_is_null(table):
    model = stratified(table | {"t": table["t"] * (table["x"] != 1)})
    found = predict(model, x=np.array([0, 1, 1.5, 2]))
    assert np.isnan(found.estimate[0]).tolist() == [False, True, True, False]
    assert found.warnings[-1]["rows"] == [1, 2]
    assert "small_cells" in codes(model)
    assert not average(model)[0]["reliable"] and average(model, "att")[0]["reliable"]


def test_a_cell_with_only_a_third_arm_leaves_the_other_averages_finite(table):
    three = table | {"t": np.where(table["x"] == 2, 2, table["t"])}
    three["t"][:300] = np.where(table["x"][:300] == 0, 2, three["t"][:300])
    model = stratified(three, treatment={"column": "t", "kind": "discrete"})
    json.dumps(model.describe(), allow_nan=False)
    known = np.isfinite(predict(model, x=[0, 1, 2]).estimate)
    assert known.tolist() == [[True, True, False], [True, False, False]]


def test_gaps_are_a_cell_of_their_own(table):
    gaps = stratified(table | {"x": np.where(table["x"] == 2, np.nan, -1.0 * table["x"])})
    expected = predict(stratified(table), x=[2, 0, 0]).estimate
    assert predict(gaps, x=[None, 0.0, -0.0]).estimate == pytest.approx(expected)


def test_known_probabilities_that_vary_within_a_cell_are_used(table):
    known = table | {"p": 0.2 + 0.1 * table["x"] + 0.3 * table["c"]}
    found = predict(stratified(known, propensity={"1": "p"}), x=[0, 1, 2])
    assert found.estimate[0] == pytest.approx([1.5, 2.5, 3.5], abs=0.35)


def test_cells_that_are_all_too_small_are_refused(table):
    fine = table | {"x": np.arange(ROWS) % 200, "c": np.arange(ROWS) // 200}
    with pytest.raises(InputError, match="too small"):
        stratified(fine, confounders=["c"])

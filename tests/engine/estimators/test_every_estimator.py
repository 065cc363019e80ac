"""What every estimator in the registry is held to. Features take few values, so that all apply."""

import json
from functools import cache

import numpy as np
import pytest
from scipy.special import expit, ndtri

from engine.core.errors import InputError
from engine.model.file import load, save
from engine.spec.registry import ESTIMATORS
from tests.engine.fitting import (
    average,
    codes,
    each_estimator,
    near,
    numbers,
    predict,
    quick_fit,
)

GRID = {"x": [0, 0, 1, 1, 2, 2], "kind": ["a", "b"] * 3}
TRUTH = np.array([1, 3, 2, 4, 3, 5])
X = {"x": [0, 1]}


def confounded(rows=2400):
    """The effect is 1 + x + 2·(kind is b). The raw difference in means is too high."""
    rng = np.random.default_rng(0)
    x, b, c = rng.integers(3, size=rows), rng.integers(2, size=rows), rng.integers(2, size=rows)
    t = rng.random(rows) < expit(1.2 * c + 0.3 * x - 0.9)
    y = 3 * c + x + t * (1 + x + 2 * b) + rng.normal(size=rows)
    return {"x": x, "kind": np.array(["a", "b"])[b], "c": c, "t": t * 1, "y": y, "w": 1.0 + b}


def fit_confounded(name, table, replicates=8, **more):
    spec = {"features": ["x", "kind"], "confounders": ["c"], "weight": "w"}
    return quick_fit(name, table, replicates=replicates, **spec | more)


@cache
def usual(name):
    return fit_confounded(name, confounded())


@cache
def small(name):
    return fit_confounded(name, confounded(400), 3).model


def two_groups(rows, seed=0):
    rng = np.random.default_rng(seed)
    return rng, rng.integers(2, size=rows), rng.normal(size=rows)


@each_estimator()
def test_it_recovers_known_effects_under_confounding(name):
    model = usual(name).model
    found = predict(model, **GRID)
    assert np.sqrt(np.mean((found.estimate[0] - TRUTH) ** 2)) < 0.4
    assert (found.lower < found.estimate).all() and (found.estimate < found.upper).all()
    # A cell's own mean has an error of 0.11. Pooling may lower that, and half the rows raise it.
    assert 0.07 < np.median(found.std_error) < 0.2
    assert near(average(model)[0], 2 + 2 * 2 / 3)
    assert "variance_weighted" not in codes(model)
    json.dumps(model.describe(), allow_nan=False)


@each_estimator()
def test_out_of_fold_effects_follow_the_truth(name):
    table, found = confounded(), usual(name).out_of_fold
    truth = 1 + table["x"] + 2 * (table["kind"] == "b")
    assert found.shape == (len(truth), 1)
    assert np.sqrt(np.mean((found[:, 0] - truth) ** 2)) < 0.65


@each_estimator()
def test_any_level_comes_from_the_stored_model(name):
    narrow, wide = (predict(usual(name).model, level, **GRID) for level in (0.5, 0.99))
    assert np.array_equal(narrow.estimate, wide.estimate)
    assert (wide.lower < narrow.lower).all() and (narrow.upper < wide.upper).all()
    assert (wide.upper - wide.estimate >= ndtri(0.995) * wide.std_error * 0.999).all()


@each_estimator()
def test_a_saved_model_predicts_the_same(name, tmp_path):
    model = usual(name).model
    save(model, tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert np.array_equal(numbers(predict(loaded, **GRID)), numbers(predict(model, **GRID)))
    assert loaded.describe() == json.loads(json.dumps(model.describe()))


@each_estimator()
def test_one_row_equals_the_batch(name):
    fitted = usual(name)
    rows = fitted.prepared.sample.features[:1100].copy()
    batch = numbers(fitted.model.predict(rows, threads=2))
    for row in (0, 1, 511, 512, 1099):
        alone = numbers(fitted.model.predict(rows[row : row + 1]))
        assert np.array_equal(alone[..., 0], batch[..., row])
    assert fitted.model.predict(rows[:0]).estimate.shape == (1, 0)


@each_estimator()
def test_threads_do_not_change_the_model(name):
    threaded = fit_confounded(name, confounded(400), 3, threads=2).model
    assert threaded.describe() == small(name).describe()
    assert np.array_equal(numbers(predict(threaded, **GRID)), numbers(predict(small(name), **GRID)))


@each_estimator()
def test_units_do_not_matter(name):
    table = confounded(400)
    table |= {"y": 1e-6 * table["y"] + 1e-3, "x": 1e5 * table["x"] - 7e6, "w": 1e4 * table["w"]}
    model = fit_confounded(name, table, 3).model
    found = predict(model, **GRID | {"x": 1e5 * np.array(GRID["x"]) - 7e6})
    expected = predict(small(name), **GRID)
    assert 1e6 * numbers(found) == pytest.approx(numbers(expected), abs=0.02)


@each_estimator()
def test_the_number_of_replicates_is_honoured(name):
    off = fit_confounded(name, confounded(400), 0).model
    assert off.interval_method is None and predict(off, **GRID).std_error is None
    few, more = small(name), fit_confounded(name, confounded(400), 4).model
    assert few.interval_method not in (None, "sandwich")
    assert not np.allclose(predict(few, **GRID).std_error, predict(more, **GRID).std_error)


@each_estimator()
def test_weights_choose_the_population(name):
    rng, x, noise = two_groups(2000)
    hidden, t = rng.integers(2, size=(2, 2000))
    table = {"x": x, "t": t, "y": t * (x + 4 * hidden) + noise / 2, "w": 1 + 8 * hidden}
    model = quick_fit(name, table, features=["x"], weight="w").model
    assert predict(model, **X).estimate[0] == pytest.approx([3.6, 4.6], abs=0.4)
    assert near(average(model)[0], 4.1)


@each_estimator()
def test_copies_of_a_row_in_one_cluster_add_no_certainty(name):
    rng, x, noise = two_groups(200)
    t = rng.integers(2, size=200)
    once = {"x": x, "t": t, "y": t * (1 + 2 * x) + noise, "id": np.arange(200)}
    copies = {column: np.repeat(values, 16) for column, values in once.items()}
    model = quick_fit(name, copies, features=["x"], cluster="id", replicates=16).model
    # A group's error is about 0.2, and 0.05 if the copies counted.
    assert 0.14 < predict(model, **X).std_error.mean() < 0.34
    assert average(model)[0]["std_error"] == pytest.approx(0.16, rel=0.25)


@each_estimator()
def test_confounders_are_averaged_out_evenly(name):
    """Weighted by the treatment's variance, these effects would come to 0.64."""
    rng, c, noise = two_groups(6000)
    x, t = rng.integers(2, size=6000), rng.random(6000) < np.where(c, 0.05, 0.5)
    table = {"x": x, "c": c, "t": t, "y": 4 * c * t + c + noise / 2}
    model = quick_fit(name, table, features=["x"], confounders=["c"]).model
    assert predict(model, **X).estimate[0] == pytest.approx([2, 2], abs=0.3)
    assert near(average(model)[0], 2)
    assert near(average(model, "overlap")[0], 0.64)


@each_estimator()
def test_each_arm_has_its_own_effect(name):
    """One slope at a time would turn the effects 1 and 4 into −1 and 3.5."""
    rng, x, noise = two_groups(1500)
    arm = np.where(x, rng.choice(3, 1500, p=[0.2, 0.3, 0.5]), rng.integers(3, size=1500))
    y = x + np.array([0, 1, 4])[arm] - 3 * x * (arm == 1) + noise / 2
    table = {"x": x, "t": np.array(["none", "coupon", "ad"])[arm], "y": y}
    treatment = {"column": "t", "control": "none"}
    model = quick_fit(name, table, features=["x"], treatment=treatment, replicates=3).model
    found, truth = predict(model, **X), {"coupon": [1, -2], "ad": [4, 4]}
    assert {effect["treatment"] for effect in model.effects} == set(truth)
    for place, effect in enumerate(model.effects):
        assert found.estimate[place] == pytest.approx(truth[effect["treatment"]], abs=0.35)
        assert near(average(model)[place], np.mean(truth[effect["treatment"]]))
    assert (found.std_error > 0).all() and (found.std_error[0] != found.std_error[1]).all()


@each_estimator()
def test_effects_on_a_yes_or_no_outcome_stay_within_one(name):
    rng, x, _ = two_groups(600)
    t = rng.integers(2, size=600)
    y = rng.random(600) < np.where(t == x, 0.99, 0.01)
    model = quick_fit(name, {"x": x, "t": t, "y": y}, features=["x"], replicates=3).model
    found = predict(model, 0.999, **X)
    assert found.estimate[0] == pytest.approx([-0.98, 0.98], abs=0.1)
    assert np.abs(numbers(found)).max() <= 1


@each_estimator()
def test_without_features_there_is_one_effect(name):
    model = fit_confounded(name, confounded(600), 3, features=[], confounders=["x", "c"]).model
    found = model.predict(np.empty((2, 0)))
    assert found.estimate[0] == pytest.approx([10 / 3] * 2, abs=0.4)
    assert (found.std_error > 0).all()


@each_estimator()
def test_with_nothing_to_adjust_for_a_row_is_as_sure_as_the_average(name):
    _, t, noise = two_groups(4000)
    model = quick_fit(name, {"t": t, "y": t + noise}, features=[], replicates=None).model
    found, (wanted,) = model.predict(np.empty((1, 0))), average(model)
    assert found.estimate[0, 0] == pytest.approx(wanted["estimate"], abs=0.25 * wanted["std_error"])
    assert found.std_error[0, 0] == pytest.approx(wanted["std_error"], rel=0.02)


@each_estimator()
def test_the_smallest_table_gives_a_model_or_a_reason(name):
    _, x, noise = two_groups(20)
    table = {"x": x, "t": np.arange(20) % 2, "y": noise}
    model = quick_fit(name, table, features=["x"], replicates=None).model
    json.dumps(model.describe(), allow_nan=False)
    found = predict(model, **X)
    assert np.isfinite(numbers(found)).all() or "unidentified" in codes(found)


@each_estimator("continuous", "several_treatments")
def test_several_continuous_treatments_are_solved_together(name):
    rng, x, noise = two_groups(2000)
    c, first, second = rng.normal(size=(3, 2000))
    first, second = c + first, 100 * (c + 0.6 * first + second)
    y = 2 * c + (1 + x) * first - 0.02 * second + noise
    table = {"x": x, "c": c, "p": first, "q": second, "y": y}
    model = quick_fit(name, table, features=["x"], confounders=["c"], treatment=["p", "q"]).model
    found = predict(model, **X)
    assert found.estimate * [[1], [100]] == pytest.approx(np.array([[1, 2], [-2, -2]]), abs=0.25)
    assert near(average(model)[0], 1.5) and near(average(model)[1], -0.02)
    assert "variance_weighted" not in codes(model) | codes(found)


@each_estimator("instrument")
@pytest.mark.parametrize("arms", [True, False])
def test_an_instrument_removes_hidden_confounding(name, arms):
    rng, x, hidden = two_groups(4000)
    z = rng.integers(2, size=4000) if arms else rng.normal(size=4000)
    t = 2.5 * z + hidden + rng.normal(size=4000) / 2
    t = (t > 1.2) * 1 if arms else t
    table = {"x": x, "z": z, "t": t, "y": (1 + 2 * x) * t + 2 * hidden}
    model = quick_fit(name, table, features=["x"], instrument="z", replicates=3).model
    assert predict(model, **X).estimate[0] == pytest.approx([1, 3], abs=0.45)
    assert near(average(model, "late")[0], 2)
    assert not model.diagnostics["instrument"]["weak"]


@each_estimator("two_way_clusters")
def test_the_second_cluster_column_counts(name):
    rng, x, noise = two_groups(1600)
    store, week = np.divmod(np.arange(1600), 40)
    t = rng.integers(2, size=1600)
    y = t * (1 + 3 * x + 2 * rng.normal(size=40)[week]) + noise / 2
    table = {"x": x, "t": t, "y": y, "store": store, "week": week}
    one, two = (
        quick_fit(name, table, features=["x"], cluster=cluster, replicates=None).model
        for cluster in ("store", ["store", "week"])
    )
    assert predict(two, **X).std_error.min() > 1.3 * predict(one, **X).std_error.max()


NEEDS = {
    "continuous": {"treatment": "dose"},
    "several_treatments": {"treatment": ["dose", "price"]},
    "instrument": {"instrument": "c"},
    "fixed_effects": {"fixed_effects": ["store"]},
}


@pytest.mark.parametrize(
    ("name", "need"),
    [(name, need) for name, e in ESTIMATORS.items() for need in NEEDS if need not in e.supports],
)
def test_what_it_does_not_support_is_refused_with_those_that_do(name, need):
    table, row = confounded(100), np.arange(100)
    table |= {"dose": np.sin(row), "price": np.cos(row), "store": row // 10, "week": row % 10}
    with pytest.raises(InputError) as refusal:
        quick_fit(name, table, features=["x"], **NEEDS[need])
    able = [other for other, entry in ESTIMATORS.items() if need in entry.supports]
    assert refusal.value.code == "unsupported"
    assert ", ".join(able) in str(refusal.value)

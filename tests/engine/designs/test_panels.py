"""Labels and fixed effects are adjusted for in full, by every estimator and under every design."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from engine.core.errors import InputError
from engine.fit import fit
from engine.spec.spec import ModelSpec
from tests.engine.fitting import average, codes, each_estimator, near, predict, quick_fit
from tests.simulations import panels

X = {"x": [0, 1]}


def levels(count, rows, seed=0):
    """A generator, each row's level and its unseen demand, and two noises."""
    rng, level = np.random.default_rng(seed), np.arange(count * rows) // rows
    return rng, level, rng.normal(size=count)[level], rng.normal(size=(2, len(level)))


def named(level):
    return np.char.add("s", level.astype(str))


@pytest.mark.parametrize(
    "spec",
    [
        {"features": [], "confounders": ["store"]},
        {"features": [], "confounders": ["store"], "cluster": "store"},
        {"features": [], "confounders": ["number"], "cluster": "number"},
        {"features": [], "confounders": ["day"], "cluster": "day"},
        {"features": ["store"], "cluster": "store"},
        {"features": [], "confounders": ["store"], "cluster": "region"},
        {"features": [], "confounders": ["number"], "id_column": "number"},
    ],
)
def test_a_store_is_adjusted_for_whatever_the_cluster(spec):
    _, store, demand, noise = levels(100, 40)
    t = demand + noise[0]
    table = {"store": named(store), "number": store, "region": store // 10, "t": t}
    table |= {"day": store.astype("datetime64[D]"), "y": t + 2 * demand + noise[1]}
    model = quick_fit("auto", table, replicates=4, **spec).model
    assert near(average(model)[0], 1) and average(model)[0]["std_error"] < 0.025
    assert predict(model, store=["s3", "s7"]).estimate[0] == pytest.approx([1, 1], abs=0.08)


def test_a_thousand_products_are_adjusted_for():
    _, product, demand, noise = levels(1000, 12)
    t = 0.5 * demand + 0.2 * noise[0]
    table = {"product": named(product), "t": t, "y": 1.5 * demand - 2 * t + 0.3 * noise[1]}
    model = quick_fit("auto", table, features=[], confounders=["product"], replicates=4).model
    assert near(average(model)[0], -2)
    assert average(model)[0]["std_error"] == pytest.approx(1.5 / 11_000**0.5, rel=0.1)
    assert model.spec.fixed_effects == ["product"] and not model.warnings
    found = model.diagnostics["fixed_effects"]
    assert found["absorbed"] == [{"columns": ["product"], "levels": 1000}]
    assert found["treatments"][0]["variance_left"] == pytest.approx(0.127, abs=0.015)


def two_way(design):
    """The effect is 1 + x, and 3 for a second arm or dose. Ignoring the levels adds 1 or more."""
    rng, store, demand, noise = levels(150, 24)
    week, x, c = np.arange(3600) % 24, rng.integers(2, size=3600), demand + rng.normal(size=3600)
    demand = demand + rng.normal(size=24)[week]
    hidden, push, extra, spec = rng.normal(size=3600), 0.5 * demand + 0.3 * c, 0, {}
    table = {"store": store, "week": week, "x": x, "c": c, "w": 1 + store % 3}
    t = push + noise[0]
    if design in ("arms", "three arms"):
        t = (rng.random(3600) < expit(push)) * 1
    if design == "three arms":
        second = rng.random(3600) < expit(push - 1)
        table["arm"], t, extra = np.where(second, 2, t), t * ~second, 3 * second
        spec = {"treatment": {"column": "arm", "kind": "discrete"}}
    if design == "doses":
        table["q"] = demand + rng.normal(size=3600)
        extra, spec = 3 * table["q"], {"treatment": ["t", "q"]}
    if design in ("instrument", "offer"):
        z = t if design == "instrument" else (rng.random(3600) < expit(push)) * 1
        t = z + hidden if design == "instrument" else (3 * z + hidden > 1.5) * 1
        table["z"], extra, spec = z, hidden, {"instrument": "z"}
    table |= {"t": t, "y": (1 + x) * t + extra + 2 * demand + c + 0.5 * noise[1]}
    roles = {"confounders": ["c"], "fixed_effects": ["store", "week"], "weight": "w"}
    return table, {"features": ["x"], "cluster": "store", "replicates": 4} | roles | spec


def recovers(name, design):
    table, spec = two_way(design)
    model = quick_fit(name, table, **spec).model
    truth = np.array([[1, 2], [3, 3]])[: len(model.effects)]
    assert predict(model, **X).estimate == pytest.approx(truth, abs=0.25)
    assert all(map(near, average(model), truth.mean(axis=1)))
    assert all(entry["std_error"] < 0.1 for entry in average(model))


@each_estimator("fixed_effects")
@pytest.mark.parametrize("design", ["arms", "three arms"])
def test_fixed_effects_with_arms(name, design):
    recovers(name, design)


@each_estimator("fixed_effects", "continuous", "instrument")
@pytest.mark.parametrize("design", ["dose", "doses", "instrument", "offer"])
def test_fixed_effects_with_doses_and_instruments(name, design):
    recovers(name, design)


def test_cells_adjust_for_a_store_that_is_also_the_cluster():
    rng, store, demand, noise = levels(60, 60)
    t = rng.random(3600) < expit(demand / 2)
    table = {"store": store, "t": t, "y": t + 2 * demand + noise[1]}
    fitted = quick_fit("stratified", table, features=[], confounders=["store"], cluster="store")
    assert near(average(fitted.model)[0], 1)
    assert fitted.design.effect_scores().mean() == pytest.approx(1, abs=0.15)


def test_a_combination_gets_a_level_for_each_pair():
    _, cell, demand, noise = levels(200, 10)
    t = demand + noise[0]
    table = {"brand": named(cell % 10), "week": cell // 10, "t": t, "y": t + 2 * demand + noise[1]}
    model = quick_fit("dml", table, features=[], fixed_effects=[["brand", "week"]]).model
    assert near(average(model)[0], 1) and average(model)[0]["std_error"] < 0.03
    assert model.diagnostics["fixed_effects"]["absorbed"][0]["levels"] == 200


def test_a_curved_confounder_that_goes_with_the_levels_is_learnt_within_them():
    rng, store, demand, noise = levels(300, 20)
    a, b = 1.5 * demand + rng.normal(size=(2, 6000))
    t = (a * b) / 2 + np.abs(a) + noise[0]
    table = {"store": store, "a": a, "b": b, "t": t, "y": t + a * b + a**2 + demand + noise[1]}
    spec = {"features": [], "confounders": ["a", "b"], "fixed_effects": ["store"]}
    assert near(average(quick_fit("dml", table, **spec).model)[0], 1)


@pytest.mark.parametrize("name", ["auto", "causal_forest", "dml"])
def test_an_effect_that_varies_within_small_levels_is_not_flattened(name):
    """Demeaning alone would give 1 and 3."""
    rng, pair, demand, noise = levels(3000, 2)
    x, t = rng.integers(2, size=6000), demand + noise[0]
    table = {"pair": pair, "x": x, "t": t, "y": 4 * x * t + demand + noise[1] / 2}
    model = quick_fit(name, table, features=["x"], fixed_effects=["pair"]).model
    assert predict(model, **X).estimate[0] == pytest.approx([0, 4], abs=0.12)
    assert model.spec.cluster == "pair"


def test_levels_that_lack_an_arm_by_chance_are_stood_in_for():
    """They are a sixth of the rows, and the others' mean effect is 1.2."""
    rng, store, demand, noise = levels(2000, 12)
    t = rng.random(len(store)) < expit(demand - 1.5)
    table = {"store": store, "t": t, "y": (1 + demand) * t + demand + noise[1] / 2}
    model = quick_fit("dml", table, features=[], fixed_effects=["store"], cluster="store").model
    assert average(model)[0]["estimate"] == pytest.approx(1 + demand.mean(), abs=0.08)
    assert near(average(model, "att")[0], 1 + demand[t].mean())


@pytest.mark.parametrize("arms", [True, False])
def test_a_treatment_that_never_varies_within_a_level_is_refused(arms):
    _, store, demand, noise = levels(50, 20)
    table = {"store": named(store), "t": demand > 0 if arms else demand, "y": noise[0]}
    for spec in ({"fixed_effects": ["store"]}, {"confounders": ["store"]}):
        with pytest.raises(InputError, match="never varies within a level of 'store'"):
            quick_fit("auto", table, features=[], **spec)


def test_an_experiment_on_whole_stores_may_keep_the_store_as_a_feature():
    _, store, demand, noise = levels(60, 20)
    table = {"store": named(store), "t": store % 2, "y": store % 2 + demand / 4 + noise[0]}
    spec = {"features": ["store"], "cluster": "store", "propensity": "randomized"}
    assert near(average(quick_fit("auto", table, **spec).model)[0], 1)


def test_rows_alone_in_their_level_are_left_out():
    _, product, demand, noise = levels(1200, 3)
    product = np.where(product < 400, product, 1000 + np.arange(3600))
    t = demand + noise[0] / 2
    table = {"product": named(product), "t": t, "y": t + 2 * demand + noise[1] / 2}
    fitted = quick_fit("dml", table, features=[], confounders=["product"])
    assert near(average(fitted.model)[0], 1) and "rows_alone" in codes(fitted.model)
    assert len(fitted.prepared.rows) == 1200
    with pytest.raises(InputError, match="alone in its level of 'y2'"):
        quick_fit("dml", table | {"y2": noise[0]}, features=[], fixed_effects=["y2"])


def test_spellings_and_gaps_of_a_label_are_levels():
    _, store, demand, noise = levels(100, 10)
    t = demand + noise[0]
    table = {"store": named(store).tolist(), "t": t, "y": t + 2 * demand + noise[1]}
    messy = [
        None if s == "s0" else f" {s.upper()}" if k % 3 else s for k, s in enumerate(table["store"])
    ]
    clean, found = (
        average(quick_fit("dml", table | {"store": own}, features=[], confounders=["store"]).model)
        for own in (table["store"], messy)
    )
    assert found[0]["estimate"] == pytest.approx(clean[0]["estimate"])
    with pytest.raises(InputError, match="'store' is missing"):
        quick_fit("dml", table | {"store": messy}, features=[], fixed_effects=["store"])


@pytest.mark.parametrize("cluster", [None, "store", "week", ["store", "week"]])
def test_errors_count_the_levels_that_were_fitted_as_pyfixest_does(cluster):
    _, store, demand, noise = levels(120, 5)
    t = demand + noise[0]
    table = {"store": store, "week": np.arange(600) % 37, "t": t, "y": t + demand + noise[1]}
    spec = {"features": [], "fixed_effects": ["store", "week"], "cluster": cluster}
    (entry,) = quick_fit(
        "dml", table, options=panels.LINEAR, replicates=None, **spec
    ).model.details["coefficients"]
    estimate, error = panels.fixest(pl.DataFrame(table), "y ~ t | store + week", cluster)
    assert entry["estimate"] == pytest.approx(estimate, rel=1e-3)
    assert entry["std_error"] == pytest.approx(error, rel=0.02)


def test_the_default_finds_each_elasticity_in_a_retail_panel():
    frame = panels.panel()
    model = fit(frame, ModelSpec(**panels.SPEC), threads=2).model
    kinds = frame.select("category", "income", "elasticity").unique()
    found, truth = predict(model, **kinds.to_dict()), kinds["elasticity"].to_numpy()
    assert np.sqrt(np.mean((found.estimate[0] - truth) ** 2)) <= 0.05
    assert np.mean((found.lower[0] <= truth) & (truth <= found.upper[0])) >= 0.93
    assert average(model)[0]["estimate"] == pytest.approx(-2.25, abs=0.02)
    assert not found.warnings


def test_a_constant_effect_agrees_with_pyfixest_on_that_panel():
    frame = panels.panel()
    model = fit(frame, ModelSpec(**panels.SPEC, estimator=panels.LINEAR), threads=2).model
    (found,), formula = (
        model.details["coefficients"],
        "log(units) ~ log(price) | store + sku + week",
    )
    estimate, error = panels.fixest(frame, formula, "store")
    assert found["estimate"] == pytest.approx(estimate, rel=0.01)
    assert found["std_error"] == pytest.approx(error, rel=0.1)

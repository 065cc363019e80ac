"""Inputs that are known to break such estimators. bench/cases.py has the long forms."""

import json
import subprocess
import sys
from functools import cache

import numpy as np
import polars as pl
import pytest

from engine.core.errors import InputError
from engine.model.file import save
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
from tests.simulations import cases, designs

NEW = {name: cases.base(200, seed=99)[name] for name in cases.FEATURES}
LABELS = np.array(list("abcdefgh"))


def base(name, rows=1000, seed=1):
    return cases.base(rows, seed, levels=5 if name == "stratified" else None)


def new(name, **changes):
    table = base(name, 200, seed=99)
    return {feature: table[feature] for feature in cases.FEATURES} | changes


def fit(name, table, more=(), **spec):
    """Cells of five features would be empty, so `stratified` gets the first alone."""
    features = cases.FEATURES[: 1 if name == "stratified" else None]
    return quick_fit(name, table, features=[*features, *more], **spec).model


@cache
def messy(name):
    """15% of x1 is blank and the effect is 2 higher there. Half of 8 labels add 3 to it."""
    table, rng = base(name, 3000), np.random.default_rng(1)
    gap, label = rng.random(3000) < 0.15, rng.integers(8, size=3000)
    table["y"] += table["t"] * (2 * gap + 3 * (label % 2))
    table |= {"x1": np.where(gap, np.nan, table["x1"]), "label": LABELS[label]}
    return fit(name, table, ["label"], replicates=2)


@each_estimator()
def test_shifts_by_a_gap_and_by_labels_are_recovered(name):
    rows = new(name, label=LABELS[np.arange(200) % 8])
    known = predict(messy(name), **rows).estimate[0]
    blank = predict(messy(name), **rows | {"x1": [None] * 200}).estimate[0]
    assert np.mean(blank - known) == pytest.approx(2, abs=0.6)
    assert known[1::2].mean() - known[::2].mean() == pytest.approx(3, abs=0.6)


@each_estimator(but=["stratified"])
def test_a_null_first_seen_at_predict_is_the_training_median(name):
    rows, median = new(name, label=["a"] * 200), messy(name).schema.features[1].median
    features, warnings = messy(name).schema.encode_frame(pl.DataFrame(rows | {"x2": [None] * 200}))
    assert "new_missing" in {warning["code"] for warning in warnings}
    expected = predict(messy(name), **rows | {"x2": [median] * 200})
    assert np.array_equal(numbers(messy(name).predict(features)), numbers(expected))


@each_estimator()
def test_labels_and_columns_bind_by_name(name):
    model, rows = messy(name), pl.DataFrame(new(name, label=LABELS[np.arange(200) % 8]))
    expected = numbers(predict(model, **rows.to_dict()))[..., 3::8]
    one_label = rows[3::8].select(reversed(rows.columns)).with_columns(extra=1)
    assert np.array_equal(numbers(predict(model, **one_label.to_dict())), expected)
    with pytest.raises(InputError, match="'label'"):
        predict(model, **rows.drop("label").to_dict())
    features, warnings = model.schema.encode_frame(rows.with_columns(label=pl.lit("new")))
    assert "unseen_label" in {warning["code"] for warning in warnings}
    found = model.predict(features)
    if name == "stratified":
        assert "unidentified" in codes(found)
    else:
        assert 1 < found.estimate.mean() < 6


def test_a_new_process_loads_and_refits_the_same_models(tmp_path):
    table = pl.DataFrame(cases.base(300, levels=3))
    table.write_parquet(tmp_path / "table")
    expected = {}
    for name in ESTIMATORS:
        fitted = quick_fit(name, table, features=["x1"], replicates=2, seed=7)
        save(fitted.model, tmp_path / f"{name}.model")
        expected[name] = [numbers(fitted.model.predict(np.array([[0.5]]))).tolist()] * 2
    script = """
import json, pathlib, numpy, polars
from engine.fit import fit
from engine.model.file import load
found, table = {}, polars.read_parquet(FOLDER + "/table")
for path in pathlib.Path(FOLDER).glob("*.model"):
    both = load(path), fit(table, load(path).spec, threads=2).model
    found[path.stem] = [numpy.array(m.predict(numpy.array([[0.5]]))[:4]).tolist() for m in both]
print(json.dumps(found))
"""
    command = [sys.executable, "-c", f"FOLDER = {str(tmp_path)!r}{script}"]
    assert json.loads(subprocess.run(command, capture_output=True, check=True).stdout) == expected


@each_estimator(but=["stratified"])
def test_five_thousand_labels_fit_in_a_small_model(name, tmp_path):
    table = cases.base(6000) | {"id": [f"c{row % 5000}" for row in range(6000)]}
    model = fit(name, table, ["id"])
    save(model, tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 3e6
    found = predict(model, **NEW, id=["c999"] * 200).estimate[0]
    assert np.sqrt(np.mean((found - 1 - 2 * NEW["x1"]) ** 2)) < 0.45


@each_estimator()
def test_tables_that_cannot_give_an_effect_are_refused(name):
    table, row = base(name), np.arange(1000)
    store = {"store": row // 50, "t": (row < 30) * 1}
    lone = {"t": np.where(row, table["t"], 2)}
    for changes, spec, cause in [
        ({"y": np.where(row, table["y"], np.inf)}, {}, r"'y'.* 1 row"),
        ({"t": np.where(row, table["t"], np.nan)}, {}, r"'t'.* 1 row"),
        (lone, {"treatment": {"column": "t", "kind": "discrete"}}, "'2'"),
        (store, {"cluster": "store"}, "'1' lies wholly inside one cluster"),
        ({"t": row * 0}, {}, "in every row"),
        ({}, {"more": ["y"]}, "both the outcome and a feature"),
        ({}, {"more": ["t"]}, "both a treatment and a feature"),
    ]:
        with pytest.raises(InputError, match=cause):
            fit(name, table | changes, **spec)


@each_estimator()
def test_large_noise_and_a_dropped_row_leave_every_prediction_finite(name):
    table = base(name)
    table["y"] += 4 * table["noise"]
    table["y"][5] = np.inf
    model = fit(name, table, missing="drop", replicates=4)
    assert "rows_dropped" in codes(model)
    assert np.isfinite(numbers(predict(model, **new(name)))).all()


@each_estimator()
def test_without_overlap_only_the_overlap_weighted_effect_is_given(name):
    table = base(name)
    t = np.where(table["x1"] < 0.2, 0, np.where(table["x1"] > 0.8, 1, table["t"]))
    table |= {"t": t, "y": table["x2"] + (1 + 2 * table["x1"]) * t + table["noise"]}
    model = fit(name, table, replicates=4)
    json.dumps(model.describe(), allow_nan=False)
    assert average(model)[0]["estimate"] is None and not average(model)[0]["reliable"]
    assert near(average(model, "overlap")[0], 2)
    found, inside = predict(model, **new(name)), np.abs(new(name)["x1"] - 0.5) < 0.25
    assert "poor_overlap" in codes(model) & codes(found)
    assert found.estimate[0, inside].mean() == pytest.approx(2, abs=0.4)
    assert np.isfinite(numbers(found)).all() or "unidentified" in codes(found)


@each_estimator(but=["stratified"])
def test_effects_do_not_run_away_in_a_tail_that_one_arm_never_reaches(name):
    draw = designs.draw(designs.nie_wager_c, 1000, seed=1, width=6)
    model = quick_fit(name, draw.frame(), features=draw.names).model
    assert np.abs(model.predict(draw.new_features).estimate - 1).max() < 6


@each_estimator()
def test_a_small_lift_in_a_rare_outcome_is_found(name):
    table = base(name, 20_000)
    table["y"] = np.random.default_rng(2).random(20_000) < 0.05 + 0.05 * table["t"]
    model = fit(name, table)
    assert near(average(model)[0], 0.05)
    assert np.sqrt(np.mean((predict(model, **new(name)).estimate - 0.05) ** 2)) < 0.02


@each_estimator()
def test_no_effect_is_not_mistaken_for_one(name):
    table = base(name)
    model = fit(name, table | {"y": table["x2"] + table["noise"]}, replicates=12)
    found = predict(model, **new(name))
    assert np.mean((found.lower <= 0) & (found.upper >= 0)) >= 0.8
    assert near(average(model)[0], 0, errors=2.5)
    assert not any(entry["detected"] for entry in model.diagnostics["heterogeneity"])


@pytest.mark.parametrize("design", [cases.base, cases.continuous])
def test_the_average_effect_covers_and_narrows_with_the_rows(design):
    estimator = {"type": "dml", "learners": {"outcome": "linear", "treatment": "linear"}}
    covered, width = cases.average_coverage(design, estimator, 400, seeds=150)
    assert covered >= 0.9
    assert cases.average_coverage(design, estimator, 1600, 3)[1] / width == pytest.approx(0.5, 0.15)


@each_estimator()
def test_scoring_memory_is_that_of_the_answers(name):
    fewer, more = (cases.scoring_memory(messy(name), rows) for rows in (2048, 8192))
    assert (more - fewer) / 6144 < 100


@each_estimator("instrument")
def test_an_instrument_that_moves_nothing_is_flagged(name):
    table = base(name) | {"z": np.random.default_rng(3).integers(2, size=1000)}
    model = fit(name, table, instrument="z", replicates=2)
    json.dumps(model.describe(), allow_nan=False)
    assert not average(model)[0]["reliable"] and average(model)[0]["estimate"] is None
    assert "weak_instrument" in codes(model) & codes(predict(model, **NEW))


@each_estimator()
def test_logs_of_a_targeting_policy_need_their_probabilities(name):
    table = base(name, 4000)
    chance = np.where(table["x1"] > 0.6, 0.95, 0.05)
    t = np.random.default_rng(4).random(4000) < chance
    table |= {"t": t, "p": chance, "y": 3 * table["x1"] + (1 + 2 * table["x1"]) * t}
    table["y"] += table["noise"]
    with pytest.raises(InputError, match="clearly predict the arm"):
        fit(name, table, propensity="randomized")
    model = fit(name, table, propensity={"true": "p"})
    assert near(average(model)[0], 2)
    assert predict(model, **new(name)).estimate.mean() == pytest.approx(2, abs=0.35)


@each_estimator("quantiles")
def test_quantile_effects_of_a_wider_outcome(name):
    table, options = base(name, 4000), {"quantiles": [0.1, 0.5, 0.9]}
    table["y"] = (1 + table["t"]) * table["noise"]
    found = predict(fit(name, table, options=options, replicates=None), **NEW)
    truth = np.array([[-1.28], [0], [1.28]])
    assert found.estimate.mean(axis=1) == pytest.approx(truth[:, 0], abs=0.25)
    assert np.mean((found.lower <= truth) & (truth <= found.upper)) > 0.8

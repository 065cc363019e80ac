"""Diagnostics and groups of real fits, for each kind of design."""

import json
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from app.pages.report.figures import draw
from app.pages.report.verdict import verdict
from engine.evidence import file as evidence
from engine.evidence.groups.effects import GroupOptions, group_effects
from engine.fit import fit
from engine.spec.spec import ModelSpec
from tests.decision_data import FOREST, codes, covers

ROWS = 2000
X = np.random.default_rng(0).random((4, ROWS))
COIN, NOISE = np.random.default_rng(1).random(ROWS), np.random.default_rng(2).normal(size=ROWS)
FRAME = pl.DataFrame(X.T, schema=["x0", "x1", "x2", "x3"])
HALVES = [{"column": "x0", "edges": [0.5]}]


@pytest.fixture
def fitted(tmp_path):
    """Fits these columns beside x0 to x3, and gives the model and a way to ask for groups."""

    def run(columns, **changes):
        frame = FRAME.with_columns(**columns)
        spec = {"outcome": "y", "treatment": "t", "features": FRAME.columns, "estimator": FOREST}
        found = fit(frame, ModelSpec(**spec | changes))
        json.dumps(found.model.describe(), allow_nan=False)
        found.save_evidence(frame, tmp_path / evidence.FILE)
        stored = evidence.Evidence(tmp_path / evidence.FILE)
        return found.model, lambda **o: group_effects(found.model, stored, frame, GroupOptions(**o))

    return run


def test_diagnostics_recover_a_confounded_linear_effect(fitted):
    t = 0.2 + 0.6 * X[1] > COIN
    model, _ = fitted({"t": t, "y": 4 * X[1] + (1 + 2 * X[0]) * t + NOISE})
    found = model.diagnostics
    assert found["heterogeneity"][0]["detected"]
    assert covers(found["calibration"][0]["slope"], 1) and covers(found["ranking"][0]["autoc"], 0.5)
    assert all(map(covers, found["projection"][0]["terms"], [2, 0, 0, 0]))
    assert found["importance"][0]["feature"] == "x0" and found["importance"][0]["share"] > 0.8
    assert all(covers(b, 1 + 2 * b["value"]) for b in found["profiles"][0]["bins"])
    assert found["balance"]["worst_before"] > 0.6 > 0.1 > found["balance"]["worst_after"]
    assert found["nuisance_fit"]["treatments"][0]["r_squared"] == pytest.approx(0.12, abs=0.04)
    assert 0.5 < found["sensitivity"][0]["robustness_value"] < 0.65
    assert not model.warnings


def test_with_no_effect_none_is_claimed(fitted):
    model, groups = fitted({"t": COIN < 0.5, "y": X[1] + NOISE[::-1]})
    assert not model.diagnostics["heterogeneity"][0]["detected"]
    assert model.diagnostics["sensitivity"][0]["robustness_value_interval"] == 0
    assert groups(by="x0")["tests"][0]["p_value"] > 0.05
    assert "no clear effect" in verdict(model, model, [], None).headline


def test_groups_without_overlap_get_no_number(fitted):
    t = np.where(X[0] < 0.2, False, (X[0] > 0.8) | (COIN < 0.5))
    model, groups = fitted({"t": t, "y": 2 * t + NOISE})
    found = groups(by=[{"column": "x0", "edges": [0.2, 0.3, 0.7, 0.8]}], contrasts=[[2, 0]])
    first, _, middle, _, last = found["groups"]
    assert (first["estimate"], last["reliable"], found["contrasts"][0]["estimate"]) == (
        None,
        False,
        None,
    )
    assert covers(middle, 2) and codes(found) == ["unreliable_groups"]
    assert "judged_where_arms_overlap" in codes(model.describe())
    assert verdict(model, model, [], None).tone == "bad"


def test_a_contrast_within_clusters_is_sharper_than_its_parts(fitted):
    store, t = np.arange(ROWS) // 50, COIN < 0.5
    shock = 2 * np.random.default_rng(3).normal(size=40)[store]
    columns = {"t": t, "y": (shock + 2 * X[0]) * t + NOISE, "store": store, "w": 0.5 + X[3]}
    model, groups = fitted(columns, cluster="store", weight="w")
    found = groups(by=HALVES)
    assert covers(found["contrasts"][0], 1)
    assert found["contrasts"][0]["std_error"] < 0.6 * found["groups"][0]["std_error"]
    assert groups()["groups"][0]["upper"] == pytest.approx(model.average_effects[0]["upper"])
    by_store = groups(by=[{"column": "store", "edges": [0]}])
    assert [group["reliable"] for group in by_store["groups"]] == [False, True]
    assert "not_a_covariate" in codes(by_store)


def test_an_instrument_gives_each_groups_effect_on_its_compliers(fitted):
    hidden, z = np.random.default_rng(4).normal(size=ROWS), COIN < 0.5
    t = hidden + 2 * z > 1
    columns = {"t": t, "z": z, "y": 2 * hidden + (1 + 2 * (X[0] > 0.5)) * t + NOISE}
    model, groups = fitted(columns, instrument="z")
    assert all(map(covers, groups(by=HALVES)["groups"], [1, 3]))
    assert "sensitivity" not in model.diagnostics
    assert "strong" in verdict(model, model, [], None).answers["How far to trust it"][-1]
    model, groups = fitted(columns | {"z": X[3] > 0.5}, instrument="z", features=["x0"])
    assert "calibration" not in model.diagnostics
    assert not any(group["reliable"] for group in groups(by=HALVES)["groups"])


def test_dates_labels_and_gaps_make_groups_and_plots(fitted):
    t, gap = COIN < 0.5, np.where(X[1] < 0.2, np.nan, X[2])
    day = pl.Series([date(2024, 1, 1) + timedelta(int(100 * x)) for x in X[0]])
    zone = np.array([2, 10, 1])[(3 * X[3]).astype(int)]
    effect = 2 * np.isnan(gap) + 2 * X[0] + (zone == 10)
    columns = {"t": t, "y": effect * t + NOISE, "day": day, "gap": gap, "zone": zone}
    model, groups = fitted(columns, features=["day", "gap", "zone"], categorical=["zone"])
    by_day = groups(by=[{"column": "day", "edges": ["2024-02-19"]}])["groups"]
    assert [group["group"] for group in by_day] == ["<= 2024-02-19", "> 2024-02-19"]
    assert [group["group"] for group in groups(by="zone")["groups"]] == ["1", "2", "10"]
    assert covers(groups(by="gap", contrasts=[["(missing)", 0]])["contrasts"][0], 2)
    drawn = {plot.title: plot.svg for plot in draw(model)[1]}
    assert "2024-0" in drawn["Effect by day"] and "missing" in drawn["Effect by gap"]


def test_a_quantile_model_gets_a_report_and_no_mean_based_checks(fitted):
    t = COIN < 0.5
    estimator = {"type": "orthogonal_forest", "quantiles": [0.1, 0.9], "trees": 40}
    model, groups = fitted({"t": t, "y": (1 + t) * NOISE}, estimator=estimator, features=["x0"])
    medians = [entry["percentiles"]["50"] for entry in model.diagnostics["distribution"]]
    assert medians == pytest.approx([-1.28, 1.28], abs=0.4)
    assert "calibration" not in model.diagnostics and len(draw(model)[1:]) == 2
    with pytest.raises(Exception, match="quantiles"):
        groups()

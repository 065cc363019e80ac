"""Fixed effects, two-way errors and support, through every route that they reach."""

import io

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from engine.spec.registry import ESTIMATORS
from tests.decision_data import codes, covers, versus
from tests.engine.designs.test_panels import two_way
from tests.services import new_name, refused

QUICK = {"type": "r_learner", "folds": 3}
FEW = {"replicates": 4}


def fit(service, table, estimator=QUICK, **spec):
    spec = {"outcome": "y", "treatment": "t", "features": ["x"], "estimator": estimator} | spec
    return service.fit(name=new_name(), dataset=service.upload(table), **spec)["model"]


def ask(service, model, route, **body):
    return service.call("POST", f"/v1/models/{model}/{route}", body)


def evaluation(service, model, dataset="holdout"):
    return service.run(f"/v1/models/{model}/evaluations", {"dataset": dataset})["result"]


@pytest.mark.parametrize("design", ["arms", "three arms", "dose", "doses", "instrument", "offer"])
def test_groups_evaluations_and_the_report_adjust_for_fixed_effects(service, design):
    table, spec = two_way(design)
    del spec["replicates"]
    model = fit(service, table, holdout={"fraction": 0.4}, bootstrap=FEW, **spec)
    assert all(map(covers, ask(service, model, "groups", by="x")["groups"], [1, 2, 3, 3]))
    judged = evaluation(service, model)["average_effects"]
    assert all(map(covers, judged, [1.5, 3])) and judged[0]["std_error"] < 0.15
    report = service.http.get(f"/v1/models/{model}/report")
    assert report.status_code == 200 and "store (90 levels)" in report.text


def test_new_stores_are_absorbed_when_a_model_is_judged_on_them(service):
    table, _ = two_way("arms")
    frame = pl.DataFrame(table).with_columns(name="s" + pl.col("store").cast(str))
    spec = {"confounders": ["c", "name", "week"], "categorical": ["week"], "cluster": "store"}
    model = fit(service, frame[:1800], bootstrap=FEW, **spec)
    judged = evaluation(service, model, service.upload(frame[1800:]))
    assert covers(judged["average_effects"][0], 1.5) and "unseen_label" not in codes(judged)
    policy = service.run("/v1/policies", {"name": new_name(), "model": model, "costs": {"1": 1.5}})
    assert covers(versus(policy["result"])["nobody"], 0.25)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_estimators_evidence_takes_two_cluster_columns(service, name):
    rng, (store, week) = np.random.default_rng(0), np.indices((60, 30)).reshape(2, -1)
    x, t = rng.integers(2, size=(2, 1800))
    # The weeks' own effects have a spread of 2, so their mean has an error of 0.37.
    shock = rng.normal(size=30)
    y = t * (x + 2 * (shock / shock.std())[week]) + rng.normal(size=1800)
    table = {"x": x, "t": t, "y": y, "store": store, "week": week}
    spec = {
        "cluster": ["store", "week"],
        "holdout": {"fraction": 0.5},
        "bootstrap": {"replicates": 0},
    }
    model = fit(
        service, table, {"type": name} | ({"trees": 16} if "forest" in name else {}), **spec
    )
    entries = service.model(model)["average_effects"][:1] + ask(service, model, "groups")["groups"]
    for entry in entries + evaluation(service, model)["average_effects"]:
        assert entry["std_error"] == pytest.approx(0.38, rel=0.2)


def test_an_instruments_effect_is_the_same_on_the_model_and_in_groups(service):
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=8000)
    z = (rng.random(8000) < np.where(x, 0.05, 0.5)) * 1
    table = {"x": x, "z": z, "t": z, "y": 4 * x * z + rng.normal(size=8000)}
    model = fit(service, table, "dml", instrument="z")
    (late,), (group,) = (
        service.model(model)["average_effects"],
        ask(service, model, "groups")["groups"],
    )
    assert covers(late, 2) and late["std_error"] < 0.06
    assert all(group[key] == pytest.approx(late[key]) for key in ("estimate", "lower", "upper"))


def test_an_unsupported_row_keeps_its_price(service):
    rng = np.random.default_rng(0)
    x, moved = rng.integers(2, size=4000), rng.normal(0, 0.2, 4000)
    moved *= np.where(x, 0.01, 1)
    table = {
        "x": x,
        "t": 3 * np.exp(moved),
        "y": np.where(x, -6, -2) * moved + rng.normal(0, 0.2, 4000),
    }
    logs = {
        "outcome": {"column": "y", "scale": "log"},
        "treatment": {"column": "t", "transform": "log"},
    }
    model = fit(service, table, bootstrap=FEW, **logs)
    assert [g["reliable"] for g in ask(service, model, "groups", by="x")["groups"]] == [True, False]
    economics = {"unit_cost": 2, "current_price": 3, "baseline_quantity": 10}
    found = ask(
        service, model, "prices", columns={"x": [0, 1]}, bounds={"max_change": 0.5}, **economics
    )
    assert found["price"] == [pytest.approx(4, rel=0.05), 3] and found["profit_change"][1] == 0
    assert [w["rows"] for w in found["warnings"] if w["code"] == "unsupported"] == [[1]]
    assert service.http.get(f"/v1/models/{model}/report").status_code == 200


@pytest.mark.parametrize("form", ["threshold", "tree"])
def test_an_unsupported_row_gets_control(service, form):
    rng = np.random.default_rng(0)
    x, age = rng.integers(2, size=4000), rng.normal(size=4000)
    t = (rng.random(4000) < expit(age / 2)) * (1 - x)
    table = {"x": x, "age": age, "t": t, "y": 2 * t + age + rng.normal(size=4000)}
    model = fit(service, table, features=["x", "age"], bootstrap=FEW)
    body = {"name": new_name(), "model": model, "form": form, "costs": {"1": 0.5}}
    learnt, rows = service.run("/v1/policies", body)["result"], {"x": [0, 1], "age": [0, 0]}
    assert learnt["shares"]["1"] == pytest.approx(0.5, abs=0.03)
    decided = service.call("POST", f"/v1/policies/{body['name']}/decide", {"columns": rows})
    assert decided["arm"] == ["1", "0"] and "unsupported" in codes(decided)
    asked = {"dataset": service.upload(rows), "policy": body["name"]}
    url = service.run(f"/v1/models/{model}/scores", asked)["result"]["url"]
    assert pl.read_parquet(io.BytesIO(service.http.get(url).content))["arm"].to_list() == ["1", "0"]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"fixed_effects": ["regoin"]}, ["regoin", "region"]),
        ({"fixed_effects": [["region", "coupon"]]}, ["coupon", "fixed effect"]),
        ({"fixed_effects": [[]]}, ["fixed_effects"]),
        ({"fixed_effects": ["age"], "estimator": "stratified"}, ["stratified", "auto"]),
    ],
)
def test_bad_fixed_effects_are_refused_at_once(service, changes, words):
    spec = {"name": "m", "dataset": "coupons", "outcome": "spend", "treatment": "coupon"}
    refused(service.http.post("/v1/models", json=spec | {"features": []} | changes), 422, *words)

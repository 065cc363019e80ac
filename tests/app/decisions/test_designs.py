"""Links, rollouts, several instruments and several outcomes, through every route."""

import io

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from scipy.special import expit

from tests.decision_data import codes, covers
from tests.services import copy_model, new_name, refused

ESTIMATORS = ["auto", "r_learner", "dml", "causal_tree", "causal_forest"]
PANEL = {"unit": "store", "time": "week"}


def fit(service, table, **spec):
    spec = {"outcome": "y", "treatment": "t", "features": ["x"]} | spec
    return service.model(
        service.fit(name=new_name(), dataset=service.upload(table), **spec)["model"]
    )


def reaches_every_route(service, model):
    """Gives its groups by x, and its evaluation on the holdout."""
    ref, rows = model["model"], [{"x": 0.5}, {"x": None}]
    assert "Assumptions" in service.http.get(f"/v1/models/{ref}/report").text
    copy = copy_model(service, ref, service, new_name())
    assert service.predict(copy, rows=rows)["effects"] == service.predict(ref, rows=rows)["effects"]
    body = {"dataset": service.upload({"x": [0.0, 1.0]})}
    assert service.run(f"/v1/models/{ref}/scores", body)["result"]["rows"] == 2
    judged = service.run(f"/v1/models/{ref}/evaluations", {"dataset": "holdout"})["result"]
    return service.call("POST", f"/v1/models/{ref}/groups", {"by": ["x"]}), judged


def rollout(seed=0, drift=0.0, varies=0.0):
    """Larger stores start earlier, in three waves, and the effect grows with time."""
    rng, (store, week) = np.random.default_rng(seed), np.divmod(np.arange(300 * 24), 24)
    size, x = rng.normal(size=300)[store], rng.integers(2, size=300)[store]
    since = week - np.select([size > 0.6, size > -0.1, size > -0.7], [6, 12, 18], 99)
    effect = (since >= 0) * (-0.04 - 0.008 * since + varies * x)
    y = size * (1 + drift * week) + 0.02 * week + effect + rng.normal(0, 0.1, len(store))
    names = {"store": [f"s{each}" for each in store], "week": [f"W{each + 1}" for each in week]}
    return names | {"x": x, "t": 1 * (since >= 0), "y": y, "w": 1.0 + x}, effect


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_staggered_rollout_gives_the_effect_on_the_treated(service, estimator):
    table, effect = rollout(varies=0.1)
    spec = {"panel": PANEL, "estimator": estimator, "weight": "w"}
    model = fit(service, table, **spec, holdout={"fraction": 0.3})
    (average,), found = model["average_effects"], model["diagnostics"]
    att = np.average(effect, weights=table["t"] * table["w"])
    assert average["estimand"] == "att" and covers(average, att) and average["std_error"] < 0.01
    assert found["pre_trend"]["p_value"] > 0.01 and model["spec"]["cluster"] == "store"
    for entry in found["event_study"]:
        since = entry["periods_since"]
        assert covers(entry, (since >= 0) * (-0.04 - 0.008 * since + 0.1 * 2 / 3), 4)
    truth = [effect[(table["t"] > 0) & (table["x"] == x)].mean() for x in (0, 1)]
    (rows,) = service.predict(model["model"], columns={"x": [0, 1]}, level=0.999)["effects"]
    assert np.all((rows["lower"] <= np.array(truth)) & (np.array(truth) <= rows["upper"]))
    assert rows["estimate"] == pytest.approx(truth, abs=0.025)
    groups, judged = reaches_every_route(service, model)
    assert groups["estimand"] == "att" and all(map(covers, groups["groups"], truth))
    assert covers(judged["average_effects"][0], att)


def test_a_rollout_without_panel_gets_no_average_and_diverging_trends_a_warning(service):
    table = rollout()[0]
    for spec in ({"fixed_effects": ["store", "week"]}, {"confounders": ["store", "week"]}):
        model = fit(service, table, **spec)
        assert all(entry["estimate"] is None for entry in model["average_effects"])
        assert '"panel": {"unit": "store", "time": "week"}' in model["warnings"][0]["message"]
        assert "cannot show" in service.http.get(f"/v1/models/{model['model']}/report").text
        assert "staggered_rollout" in codes(service.predict(model["model"], rows=[{"x": 1}]))
    assert "pre_trend" in codes(fit(service, rollout(drift=0.01)[0], panel=PANEL))
    table["t"][np.flatnonzero(table["t"])[3]] = 0
    body = {"name": new_name(), "dataset": service.upload(table), "outcome": "y", "treatment": "t"}
    job = service.wait(service.call("POST", "/v1/models", body | {"features": [], "panel": PANEL}))
    assert job["error"]["code"] == "treatment_stops"


def test_a_rollout_of_counts_gives_a_log_ratio(service):
    table = rollout()[0]
    level = np.repeat(np.random.default_rng(1).normal(0, 0.7, 300), 24)
    table["y"] = np.random.default_rng(2).poisson(np.exp(level + 0.3 * table["t"]))
    model = fit(service, table, outcome={"column": "y", "link": "log"}, panel=PANEL)
    assert (
        covers(model["average_effects"][0], 0.3) and model["average_effects"][0]["std_error"] < 0.05
    )


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("link", ["log", "logit"])
def test_a_link_takes_arms_weights_clusters_and_fixed_effects(service, estimator, link):
    rng, store = np.random.default_rng(0), np.arange(24_000) % 200
    level, x, c = rng.normal(size=200)[store], rng.integers(2, size=24_000), rng.normal(size=24_000)
    arm = (rng.random(24_000) < expit(0.5 * level + 0.5 * c)) * rng.integers(1, 3, 24_000)
    index = -1 + 0.6 * level + 0.4 * c + np.choose(arm, [0, 0.2 + 0.6 * x, -0.4])
    days = rng.integers(1, 4, 24_000)
    y = rng.poisson(days * np.exp(index)) if link == "log" else rng.random(24_000) < expit(index)
    table = {"store": store, "x": x, "c": c, "t": np.array(["none", "a", "b"])[arm], "y": y}
    model = fit(
        service,
        table | {"days": days, "w": rng.uniform(0.5, 2, 24_000)},
        outcome={"column": "y", "link": link, "exposure": "days" if link == "log" else None},
        treatment={"column": "t", "control": "none"},
        confounders=["c"],
        fixed_effects=["store"],
        cluster="store",
        weight="w",
        estimator=estimator,
        holdout={"fraction": 0.2},
    )
    assert all(map(covers, model["average_effects"][:2], (0.5, -0.4)))
    a, b = service.predict(model["model"], columns={"x": [0, 1]})["effects"]
    assert a["estimate"] + b["estimate"] == pytest.approx([0.2, 0.8, -0.4, -0.4], abs=0.2)
    groups, judged = reaches_every_route(service, model)
    assert all(map(covers, groups["groups"], (0.2, 0.8, -0.4, -0.4)))
    assert all(map(covers, judged["average_effects"], (0.5, -0.4)))
    body = {"name": new_name(), "model": model["model"]}
    if model["spec"]["outcome"]["exposure"]:
        refused(service.http.post("/v1/policies", json=body), 422, "`exposure`")
    else:
        assert service.run("/v1/policies", body)["result"]["shares"]["a"] > 0.9


def instrumented(leak=0.0):
    rng = np.random.default_rng(0)
    hidden, (a, b, c), x = (
        rng.normal(size=6000),
        rng.normal(size=(3, 6000)),
        rng.integers(2, size=6000),
    )
    t, u = 0.5 * a + 0.3 * c + hidden, 0.5 * b - 0.3 * c + 0.5 * hidden + rng.normal(size=6000)
    y = (1 + x) * t - u + 2 * hidden + leak * c + rng.normal(size=6000)
    return {"a": a, "b": b, "c": c, "x": x, "t": t, "u": u, "y": y, "g": np.arange(6000) % 100}


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_several_instruments_tell_several_treatments_apart(service, estimator):
    spec = {"treatment": ["t", "u"], "instrument": ["a", "b", "c"], "cluster": "g"}
    model = fit(service, instrumented(), **spec, estimator=estimator, holdout={"fraction": 0.3})
    found = model["diagnostics"]["instrument"]
    assert all(map(covers, model["average_effects"], (1.5, -1)))
    assert found["f_statistic"] > 100 and found["overidentification"]["p_value"] > 0.01
    assert all(map(covers, reaches_every_route(service, model)[0]["groups"], (1, 2, -1, -1)))


def test_instruments_that_disagree_are_named_and_too_few_refused(service):
    spec = {"treatment": ["t", "u"], "instrument": ["a", "b", "c"], "estimator": "dml"}
    assert "instruments_disagree" in codes(fit(service, instrumented(leak=0.4), **spec))
    body = spec | {"name": new_name(), "dataset": service.upload(instrumented()), "outcome": "y"}
    reply = service.http.post("/v1/models", json=body | {"features": [], "instrument": ["a"]})
    refused(reply, 422, "instruments")


@pytest.mark.parametrize("estimator", ["auto", "t_learner", "causal_forest"])
def test_each_of_several_outcomes_is_as_if_fitted_alone(service, estimator):
    rng = np.random.default_rng(0)
    x, t, noise = rng.integers(2, size=4000), rng.integers(3, size=4000), rng.normal(size=4000)
    table = {"x": x, "t": t, "y": x * t + noise, "left": rng.random(4000) < 0.1 + 0.1 * (t > 0)}
    spec = {"treatment": {"column": "t", "kind": "discrete"}, "estimator": estimator}
    spec |= {"holdout": {"fraction": 0.3}}
    model = fit(service, table, outcome=["y", "left"], **spec)
    ref, rows = model["model"], [{"x": 0}, {"x": 1}]
    together = service.predict(ref, rows=rows)["effects"]
    for name, own in (("y", together[:2]), ("left", together[2:])):
        alone = service.predict(fit(service, table, outcome=name, **spec)["model"], rows=rows)
        assert own == [{"outcome": name} | effect for effect in alone["effects"]]
    groups, judged = reaches_every_route(service, model)
    for entries in (model["average_effects"][:4], judged["average_effects"]):
        assert [entry["outcome"] for entry in entries] == ["y", "y", "left", "left"]
        assert all(map(covers, entries, (0.5, 1, 0.1, 0.1)))
    assert all(map(covers, groups["groups"], (0, 1, 0, 2, 0.1, 0.1, 0.1, 0.1)))
    arrow = {"Accept": "application/vnd.apache.arrow.stream"}
    reply = service.http.post(f"/v1/models/{ref}/predict", json={"rows": rows}, headers=arrow)
    table = pl.DataFrame(pa.ipc.open_stream(io.BytesIO(reply.content)).read_all())
    assert table["estimate:left:2"].to_list() == together[3]["estimate"]
    assert "does to left" in service.http.get(f"/v1/models/{ref}/report?outcome=left").text
    assert "y, left" in service.http.get("/").text

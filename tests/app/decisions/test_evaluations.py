"""Judging models on unseen rows, and effects by group, over HTTP."""

import numpy as np
import polars as pl
import pytest

from tests.decision_data import (
    COSTS,
    FOREST,
    campaign,
    campaign_model,
    campaign_spec,
    codes,
    covers,
    sales_model,
    versus,
)
from tests.real_data import real_data
from tests.services import new_name, refused


def evaluate(service, model, **body):
    return service.run(f"/v1/models/{model}/evaluations", body)["result"]


def ask(service, model, route, **body):
    return service.http.post(f"/v1/models/{model}/{route}", json=body)


def groups(service, model, **body):
    return service.call("POST", f"/v1/models/{model}/groups", body)


def test_the_holdout_shows_the_true_ranking_and_a_better_challenger(service):
    model, dataset = campaign_model(service)
    blind = campaign_spec(
        dataset, features=["region"], holdout={"fraction": 0.25}, id_column="customer"
    )
    champion = service.fit(**blind)["model"]
    result = evaluate(service, model, dataset="holdout", compare=[champion], budgets=[0.2, 1])
    assert result["rows"] == 1500
    ranking = {entry["treatment"]: entry for entry in result["ranking"]}
    assert covers(ranking["coupon"]["autoc"], 1) and covers(ranking["coupon"]["qini"], 1 / 3)
    assert all(covers(entry["slope"], 1, 5) for entry in result["calibration"])
    duel = versus(result)[champion]
    assert (duel["verdict"], duel["value"]["verdict"]) == ("better", "better")
    assert covers(duel["accuracy"], 16 / 12 + 1)
    tight = result["budgets"][0]
    assert tight["shares"]["none"] == pytest.approx(0.8, abs=0.003)
    assert versus(tight)["random"]["verdict"] == versus(tight)[champion]["verdict"] == "better"
    assert (
        versus(evaluate(service, champion, dataset="holdout", compare=[model]))[model]["verdict"]
        == "worse"
    )


def test_rows_that_a_model_has_seen_are_refused_however_they_come(service):
    model, dataset = campaign_model(service)
    old, new = campaign(6000, 0), campaign(300, 5)
    disguised = old.drop("customer").sample(fraction=1, shuffle=True, seed=0)
    returning = new.with_columns(customer=old["customer"][:300])
    mixed = pl.concat([new, old.head(8).with_columns(customer=pl.lit("new"))])
    uploads = [disguised.write_csv().encode(), returning, mixed]
    for seen in (dataset, *map(service.upload, uploads)):
        assert (
            refused(ask(service, model, "evaluations", dataset=seen), 422, model)["code"]
            == "seen_rows"
        )
    kept = evaluate(service, model, dataset=service.upload(old), seen="drop")
    assert kept["rows"] == 1500 and "seen_rows_dropped" in codes(kept)
    everything = service.fit(**campaign_spec(dataset))["model"]
    reply = ask(service, model, "evaluations", dataset="holdout", compare=[everything])
    refused(reply, 422, everything)
    refused(ask(service, everything, "evaluations", dataset="holdout"), 422, "holdout")


def test_targeted_logs_need_their_own_probabilities(service):
    def targeted(x1, x2):
        return 0.1 / 3 + 0.9 * np.array([x1 <= 0.5, x1 > 0.5, np.zeros(len(x1))])

    model, logs = campaign_model(service)[0], campaign(20_000, 3, targeted)
    chances = targeted(logs["x1"].to_numpy(), None)
    dataset = service.upload(logs.with_columns(p_coupon=chances[1], p_ad=chances[2]))
    path = f"/v1/models/{model}/evaluations"
    job = service.wait(service.call("POST", path, {"dataset": dataset, "propensity": "randomized"}))
    assert (job["error"]["status"], job["error"]["code"]) == (422, "not_randomized")
    for propensity in ({"coupon": "p_coupon", "ad": "p_ad"}, None):
        result = evaluate(service, model, dataset=dataset, propensity=propensity, costs=COSTS)
        assert all(covers(entry, 1) for entry in result["average_effects"])
        assert covers(versus(result)["nobody"], 1.01)


def test_a_continuous_treatment_gets_a_ranking_and_no_policy(service):
    model = sales_model(service)
    result = evaluate(service, model, dataset="holdout")
    assert covers(result["ranking"][0]["autoc"], 0.5) and "value" not in result
    refused(ask(service, model, "evaluations", dataset="holdout", budgets=[0.5]), 422, "arms")
    other = campaign_model(service)[0]
    refused(ask(service, model, "evaluations", dataset="holdout", compare=[other]), 422, other)
    refused(ask(service, model, "evaluations", dataset="coupons"), 422, "units")
    halves = groups(service, model, by=[{"column": "income", "quantiles": 2}])
    assert covers(halves["contrasts"][0], 1)


def test_groups_recover_the_truth_and_add_up_to_the_average(service):
    model = campaign_model(service)[0]
    by = [{"column": "x1", "edges": [0.25, 0.5]}]
    found = groups(service, model, by=by, contrasts=[[-1, 0], {"<= 0.25": 0.5, "> 0.5": 0.5}])
    coupon = [entry for entry in found["groups"] if entry["treatment"] == "coupon"]
    assert [entry["group"] for entry in coupon] == ["<= 0.25", "(0.25, 0.5]", "> 0.5"]
    assert all(map(covers, coupon, [-0.5, 0.5, 2]))
    assert all(map(covers, found["contrasts"], [0, 1, 2.5, 0.75]))
    assert [test["p_value"] < 1e-6 for test in found["tests"]] == [False, True]
    average = service.model(model)["average_effects"][1]
    assert sum(g["share"] * g["estimate"] for g in coupon) == pytest.approx(average["estimate"])
    assert groups(service, model)["groups"][1]["std_error"] == pytest.approx(average["std_error"])
    against = groups(service, model, by=["x2", "region"], versus="ad")["groups"]
    assert {(g["treatment"], g["versus"]) for g in against} == {("none", "ad"), ("coupon", "ad")}
    assert len(against) == 16 and covers(against[-1], -1)


@pytest.mark.parametrize(
    ("body", "word"),
    [
        ({"by": ["y"]}, "outcome"),
        ({"by": ["regoin"]}, "region"),
        ({"by": ["x1"], "versus": "tv"}, "tv"),
        ({"by": [{"column": "x1", "edges": [2, 1]}]}, "rising"),
        ({"by": [{"column": "region", "quantiles": 2}]}, "labels"),
        ({"by": ["region"], "contrasts": [["north", "west"]]}, "west"),
        ({"by": ["customer"]}, "groups"),
    ],
)
def test_bad_groups_name_their_fault(service, body, word):
    refused(ask(service, campaign_model(service)[0], "groups", **body), 422, word)


def test_hillstrom_gives_the_known_verdicts(service):
    table = pl.read_csv(real_data("hillstrom.csv.gz"), infer_schema_length=None)
    model = service.fit(
        name=new_name(),
        dataset=service.upload(table[::2]),
        outcome="visit",
        treatment={"column": "segment", "control": "No E-Mail"},
        features=table.columns[:8],
        propensity="randomized",
        estimator=FOREST | {"min_leaf": 200},
    )["model"]
    womens = groups(service, model, by="womens")["groups"][2:]
    assert covers(womens[0], 0.011, 2) and covers(womens[1], 0.073, 2)
    money = {"value_per_outcome": 2, "costs": {"Mens E-Mail": 0.1, "Womens E-Mail": 0.1}}
    learned = service.run("/v1/policies", {"name": new_name(), "model": model, **money})["result"]
    test = {"dataset": service.upload(table[1::2]), "propensity": "randomized"}
    result = evaluate(service, model, policy=learned["policy"], **test)
    mens, womens = (entry["autoc"] for entry in result["ranking"])
    assert covers(womens, 0.022, 2) and womens["lower"] > 0 and covers(mens, 0.009, 2)
    assert womens["std_error"] == pytest.approx(0.005, abs=0.0015)
    for judged in (learned, result):
        assert versus(judged)["Mens E-Mail"]["verdict"] != "better"
        assert versus(judged)["nobody"]["verdict"] == "better"
        assert "Targeting beats" not in judged["conclusion"]
    refused(ask(service, model, "evaluations", dataset=service.upload(table)), 422, "trained")

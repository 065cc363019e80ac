"""Learning a policy and deciding with it, over HTTP."""

import io

import numpy as np
import polars as pl
import pytest

from tests.decision_data import (
    COSTS,
    FEATURES,
    campaign,
    campaign_model,
    campaign_spec,
    codes,
    covers,
    sales_model,
    true_gain,
    versus,
)
from tests.services import new_name, refused

NEW = campaign(4000, 1)
COLUMNS = NEW[["customer", *FEATURES]].to_dict(as_series=False)


def learn(service, **options):
    body = {"name": new_name(), "model": campaign_model(service)[0], "costs": COSTS} | options
    return service.run("/v1/policies", body)["result"]


def decide(service, policy, **body):
    return service.call("POST", f"/v1/policies/{policy}/decide", body)


@pytest.fixture(scope="module")
def capped(service):
    return learn(service, budget={"share": 0.3})


@pytest.mark.parametrize("form", ["threshold", "tree"])
def test_a_policy_earns_nearly_all_that_can_be_earned_and_says_how_much(service, form):
    result = learn(service, form=form)
    gain = true_gain(NEW, decide(service, result["policy"], columns=COLUMNS)["arm"])
    best = np.max([NEW["coupon"] - 1, NEW["ad"] - 0.5], axis=0).clip(0).mean()
    assert gain > 0.9 * best
    assert result["judged_on"] == "holdout"
    assert covers(versus(result)["nobody"], gain) and covers(result["value"], 1.5 + gain)
    assert {entry["verdict"] for entry in result["versus"]} == {"better"}
    assert {rule["arm"] for rule in result["rules"]} == (
        {"none", *COSTS} if form == "tree" else set()
    )


def test_a_budget_holds_on_new_rows_and_no_decision_depends_on_its_batch(service, capped):
    whole = decide(service, capped["policy"], columns=COLUMNS)
    assert capped["shares"]["none"] == pytest.approx(0.7, abs=0.003)
    assert whole["arm"].count("none") / len(NEW) == pytest.approx(0.7, abs=0.03)
    for place, row in enumerate(NEW.head(20).to_dicts()):
        alone = decide(service, capped["policy"], rows=[row])
        assert (alone["arm"], alone["net_gain"]) == (
            [whole["arm"][place]],
            [whole["net_gain"][place]],
        )
    assert decide(service, capped["policy"], rows=[])["arm"] == []


def test_a_total_covers_the_datasets_rows_unless_told_otherwise(service):
    result = learn(service, budget={"total": 600})
    assert result["budget"]["rows"] == 6000
    assert result["cost_per_row"] == pytest.approx(0.1, rel=0.01)


def test_exploration_is_logged_and_a_key_fixes_the_draw(service, capped):
    body = {"columns": COLUMNS, "explore": 0.3, "eligible_arms": ["none", "ad"]}
    first = decide(service, capped["policy"], **body, key_column="customer")
    assert set(np.round(first["probabilities"]["ad"], 9)) == {0.15, 0.85}
    assert not any(first["probabilities"]["coupon"])
    share = first["arm"].count("ad") / len(NEW)
    assert share == pytest.approx(np.mean(first["probabilities"]["ad"]), abs=0.02)
    assert "explore_outside_budget" in codes(first)
    assert decide(service, capped["policy"], **body, key_column="customer")["arm"] == first["arm"]
    assert decide(service, capped["policy"], **body)["arm"] != first["arm"]


def test_a_policy_pins_its_model_and_has_versions_and_aliases(service):
    spec = campaign_spec(service.upload(campaign(1500, 2)))
    first = service.fit(**spec)["model"]
    result = learn(service, model=spec["name"])
    name = result["policy"].partition("@")[0]
    assert (result["judged_on"], result["chosen_on_rows"]) == ("out_of_fold", 750)
    service.fit(**spec)
    service.call("PUT", f"/v1/policies/{name}/aliases/live", {"version": 1})
    assert decide(service, f"{name}@live", columns=COLUMNS)["model"] == first
    assert service.call("GET", f"/v1/policies/{name}")["shares"] == result["shares"]
    refused(service.http.delete(f"/v1/models/{first}"), 409, name)
    service.call("DELETE", f"/v1/datasets/{spec['dataset']}")
    assert decide(service, name, columns=COLUMNS)["arm"]
    tree = {"name": name, "model": first, "form": "tree"}
    refused(service.http.post("/v1/policies", json=tree), 409, "deleted")


def test_an_imported_model_gets_a_policy_that_says_it_is_unchecked(service):
    file = service.http.get(f"/v1/models/{campaign_model(service)[0]}/export").content
    model = service.call("POST", f"/v1/models/import?name={new_name()}", content=file)["model"]
    result = learn(service, model=model)
    assert result["value"] is None and codes(result) == ["unjudged_policy"]
    assert set(decide(service, result["policy"], columns=COLUMNS)["arm"]) == {"none", *COSTS}
    assert service.http.get(f"/v1/models/{model}/report").status_code == 200
    refused(service.http.post(f"/v1/models/{model}/groups", json={"by": "x1"}), 409, "imported")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"costs": {"cupon": 1}}, ["cupon", "coupon"]),
        ({"costs": {"ad": -1}}, ["costs"]),
        ({"budget": {"share": 0.1, "total": 5}}, ["exactly one"]),
        ({"budget": {"per_row": 1}}, ["costs"]),
        ({"depth": 3}, ["tree"]),
        ({"value_per_outcome": 0}, ["value_per_outcome"]),
    ],
)
def test_a_bad_policy_is_refused_before_it_is_queued(service, changes, words):
    body = {"name": "bad", "model": campaign_model(service)[0]} | changes
    refused(service.http.post("/v1/policies", json=body), 422, *words)


def test_a_continuous_treatment_is_sent_to_prices(service):
    body = {"name": "bad", "model": sales_model(service)}
    refused(service.http.post("/v1/policies", json=body), 422, "prices")


@pytest.mark.parametrize(
    ("body", "word"),
    [({"explore": 2}, "explore"), ({"eligible_arms": ["tv"]}, "tv"), ({"key_column": "id"}, "id")],
)
def test_a_bad_decision_request_names_its_fault(service, capped, body, word):
    reply = service.http.post(
        f"/v1/policies/{capped['policy']}/decide", json={"columns": COLUMNS} | body
    )
    refused(reply, 422, word)


def test_scores_equal_the_online_answers(service, capped):
    model, dataset = campaign_model(service)[0], service.upload(NEW)
    path = f"/v1/models/{model}/scores"
    result = service.run(path, {"dataset": dataset, "keep": ["y"]})["result"]
    table = pl.read_parquet(service.http.get(result["url"]).content)
    assert table.columns == result["columns"] and table[["customer", "y"]].equals(
        NEW[["customer", "y"]]
    )
    for effect in service.predict(model, columns=COLUMNS)["effects"]:
        for name in ("estimate", "std_error", "lower", "upper"):
            assert table[f"{name}:{effect['treatment']}"].to_list() == effect[name]
    body = {"dataset": dataset, "policy": capped["policy"], "explore": 0.2, "format": "csv"}
    table = pl.read_csv(
        io.BytesIO(service.http.get(service.run(path, body)["result"]["url"]).content)
    )
    online = decide(service, capped["policy"], columns=COLUMNS, explore=0.2, key_column="customer")
    assert table["arm"].to_list() == online["arm"]
    assert table["probability:ad"].to_list() == online["probabilities"]["ad"]
    refused(service.http.post(path, json={"dataset": "coupons"}), 422, "x1")
    refused(service.http.post(path, json=body | {"keep": ["arm"]}), 422, "arm")


def test_every_job_runs_on_workers_that_share_no_disk_with_the_api(cluster):
    model, dataset = campaign_model(cluster)
    policy = learn(cluster, budget={"share": 0.3})["policy"]
    assert len(decide(cluster, policy, columns=COLUMNS)["arm"]) == len(NEW)
    judged = cluster.run(
        f"/v1/models/{model}/evaluations", {"dataset": "holdout", "policy": policy}
    )
    assert versus(judged["result"])["random"]["verdict"] == "better"
    assert len(cluster.call("POST", f"/v1/models/{model}/groups", {"by": "region"})["groups"]) == 4
    scored = cluster.run(f"/v1/models/{model}/scores", {"dataset": dataset})["result"]
    assert len(pl.read_parquet(cluster.http.get(scored["url"]).content)) == 6000

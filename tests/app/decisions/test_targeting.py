"""Lift, costs, guardrails, reasons, incumbents and drift, over HTTP."""

import io
from functools import cache

import numpy as np
import polars as pl
import pytest

from tests.decision_data import campaign, campaign_model, campaign_spec, codes, covers, versus
from tests.real_data import real_data
from tests.services import new_name
from tests.simulations.targeting import COUPON_SPEC, ECONOMICS, FEATURES, churn, coupons

EVERYTHING = ["baseline", "relative", "contributions"]
NEW = coupons(20_000, 1)
COLUMNS = NEW[FEATURES].to_dict(as_series=False)
FEW = NEW[:50][FEATURES].to_dict(as_series=False)


@cache
def coupon_model(service):
    dataset = service.upload(coupons(100_000, 0))
    return service.fit(
        name=new_name(), dataset=dataset, **COUPON_SPEC, bootstrap={"replicates": 8}
    )["model"]


def learn(service, model, **options):
    name = new_name()
    return name, service.run("/v1/policies", {"name": name, "model": model, **options})["result"]


def decide(service, policy, **body):
    return service.call("POST", f"/v1/policies/{policy}/decide", body)


def truly(service, policy, column):
    chances = decide(service, policy, columns=COLUMNS)["probabilities"]["1"]
    return np.mean(chances * NEW[column].to_numpy())


def scored(service, model, **body):
    result = service.run(f"/v1/models/{model}/scores", body)["result"]
    return result, pl.read_parquet(service.http.get(result["url"]).content)


def evaluated(service, model, **body):
    return service.run(f"/v1/models/{model}/evaluations", body)["result"]


def refusal(service, path, body):
    reply = service.http.post(path, json=body)
    assert reply.status_code == 422, reply.text
    return reply.json()["code"]


def test_baselines_and_lifts_of_rows_groups_and_averages(service):
    model = coupon_model(service)
    sale, _, left = service.predict(model, columns=COLUMNS, include=EVERYTHING)["effects"]
    base, truth = np.array(sale["baseline"]), (NEW["lift"] / NEW["base"]).to_numpy()
    assert np.sqrt(np.mean((base - NEW["base"].to_numpy()) ** 2)) < 0.015
    relative = {key: np.array(values, float) for key, values in sale["relative"].items()}
    assert relative["estimate"] == pytest.approx(sale["estimate"] / base)
    assert np.mean((relative["lower"] <= truth) & (truth <= relative["upper"])) > 0.85
    for each in (sale, left):
        treated = np.add(each["baseline"], each["estimate"])
        assert treated.min() >= 0 and treated.max() <= 1 and min(each["baseline"]) >= 0
        parts = each["contributions"]
        assert parts["base"] + np.sum(list(parts["features"].values()), axis=0) == pytest.approx(
            each["estimate"], abs=1e-14
        )
    sizes = {name: np.std(own) for name, own in left["contributions"]["features"].items()}
    assert sizes["x2"] > 4 * max(sizes["x0"], sizes["x1"])

    average, cost, *_ = service.model(model)["average_effects"]
    assert average["baseline"] == pytest.approx(NEW["base"].mean(), abs=0.006)
    assert (
        average["relative"]["lower"]
        < NEW["lift"].sum() / NEW["base"].sum()
        < average["relative"]["upper"]
    )
    assert cost["relative"] is None and cost["baseline"] == pytest.approx(0, abs=0.01)
    by = {"by": [{"column": "x0", "edges": [0]}]}
    low, high, *_ = service.call("POST", f"/v1/models/{model}/groups", by)["groups"]
    assert (
        low["estimate"] < high["estimate"] and low["relative"]["lower"] > high["relative"]["upper"]
    )


def test_every_way_to_ask_gives_the_same_inclusions(service):
    model, rows = coupon_model(service), NEW[:50][FEATURES]
    sale = service.predict(model, columns=FEW, include=EVERYTHING)["effects"][0]
    alone = service.predict(model, rows=rows[7].to_dicts(), include=EVERYTHING)["effects"][0]
    assert alone["contributions"]["features"]["x1"] == sale["contributions"]["features"]["x1"][7:8]
    assert sale["estimate"] == service.predict(model, columns=FEW)["effects"][0]["estimate"]
    rows.write_ipc_stream(body := io.BytesIO())
    reply = service.http.post(
        f"/v1/models/{model}/predict",
        content=body.getvalue(),
        params={"include": EVERYTHING},
        headers={"Accept": "application/vnd.apache.arrow.stream"},
    )
    _, file = scored(service, model, dataset=service.upload(rows), include=EVERYTHING)
    inputs = [{"name": n, "shape": [50], "datatype": "FP64", "data": v} for n, v in FEW.items()]
    asked = {"inputs": inputs, "parameters": {"include": ",".join(EVERYTHING)}}
    tensors = {
        o["name"]: o["data"]
        for o in service.call("POST", f"/v2/models/{model}/infer", asked)["outputs"]
    }
    for name, wanted in (
        ("baseline", sale["baseline"]),
        ("relative_upper", sale["relative"]["upper"]),
        ("contribution:x1", sale["contributions"]["features"]["x1"]),
    ):
        for table in (pl.read_ipc_stream(reply.content), file):
            assert table[f"{name}:sale:1"].to_list() == wanted
        assert tensors[name][::3] == wanted


def test_a_coupon_paid_on_use_goes_where_it_earns(service):
    policy, told = learn(service, coupon_model(service), **ECONOMICS)
    assert (gain := truly(service, policy, "gain")) > 0.9 * NEW["gain"].clip(0).mean()
    assert covers(versus(told)["nobody"], gain)
    for outcome, column in (("sale", "lift"), ("coupon_cost", "cost"), ("unsubscribed", "harm")):
        assert covers(told["outcomes"][outcome], truly(service, policy, column))
    returned = told["return_on_spend"]
    assert 1 < returned["lower"] < 1 + gain / truly(service, policy, "cost") < returned["upper"]


@pytest.mark.parametrize("form", ["threshold", "tree"])
def test_a_limit_and_a_budget_on_effects_both_hold(service, form):
    caps = {"limits": {"unsubscribed": 0.001}, "budget": {"per_row": 0.2}}
    model = coupon_model(service)
    policy, told = learn(service, model, **ECONOMICS, **caps, form=form)
    assert truly(service, policy, "harm") < 0.00125 and truly(service, policy, "cost") < 0.22
    assert truly(service, policy, "gain") > (0.14 if form == "threshold" else 0.07)
    assert told["threshold"] + told["limit_prices"]["unsubscribed"] > 0
    assert "limit_exceeded" not in codes(told)
    result = evaluated(
        service, model, dataset=service.upload(NEW), policy=policy, propensity="randomized"
    )
    assert covers(result["outcomes"]["coupon_cost"], truly(service, policy, "cost"))
    assert not any(each["drifted"] for each in result["drift"])
    assert "contradicts" not in result["conclusion"]


def test_economics_that_do_not_fit_the_outcomes_are_refused(service):
    body = {"name": new_name(), "model": coupon_model(service)}
    for code, options in {
        "values_required": {"value_per_outcome": 30},
        "unknown_outcome": ECONOMICS | {"limits": {"left": 0.1}},
        "invalid_cost_outcome": ECONOMICS | {"cost_outcome": "sale"},
        "costs_required": {"value_per_outcome": {"sale": 30}, "budget": {"per_row": 1}},
    }.items():
        assert refusal(service, "/v1/policies", body | options) == code


def test_decide_gives_its_reasons_and_is_counted(service):
    model = coupon_model(service)
    policy, told = learn(service, model, **ECONOMICS, limits={"unsubscribed": 0.0005})
    rows = [
        {"x0": -1, "x1": 1.5, "x2": 0},
        {"x0": 2, "x1": 0, "x2": 0},
        {"x0": -0.7, "x1": 0.3, "x2": 1},
    ]
    made = decide(service, policy, rows=rows, include=["reasons"])
    assert made["arm"] == ["1", "0", "0"] and made["probability"] == [1, 1, 1]
    assert made["reasons"][1][0]["feature"] == "x0" and made["reasons"][1][0]["contribution"] < -2
    assert {each["feature"]: each["contribution"] for each in made["reasons"][2]}["x2"] < -0.05
    lines = dict(line.rsplit(" ", 1) for line in service.http.get("/metrics").text.splitlines())
    assert float(lines[f'cate_decisions_total{{arm="0",policy="{policy}"}}']) == 2
    assert float(lines[f'cate_planned_share{{arm="1",policy="{policy}"}}']) == told["shares"]["1"]
    tree, told = learn(service, model, **ECONOMICS, form="tree")
    made, arms = (
        decide(service, tree, columns=FEW, include=["reasons"]),
        {r["when"]: r["arm"] for r in told["rules"]},
    )
    assert len(set(made["reasons"])) > 1 and [arms[rule] for rule in made["reasons"]] == made["arm"]


def test_shifted_traffic_shows_as_drift_and_a_campaign_keeps_its_size(service):
    model, shifted = coupon_model(service), coupons(10_001, 2, shift=1.5)
    policy, _ = learn(service, model, **ECONOMICS, budget={"share": 0.25})
    body = {"dataset": service.upload(shifted), "policy": policy, "keep": ["cost"]}
    result, _ = scored(service, model, **body)
    assert [each["feature"] for each in result["drift"] if each["drifted"]] == ["x1"]
    assert result["shares"]["1"] > 0.45 and "drift" in codes(result)
    _, file = scored(service, model, **body, budget={"share": 0.25})
    assert (file["arm"] == "1").sum() == 2500
    _, file = scored(service, model, **body, budget={"share": 0.25}, explore=0.1)
    assert (file["arm"] == "1").sum() == 2500 and sorted(file["probability:1"].unique().round(3))[
        0
    ] == 0.05
    _, file = scored(service, model, **body, budget={"total": 2000})
    assert file.filter(arm="1")["cost"].sum() == pytest.approx(2000, rel=0.1)
    tree = {"policy": learn(service, model, **ECONOMICS, form="tree")[0]}
    _, file = scored(service, model, **body | tree, budget={"total": 2000})
    assert file.filter(arm="1")["cost"].sum() == pytest.approx(2000, rel=0.1)
    result, file = scored(service, model, **body, budget={"share": 0.9})
    assert "budget_not_spent" in codes(result) and file["net_gain"].min() == 0
    _, file = scored(service, model, **body, budget={"share": 0.9}, fill=True)
    assert (file["arm"] == "1").sum() == 9000


def test_an_incumbent_score_is_compared_in_ranking_and_value(service):
    model, new = campaign_model(service)[0], campaign(8000, 21)
    new = new.with_columns(old=-pl.col("x1"), gaps=pl.when(pl.col("x1") > 0.2).then("x1"))
    body = {"dataset": service.upload(new), "compare": [{"column": "old"}, {"column": "gaps"}]}
    result = evaluated(service, model, **body, costs={"coupon": 1, "ad": 0.5}, budgets=[0.3])
    old, good = versus(result)["old"], versus(result)["gaps"]
    assert (old["kind"], old["measure"], old["verdict"]) == ("column", "value", "better")
    assert (
        old["ranking"][1]["autoc"]["lower"] > 1 > abs(good["ranking"][1]["autoc"]["estimate"]) + 0.8
    )
    assert (
        versus(result["budgets"][0])["old"]["estimate"]
        > versus(result["budgets"][0])["gaps"]["estimate"] + 0.3
    )
    path = f"/v1/models/{model}/evaluations"
    assert refusal(service, path, body | {"compare": [{"column": "y"}]}) == "invalid_ranking"
    assert refusal(service, path, body | {"compare": [{"column": "nope"}]}) == "unknown_column"
    assert (
        service.http.post(path, json=body | {"compare": [{"column": "region"}]}).status_code == 422
    )


def test_an_effect_that_has_faded_contradicts_the_model(service):
    faded = campaign(4000, 22).with_columns(
        pl.col("y") - pl.col("coupon") * (pl.col("arm") == "coupon")
    )
    told = evaluated(service, campaign_model(service)[0], dataset=service.upload(faded))[
        "conclusion"
    ]
    assert "'coupon'" in told.partition("contradicts")[0] and told.count("contradicts") == 1


def test_logs_with_only_the_chosen_arms_probability(service):
    """The logging policy follows x1, which the model is not told."""

    def chances(x1, _):
        return np.where(x1 > 0.5, np.array([[0.1], [0.8], [0.1]]), np.array([[0.6], [0.1], [0.3]]))

    logs = campaign(12_000, 23, chances)
    place = logs["arm"].replace_strict({"none": 0, "coupon": 1, "ad": 2}).to_numpy()
    logs = logs.with_columns(
        chance=chances(logs["x1"].to_numpy(), None)[place, np.arange(12_000)], half=0.5
    )
    dataset, chosen = service.upload(logs), {"chosen": "chance"}
    job = service.fit(**campaign_spec(dataset, propensity=chosen, features=["x2"]))
    assert all(covers(each, 1) for each in job["result"]["average_effects"][:2])
    result = evaluated(service, campaign_model(service)[0], dataset=dataset, propensity=chosen)
    assert all(covers(each, 1) for each in result["average_effects"])
    wrong = service.call(
        "POST", "/v1/models", campaign_spec(dataset, propensity={"chosen": "half"})
    )
    assert service.wait(wrong)["error"]["code"] == "wrong_propensity"


def test_churn_with_follow_up_that_depends_on_a_feature(service):
    outcome = {"column": "days", "event": "churned", "horizon": 180}
    spec = {"name": new_name(), "dataset": service.upload(churn(20_000, 0)), "outcome": outcome}
    job = service.fit(**spec, treatment="t", features=FEATURES, holdout={"fraction": 0.2})
    model, average, new = job["model"], job["result"]["average_effects"][0], churn(5000, 1)
    assert covers(average, 16.7, 3) and average["std_error"] < 1.6
    assert average["baseline"] == pytest.approx(new["base"].mean(), abs=3)
    assert "short_follow_up" in codes(job["result"])
    found = np.array(
        service.predict(model, columns=new[FEATURES].to_dict(as_series=False))["effects"][0][
            "estimate"
        ]
    )
    assert abs(found[new["x1"] > 0].mean() - found[new["x1"] <= 0].mean()) < 2
    groups = service.call(
        "POST", f"/v1/models/{model}/groups", {"by": {"column": "x1", "edges": [0]}}
    )
    assert (
        all(covers(each, 16.7) for each in groups["groups"])
        and groups["tests"][0]["p_value"] > 0.05
    )
    assert covers(evaluated(service, model, dataset="holdout")["average_effects"][0], 16.7)
    _, told = learn(service, model, costs={"1": 5})
    assert told["shares"]["1"] > 0.9 and covers(versus(told)["nobody"], 11.7)
    assert service.http.get(f"/v1/models/{model}/report").status_code == 200
    late = spec | {"outcome": outcome | {"horizon": 500}, "treatment": "t", "features": FEATURES}
    assert (
        service.wait(service.call("POST", "/v1/models", late))["error"]["code"]
        == "horizon_too_long"
    )
    assert (
        refusal(service, "/v1/models", late | {"outcome": outcome | {"event": "base"}})
        == "invalid_event"
    )


@pytest.mark.parametrize(
    ("measure", "known", "error"), [("mean_time", 70, 9), ("survival", 0.161, 0.019)]
)
def test_actg_175_agrees_with_kaplan_meier(service, measure, known, error):
    average = service.fit(
        name=new_name(),
        dataset=service.upload(real_data("actg175.txt.gz")),
        outcome={"column": "days", "event": "cens", "horizon": 900, "measure": measure},
        treatment="treat",
        features=["age", "wtkg", "karnof", "cd40", "cd80", "symptom"],
        propensity="randomized",
    )["result"]["average_effects"][0]
    assert average["estimate"] == pytest.approx(known, abs=error / 2)
    assert 0.8 * error < average["std_error"] < 1.3 * error


def test_a_shallow_tree_on_starbucks_does_not_deny_the_gain_that_it_misses(service):
    model = service.fit(
        name=new_name(),
        dataset=service.upload(real_data("starbucks.csv.gz")),
        outcome="purchase",
        treatment={"column": "Promotion", "control": "No"},
        features=[f"V{k}" for k in range(1, 8)],
        propensity="randomized",
        bootstrap={"replicates": 0},
    )["model"]
    economics = {"form": "tree", "value_per_outcome": 10, "costs": {"Yes": 0.15}}
    _, told = learn(service, model, **economics)
    assert told["conclusion"].startswith("No rule of this depth was found")
    _, told = learn(service, model, **economics | {"form": "threshold"})
    assert covers(versus(told)["nobody"], 0.02, 2) and told["shares"]["true"] > 0.1

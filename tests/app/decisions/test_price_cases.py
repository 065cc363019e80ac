"""Demand that bends, jumps or is mostly zero, and prices that meet: over HTTP, against truth."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from tests.decision_data import codes
from tests.services import new_name, refused

LOGS = {
    "outcome": {"column": "q", "transform": "log"},
    "treatment": {"column": "p", "transform": "log"},
}
ROWS = 10_000
X = {"columns": {"x": [-1.0, 0.0, 1.0]}}


def fit(service, table, **spec):
    dataset = service.upload(table)
    return service.fit(name=new_name(), dataset=dataset, **{"features": ["x"]} | spec)["model"]


def ask(service, model, route, **body):
    return service.call("POST", f"/v1/models/{model}/{route}", X | body)


def experiment(demand, low, high, noise):
    rng = np.random.default_rng(0)
    price, x, luck = rng.uniform(low, high, ROWS).round(2), *rng.normal(size=(2, ROWS))
    return {"x": x, "p": price, "q": demand(price) * np.exp(noise * luck)}


def holds(found, truth, name="profit_change"):
    return np.all((found[f"{name}_lower"] <= truth) & (truth <= found[f"{name}_upper"]))


def curved(price):
    return 100 * np.exp(-1.6 * np.log(price / 10) - 2.5 * np.log(price / 10) ** 2)


def stepped(price):
    return 100 * (price / 10) ** -1.2 * np.where(price >= 10, 0.72, 1)


@pytest.mark.parametrize("estimator", ["auto", "r_learner", "causal_forest"])
@pytest.mark.parametrize(
    ("demand", "span", "noise", "cost", "now", "best", "within"),
    [
        (lambda price: 100 - 8 * price, (4, 11), 0.1, 2, 7.25, 7.25, 0.2),
        (curved, (7, 13), 0.2, 4, 9, 10.11, 0.3),
        (stepped, (7, 13), 0.2, 5.5, 11, 9.99, 1e-9),
    ],
    ids=["straight", "curved", "stepped"],
)
def test_the_best_price_follows_the_curve(
    service, estimator, demand, span, noise, cost, now, best, within
):
    model = fit(service, experiment(demand, *span, noise), **LOGS, estimator=estimator)
    terms = {"unit_cost": cost, "current_price": now, "bounds": {"min": span[0], "max": span[1]}}
    found = ask(service, model, "prices", **terms, baseline_quantity=float(demand(np.array(now))))
    price = np.array(found["price"])
    assert price == pytest.approx(best, abs=within) and not found["warnings"]
    assert holds(found, (price - cost) * demand(price) - (now - cost) * demand(np.array(now)))
    if demand is curved:
        unbounded = ask(service, model, "prices", **terms | {"bounds": {"min": 0.01, "max": 1e9}})
        assert unbounded["price"] == pytest.approx(price, abs=0.01)
    at = np.linspace(*span, 6)
    (curve,) = ask(service, model, "curve", at=at.tolist(), reference=now, level=0.999)["curves"]
    truth = np.log(demand(at) / demand(np.array(now)))
    assert np.all((curve["lower"] <= truth) & (truth <= curve["upper"]))
    assert np.array(curve["estimate"])[1] == pytest.approx(truth, abs=0.05)
    assert "Response curve" in service.http.get(f"/v1/models/{model}/report").text


@pytest.mark.parametrize(
    "choice", [{"estimator": "dml"}, {"treatment": LOGS["treatment"] | {"shape": "linear"}}]
)
def test_a_line_through_a_curve_promises_no_gain(service, choice):
    model = fit(service, experiment(curved, 7, 13, 0.2), **LOGS | choice)
    found = ask(service, model, "prices", unit_cost=4, current_price=9, bounds={"max_change": 0.2})
    assert found["profit_change"] is found["profit_change_lower"] is None
    assert "curved_response" in codes(found)


@pytest.mark.parametrize("link", [None, "logit"])
@pytest.mark.parametrize("kind", ["continuous", "discrete"])
def test_the_gain_from_a_test_of_six_prices_is_within_its_interval(service, link, kind):
    rng = np.random.default_rng(0)
    x, price = rng.normal(size=40_000), rng.choice(np.arange(14, 25, 2), 40_000)

    def chance(x, price):
        return expit(-2 + 0.8 * x - 0.35 * (price - 20))

    table = {"x": x, "p": price, "buy": 1 * (rng.random(len(x)) < chance(x, price))}
    treatment = {"column": "p", "kind": kind} | ({"control": 24} if kind == "discrete" else {})
    model = fit(service, table, outcome={"column": "buy", "link": link}, treatment=treatment)
    x = np.linspace(-1.5, 1.5, 31)
    terms = {"unit_cost": 14, "current_price": 24, "bounds": {"min": 14, "max": 24}}
    found = ask(service, model, "prices", columns={"x": x.tolist()}, **terms)
    price = np.array(found["price"])
    gain = (price - 14) * chance(x, price) - 10 * chance(x, 24)
    covered = (found["profit_change_lower"] <= gain) & (gain <= found["profit_change_upper"])
    assert covered.mean() >= 0.9 and 16 <= price.min() <= price.max() <= 22
    assert np.mean(found["profit_change"]) == pytest.approx(gain.mean(), rel=0.2)
    assert kind == "continuous" or set(price) <= {16, 18, 20, 22}


@pytest.mark.parametrize("estimator", ["auto", "r_learner", "dml", "causal_forest"])
def test_slow_movers_are_fitted_with_their_zeros(service, estimator):
    rng = np.random.default_rng(0)
    x, price = rng.normal(size=20_000), rng.uniform(7, 13, 20_000)
    table = {"x": x, "p": price, "q": rng.poisson(0.5 * np.exp(0.6 * x) * (price / 10) ** -2.5)}
    body = {"name": new_name(), "dataset": service.upload(table), "features": ["x"], **LOGS}
    refused(service.http.post("/v1/models", json=body), 422, '"link": "log"')
    body |= {"outcome": {"column": "q", "link": "log"}, "estimator": estimator}
    model = service.fit(**body)["model"]
    average = service.model(model)["average_effects"][0]
    assert average["lower"] < -2.5 < average["upper"] and average["std_error"] < 0.08
    found = ask(service, model, "prices", unit_cost=6, current_price=12, bounds={"max_change": 0.3})
    price = np.array(found["price"])
    assert price == pytest.approx(10, rel=0.08)
    sold = 0.5 * np.exp(0.6 * np.array(X["columns"]["x"]))
    assert holds(found, sold * ((price - 6) * (price / 10) ** -2.5 - 6 * 1.2**-2.5))


def test_spend_stops_where_it_no_longer_pays_or_the_budget_ends(service):
    rng = np.random.default_rng(0)
    x, luck = rng.normal(size=(2, ROWS))
    spend = rng.gamma(2, 15 * np.exp(0.3 * x))

    def margin(spend):
        return 100 * (1 - np.exp(-spend / 20))

    table = {"x": x, "spend": spend, "margin": 20 * x + margin(spend) + 15 * luck}
    model = fit(service, table, outcome="margin", treatment="spend", holdout={"fraction": 0.2})
    average = service.model(model)["average_effects"][0]
    assert average["estimate"] == pytest.approx(1.65, abs=0.06)
    terms = {"cost_per_unit": 1, "value_per_outcome": 1, "bounds": {"min": 0, "max": 100}}
    found = ask(service, model, "doses", **terms)
    dose = np.array(found["dose"])
    assert dose == pytest.approx(32.2, abs=3) and not any(found["at_bound"])
    assert np.all((np.array(found["lower"]) <= 32.2) & (np.array(found["upper"]) >= 32.2))
    assert found["net_gain"] == pytest.approx(margin(dose) - dose, rel=0.1)
    assert holds(
        ask(service, model, "doses", **terms, current_dose=60, level=0.999),
        margin(dose) - dose - margin(60) + 60,
        "net_gain",
    )
    held = ask(service, model, "doses", **terms, budget={"total": 45})
    assert sum(held["dose"]) == pytest.approx(45) == held["cost"]
    assert held["dose"] == pytest.approx([15] * 3, abs=3)
    short = X | terms | {"bounds": {"min": 20, "max": 50}, "budget": {"total": 45}}
    refused(service.http.post(f"/v1/models/{model}/doses", json=short), 422, "cost 60")
    job = service.run(f"/v1/models/{model}/evaluations", {"dataset": "holdout"})
    assert job["result"]["average_effects"][0]["estimate"] == pytest.approx(1.65, abs=0.12)


@pytest.mark.parametrize(("count", "cross"), [(3, 0.6), (12, 1.2 / 11)])
def test_a_category_is_priced_together(service, count, cross):
    rng, names = np.random.default_rng(0), range(count)
    slopes = np.where(np.eye(count), -3, cross)
    prices = rng.uniform(8, 12.5, (3000, count))
    sold = 100 * np.exp(np.log(prices / 10) @ slopes + rng.normal(0, 0.1, prices.shape))
    table = {f"p{k}": prices[:, k] for k in names} | {f"q{k}": sold[:, k] for k in names}
    model = fit(
        service,
        table,
        outcome=[{"column": f"q{k}", "transform": "log"} for k in names],
        treatment=[{"column": f"p{k}", "transform": "log"} for k in names],
        features=[],
        estimator="auto" if count < 12 else "dml",
    )
    terms = {"columns": None, "rows": [{}], "unit_cost": 6, "current_price": 10}
    terms |= {"baseline_quantity": {f"q{k}": 100 for k in names}, "bounds": {"max_change": 0.2}}
    refused(service.http.post(f"/v1/models/{model}/prices", json=terms), 422, "`sells`")
    terms["sells"] = {f"q{k}": f"p{k}" for k in names}
    found = ask(service, model, "prices", **terms)
    assert found["price"] == {f"p{k}": [12] for k in names}
    assert holds(found, np.array(count * (600 * 1.2**-1.8 - 400)))
    listed = ask(service, model, "prices", **terms, candidates=[8.99, 9.99, 10.99, 11.99, 12.99])
    assert listed["price"] == {f"p{k}": [11.99] for k in names}
    assert "does to q1" in service.http.get(f"/v1/models/{model}/report?outcome=q1").text
    effects = service.predict(model, rows=[{}])["effects"]
    assert [(e["outcome"], e["treatment"]) for e in effects[:2]] == [("q0", "p0"), ("q0", "p1")]
    assert [e["estimate"][0] for e in effects] == pytest.approx(slopes.ravel(), abs=0.06)


def test_a_price_list_has_the_prices_of_the_route(service):
    table = experiment(curved, 7, 13, 0.2)
    table["q"] = table["q"] * np.exp(0.5 * table["x"])
    model = fit(service, table, **LOGS)
    rows = {"sku": ["a", "b", "c"], **X["columns"], "now": [8.0, 9, 12], "cost": [4.0, 5, 3]}
    terms = {"unit_cost": {"column": "cost"}, "current_price": {"column": "now"}}
    terms |= {"bounds": {"min": 7, "max": 13}}
    body = {"dataset": service.upload(rows), "keep": ["sku"], "prices": terms}
    job = service.run(f"/v1/models/{model}/scores", body)
    listed = pl.read_parquet(service.http.get(job["result"]["url"]).content).to_dict(
        as_series=False
    )
    found = ask(service, model, "prices", columns=rows, **terms)
    for name in ("price", "lower", "upper", "profit_change", "profit_change_lower", "at_bound"):
        assert listed[name] == found[name]
    assert (listed["sku"], listed["current_price"]) == (rows["sku"], rows["now"])
    price, now, cost, x = map(np.array, (listed["price"], rows["now"], rows["cost"], rows["x"]))
    gain = (price - cost) * curved(price) - (now - cost) * curved(now)
    assert holds(found, gain * np.exp(0.5 * x + 0.02))
    body["prices"] = terms | {"unit_cost": {"column": "kost"}}
    refused(service.http.post(f"/v1/models/{model}/scores", json=body), 422, "kost")

"""Prices over HTTP, against optima that are known."""

import numpy as np
import pytest

from tests.decision_data import FOREST, campaign_model, codes, sales_model
from tests.services import new_name, refused

INCOME = np.linspace(0.1, 0.9, 9)
ELASTICITY = 2 * INCOME - 4
BASE = {
    "columns": {"income": INCOME.tolist(), "now": [2.0] * 9, "cost": [1.2] * 9},
    "unit_cost": {"column": "cost"},
    "current_price": {"column": "now"},
    "baseline_quantity": 100,
    "bounds": {"min": 1.2, "max": 3},
}


def prices(service, model=None, **changes):
    return service.call(
        "POST", f"/v1/models/{model or sales_model(service)}/prices", BASE | changes
    )


def test_prices_land_near_the_optimum_in_original_units(service):
    found = prices(service)
    best = 1.2 * ELASTICITY / (1 + ELASTICITY)
    assert found["price"] == pytest.approx(best, rel=0.05)
    assert np.mean((found["lower"] <= best) & (best <= found["upper"])) > 0.7
    change = (best - 1.2) * 100 * (best / 2) ** ELASTICITY - 80
    assert found["profit_change"] == pytest.approx(change, abs=2)
    assert not any(found["at_bound"] + found["extrapolated"]) and not found["warnings"]
    rows = [{"income": 0.1, "now": "$2.00", "cost": 1.2}]
    assert prices(service, columns=None, rows=rows)["price"] == found["price"][:1]


def test_bounds_and_candidates_are_kept(service):
    revenue = prices(service, objective="revenue", bounds={"max_change": 0.6})
    assert revenue["price"] == pytest.approx([0.8] * 9)
    assert all(revenue["at_bound"] + revenue["extrapolated"])
    assert min(revenue["revenue_change"]) > 0 > max(revenue["profit_change"])
    listed = prices(service, candidates=[0.99, 1.49, 1.69, 2.19, 2.99])["price"]
    assert (listed[0], listed[-1]) == (1.69, 2.19)
    none = prices(service, candidates=[9.99])
    assert none["price"] == [None] * 9 and codes(none) == ["no_candidate"]
    assert prices(service, current_price=None)["profit_change"] is None


def test_two_prices_are_set_jointly_and_weak_demand_is_flagged(service):
    rng = np.random.default_rng(0)
    item, fee = rng.uniform(4, 12, 3000), rng.uniform(0, 3, 3000)
    sold = 200 - 10 * item - 25 * fee + rng.normal(0, 3, 3000)
    model = service.fit(
        name=new_name(),
        dataset=service.upload({"item": item, "fee": fee, "sold": sold}),
        outcome="sold",
        treatment=["item", "fee"],
        features=[],
        estimator=FOREST,
    )["model"]
    found = prices(
        service,
        model,
        unit_cost={"item": 2, "fee": 1},
        current_price={"item": 8, "fee": 2},
        baseline_quantity=70,
        bounds={"min": 0, "max": {"item": 15, "fee": 3}},
    )
    # Buyers mind the fee more, so it goes, and the item's price carries the delivery's cost.
    assert found["price"]["fee"][0] == 0 and found["at_bound"]["fee"][0]
    assert found["price"]["item"][0] == pytest.approx(11.5, rel=0.02)
    assert found["profit_change"][0] == pytest.approx(8.5 * 85 - 7 * 70, rel=0.05)
    assert codes(found) == ["prices_summed", "inelastic_demand"]
    reply = service.http.post(f"/v1/models/{model}/prices", json=BASE | {"current_price": None})
    refused(reply, 422, "current_price")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"bounds": None}, ["bounds"]),
        ({"bounds": {"min": 1}}, ["max"]),
        ({"bounds": {"min": 3, "max": 2}}, ["rows 0"]),
        ({"bounds": {"min": 0, "max": 2}}, ["above 0"]),
        ({"unit_cost": None}, ["unit_cost"]),
        ({"unit_cost": {"column": "kost"}}, ["kost"]),
        ({"unit_cost": {"fee": 1}}, ["fee", "price"]),
        ({"columns": {"income": [0.5], "now": [None], "cost": [1]}}, ["now", "row 0"]),
        ({"columns": {"income": [0.5], "now": [2], "cost": ["free"]}}, ["cost", "free"]),
    ],
)
def test_a_bad_request_names_its_fault(service, changes, words):
    reply = service.http.post(f"/v1/models/{sales_model(service)}/prices", json=BASE | changes)
    refused(reply, 422, *words)


def test_a_model_with_arms_is_sent_to_policies(service):
    body = BASE | {"columns": {"x1": [0], "x2": [0], "region": ["north"]}}
    reply = service.http.post(f"/v1/models/{campaign_model(service)[0]}/prices", json=body)
    refused(reply, 422, "/v1/policies")

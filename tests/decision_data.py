"""Simulated campaigns and sales with known effects, and the models that several tests share."""

from functools import cache

import numpy as np
import polars as pl

from tests.services import new_name

FOREST = {"type": "causal_forest", "trees": 100, "min_leaf": 20}
FEATURES = ["x1", "x2", "region"]
COSTS = {"coupon": 1.0, "ad": 0.5}


def campaign(rows, seed, chances=None):
    """Three arms. The true effects are the columns `coupon` and `ad`."""
    rng = np.random.default_rng(seed)
    x1, x2 = rng.random((2, rows))
    effects = np.array([np.zeros(rows), 4 * x1 - 1, 2.0 * (x2 > 0.5)])
    chances = np.full((3, rows), 1 / 3) if chances is None else chances(x1, x2)
    arm = (rng.random(rows) > chances.cumsum(0)).sum(0)
    return pl.DataFrame(
        {
            "customer": [f"c{seed}-{row}" for row in range(rows)],
            "x1": x1,
            "x2": x2,
            "region": rng.choice(["north", "south"], rows),
            "arm": np.array(["none", "coupon", "ad"])[arm],
            "y": 3 * x1 + effects[arm, np.arange(rows)] + rng.normal(size=rows),
            "coupon": effects[1],
            "ad": effects[2],
        }
    )


def true_gain(frame, arms, costs=COSTS):
    """Per row, over treating nobody."""
    arms = np.array(arms)
    return sum((arms == arm) @ (frame[arm].to_numpy() - costs[arm]) for arm in costs) / len(frame)


def campaign_spec(dataset, **changes):
    return {
        "name": new_name(),
        "dataset": dataset,
        "outcome": "y",
        "treatment": {"column": "arm", "control": "none"},
        "features": FEATURES,
        "propensity": "randomized",
        "estimator": FOREST,
    } | changes


@cache
def campaign_model(service):
    """The ref of a forest on `campaign(6000, 0)`, with a quarter held out, and its dataset."""
    dataset = service.upload(campaign(6000, 0))
    spec = campaign_spec(dataset, holdout={"fraction": 0.25}, id_column="customer")
    return service.fit(**spec)["model"], dataset


def sales(rows, seed):
    """Richer areas pay more and mind less: the elasticity is −4 + 2 × income."""
    rng = np.random.default_rng(seed)
    income = rng.random(rows)
    price = np.exp(0.5 + 0.3 * income + rng.uniform(-0.4, 0.4, rows))
    units = np.exp(5 + income + (2 * income - 4) * np.log(price) + 0.2 * rng.normal(size=rows))
    return pl.DataFrame({"income": income, "price": price, "units": units})


@cache
def sales_model(service):
    return service.fit(
        name=new_name(),
        dataset=service.upload(sales(4000, 0)),
        outcome={"column": "units", "transform": "log"},
        treatment={"column": "price", "transform": "log"},
        features=["income"],
        estimator=FOREST | {"min_leaf": 50},
        holdout={"fraction": 0.2},
    )["model"]


def codes(reply):
    return [warning["code"] for warning in reply["warnings"]]


def versus(result):
    return {entry["against"]: entry for entry in result["versus"]}


def covers(entry, truth, errors=3.5):
    return abs(entry["estimate"] - truth) <= errors * entry["std_error"]

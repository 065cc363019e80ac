"""The simulated coupon test behind Swagger's examples and the files in `examples/`.

A coupon goes to half the customers at random. It raises spend by 2 + 8·(age < 35) + visits / 2.
Frequent visitors use it more often, and each use costs 5. It makes 15% of the south unsubscribe.
Each customer also saw a random price for one product, whose elasticity is age / 50 − 3.5.
"""

import numpy as np
import polars as pl

from app.web.schemas import TOUR, TOUR_PRICES
from engine.core.arrays import Ints

SPEC = {
    "name": "coupons",
    "dataset": "coupons",
    "outcome": "spend",
    "treatment": "coupon",
    "features": ["age", "visits", "region"],
    "propensity": "randomized",
    "holdout": {"fraction": 0.25},
    "id_column": "customer",
}
DEMAND_SPEC = {
    "name": TOUR_PRICES,
    "dataset": TOUR,
    "outcome": {"column": "units", "transform": "log"},
    "treatment": {"column": "price", "transform": "log"},
    "features": ["age"],
    "estimator": {"type": "causal_forest"},
}
ROWS = [{"age": 25, "visits": 4, "region": "north"}, {"age": 60, "visits": 2, "region": "south"}]


def table(rows: int, seed: int = 0, given: Ints | None = None) -> pl.DataFrame:
    """`given` says who gets a coupon, in place of chance."""
    random = np.random.default_rng(seed)
    age = random.integers(18, 71, rows)
    visits = random.poisson(3, rows)
    region = random.choice(["north", "south", "west"], rows)
    coupon = random.integers(0, 2, rows)
    coupon = coupon if given is None else given
    effect = 2 + 8 * (age < 35) + visits / 2
    usual = 20 + 0.2 * age + 2 * visits + 3 * (region == "west")
    spend = usual + coupon * effect + random.normal(0, 4, rows)
    price = random.uniform(4, 7, rows).round(2)
    units = 100 * (price / 5) ** (age / 50 - 3.5) * random.lognormal(0, 0.1, rows)
    used = coupon * (random.random(rows) < 0.2 + 0.1 * visits)
    left = random.random(rows) < 0.005 + 0.15 * coupon * (region == "south")
    return pl.DataFrame(
        {
            "customer": np.arange(1, rows + 1),
            "age": age,
            "visits": visits,
            "region": region,
            "coupon": coupon,
            "spend": spend.round(2),
            "price": price,
            "units": units.round().astype(int),
            "coupon_cost": 5 * used,
            "unsubscribed": left.astype(int),
        }
    )


def table_text(rows: int = 3000) -> str:
    return table(rows).write_csv()

"""Coupons that cost only when used, and churn under uneven follow-up, with their true effects."""

import numpy as np
import polars as pl
from scipy.special import expit

FEATURES = ["x0", "x1", "x2"]
COUPON_SPEC = {
    "outcome": ["sale", "coupon_cost", "unsubscribed"],
    "treatment": "t",
    "features": FEATURES,
    "propensity": "randomized",
}
ECONOMICS = {"value_per_outcome": {"sale": 30}, "cost_outcome": "coupon_cost"}


def coupons(rows, seed, shift=0.0):
    """`gain`, `cost` and `harm` are what a coupon truly does, and `base` the chance without one."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(3, rows)) + np.array([[0], [shift], [0]])
    base, lift = 0.8 * expit(-1.5 + 1.5 * x[0]), 0.02 + 0.08 * expit(2 * x[1] + x[0])
    t, harm, cost = rng.random(rows) < 0.5, 0.03 * (x[2] > 0.5), 10 * (base + lift)
    sale = rng.random(rows) < base + lift * t
    seen = {"t": 1 * t, "sale": 1 * sale, "coupon_cost": 10.0 * sale * t}
    seen["unsubscribed"] = 1 * (rng.random(rows) < 0.002 + harm * t)
    truth = {"base": base, "lift": lift, "gain": 30 * lift - cost, "cost": cost, "harm": harm}
    return pl.DataFrame(dict(zip(FEATURES, x, strict=True)) | seen | truth)


def mean_time(rate, horizon=180):
    return -np.expm1(-rate * horizon) / rate


def churn(rows, seed):
    """Rows with x1 above 0 are followed for 90 days at most. `effect` is in days of 180."""
    rng = np.random.default_rng(seed)
    x, t = rng.normal(size=(3, rows)), rng.random(rows) < 0.5
    rate = np.exp(0.3 * x[0]) / 150
    days = rng.exponential(1 / (rate * np.where(t, 0.7, 1)))
    followed = np.where(x[1] > 0, rng.uniform(10, 90, rows), rng.uniform(150, 400, rows))
    seen = {"t": 1 * t, "days": np.minimum(days, followed), "churned": 1 * (days <= followed)}
    truth = {"effect": mean_time(0.7 * rate) - mean_time(rate), "base": mean_time(rate)}
    return pl.DataFrame(dict(zip(FEATURES, x, strict=True)) | seen | truth)

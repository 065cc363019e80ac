"""A retail panel with known elasticities, and pyfixest's answer on it."""

import logging

import numpy as np
import polars as pl

CATEGORIES = {"bakery": -1.5, "dairy": -1.9, "drinks": -2.6, "snacks": -3.0}
SPEC = {
    "outcome": {"column": "units", "transform": "log"},
    "treatment": {"column": "price", "transform": "log"},
    "features": ["category", "income"],
    "fixed_effects": ["store", "sku", "week"],
    "cluster": "store",
}
LINEAR = {
    "type": "dml",
    "basis": "constant",
    "learners": {"outcome": "linear", "treatment": "linear"},
}


def panel(stores=40, products=600, weeks=26, seed=0):
    """The column `elasticity` is the truth."""
    rng = np.random.default_rng(seed)
    store, sku, week = np.indices((stores, products, weeks)).reshape(3, -1)
    demand = sum(rng.normal(0, 0.4, own.max() + 1)[own] for own in (store, sku, week))
    income, category = rng.permutation(np.linspace(30, 90, stores)).round()[store], sku % 4
    elasticity = np.array(list(CATEGORIES.values()))[category] + (income - 60) / 60
    log_price = 0.35 * demand + rng.normal(0, 0.12, len(sku))
    log_units = 5 + demand + elasticity * log_price + rng.normal(0, 0.25, len(sku))
    columns = {"store": store, "sku": sku, "week": week, "income": income}
    return pl.DataFrame(columns).with_columns(
        category=np.array(list(CATEGORIES))[category],
        price=3 * np.exp(log_price),
        units=np.exp(log_units),
        elasticity=elasticity,
    )


def fixest(frame, formula, cluster):
    """pyfixest's first coefficient and its clustered error."""
    import pyfixest

    logging.getLogger("httpx").setLevel(logging.WARNING)  # pyfixest turns every log on

    errors = {"CRV1": "+".join(np.atleast_1d(cluster))} if cluster else "hetero"
    fitted = pyfixest.feols(formula, frame.to_pandas(), vcov=errors)
    return fitted.coef().iloc[0], fitted.se().iloc[0]

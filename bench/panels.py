"""A retail panel with known elasticities: `python -m bench.panels [--seeds 5]`.

Prices follow unseen store, product and week demand. The elasticity varies by category and with the
store's income, and averages −2.25.
"""

import argparse
import logging
import time

import numpy as np
import polars as pl

from bench.service import Service
from bench.tables import print_table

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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--estimators", nargs="+", default=["auto"])
    options, rows = parser.parse_args(), []
    with Service(threads=2, job_niceness=0) as service:
        for name in options.estimators:
            found = [_accuracy(service, name, seed) for seed in range(options.seeds)]
            error, covered, seconds = np.transpose(found)
            figures = error.mean(), error.max(), covered.mean(), covered.min()
            rows.append([name, *(f"{each:.3f}" for each in figures), f"{np.median(seconds):.1f}"])
        print_table(["Estimator", "RMSE", "Worst", "Covered", "Worst", "Seconds"], rows)
        sizes = (10, 100, 10), (40, 600, 26), (100, 400, 52)
        header = ["Rows", "dml", "Error", "Seconds", "pyfixest", "Error", "Seconds"]
        print_table(header, [_beside_fixest(service, panel(*size)) for size in sizes])


def _accuracy(service, estimator, seed):
    frame = panel(seed=seed)
    job = service.fit(dataset=service.upload(frame), estimator=estimator, seed=seed, **SPEC)
    # Every kind of row is equally common.
    kinds = frame.select("category", "income", "elasticity").unique()
    (found,) = service.predict(job["model"], rows=kinds.to_dicts())["effects"]
    truth = kinds["elasticity"].to_numpy()
    covered = np.mean((found["lower"] <= truth) & (truth <= found["upper"]))
    return np.sqrt(np.mean((found["estimate"] - truth) ** 2)), covered, job["seconds"]


def _beside_fixest(service, frame):
    job = service.fit(dataset=service.upload(frame), estimator=LINEAR, **SPEC | {"features": []})
    (ours,) = service.model(job["model"])["details"]["coefficients"]
    for _ in range(2):  # The first run loads and compiles it.
        began = time.perf_counter()
        theirs = fixest(frame, "log(units) ~ log(price) | store + sku + week", "store")
    figures = ours["estimate"], ours["std_error"], job["seconds"], *theirs
    return [f"{frame.height:,}", *(f"{v:.4g}" for v in (*figures, time.perf_counter() - began))]


if __name__ == "__main__":
    main()

"""A retail panel with known elasticities: `python -m bench.panels [--seeds 5]`.

Prices follow unseen store, product and week demand. The elasticity varies by category and with the
store's income, and averages −2.25.
"""

import argparse
import time

import numpy as np

from bench.tables import print_table
from tests.running import Service
from tests.simulations.panels import LINEAR, SPEC, fixest, panel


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

"""What curves, links and the routes about doses cost beside a plain fit and `predict`, over HTTP.

python -m bench.price_speed
"""

import time

import numpy as np
import orjson

from bench.tables import print_table
from tests.running import Service

FEATURES = [f"x{k}" for k in range(10)]
BOUNDS = {"bounds": {"min": 7, "max": 13}}
ROUTES = {
    "predict": {},
    "prices": {"unit_cost": 4, "current_price": 9, **BOUNDS},
    "doses": {"cost_per_unit": 1, "value_per_outcome": -1, **BOUNDS},
    "curve": {"at": list(range(7, 14)), "reference": 10},
}


def _log(column, **more):
    return {"column": column, "transform": "log", **more}


def _table(rows):
    rng = np.random.default_rng(rows)
    x, store = rng.normal(size=(10, rows)), np.arange(rows) // 50
    level = rng.normal(0, 0.3, rows)[store]
    u = 0.03 * x[0] + 0.1 * level + rng.normal(0, 0.12, rows)
    index = 0.4 * x[0] + 0.3 * np.tanh(x[1]) + level - (2 + 0.5 * np.tanh(x[2])) * u
    noise = rng.normal(0, 0.2, rows)
    columns = {"plain": np.exp(index + noise), "curved": np.exp(index + noise - 2.5 * u**2)}
    columns |= {"count": rng.poisson(np.exp(index)), "bought": rng.logistic(size=rows) < index}
    return dict(zip(FEATURES, x, strict=True)) | columns | {"store": store, "p": 10 * np.exp(u)}


def _milliseconds(service, model, route, rows, **terms):
    columns = dict(
        zip(FEATURES, np.random.default_rng(0).normal(size=(10, rows)).tolist(), strict=True)
    )
    body, times = orjson.dumps({"columns": columns} | ROUTES[route] | terms), []
    for _ in range(200 if rows == 1 else 3):
        began = time.perf_counter()
        service.http.post(f"/v1/models/{model}/{route}", content=body).raise_for_status()
        times.append(time.perf_counter() - began)
    return 1000 * np.median(times)


def _ratios(figures, unit):
    return [f"{figures[0]:.3g} {unit}", *(f"{each / figures[0]:.1f}×" for each in figures[1:])]


def _category(service):
    rng, names = np.random.default_rng(0), range(12)
    prices = rng.uniform(7, 13, (10_000, 12))
    sold = np.exp(
        np.log(prices / 10) @ np.where(np.eye(12), -3, 0.05) + rng.normal(0, 0.2, prices.shape)
    )
    table = (
        _table(10_000)
        | {f"p{k}": prices[:, k] for k in names}
        | {f"q{k}": sold[:, k] for k in names}
    )
    spec = {"outcome": [_log(f"q{k}") for k in names], "treatment": [_log(f"p{k}") for k in names]}
    job = service.fit(dataset=service.upload(table), features=FEATURES[:3], **spec)
    sells = {f"q{k}": f"p{k}" for k in names}
    one, both = (
        _milliseconds(service, job["model"], "predict", 1),
        _milliseconds(service, job["model"], "prices", 1, sells=sells),
    )
    cells = f"{job['seconds']:.1f} s", *_ratios([one, both], "ms")
    print_table(["12 products: fit", "predict", "prices"], [cells])


def main():
    line, fits, models = _log("p", shape="linear"), [], {}
    kinds = {"Plain": (_log("plain"), line), "Curve": (_log("curved"), _log("p"))}
    kinds |= {
        link: ({"column": name, "link": link}, line)
        for link, name in (("log", "count"), ("logit", "bought"))
    }
    with Service(threads=2, job_niceness=0) as service:
        for rows, absorbed in ((5000, []), (50_000, ["store"]), (500_000, ["store"])):
            spec = {
                "dataset": service.upload(_table(rows)),
                "features": FEATURES,
                "fixed_effects": absorbed,
            }
            for estimator in ("auto", "causal_forest"):
                jobs = {
                    kind: service.fit(outcome=y, treatment=t, estimator=estimator, **spec)
                    for kind, (y, t) in kinds.items()
                }
                fits.append(
                    [
                        f"{rows:,}",
                        estimator,
                        *_ratios([job["seconds"] for job in jobs.values()], "s"),
                    ]
                )
                if rows == 50_000:
                    models |= {
                        f"{estimator}, {kind.lower()}": jobs[kind]["model"]
                        for kind in ("Plain", "Curve")
                    }
        print_table(["Rows", "Estimator", *kinds], fits)
        timed = [
            [
                name,
                f"{rows:,}",
                *_ratios([_milliseconds(service, ref, route, rows) for route in ROUTES], "ms"),
            ]
            for rows in (1, 10_000)
            for name, ref in models.items()
        ]
        print_table(["Model", "Rows", *ROUTES], timed)
        _category(service)


if __name__ == "__main__":
    main()

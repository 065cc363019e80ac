"""Every estimator and every route over HTTP, on shapes that nothing was tuned to.

python -m bench.wide [SHAPE ...]

The comparisons with peers are in `bench.fits`, `bench.serving`, `bench.replicates`,
`bench.orthogonal` and `bench.upload`.
"""

import io
import sys
import time

import numpy as np
import orjson
import polars as pl

from bench.service import Service
from bench.serving import ARROW, JSON, median_seconds
from bench.tables import print_table
from engine.estimators.registry import ESTIMATORS

SHAPES = {
    "tiny": {"rows": 500, "numbers": 5},
    "text": {"rows": 20_000, "numbers": 2, "texts": 10},
    "five_arms": {"rows": 20_000, "numbers": 8, "texts": 1, "arms": 5},
    "clustered_price": {"rows": 50_000, "numbers": 8, "texts": 1, "arms": 0, "clusters": 300},
    "wide": {"rows": 5_000, "numbers": 500},
}
BATCHES = (1, 100, 10_000)


def simulate(rows, numbers, texts=0, arms=2, clusters=0, seed=0):
    """A table and its spec. With no arms the treatment is a price."""
    rng = np.random.default_rng(seed)
    x = rng.standard_t(5, size=(numbers, rows)).round(4)
    table = {f"x{j}": column for j, column in enumerate(x)}
    effect = np.tanh(x[0]) + (x[1] > 0.5) / 2
    for j in range(texts):
        codes = np.minimum(rng.geometric(1 / (3 + 4 * j), rows), 10 + 20 * j)
        table[f"label{j}"] = np.char.add("kind ", codes.astype(str))
        effect += np.cos(codes) / (2 + j)
    spec = {"outcome": "y", "features": list(table), "holdout": {"fraction": 0.2}}
    outcome = x[1] / 2 + rng.normal(size=rows)
    if clusters:
        table["shop"], spec["cluster"] = rng.integers(clusters, size=rows), "shop"
        outcome += rng.normal(size=clusters)[table["shop"]]
    if arms:
        arm = (rng.integers(arms, size=rows) + (rng.random(rows) < 0.2 * (x[0] > 0))).clip(
            0, arms - 1
        )
        table |= {"t": arm, "y": outcome + effect * arm / (arms - 1)}
        return pl.DataFrame(table), spec | {"treatment": {"column": "t", "kind": "discrete"}}
    price = np.exp(1 + 0.05 * x[1] + 0.2 * rng.normal(size=rows))
    table |= {"t": price, "y": outcome + (effect / 2 - 2.5) * np.log(price)}
    logs = {
        "outcome": {"column": "y", "scale": "log"},
        "treatment": {"column": "t", "transform": "log"},
    }
    return pl.DataFrame(table), spec | logs


def milliseconds(seconds):
    return f"{seconds * 1e3:,.1f}" if seconds < 0.01 else f"{seconds * 1e3:,.0f}"


def once(work):
    start = time.perf_counter()
    result = work()
    return result, time.perf_counter() - start


def bodies(features):
    """For JSON, Arrow and the inference protocol: a path, a body and its headers."""
    table = io.BytesIO()
    features.write_ipc_stream(table)
    inputs = [
        {
            "name": column.name,
            "shape": [len(column)],
            "datatype": "BYTES" if column.dtype == pl.String else "FP64",
            "data": column.to_list(),
        }
        for column in features
    ]
    return [
        ("/v1/models/{}/predict", orjson.dumps({"rows": features.to_dicts()}), JSON),
        ("/v1/models/{}/predict", table.getvalue(), ARROW),
        ("/v2/models/{}/infer", orjson.dumps({"inputs": inputs}), JSON),
    ]


def estimators(service, spec, fresh):
    """A row for each estimator that takes this spec."""
    requests = list(zip(*(bodies(fresh.head(size)) for size in BATCHES), strict=True))
    for name in ESTIMATORS:
        # Cells need few values, so `stratified` gets one coarse column at most.
        own = [f for f in spec["features"] if name != "stratified" or f == "label0"]
        try:
            job = service.fit(**spec | {"name": name, "estimator": name, "features": own})
        except RuntimeError as refusal:
            if ": 422 " not in str(refusal):
                raise
            continue
        _, cold = once(lambda: service.predict(name, rows=fresh.head(1).to_dicts()))  # noqa: B023
        times = [
            " / ".join(
                milliseconds(median_seconds(service.url + path.format(name), body, headers, 3))
                for path, body, headers in sizes
            )
            for sizes in requests
        ]
        size = len(service.http.get(f"/v1/models/{name}/export").content) / 2**20
        memory = job["peak_memory"] / 2**20
        figures = f"{job['seconds']:.1f}", f"{memory:,.0f}", f"{size:.2f}", milliseconds(cold)
        yield [f"`{name}`", *figures, *times]


def routes(service, spec, fresh):
    """Seconds on `auto`'s model, by route."""
    model, rows = "/v1/models/auto", {"rows": fresh.head(1).to_dicts()}
    found = {
        "groups": once(lambda: service.call("POST", f"{model}/groups", {"by": ["x0"]}))[1],
        "scores": service.run(f"{model}/scores", {"dataset": spec["dataset"]})["seconds"],
        "evaluations": service.run(f"{model}/evaluations", {"dataset": "holdout"})["seconds"],
        "report": once(lambda: service.http.get(f"{model}/report").raise_for_status())[1],
    }
    if "kind" in spec["treatment"]:
        policy = {"name": "policy", "model": "auto", "budget": {"share": 0.3}}
        found["policies"] = service.run("/v1/policies", policy)["seconds"]
        name, path = "decide", "/v1/policies/policy/decide"
    else:
        name, path = "prices", f"{model}/prices"
        rows |= {"unit_cost": 1.5, "bounds": {"min": 2, "max": 5}}
    return found | {name: median_seconds(service.url + path, orjson.dumps(rows), JSON)}


def main(service, shapes):
    print(f"Ready in {service.ready_seconds:.1f} s. Predictions are for 1 / 100 / 10,000 rows.\n")
    by_shape = {}
    for shape in shapes:
        table, spec = simulate(**SHAPES[shape])
        fresh = simulate(**SHAPES[shape] | {"rows": 10_000}, seed=1)[0].select(spec["features"])
        text = table.write_csv().encode()
        spec["dataset"], seconds = once(lambda: service.upload(text))  # noqa: B023
        title = f"{shape}: {table.height:,} × {fresh.width}"
        header = [title, "Fit, s", "Peak MB", "Model MB", "Cold, ms", "JSON, ms", "Arrow", "`/v2`"]
        print_table(header, list(estimators(service, spec, fresh)))
        by_shape[shape] = {"upload": seconds} | routes(service, spec, fresh)
    names = list(dict.fromkeys(name for found in by_shape.values() for name in found))
    rows = [
        [shape, *(milliseconds(found[name]) if name in found else "" for name in names)]
        for shape, found in by_shape.items()
    ]
    print_table(["Milliseconds, with `auto`", *names], rows)


if __name__ == "__main__":
    with Service(threads=2) as running:
        main(running, sys.argv[1:] or SHAPES)

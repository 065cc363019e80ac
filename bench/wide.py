"""Every estimator and every route over HTTP beside EconML, on tables of unusual shapes.

python -m bench.wide [SHAPE ...]

`bench.wide_peers` says how EconML is timed. Its figures are kept in `bench/.cache`.
"""

import io
import sys
import time
from dataclasses import replace

import numpy as np
import orjson
import polars as pl

from bench import wide_peers
from bench.serving import ARROW, JSON, median_seconds
from bench.shapes import SHAPES, simulate
from bench.tables import print_table
from engine.spec.registry import ESTIMATORS
from tests.running import Service

BATCHES = (1, 100, wide_peers.NEW_ROWS)
# Past a million rows, only these are fitted.
AT_ANY_SIZE = ("auto", "dml", "causal_forest")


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


def beside(ours, peer, show):
    """Our figure with the peer's in brackets; in bold if ours is the larger."""
    if peer is None:
        return show(ours)
    return f"{show(ours)} ({show(peer)})" if ours <= peer else f"**{show(ours)}** ({show(peer)})"


def estimator(service, shape, spec, name, new, truth):
    """A row of the table, or None if the estimator does not take this spec."""
    # Cells need few values, so `stratified` gets one coarse column at most.
    own = [f for f in spec["features"] if name != "stratified" or f == "label0"]
    try:
        job = service.fit(**spec | {"name": name, "estimator": name, "features": own})
    except RuntimeError as refusal:
        if ": 422 " in str(refusal):
            return None
        if "too_many_terms" in str(refusal):
            return [f"`{name}`", "**Refused:** too many terms", *[""] * 6]
        raise
    _, cold = once(lambda: service.predict(name, rows=new.head(1).to_dicts()))
    effects = service.predict(name, columns=new.to_dict(as_series=False))["effects"]
    found = np.array([effect["estimate"] for effect in effects], float)
    peer = wide_peers.estimator(shape, name, service.model(name)["details"].get("replicates", 0))
    theirs = vars(peer) if peer else {}
    by_json, by_arrow, by_tensors = (
        [median_seconds(service.url + path.format(name), *rest, 3) for path, *rest in sizes]
        for sizes in zip(*(bodies(new.head(size)) for size in BATCHES), strict=True)
    )
    size = len(service.http.get(f"/v1/models/{name}/export").content)
    one_row = beside(by_json[0], theirs.get("one_row"), milliseconds)
    batch = beside(by_arrow[-1], theirs.get("batch"), milliseconds)
    return [
        f"`{name}`",
        beside(job["seconds"], theirs.get("fit"), "{:,.1f}".format),
        beside(np.nanmean((found - truth) ** 2) ** 0.5, theirs.get("error"), "{:.2f}".format),
        f"{job['peak_memory'] / 2**20:,.0f} / {size / 2**20:.1f}",
        milliseconds(cold),
        " / ".join([one_row, *map(milliseconds, by_json[1:])]),
        " / ".join([*map(milliseconds, by_arrow[:-1]), batch]),
        " / ".join(map(milliseconds, by_tensors)),
    ]


def routes(service, spec, new):
    """Seconds on `auto`'s model, by route."""
    model, rows = "/v1/models/auto", {"rows": new.head(1).to_dicts()}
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


def upload(service, table):
    """The dataset's id, and the seconds of the upload and of polars' bare read of the same CSV."""
    path = service.folder / "table.csv"
    table.write_csv(path)
    return *once(lambda: service.upload(path)), once(lambda: pl.read_csv(path))[1]


def main(service, names):
    print(f"Ready in {service.ready_seconds:.1f} s.\n")
    by_shape = {}
    for name in names:
        shape = SHAPES[name]
        table, spec, _ = simulate(shape)
        new, _, truth = simulate(replace(shape, rows=BATCHES[-1]), seed=1)
        new = new.select(spec["features"])
        spec["dataset"], uploading, reading = upload(service, table)
        del table
        chosen = ESTIMATORS if shape.rows <= 10**6 else AT_ANY_SIZE
        rows = [estimator(service, shape, spec, each, new, truth) for each in chosen]
        header = [f"{name}: {shape.rows:,} × {new.width}", "Fit, s", "RMSE", "Peak / model, MB"]
        print_table([*header, "Cold", "JSON", "Arrow", "`/v2`"], filter(None, rows))
        ours = {"upload": uploading} | routes(service, spec, new)
        theirs = {"upload": reading} | wide_peers.routes(shape)
        by_shape[name] = {key: beside(ours[key], theirs.get(key), milliseconds) for key in ours}
    keys = list(dict.fromkeys(key for found in by_shape.values() for key in found))
    rows = [[name, *(found.get(key, "") for key in keys)] for name, found in by_shape.items()]
    print_table(["Milliseconds, with `auto`", *keys], rows)


if __name__ == "__main__":
    with Service(threads=2) as running:
        main(running, sys.argv[1:] or SHAPES)

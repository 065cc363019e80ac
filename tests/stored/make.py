"""Write a data folder with a released commit, and record what that release answers from it.

`python -m tests.stored.make NAME CATE`, where CATE is the `cate` command of the release. A folder
is written once: later releases must go on reading it.
"""

import json
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl

from app import examples
from engine.spec.registry import ESTIMATORS
from tests.running import Service

HERE = Path(__file__).parent
DATA, ANSWERS, RELEASES = HERE / "data", HERE / "answers.json", HERE / "releases"
ROWS = [*examples.ROWS, {"age": None, "visits": 30, "region": "east"}]
FOREST = {"type": "causal_forest", "trees": 8}
PRICES = {"unit_cost": 3, "current_price": 5, "baseline_quantity": 9, "bounds": {"max_change": 0.5}}


def specs():
    few = {"bootstrap": {"replicates": 2}}
    for name, entry in ESTIMATORS.items():
        options = {"type": name} | ({"trees": 8} if "trees" in entry.options.model_fields else {})
        cells = {"features": ["region"]} if name == "stratified" else {}
        yield examples.SPEC | {"name": name, "estimator": options} | cells | few
    base = examples.SPEC | {"estimator": FOREST, "propensity": None}
    arms = {"treatment": {"column": "region", "control": "north"}, "features": ["age"]}
    yield base | arms | few | {"name": "arms", "estimator": "t_learner"}
    yield base | {"name": "repeated_ids", "id_column": "household"}
    yield base | {"name": "labels", "cluster": "household", "confounders": ["household"]}
    yield base | {"name": "instrument", "treatment": "used", "instrument": "coupon"}
    yield examples.DEMAND_SPEC | {"estimator": FOREST}


def questions(spec):
    """Paths and bodies."""
    model = f"/v1/models/{spec['name']}"
    yield f"{model}/predict", {"rows": ROWS}
    yield f"{model}/groups", {"by": ["age"]}
    if "tree" in str(spec["estimator"]):
        yield f"{model}/weights", {"rows": ROWS[:1], "limit": 5}
    if spec["name"] == "demand":
        yield f"{model}/prices", {"rows": ROWS} | PRICES
    if spec["name"] == "auto":
        for form in ("threshold", "tree"):
            yield f"/v1/policies/{form}/decide", {"rows": ROWS}


def usual(service):
    """Fill the service, and return what to ask it."""
    used = pl.col("coupon") * (pl.col("customer") % 5 > 0)
    table = examples.table(400).with_columns(household=pl.col("customer") // 4, used=used)
    service.upload(table, name=examples.SPEC["dataset"])
    for spec in specs():
        service.fit(**spec)
    for form in ("threshold", "tree"):
        policy = {"name": form, "model": "auto", "form": form, "costs": {"1": 6}}
        service.run("/v1/policies", policy)
    return [question for spec in specs() for question in questions(spec)]


def people(service):
    """Models whose features name people, and one with labels in single precision."""
    random, rows = np.random.default_rng(0), np.arange(900)
    arm, size = random.integers(2, size=900), np.float32([0.1, 0.2, 0.3])[rows % 3]
    # Three offices hold most rows, and forty people six each.
    contact = [f"p{k % 40}@example.org" if k < 240 else f"office {k % 3}" for k in rows]
    contact[0] = contact[0].upper()
    effect = np.where(rows < 240, 30 * (rows % 2), 10 * (rows % 3 + 1))
    table = {"email": [f"u{k}@example.org" for k in rows], "contact": contact, "size": size}
    table |= {"t": arm, "y": arm * effect + random.normal(size=900)}
    spec = {"dataset": service.upload(table), "outcome": "y", "treatment": "t"}
    spec |= {"propensity": "randomized", "bootstrap": {"replicates": 2}}
    fits = {
        "emails": {"features": ["email", "contact"], "estimator": FOREST},
        "causal_tree": {"features": ["contact"], "estimator": "causal_tree"},
        "stratified": {"features": ["contact", "size"], "estimator": "stratified"},
        "sizes": {"features": ["size"], "categorical": ["size"], "estimator": FOREST},
    }
    for name, fields in fits.items():
        service.fit(name=name, **spec, **fields)
    policy = {"name": "tree", "model": "causal_tree", "form": "tree", "costs": {"1": 15}}
    service.run("/v1/policies", policy)
    body = {"rows": pl.DataFrame(table)[[0, 1, 2, 300, 700, 899]].to_dicts()}
    paths = [f"/v1/models/{name}/predict" for name in fits] + ["/v1/policies/tree/decide"]
    return [(path, body) for path in paths]


def main(name, cate):
    with tempfile.TemporaryDirectory() as folder:
        with Service(folder=Path(folder), command=(cate,)) as service:
            asked = people(service) if name.endswith("people") else usual(service)
            answers = [[path, body, service.call("POST", path, body)] for path, body in asked]
        with closing(sqlite3.connect(service.data_dir / "cate.db")) as database:
            database.executescript("PRAGMA journal_mode=DELETE; VACUUM")
        shutil.copytree(service.data_dir, Path(folder, "kept"), ignore=_passing)
        Path(folder, "kept/answers.json").write_text(json.dumps(answers))
        shutil.make_archive(str(RELEASES / name), "xztar", Path(folder, "kept"))


_passing = shutil.ignore_patterns("scratch", "*.lock", "*-reserve")

if __name__ == "__main__":
    main(*sys.argv[1:])

"""Add a model to the committed data folder for each estimator that has none there.

`python -m tests.stored.make`. What the folder holds already is never changed: later releases
must go on reading it.
"""

import json
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from app import examples
from bench.service import Service
from engine.spec.registry import ESTIMATORS

HERE = Path(__file__).parent
DATA, ANSWERS = HERE / "data", HERE / "answers.json"
ROWS = [*examples.ROWS, {"age": None, "visits": 30, "region": "east"}]


def small_spec(estimator):
    options, features = {"type": estimator}, examples.SPEC["features"]
    if "trees" in ESTIMATORS[estimator].options.model_fields:
        options["trees"] = 8
    if estimator == "stratified":
        features = ["region"]
    few = {"bootstrap": {"replicates": 2}} if estimator.endswith("_learner") else {}
    return examples.SPEC | {"name": estimator, "estimator": options, "features": features} | few


def main():
    answers = json.loads(ANSWERS.read_text())
    with tempfile.TemporaryDirectory() as folder:
        service = Service(folder=Path(folder))
        shutil.copytree(DATA, service.data_dir)
        with service:
            for name in ESTIMATORS.keys() - answers.keys():
                job = service.fit(**small_spec(name))
                service.call("DELETE", f"/v1/jobs/{job['id']}")
                service.call("PUT", f"/v1/models/{name}/aliases/kept", {"version": 1})
                answers[name] = service.predict(name, rows=ROWS)
        with closing(sqlite3.connect(service.data_dir / "cate.db")) as database:
            database.executescript("PRAGMA journal_mode=DELETE; VACUUM")
        shutil.rmtree(DATA, ignore_errors=True)
        shutil.copytree(service.data_dir, DATA, ignore=shutil.ignore_patterns("scratch", "*.lock"))
    ANSWERS.write_text(json.dumps(answers, indent=1, sort_keys=True) + "\n")


if __name__ == "__main__":
    main()

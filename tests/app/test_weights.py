"""The training rows behind a prediction, over HTTP."""

import numpy as np
import polars as pl
import pytest

from app import examples
from tests.services import QUICK, ROOT, ROWS, new_name, refused, spec


@pytest.mark.parametrize("estimator", [QUICK, "causal_tree", QUICK | {"type": "orthogonal_forest"}])
def test_the_weights_fall_on_like_rows_and_give_back_the_effect(service, estimator):
    model = service.fit(**spec(estimator=estimator))["model"]
    path = f"/v1/models/{model}/weights"
    reply = service.call("POST", path, {"rows": ROWS[:1], "limit": 100_000})
    rows, weights = pl.read_csv(ROOT / "examples/coupons.csv")[reply["rows"]], reply["weights"]
    assert sum(weights) == pytest.approx(1) and weights == sorted(weights, reverse=True)
    assert (reply["ids"], reply["count"]) == (rows["customer"].to_list(), len(weights))
    assert np.average(rows["age"] < 40, weights=weights) > 0.9
    slope = np.polyfit(rows["coupon"], rows["spend"], 1, w=np.sqrt(weights))[0]
    effect = service.predict(model, rows=ROWS[:1])["effects"][0]["estimate"][0]
    assert slope == pytest.approx(effect, abs=1.5)
    few = service.call("POST", path, {"rows": ROWS[:1], "limit": 3})
    assert (few["weights"], few["count"]) == (weights[:3], reply["count"])
    refused(service.http.post(path, json={"rows": ROWS}), 422, "rows")
    refused(service.http.post(path, json={"rows": [{"age": 3}]}), 422, "'visits'")


def test_weights_need_a_forest_and_its_dataset(service):
    def ask(model):
        return service.http.post(f"/v1/models/{model}/weights", json={"rows": ROWS[:1]})

    refused(ask(service.fit(**spec(estimator="dml"))["model"]), 422, "causal_forest")
    dataset = service.upload(examples.table(300))
    model, copy = service.fit(**spec(dataset=dataset))["model"], new_name()
    exported = service.http.get(f"/v1/models/{model}/export").content
    service.call("POST", "/v1/models/import", content=exported, params={"name": copy})
    refused(ask(copy), 409, "imported")
    service.call("DELETE", f"/v1/datasets/{dataset}")
    refused(ask(model), 409, "deleted")
    service.upload(examples.table(300, seed=1), name=dataset)
    refused(ask(model), 409, "deleted")

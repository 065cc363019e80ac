"""A feature with thousands of labels, through every route that reads features."""

import numpy as np
import polars as pl
import pytest

from tests.services import new_name

COUNT, ROWS = 1500, 30_000
EFFECTS = np.random.default_rng(1).normal(size=COUNT)


@pytest.fixture(scope="module")
def fitted(service):
    rng = np.random.default_rng(0)
    shop, arm, x = rng.integers(COUNT, size=ROWS), rng.integers(3, size=ROWS), rng.normal(size=ROWS)
    y = x + EFFECTS[shop] * (arm == 1) + 0.5 * (arm == 2) + 0.5 * rng.normal(size=ROWS)
    table = {"shop": np.char.add("Shop ", shop.astype(str)), "x": x, "y": y, "day": shop % 7}
    table |= {"arm": np.array(["none", "ad", "mail"])[arm], "w": rng.uniform(0.5, 2, ROWS)}
    dataset = service.upload(pl.DataFrame(table | {"person": np.arange(ROWS) // 2}))
    spec = {"outcome": "y", "treatment": {"column": "arm", "control": "none"}, "weight": "w"}
    spec |= {"features": ["shop", "x"], "cluster": "person", "propensity": "randomized"}
    job = service.fit(name=new_name(), dataset=dataset, bootstrap={"replicates": 8}, **spec)
    return job["model"], dataset


def shops(names):
    return {"shop": list(names), "x": [0.0] * len(names)}


def test_each_label_has_its_effect_and_a_new_one_the_spread_of_all(service, fitted):
    known = service.predict(fitted[0], columns=shops([f"shop {k}" for k in range(COUNT)]))
    ad, mail = known["effects"]
    # With no effect per shop the error is 1, and a shop has about seven rows of each arm.
    assert np.std(ad["estimate"] - EFFECTS) < 0.42 and np.std(mail["estimate"]) < 0.08
    assert np.mean((ad["lower"] < EFFECTS) & (ad["upper"] > EFFECTS)) > 0.92
    assert not known["warnings"]
    new = service.predict(fitted[0], columns=shops(["never seen"]))
    assert new["warnings"][0]["code"] == "unseen_label"
    assert new["effects"][0]["estimate"][0] == pytest.approx(0, abs=0.15)
    assert new["effects"][0]["std_error"][0] == pytest.approx(1, rel=0.15)


def test_the_labels_survive_an_export(service, fitted):
    file = service.http.get(f"/v1/models/{fitted[0]}/export").content
    copy = service.http.post("/v1/models/import", params={"name": new_name()}, content=file).json()
    asked = shops(["Shop 3", "Shop 1400", None])
    first, second = (service.predict(ref, columns=asked) for ref in (fitted[0], copy["model"]))
    assert first["effects"] == second["effects"]


def test_the_model_sees_that_the_labels_differ_without_listing_them(service, fitted):
    model = service.model(fitted[0])
    assert model["diagnostics"]["heterogeneity"][0]["detected"]
    assert model["diagnostics"]["importance"][0]["feature"] == "shop"
    assert len(str(model["schema"])) < 10_000
    assert service.http.get(f"/v1/models/{fitted[0]}/report").is_success


@pytest.mark.parametrize("form", ["threshold", "tree"])
def test_a_policy_decides_for_rare_labels(service, fitted, form):
    name = new_name()
    service.run("/v1/policies", {"name": name, "model": fitted[0], "form": form})
    asked = shops([f"Shop {k}" for k in (EFFECTS.argmax(), EFFECTS.argmin())])
    arms = service.call("POST", f"/v1/policies/{name}/decide", {"columns": asked})["arm"]
    assert arms[1] == "mail" and (form == "tree" or arms[0] == "ad")


def test_a_tree_says_that_it_pools_them(service, fitted):
    spec = {"outcome": "y", "treatment": {"column": "arm", "control": "none"}, "features": ["shop"]}
    job = service.fit(name=new_name(), dataset=fitted[1], estimator="causal_tree", **spec)
    assert "labels_pooled" in [each["code"] for each in service.model(job["model"])["warnings"]]

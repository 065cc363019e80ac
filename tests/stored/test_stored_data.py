"""A data folder written by an earlier commit still opens, and predicts the same."""

import json
import shutil

import numpy as np
import pytest

from engine.spec.registry import ESTIMATORS
from tests.services import make_service
from tests.stored.make import ANSWERS, DATA, ROWS

# The heaviest rows behind the first of ROWS, as the release that wrote the folder gave them.
WEIGHTS = {
    "causal_tree": [3, 4, 27, 31, 34],
    "causal_forest": [252, 139, 166, 304, 220],
    "orthogonal_forest": [290, 293, 139, 387, 223],
}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    service = make_service(tmp_path_factory.mktemp("stored"), workers=0)
    shutil.copytree(DATA, service.data_dir)
    with service:
        yield service


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_stored_model_answers_as_it_did(stored, estimator):
    answers = json.loads(ANSWERS.read_text())
    reply = stored.predict(f"{estimator}@kept", rows=ROWS)
    for now, then in zip(reply["effects"], answers[estimator]["effects"], strict=True):
        assert now["treatment"] == then["treatment"]
        for field in ("estimate", "std_error", "lower", "upper"):
            np.testing.assert_allclose(
                np.array(now[field], float), np.array(then[field], float), 1e-6
            )
    assert stored.model(estimator)["spec"]["estimator"]["type"] == estimator


@pytest.mark.parametrize("estimator", WEIGHTS)
def test_a_stored_tree_finds_its_training_rows_again(stored, estimator):
    found = stored.call("POST", f"/v1/models/{estimator}/weights", {"rows": ROWS[:1], "limit": 5})
    assert found["rows"] == WEIGHTS[estimator]


def test_the_stored_dataset_is_still_there(stored):
    assert stored.call("GET", "/v1/datasets/coupons")["rows"] == 400

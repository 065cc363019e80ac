"""The orthogonal forest over HTTP. CATE_TEST_DATA names the folder with the orange juice data."""

import numpy as np
import pytest

from tests.real_data import JUICE_SPEC as SPEC
from tests.real_data import real_data
from tests.services import new_name, refused
from tests.simulations import poster


def test_poorer_areas_are_more_sensitive_to_the_price_of_orange_juice(service):
    dataset = service.upload(real_data("oj_large.csv.gz"))
    model = service.fit(name=new_name(), dataset=dataset, **SPEC)["model"]
    (found,) = service.predict(model, columns={"INCOME": [10.0, 10.4, 11.1]}, level=0.98)["effects"]
    published = np.array([-2.9, -2.7, -2.4])
    assert found["estimate"] == pytest.approx(published, abs=0.25)
    assert found["estimate"][2] - found["estimate"][0] == pytest.approx(0.57, abs=0.3)
    assert (found["lower"] < published).all() and (published < found["upper"]).all()


def test_quantiles_in_query_mode(service):
    draw = poster.quantiles(0, 2000, 3, 3)
    spec = draw.spec(local="query", trees=32, min_leaf=20, quantiles=[0.1, 0.9])
    model = service.fit(name=new_name(), dataset=service.upload(draw.frame()), **spec)["model"]
    low, high = service.predict(model, rows=[{"x": 0.805}], level=0.99)["effects"]
    assert (low["quantile"], high["quantile"]) == (0.1, 0.9)
    for found, truth in zip((low, high), draw.truth[::2, 80], strict=True):
        assert found["lower"][0] < truth < found["upper"][0] < found["lower"][0] + 3
    reply = service.http.post(f"/v1/models/{model}/predict", json={"columns": {"x": [0.5] * 1001}})
    refused(reply, 413, "1,000")
    exported = service.http.get(f"/v1/models/{model}/export")
    assert "with-training-rows" in exported.headers["content-disposition"]

"""The Python client, against a running service."""

import re
import subprocess
import sys

import httpx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from app import examples
from cate_client import Client, ServiceError, ServiceWarning, served
from tests.services import ADMIN_KEY, PREDICT_KEY, QUICK, ROOT, new_name

SPEC = {
    "outcome": "spend",
    "treatment": "coupon",
    "features": ["age", "visits", "region"],
    "estimator": QUICK,
}
TABLE = examples.table(1200)
pytestmark = pytest.mark.filterwarnings("ignore::cate_client.ServiceWarning")


@pytest.fixture
def client(service):
    with Client(service.url, progress=False) as opened:
        yield opened


@pytest.fixture(scope="module")
def model(service):
    with Client(service.url, progress=False) as client:
        yield client.fit(TABLE, new_name(), **SPEC, holdout={"fraction": 0.25})


@pytest.mark.parametrize("page", ["README.md", "client/README.md"])
def test_the_readmes_lines_run_with_a_progress_bar_and_no_heavy_import(service, page):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    code = code.replace("http://localhost:8000", service.url).replace('"offers"', repr(new_name()))
    code += "import sys; assert not {'numba', 'sklearn', 'fastapi', 'engine'} & {*sys.modules}"
    done = subprocess.run(
        [sys.executable, "-c", f"import sys; sys.path[0] = 'client'\n{code}"],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "fit: succeeded 100%" in done.stderr, done.stderr


def test_a_frame_comes_back_as_its_own_kind(service, model):
    wanted = service.predict(model.ref, rows=TABLE[:5].to_dicts())["effects"][0]["estimate"]
    pandas = TABLE[:5].to_pandas().set_axis(list("abcde")).assign(junk=[1, "x", [], None, {}])
    pandas["region"] = pandas["region"].astype("category")
    for frame, kind in (
        (pandas, pd.DataFrame),
        (TABLE[:5], pl.DataFrame),
        (TABLE[:5].lazy(), pl.DataFrame),
        (TABLE[:5].to_arrow(), pa.Table),
    ):
        found = model.predict(frame, include=["baseline"], level=0.9)
        assert isinstance(found, kind) and np.array(found["estimate:1"]).tolist() == wanted
    assert list(model.predict(pandas).index) == list("abcde")
    assert model.predict(TABLE[:0]).shape == (0, 4)


def test_batches_join_up_and_one_too_large_is_halved(model, guarded, monkeypatch):
    whole = model.predict(TABLE)
    monkeypatch.setattr(served, "BATCH_ROWS", 500)
    with pytest.warns(ServiceWarning, match="row 100.*counted from row 1,000"):
        model.predict(TABLE.with_columns(TABLE["age"].clone().scatter(1100, 200)))
    assert model.predict(TABLE).equals(whole)
    monkeypatch.undo()
    with Client(guarded.url, PREDICT_KEY) as limited:
        assert limited.model("coupons").predict(TABLE).height == 1200
        assert limited.model("coupons")._repr_html_() is None
    with (
        Client(guarded.url, ADMIN_KEY[1:]) as stranger,
        pytest.raises(ServiceError, match="valid API key"),
    ):
        stranger.models()


def test_errors_are_the_services_own_and_leave_no_upload(client, model):
    with pytest.raises(ServiceError, match="misspelt as 'Age'") as raised:
        model.predict(TABLE.rename({"age": "Age"}))
    assert (raised.value.status, raised.value.code) == (422, "missing_feature")
    before = len(client.datasets())
    with pytest.raises(ServiceError, match="clearly predict the arm"):
        client.fit(TABLE.with_columns(age="coupon"), new_name(), **SPEC, propensity="randomized")
    assert len(client.datasets()) == before
    with pytest.raises(ServiceError, match=r"no route|no model"):
        client.model("../datasets").info  # noqa: B018


def test_a_lost_reply_or_a_busy_service_makes_nothing_twice(client, monkeypatch):
    send, faults = httpx.HTTPTransport.handle_request, {}

    def flaky(transport, request):
        count = faults[key] = faults.get(key := request.headers["idempotency-key"], 0) + 1
        if count == 1:
            return httpx.Response(503)
        reply = send(transport, request)
        if count == 2:
            reply.read()
            raise httpx.ReadError("lost")
        return reply

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", flaky)
    monkeypatch.setattr("cate_client.transport._LONGEST_PAUSE", 0)
    before, name = len(client.datasets()), new_name()
    model = client.fit(ROOT / "examples/coupons.csv", name, **SPEC)
    assert [each["version"] for each in client.models(name)] == [1]
    assert len(client.datasets()) == before + 1
    model.delete()
    client.transport.retries = 1
    with pytest.raises(ConnectionError):
        client.models()


def test_from_evidence_to_decisions(client, model, tmp_path):
    young, old = model.groups({"column": "age", "edges": [34]})["groups"]
    assert young["lower"] > old["upper"] and model.average_effects[0]["relative"]["lower"] > 0
    policy = model.learn_policy(costs={"1": 3}, value_per_outcome=0.5)
    policy.set_alias("live")
    live, rows = (
        client.policy(policy.ref.replace("@1", "@live")),
        TABLE[:3].with_columns(age=pl.Series([20, 20, 65])),
    )
    made = live.decide(rows, include=["reasons"], key_column="customer")
    assert made["arm"].to_list() == ["1", "1", "0"] and made["reasons"][0].startswith("age = 20")
    assert live.decide(rows, eligible_arms=[[0], [0, 1], [1]])["probability:1"].to_list() == [
        0,
        1,
        1,
    ]
    new, before = examples.table(800, seed=1).to_pandas(), len(client.datasets())
    judged = model.evaluate(new, policy=policy, compare=[{"column": "visits"}])
    assert judged["versus"][-1]["verdict"] == "better" and model.evaluate()["rows"] == 300
    scored = model.score(new, policy=live, budget={"share": 0.1})["table"]
    assert (scored["arm"] == "1").sum() == 80 and len(client.datasets()) == before
    assert model.weights(examples.ROWS[0], limit=3)["count"] > 3
    model.export(tmp_path / "model")
    assert (
        client.import_model(tmp_path / "model", new_name())
        .predict(rows)
        .equals(model.predict(rows))
    )
    assert "What works" in model._repr_html_() and "<h1>" not in model._repr_html_()


def test_prices_doses_and_curves(client):
    spec = {
        key: value for key, value in examples.DEMAND_SPEC.items() if key not in ("name", "dataset")
    }
    demand, rows = (
        client.fit(TABLE, new_name(), **spec | {"estimator": "dml"}),
        TABLE[:4].to_pandas(),
    )
    found = demand.prices(
        rows, unit_cost=3, current_price={"column": "price"}, bounds={"min": 4, "max": 7}
    )
    assert found["price"].tolist() == pytest.approx(
        3 / (1 + 1 / (rows["age"] / 50 - 3.5)), rel=0.05
    )
    curve = demand.curve(rows, at=np.array([4, 5.5]), reference=5.5)
    assert (curve["lower:units:4"] > 0).all() and (curve["estimate:units:5.5"] == 0).all()
    assert (
        demand.doses(rows, cost_per_unit=1, bounds={"min": 4, "max": 7}, budget={"total": 20})[
            "dose"
        ].tolist()
        == [4] * 4
    )

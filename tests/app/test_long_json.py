"""JSON that is read and written in pieces is the JSON that would be read and written whole."""

import json
from collections.abc import Mapping

import numpy as np
import orjson
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app import examples
from app.json import reading, writing
from engine.core.errors import InputError
from store.settings import Settings
from tests.services import new_name, refused

TEXTS = st.text('[]{},:"\\aé ', max_size=6)
LEAVES = TEXTS | st.integers(-99, 99) | st.none() | st.booleans() | st.just(1.5)
VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner))
SETTINGS = Settings()
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)


def in_pieces(text, size):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reading, "PIECE_BYTES", size)
        patch.setattr(reading, "_SHORT_BYTES", 0)
        return reading.plain(reading.Document(bytearray(text), SETTINGS).root())


@seeded
@given(VALUES, st.integers(1, 40), st.sampled_from([None, 0, 2]))
def test_any_value_comes_back(value, size, indent):
    assert in_pieces(json.dumps(value, indent=indent).encode() + b"\n", size) == value


@seeded
@given(
    VALUES,
    st.integers(1, 40),
    st.floats(0, 1),
    st.integers(0, 1),
    st.sampled_from(["", *'[]{},:"1 ']),
)
def test_a_slip_is_refused_exactly_when_it_would_be_whole(value, size, share, length, junk):
    text = json.dumps([value, {"a": value}]).encode()
    at = int(share * len(text))
    text = text[:at] + junk.encode() + text[at + length :]
    try:
        expected = orjson.loads(text)
    except orjson.JSONDecodeError:
        with pytest.raises(InputError):
            in_pieces(text, size)
    else:
        assert in_pieces(text, size) == expected


def test_rows_are_counted_without_being_parsed():
    text = bytearray(b'{"rows": [' + b'{"a": 1},' * 100_000 + b"{}]}")
    parsed = []
    root = reading.Document(text, SETTINGS, lambda part: parsed.append(part) or "rows").root()
    assert isinstance(root, Mapping) and len(root["rows"]) == 100_001
    assert parsed == [b'"rows"']


@seeded
@given(VALUES)
def test_any_value_is_written(value):
    assert json.loads(b"".join(writing.pieces(value))) == value


@pytest.fixture(scope="module")
def frame():
    gaps = pl.when(pl.col("customer") % 9001 > 0).then("age")
    return examples.table(30_000).select("customer", gaps, "visits", "region")


def test_a_long_request_gives_what_its_parts_give(service, quick_model, frame):
    parts = [service.predict(quick_model, rows=p.to_dicts()) for p in frame.iter_slices(1000)]
    upper = [value for part in parts for value in part["effects"][0]["upper"]]
    columns = frame.to_dict(as_series=False)
    for body in ({"rows": frame.to_dicts()}, {"columns": columns}):
        reply = service.predict(quick_model, **body)
        assert reply["effects"][0]["upper"] == upper
        assert reply["warnings"][0]["rows"] == [9000, 18001, 27002]
    tensors = [
        {"name": name, "shape": [len(frame)], "datatype": "BYTES", "data": columns[name]}
        for name in ("age", "visits", "region")
    ]
    rows = frame.drop("customer").rows()
    matrix = {"name": "all", "shape": [len(frame), 3], "datatype": "BYTES", "data": rows}
    for inputs in (tensors, [matrix]):
        body = {"inputs": inputs, "outputs": [{"name": "upper"}]}
        reply = service.call("POST", f"/v2/models/{quick_model}/infer", body)
        assert reply["outputs"][0]["data"] == upper


def test_a_fault_far_into_a_request_is_named_by_its_row(service, quick_model, frame):
    path, rows = f"/v1/models/{quick_model}/predict", frame.to_dicts()
    rows[25_000]["visits"] = "often"
    columns = {name: [row[name] for row in rows] for name in frame.columns}
    for body in ({"rows": rows}, {"columns": columns}):
        assert refused(service.http.post(path, json=body), 422, "row 25000 ")["row"] == 25_000
    del rows[20_000]["region"]
    refused(service.http.post(path, json={"rows": rows}), 422, "Row 20000 lacks")


def test_each_of_many_rows_keeps_its_own_eligible_arms(service, quick_model, frame):
    name = new_name()
    service.run("/v1/policies", {"name": name, "model": quick_model})
    arms = np.random.default_rng(0).choice(["0", "1"], len(frame))
    body = {
        "rows": frame.to_dicts(),
        "eligible_arms": arms[:, None].tolist(),
        "key_column": "customer",
    }
    path = f"/v1/policies/{name}/decide"
    assert service.call("POST", path, body)["arm"] == arms.tolist()
    body["eligible_arms"][-1] = "1"
    refused(service.http.post(path, json=body), 422, "eligible_arms")


def test_long_options_and_wide_objects_are_refused(service, quick_model):
    path, long = f"/v1/models/{quick_model}/predict", [0] * 2_500_000
    for body in ({"rows": [], "level": long}, {"rows": [{"age": "9" * 5_000_000}]}):
        refused(service.http.post(path, json=body), 413, "CATE_MAX_OPTIONS_BYTES")
    refused(service.http.post("/v1/models", json={"name": "9" * 5_000_000}), 413, "OPTIONS_BYTES")
    wide = dict.fromkeys(map(str, range(20_000)))
    refused(service.http.post(path, json={"rows": [wide]}), 413, "CATE_MAX_COLUMNS")

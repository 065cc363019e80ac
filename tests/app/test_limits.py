"""Past a limit the refusal is clear, and the service stays up. `guarded` has small limits."""

import gzip
import io
import json
import re
import socket
from contextlib import ExitStack, contextmanager

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app import examples
from app.json.reading import Document
from engine.core.errors import InputError
from store.settings import Settings
from tests.running import until
from tests.services import ADMIN_KEY, ROOT, ROWS, copy_model, new_name, refused, spec

PREDICT = "/v1/models/coupons/predict"
MIB = 2**20


@pytest.fixture
def http(guarded):
    yield guarded.http
    until(lambda: guarded.http.post(PREDICT, json={"rows": ROWS}).is_success)
    until(lambda: not any((guarded.data_dir / "scratch").iterdir()))


def parquet(frame):
    buffer = io.BytesIO()
    frame.write_parquet(buffer)
    return buffer.getvalue()


@contextmanager
def unfinished(service, path, count, length):
    """Requests that have sent their headers and no body, as a slow caller's have."""
    head = f"POST {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {ADMIN_KEY}\r\n"
    address = ("127.0.0.1", service.http.base_url.port)
    with ExitStack() as stack:
        callers = [stack.enter_context(socket.create_connection(address, 30)) for _ in range(count)]
        for caller in callers:
            caller.sendall(
                f"{head}Content-Length: {length}\r\nExpect: 100-continue\r\n\r\n".encode()
            )
        yield [caller.recv(4096) for caller in callers]


def test_a_body_that_says_it_is_too_large_is_not_waited_for(guarded):
    for path in ("/v1/datasets", "/v1/models/import", "/v1/models", PREDICT):
        with unfinished(guarded, path, 1, 2**40) as (reply,):
            assert reply.startswith(b"HTTP/1.1 413")


def test_a_body_of_unstated_size_is_cut_off(http):
    for path, setting in [
        ("/v1/datasets", "UPLOAD"),
        ("/v1/models", "REQUEST"),
        (PREDICT, "REQUEST"),
    ]:
        reply = http.post(path, content=(b" " * MIB for _ in range(3)))
        refused(reply, 413, f"CATE_MAX_{setting}_BYTES")


def test_files_past_a_limit_once_read(http):
    wide = pl.DataFrame({f"x{i}": [1, 2] for i in range(51)})
    refused(http.post("/v1/datasets", content=wide.write_csv()), 413, "50")
    tall = pl.DataFrame({"x": np.zeros(20_000_001, np.int8)})
    refused(http.post("/v1/datasets", content=parquet(tall)), 413, "20,000,000")
    inflating = gzip.compress(b"a,b\n") + gzip.compress(b"1,2\n" * MIB) * 300
    refused(http.post("/v1/datasets", content=inflating), 413)


def test_a_small_file_that_needs_much_memory(http):
    packed = parquet(pl.DataFrame({"region": ["x" * 300 * MIB], "age": [1], "visits": [1]}))
    for path in ("/v1/datasets", PREDICT):
        refused(http.post(path, content=packed), 413, "CATE_MAX_UPLOAD_MEMORY")


def test_rows_per_request_in_every_form(http):
    frame = examples.table(501)
    bodies = [
        json.dumps({"rows": frame.to_dicts()}),
        json.dumps({"columns": frame.to_dict(as_series=False)}),
        frame.write_ipc(None).getvalue(),
        parquet(frame),
    ]
    for body in bodies:
        refused(http.post(PREDICT, content=body), 413, "CATE_MAX_REQUEST_ROWS")
    assert http.post(PREDICT, json={"rows": frame.head(500).to_dicts()}).is_success


def test_a_reply_is_limited_by_its_numbers(service, guarded, http):
    model = service.fit(**spec(treatment={"column": "region", "control": "west"}, features=["age"]))
    path = f"/v1/models/{copy_model(service, model['model'], guarded, new_name())}/predict"
    body = {"columns": {"age": [30] * 251}}
    assert refused(http.post(path, json=body), 413, "CATE_MAX_REPLY_NUMBERS")["limit"] == 250
    assert http.post(path, json=body | {"intervals": False}).is_success


def test_json_depth(http):
    for path in (PREDICT, "/v1/models"):
        for depth in (40, 100_000):
            body = '{"rows": ' + "[" * depth + "]" * depth + "}"
            refused(http.post(path, content=body), 422, "CATE_MAX_JSON_DEPTH")


TEXTS = st.text('[]{}"\\a', max_size=8)
VALUES = st.recursive(TEXTS, lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner))


def depth_of(value):
    if isinstance(value, str):
        return 0
    return 1 + max(map(depth_of, value.values() if isinstance(value, dict) else value), default=0)


@settings(derandomize=True, deadline=None, database=None)
@given(VALUES)
def test_depth_is_exact_whatever_the_strings_hold(value):
    text, depth = bytearray(json.dumps([[value]]).encode()), 2 + depth_of(value)
    assert Document(text, Settings(max_json_depth=depth)).root() == [[value]]
    with pytest.raises(InputError):
        Document(text, Settings(max_json_depth=depth - 1)).root()


def test_specs_past_a_limit_are_refused_before_queueing(http):
    for changes, told in [
        ({"estimator": {"type": "causal_forest", "trees": 102}}, "100"),
        ({"estimator": "t_learner", "bootstrap": {"replicates": 21}}, "20"),
        ({"treatment": {"column": "region", "control": "west"}, "features": []}, "arms"),
    ]:
        refused(http.post("/v1/models", json=spec(**changes)), 422, told)


def test_a_full_queue(guarded, http):
    jobs = [guarded.call("POST", "/v1/models", spec()) for _ in range(2)]
    reply = http.post("/v1/models", json=spec())
    refused(reply, 503, "CATE_MAX_QUEUED_JOBS")
    assert reply.headers["retry-after"]
    assert guarded.health()["status"] == "degraded"
    for job in jobs:
        guarded.call("POST", f"/v1/jobs/{job['id']}/cancel")


@pytest.mark.parametrize(
    ("path", "count", "length", "setting"),
    [
        ("/v1/datasets", 2, 100, "UPLOADS"),
        (PREDICT, 2, MIB, "BATCHES"),
        (PREDICT, 6, 100, "REQUESTS"),
    ],
)
def test_overload_is_a_503_that_spares_the_probes(guarded, http, path, count, length, setting):
    with unfinished(guarded, path, count, length) as replies:
        assert all(reply.startswith(b"HTTP/1.1 100") for reply in replies)
        reply = http.post(path, content=b" " * length)
        refused(reply, 503, f"CATE_MAX_OPEN_{setting}")
        assert reply.headers["retry-after"] == "1"
        assert http.get("/health/ready").is_success
        assert http.post(PREDICT, json={"rows": ROWS}).is_success == (setting != "REQUESTS")


def test_the_model_cache_is_bounded_and_reloads(guarded, http):
    refs = [copy_model(guarded, "coupons", guarded, new_name()) for _ in range(4)]
    effects = [guarded.predict(ref, rows=ROWS)["effects"] for ref in refs * 2]
    assert all(effect == effects[0] for effect in effects)
    metrics = dict(
        re.findall(r'^(cate_cache\w+)\{kind="model"\} (.+)', http.get("/metrics").text, re.M)
    )
    assert float(metrics["cate_cache_bytes"]) <= 400 * 1024
    assert float(metrics["cate_cache_loads_total"]) >= 8


def test_every_setting_is_documented():
    page = (ROOT / "docs/operations.md").read_text()
    assert [name for name in Settings.model_fields if f"`CATE_{name.upper()}`" not in page] == []

"""Upload, fit and predict, on one host and across several."""

import gzip
import io
import json

import polars as pl
import pyarrow as pa
import pytest

from app import examples
from engine.model.file import load
from tests.services import ROWS, SLOW, new_name, refused, spec

ARROW = "application/vnd.apache.arrow.stream"


@pytest.fixture(scope="module")
def model(each_service):
    return each_service.fit(**spec(estimator={"type": "causal_forest", "trees": 200}))["model"]


def test_predictions_recover_the_simulated_effects(each_service, model):
    reply = each_service.predict(model, rows=ROWS, level=0.99)
    (effect,) = reply["effects"]
    assert (reply["model"], reply["level"], effect["treatment"]) == (model, 0.99, "1")
    assert effect["estimate"] == pytest.approx([12, 3], abs=1.5)
    for lower, estimate, upper in zip(
        *map(effect.get, ("lower", "estimate", "upper")), strict=True
    ):
        assert lower < estimate < upper


def test_a_model_shows_its_resolved_spec_and_average_effect(each_service, model):
    shown = each_service.model(model)
    assert shown["model"] == model
    assert shown["spec"]["treatment"]["kind"] == "discrete"
    assert shown["average_effects"][0]["estimate"] == pytest.approx(2 + 8 * 17 / 53 + 1.5, abs=0.6)


def test_every_form_of_body_gives_the_same_answer(each_service, model):
    frame = examples.table(3000, seed=1)
    expected = each_service.predict(model, rows=frame.to_dicts())
    assert each_service.predict(model, columns=frame.to_dict(as_series=False)) == expected
    parquet = io.BytesIO()
    frame.write_parquet(parquet)
    bodies = [frame.write_ipc(None), frame.write_ipc_stream(None, compression="zstd"), parquet]
    path = f"/v1/models/{model}/predict"
    for body in bodies:
        assert each_service.call("POST", path, content=body.getvalue()) == expected

    stream = frame.write_ipc_stream(None).getvalue()
    reply = each_service.http.post(path, content=stream, headers={"Accept": ARROW})
    table = pa.ipc.open_stream(reply.content).read_all()
    assert table["upper:1"].to_pylist() == expected["effects"][0]["upper"]
    assert json.loads(table.schema.metadata[b"model"]) == model
    narrow = each_service.call("POST", path, content=stream, params={"level": 0.5})
    assert narrow["effects"][0]["upper"][0] < expected["effects"][0]["upper"][0]


def test_intervals_can_be_skipped_and_rows_can_be_none(each_service, model):
    (effect,) = each_service.predict(model, rows=ROWS, intervals=False)["effects"]
    assert effect["lower"] is None
    assert effect["estimate"] == each_service.predict(model, rows=ROWS)["effects"][0]["estimate"]
    assert each_service.predict(model, rows=[])["effects"][0]["estimate"] == []


def test_uploads_raw_gzipped_and_multipart_agree(each_service):
    text = examples.table_text(50).encode()
    forms = [{"content": text}, {"content": gzip.compress(text)}, {"files": {"file": text}}]
    replies = [each_service.http.post("/v1/datasets", **form) for form in forms]
    assert [reply.status_code for reply in replies] == [201] * 3
    shown = [each_service.call("GET", reply.headers["location"]) for reply in replies]
    assert shown[0]["rows"] == 50
    assert shown[0]["preview"] == pl.read_csv(text).head(10).to_dicts()
    assert shown[0]["columns"] == shown[1]["columns"] == shown[2]["columns"]

    page = each_service.call("GET", "/v1/datasets", params={"limit": 2, "offset": 1})
    assert [item["id"] for item in page["items"]] == [shown[1]["id"], shown[0]["id"]]
    each_service.call("DELETE", replies[0].headers["location"])
    refused(each_service.http.get(replies[0].headers["location"]), 404, shown[0]["id"])


def test_a_failed_fit_gives_its_reason_and_no_model(each_service):
    # Only the rows can show that the arms were not given at random.
    frame = examples.table(1000).with_columns(coupon=(pl.col("age") > 40).cast(int))
    request = spec(dataset=each_service.upload(frame))
    job = each_service.wait(each_service.call("POST", "/v1/models", request))
    assert (job["status"], job["model"], job["error"]["status"]) == ("failed", None, 422)
    assert "randomized" in job["error"]["detail"]
    refused(each_service.http.get(f"/v1/models/{request['name']}"), 404)


def test_events_follow_a_job_to_its_end(each_service):
    reply = each_service.http.post("/v1/models", json=spec())
    assert reply.status_code == 202
    stream = each_service.http.get(reply.headers["location"] + "/events")
    assert stream.headers["content-type"].startswith("text/event-stream")
    events = [json.loads(line[5:]) for line in stream.text.splitlines() if line.startswith("data:")]
    assert events[0]["status"] in ("queued", "running")
    assert (events[-1]["status"], events[-1]["progress"]) == ("succeeded", 1)
    assert [e["progress"] for e in events] == sorted(e["progress"] for e in events)


def test_jobs_wait_their_turn_hold_their_dataset_and_can_be_canceled(each_service):
    dataset = each_service.upload(examples.table(3000))
    slow = [spec(dataset=dataset, estimator=SLOW) for _ in range(2)]
    first = each_service.call("POST", "/v1/models", slow[0], headers={"Prefer": "wait=1"})
    second = each_service.call("POST", "/v1/models", slow[1])
    assert (first["status"], second["status"]) == ("running", "queued")
    each_service.upload(examples.table(10))  # An upload does not wait behind them.
    refused(each_service.http.delete(f"/v1/datasets/{dataset}"), 409, "cancel")
    refused(each_service.http.delete(f"/v1/jobs/{first['id']}"), 409, "Cancel")
    for job in (second, first, first):
        assert each_service.call("POST", f"/v1/jobs/{job['id']}/cancel")["status"] == "canceled"
    done = each_service.fit(**spec())
    assert each_service.call("POST", f"/v1/jobs/{done['id']}/cancel")["status"] == "succeeded"
    assert each_service.call("GET", f"/v1/jobs/{second['id']}")["attempt"] == 0
    each_service.call("DELETE", f"/v1/datasets/{dataset}")
    each_service.call("DELETE", f"/v1/jobs/{done['id']}")
    assert each_service.predict(done["model"], rows=ROWS)["model"] == done["model"]


def test_versions_and_aliases(each_service):
    name, http = new_name(), each_service.http
    for seed in (1, 2):
        assert each_service.fit(**spec(name=name, seed=seed))["model"] == f"{name}@{seed}"
        assert each_service.predict(name, rows=ROWS)["model"] == f"{name}@{seed}"
    alias = f"/v1/models/{name}/aliases/live"
    for version in (2, 1):
        each_service.call("PUT", alias, {"version": version})
        assert each_service.predict(f"{name}@live", rows=ROWS)["model"] == f"{name}@{version}"
    listed = each_service.call("GET", "/v1/models", params={"name": name})["items"]
    assert [(item["version"], item["aliases"]) for item in listed] == [(2, []), (1, ["live"])]

    refused(http.put(alias, json={"version": 9}), 404, f"{name}@9")
    refused(http.put(f"/v1/models/{name}/aliases/7", json={"version": 1}), 422, "digits")
    refused(http.delete(f"/v1/models/{name}"), 422, "all=true")
    refused(http.delete(f"/v1/models/{name}@1"), 409, "live")
    refused(http.delete(f"/v1/models/{name}?all=true"), 409, "live")
    each_service.call("DELETE", f"/v1/models/{name}@2")
    assert each_service.predict(name, rows=ROWS)["model"] == f"{name}@1"
    each_service.call("DELETE", alias)
    each_service.call("DELETE", f"/v1/models/{name}?all=true")
    for ref in (name, f"{name}@live"):
        refused(http.post(f"/v1/models/{ref}/predict", json={"rows": ROWS}), 404, ref)
    assert each_service.fit(**spec(name=name))["model"] == f"{name}@3"


def test_an_exported_model_answers_alike_after_import_and_in_python(each_service, model, tmp_path):
    path, name = tmp_path / "model", new_name()
    path.write_bytes(content := each_service.http.get(f"/v1/models/{model}/export").content)
    imported = each_service.call("POST", f"/v1/models/import?name={name}", content=content)
    assert imported["average_effects"] == each_service.model(model)["average_effects"]
    effects = each_service.predict(model, rows=ROWS)["effects"]
    assert each_service.predict(name, rows=ROWS)["effects"] == effects
    loaded = load(path)
    assert (
        loaded.predict(loaded.schema.encode_rows(ROWS)[0]).upper[0].tolist() == effects[0]["upper"]
    )

    for damaged in (content[:-9], content[:-1] + bytes([content[-1] ^ 1]), b"age,spend\n1,2\n"):
        reply = each_service.http.post(f"/v1/models/import?name={name}", content=damaged)
        refused(reply, 422, "model file")
    assert each_service.model(name)["version"] == 1


def test_a_retried_post_makes_nothing_new(each_service, model):
    exported = each_service.http.get(f"/v1/models/{model}/export").content
    requests = {
        "/v1/datasets": examples.table_text(20).encode(),
        "/v1/models": json.dumps(spec()).encode(),
        "/v1/models/import": exported,
    }
    for path, content in requests.items():
        key = {"Idempotency-Key": new_name()}
        first, again = (each_service.http.post(path, content=content, headers=key) for _ in "12")
        assert first.is_success and first.status_code == again.status_code
        assert first.headers["location"] == again.headers["location"]
        other = each_service.http.post("/v1/datasets", content=b"a,b\n1,2\n", headers=key)
        refused(other, 422, "Idempotency-Key")

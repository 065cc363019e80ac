"""A bad request gets a problem that names its cause, and no input gives a 500."""

import os
import subprocess
import sys

import pytest

from app import examples
from tests.services import ROWS, copy_model, make_service, refused, spec, upload_coupons

ARROW = examples.table(5).write_ipc_stream(None).getvalue()


@pytest.mark.parametrize(
    ("body", "told"),
    [
        (b"", "JSON"),
        (b"age=25", "JSON"),
        (b'{"rows": [{"age": NaN}]}', "null"),
        (b'{"rows": [{"age": "\\ud800"}]}', "JSON"),
        (b"\xff\xfe{}", "JSON"),
        (b"[]", "rows"),
        (b'{"rows": [], "columns": {}}', "either"),
        (b'{"rows": [3]}', "Row 0"),
        (b'{"rows": [{"age": 25, "region": "west"}]}', "visits"),
        (b'{"rows": [{"age": "old", "visits": 1, "region": "west"}]}', "old"),
        (b'{"columns": {"age": [1, 2], "visits": [1], "region": ["west"]}}', "visits"),
        (b'{"rows": [], "level": 95}', "level"),
        (b'{"rows": [], "levle": 0.9}', "levle"),
        (ARROW[:-40], "Arrow"),
        (b"PAR1 and nothing more", "read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_predict_bodies(service, quick_model, body, told):
    refused(service.http.post(f"/v1/models/{quick_model}/predict", content=body), 422, told)


def test_odd_rows_are_answered_with_warnings(service, quick_model):
    rows = [{"age": 200, "visits": None, "region": "east", "note": "[" * 99}]
    codes = {warning["code"] for warning in service.predict(quick_model, rows=rows)["warnings"]}
    assert codes >= {"out_of_range", "new_missing", "unseen_label"}


@pytest.mark.parametrize(
    ("changes", "status", "told"),
    [
        ({"outcome": "spent"}, 422, "spent"),
        ({"featurs": []}, 422, "featurs"),
        ({"name": "a@b"}, 422, "name"),
        ({"estimator": {"type": "causal_forest", "tress": 5}}, 422, "tress"),
        ({"dataset": "no\x00such"}, 404, "dataset"),
    ],
)
def test_bad_specs_are_refused_before_queueing(each_service, changes, status, told):
    before = each_service.call("GET", "/v1/jobs")["total"]
    refused(each_service.http.post("/v1/models", json=spec(**changes)), status, told)
    assert each_service.call("GET", "/v1/jobs")["total"] == before


def test_bad_uploads_leave_nothing(service):
    before, post = service.call("GET", "/v1/datasets")["total"], service.http.post
    refused(post("/v1/datasets"), 422, "empty")
    refused(post("/v1/datasets", files={"data": b"a\n1\n"}), 422, "`file`")
    refused(post("/v1/datasets?nmae=x", content=b"a\n1\n"), 422, "nmae")
    refused(post("/v1/datasets", content=b"\x1f\x8b\x08 broken"), 422)
    cut = b'--b\r\nContent-Disposition: form-data; name="file"\r\n\r\na,b\n1,2\n3,'
    form = {"Content-Type": "multipart/form-data; boundary=b"}
    refused(post("/v1/datasets", content=cut, headers=form), 422, "complete")
    assert service.call("GET", "/v1/datasets")["total"] == before


def test_the_frameworks_own_errors_are_problems(service):
    refused(service.http.get("/v1/modles"), 404, "/v1/modles")
    reply = service.http.put("/v1/models")
    refused(reply, 405, "PUT")
    assert reply.headers["allow"] == "GET, POST"
    refused(service.http.get("/v1/jobs?limit=0"), 422, "limit")
    gzipped = {"Content-Encoding": "gzip"}
    refused(service.http.post("/v1/models", json=ROWS, headers=gzipped), 415, "uncompressed")


def test_schemathesis_finds_no_500_and_no_reply_off_its_schema(service, quick_model, tmp_path):
    """CATE_FUZZ_EXAMPLES and CATE_FUZZ_SEED make a longer or another sweep."""
    examples_each = os.environ.get("CATE_FUZZ_EXAMPLES", "3")
    checks = "not_a_server_error,status_code_conformance,content_type_conformance"
    (tmp_path / "schemathesis.toml").write_text(
        '[parameters]\n"header.Prefer" = "wait=0"\n"path.ref" = "coupons"\n'
    )
    with make_service(tmp_path, workers=0, max_queued_jobs=10**6) as target:
        copy_model(service, quick_model, upload_coupons(target), "coupons")
        options = {
            "--checks": f"{checks},response_schema_conformance",
            "--phases": "examples,fuzzing",
            "--max-examples": examples_each,
            "--seed": os.environ.get("CATE_FUZZ_SEED", "1"),
            "--generation-database": "none",
            "--suppress-health-check": "all",
            # A waiting job's events never end, and deleting would take away what the rest needs.
            "--exclude-operation-id": "follow_job",
            "--exclude-method": "DELETE",
        }
        program = os.path.join(os.path.dirname(sys.executable), "schemathesis")
        command = [program, "run", f"{target.url}/openapi.json", *map("=".join, options.items())]
        ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout[-8000:] + ended.stderr

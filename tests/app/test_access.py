"""Keys and their scopes, and what protects a service that has none."""

import os
import socket
import subprocess

import httpx
import pytest

from tests.browser import authorize, browser_page
from tests.running import CATE, free_port
from tests.services import ADMIN_KEY, PREDICT_KEY, ROOT, ROWS, refused, spec

PREDICT = "/v1/models/coupons/predict"


@pytest.fixture
def stranger(guarded):
    with httpx.Client(base_url=guarded.url, trust_env=False) as http:
        yield http


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def test_every_route_but_the_probes_needs_a_key(stranger):
    document = stranger.get("/openapi.json").json()
    assert document["components"]["securitySchemes"]["key"]["scheme"] == "bearer"
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            probe = "/health/" in path
            assert ("security" not in operation) == probe
            for headers in ({}, bearer(ADMIN_KEY[:-1]), bearer(ADMIN_KEY + ":admin")):
                reply = stranger.request(method, path, headers=headers)
                assert reply.status_code == (200 if probe else 401), path
    assert stranger.get("/docs").is_success
    assert stranger.get("/v1/models").headers["www-authenticate"] == "Bearer"


def test_a_predict_key_can_ask_but_not_change_or_take_data(stranger):
    stranger.headers.update(bearer(PREDICT_KEY))
    assert stranger.post(PREDICT, json={"rows": ROWS}).is_success
    for path in ("/v1/models/coupons", "/v2/models/coupons", "/metrics"):
        assert stranger.get(path).is_success
    for method, path in [
        ("POST", "/v1/models"),
        ("POST", "/v1/models/import"),
        ("POST", "/v1/models/coupons/weights"),
        ("DELETE", "/v1/models/coupons@1"),
        ("PUT", "/v1/models/coupons/aliases/predict"),
        ("GET", "/v1/models/coupons/export"),
        ("GET", "/v1/datasets"),
        ("GET", "/"),
    ]:
        refused(stranger.request(method, path), 403, "admin")


def test_a_browser_gives_the_key_as_a_password_for_reading_only(stranger):
    asked = stranger.get("/", headers={"Accept": "text/html"})
    assert asked.headers["www-authenticate"].startswith("Basic")
    assert stranger.get("/", auth=("", ADMIN_KEY)).is_success
    refused(stranger.post("/v1/models", json=spec(), auth=("", ADMIN_KEY)), 401)


def test_swagger_ui_takes_a_key_and_uploads_a_file(guarded):
    with browser_page(guarded.url) as (page, faults):
        page.goto("/docs#/Datasets/upload_dataset")
        authorize(page, ADMIN_KEY)
        page.locator("input[type=file]").set_input_files(ROOT / "examples/coupons.csv")
        with page.expect_response("**/v1/datasets*") as sent:
            page.get_by_role("button", name="Execute").click()
        dataset = sent.value.json()
    assert (dataset["name"], dataset["rows"], faults) == (None, 3000, [])


def test_keys_never_reach_the_log(guarded, stranger):
    stranger.get("/v1/models", params={"key": ADMIN_KEY}, headers=bearer(PREDICT_KEY))
    guarded.call("GET", "/v1/jobs")
    log = guarded.process.log.read_text()
    assert "/v1/models" in log
    assert ADMIN_KEY not in log and PREDICT_KEY not in log


def test_without_keys_other_sites_pages_are_refused(service):
    refused(service.http.get("/v1/models", headers={"Host": "shop.example:8000"}), 403, "localhost")
    for origin in ("https://shop.example", "http://127.0.0.1:1", "null"):
        reply = service.http.post("/v1/models", json=spec(), headers={"Origin": origin})
        refused(reply, 403, "origin")
    for headers in ({"Origin": service.url}, {"Host": "localhost:8000"}, {"Host": "[::1]"}):
        assert service.http.get("/v1/models", headers=headers).is_success


@pytest.mark.parametrize(
    ("arguments", "variables", "told"),
    [
        ("serve --host 0.0.0.0 --port {taken}", {}, "CATE_API_KEYS"),
        ("serve --port {taken}", {}, "in use"),
        ("serve --port {free}", {"CATE_API_KEYS": "predict:s3cret"}, "KEY:admin"),
        ("serve --port {free}", {"CATE_MAX_ROWS": "many"}, "CATE_MAX_ROWS"),
        ("worker", {"CATE_REDIS_URL": ""}, "CATE_REDIS_URL"),
    ],
)
def test_a_mistaken_start_is_refused_in_one_line(arguments, variables, told, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        words = arguments.format(taken=taken.getsockname()[1], free=free_port()).split()
        environment = os.environ | {"CATE_API_KEYS": ""} | variables
        options = {"cwd": tmp_path, "capture_output": True, "text": True, "timeout": 120}
        ended = subprocess.run([*CATE, *words], env=environment, **options)
    (line,) = ended.stderr.splitlines()
    assert ended.returncode == 2 and told in line and "s3cret" not in line

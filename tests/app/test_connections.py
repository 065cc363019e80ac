"""Callers as they really come: asking for HTTP/2, in chunks, behind proxies, or falling silent."""

import json
import signal
import socket
import subprocess
import time
from contextlib import ExitStack
from http.client import HTTPResponse
from pathlib import Path

import httpx
import pytest

from app import examples
from tests.browser import browser_page
from tests.running import until
from tests.servers import Nginx, program
from tests.services import ROOT, ROWS, copy_model, make_service, new_name, spec

BODY = json.dumps({"rows": ROWS})
PREDICT = "/v1/models/m/predict"


def connect(service):
    return socket.create_connection(("127.0.0.1", service.http.base_url.port), 30)


def head(path, *lines, method="POST"):
    return "\r\n".join([f"{method} {path} HTTP/1.1", "Host: localhost", *lines, "\r\n"]).encode()


def reply_on(caller):
    reply = HTTPResponse(caller)
    reply.begin()
    return reply.status, json.loads(reply.read())


@pytest.fixture(scope="module")
def impatient(tmp_path_factory, service, quick_model):
    limits = {"max_silence_seconds": 1, "max_open_uploads": 2, "max_open_batches": 2}
    folder = tmp_path_factory.mktemp("impatient")
    with make_service(folder, workers=0, root_path="/cate", drain_seconds=2, **limits) as own:
        copy_model(service, quick_model, own, "m")
        yield own


def test_java_and_curl_ask_for_http_2_and_are_heard(service, quick_model):
    expected = service.predict(quick_model, rows=ROWS)
    java = [program("java"), Path(__file__).parent / "callers/Caller.java"]
    arguments = [service.url, quick_model, ROOT / "examples/coupons.csv", BODY]
    dataset, *replies = map(json.loads, subprocess.check_output([*java, *arguments]).splitlines())
    assert dataset["rows"] == 3000 and replies == [expected] * 2
    url = f"{service.url}/v1/models/{quick_model}/predict"
    curl = [program("curl"), "-s", "--noproxy", "*", "--http2", "-d", BODY, url]
    assert json.loads(subprocess.check_output(curl)) == expected


def test_a_declined_upgrade_keeps_the_body_wherever_the_packets_end(impatient):
    upgrade = "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMAAABk"
    request = head(PREDICT, *upgrade, f"Content-Length: {len(BODY)}") + BODY.encode()
    with connect(impatient) as caller:
        caller.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for cut in range(0, len(request), 7):
            caller.sendall(request[:cut])
            impatient.http.get("/health/live")
            caller.sendall(request[cut:])
            assert reply_on(caller) == (200, impatient.predict("m", rows=ROWS))
        caller.sendall(head("localhost:1", method="CONNECT"))
        assert caller.recv(100).startswith(b"HTTP/1.1 400")


def test_single_rows_sent_in_chunks_are_no_batches(impatient):
    with ExitStack() as stack:
        callers = [stack.enter_context(connect(impatient)) for _ in range(20)]
        for caller in callers:
            caller.sendall(head(PREDICT, "Transfer-Encoding: chunked"))
        assert not impatient.health()["full"]
        for caller in callers:
            caller.sendall(f"{len(BODY):x}\r\n{BODY}\r\n0\r\n\r\n".encode())
        assert [reply_on(caller)[0] for caller in callers] == [200] * 20


def test_callers_that_fall_silent_lose_their_places(impatient):
    with ExitStack() as stack:
        mute, halting, *stalled = (stack.enter_context(connect(impatient)) for _ in range(6))
        halting.sendall(b"POST /v1/da")
        for caller, path in zip(stalled, ("/v1/datasets", PREDICT) * 2, strict=True):
            caller.sendall(head(path, "Content-Length: 1000000") + b"a,b")
        health = until(lambda: (found := impatient.health())["full"][1:] and found)
        assert health["full"] == ["CATE_MAX_OPEN_BATCHES", "CATE_MAX_OPEN_UPLOADS"]
        assert [reply_on(caller)[1]["code"] for caller in stalled] == ["request_timeout"] * 4
        assert mute.recv(1) == halting.recv(1) == b""
    until(lambda: not impatient.health()["full"])
    until(lambda: not any((impatient.data_dir / "scratch").iterdir()))


def test_a_caller_that_stops_reading_loses_its_place_and_a_slow_one_does_not(impatient):
    body = json.dumps(
        {"columns": {"age": [30] * 200_000, "visits": [1] * 200_000, "region": ["west"] * 200_000}}
    )
    with connect(impatient) as first, connect(impatient) as second:
        for caller in (first, second):
            caller.sendall(head(PREDICT, f"Content-Length: {len(body)}") + body.encode())
        until(lambda: impatient.health()["full"])
        until(lambda: not impatient.health()["full"])

    def slowly():
        for line in examples.table_text(4).splitlines(keepends=True):
            time.sleep(0.35)
            yield line.encode()

    assert impatient.call("POST", "/v1/datasets", content=slowly())["rows"] == 4


def test_a_header_on_two_lines_counts_whole(service):
    lines = [("Prefer", "respond-async"), ("Prefer", "wait=60"), ("Prefer", "return=minimal")]
    assert service.call("POST", "/v1/models", spec(), headers=lines)["status"] == "succeeded"


def test_a_retry_is_answered_though_all_that_it_named_is_gone(service):
    name, dataset = new_name(), service.upload(examples.table(400))
    requests = {
        "/v1/models": spec(name=name, dataset=dataset),
        "/v1/policies": {"name": name, "model": name},
        f"/v1/models/{name}/scores": {"dataset": dataset},
        f"/v1/models/{name}/evaluations": {"dataset": "holdout"},
    }

    def send(path):
        headers = {"Idempotency-Key": name + path, "Prefer": "wait=60"}
        return service.call("POST", path, requests[path], headers=headers)

    first = list(map(send, requests))
    for path in (f"datasets/{dataset}", f"policies/{name}@1", f"models/{name}@1"):
        service.call("DELETE", f"/v1/{path}")
    assert list(map(send, requests)) == first


def test_event_source_stops_once_the_job_has_ended(service):
    job = service.call("POST", "/v1/models", spec())
    script = """path => new Promise(resolve => {
        const source = new EventSource(path), seen = [];
        source.onmessage = event => seen.push(JSON.parse(event.data).status);
        source.onerror = () => source.readyState == EventSource.CLOSED && resolve(seen);
    })"""
    with browser_page(service.url) as (page, _):
        page.goto("/health/live")
        seen = page.evaluate(script, f"/v1/jobs/{job['id']}/events")
    assert seen[-1] == "succeeded" and seen.count("succeeded") == 1


def test_behind_a_proxy_with_a_prefix(service, quick_model):
    with Nginx(service.url, "/team/cate") as proxy, browser_page(proxy.url) as (page, faults):
        with httpx.Client(base_url=proxy.url, trust_env=False, timeout=60) as http:
            path, wait = f"/team/cate/v1/models/{quick_model}/scores", {"Prefer": "wait=60"}
            started = http.post(path, json={"dataset": "coupons"}, headers=wait)
            assert http.get(started.headers["location"]).json() == started.json()
            assert http.get(started.json()["result"]["url"]).is_success
        page.goto("/team/cate/")
        page.get_by_role("link", name="Swagger UI").click()
        page.locator("#operations-Datasets-list_datasets .opblock-summary").click()
        with page.expect_response("**/team/cate/v1/datasets?*") as asked:
            page.get_by_role("button", name="Execute").click()
        assert asked.value.ok and not faults


def test_a_set_prefix_may_be_left_on_or_taken_off(impatient):
    for prefix in ("", "/cate"):
        assert impatient.http.post(prefix + PREDICT, content=BODY).is_success
        assert impatient.call("GET", f"{prefix}/openapi.json")["servers"] == [{"url": "/cate"}]
        assert impatient.http.get(f"{prefix}/static/swagger-ui.css").is_success
        assert "error" in impatient.http.get(f"{prefix}/v2/models/none").json()
    assert '<base href="/cate/">' in impatient.http.get("/cate").text


def test_after_sigterm_it_serves_on_while_it_says_that_it_is_not_ready(impatient):
    """The last of the module, since it stops the service."""
    impatient.process.popen.send_signal(signal.SIGTERM)
    until(lambda: impatient.health().get("status") == "stopping")
    time.sleep(0.5)
    assert impatient.http.get("/v2/health/ready").status_code == 503
    assert impatient.predict("m", rows=ROWS)["effects"]
    assert impatient.process.popen.wait(30) == 0
    assert not list(impatient.data_dir.glob("*-wal"))

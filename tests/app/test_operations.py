"""Releases under load, metrics, logs, and the container files."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import threading

import httpx
from prometheus_client.parser import text_string_to_metric_families

from store.settings import Settings
from store.store import Store
from tests.running import Service, until
from tests.servers import program
from tests.services import ROOT, ROWS, TIMING, new_name, spec
from tests.worker.faults import gone, predicting
from worker.queues.launchers import RUNTIME_VARIABLE, launcher_for


def samples(service):
    families = text_string_to_metric_families(service.http.get("/metrics").text)
    return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}


def test_aliases_move_under_load_across_processes(cluster, tmp_path):
    """A second host, of two API processes and no shared disk, follows the first one's moves."""
    name = new_name()
    refs = [cluster.fit(**spec(name=name, seed=seed))["model"] for seed in (1, 2)]
    answers = [cluster.predict(ref, rows=ROWS) for ref in refs]
    assert answers[0]["effects"] != answers[1]["effects"]
    shared = cluster.environment | {"CATE_DATA_DIR": str(tmp_path), "CATE_ALIAS_SECONDS": "0.2"}
    cluster.call("PUT", f"/v1/models/{name}/aliases/live", {"version": 1})
    with Service(0, 2, tmp_path, environment=shared, **TIMING) as other:
        with predicting(other, f"{name}@live", answers) as replies:
            for version in (2, 1, 2):
                cluster.call("PUT", f"/v1/models/{name}/aliases/live", {"version": version})
                until(lambda: replies[-1] == answers[version - 1])  # noqa: B023

        # Each scrape reaches either process, and counts the requests of both.
        for _ in range(10):
            httpx.post(
                f"{other.url}/v1/models/{name}/predict", json={"rows": ROWS}, trust_env=False
            )
        assert samples(other)[("cate_predicted_rows_total",)] == (len(replies) + 10) * len(ROWS)

        # A dead process's cache is no longer counted.
        (folder,) = cluster.folder.glob("cate-*/metrics")
        (dead := subprocess.Popen(["true"])).wait()
        gauge = next(folder.glob("gauge_live*"))
        shutil.copy(gauge, left := folder / f"gauge_livemax_{dead.pid}.db")
        samples(other)
        assert gauge.exists() and not left.exists()

        family = other.process.family()
        other.process.kill(descendants=False)
        until(lambda: all(map(gone, family)), 30)


def test_metrics_count_by_route_and_never_by_name(service, quick_model):
    key = ("cate_request_seconds_count", "POST", "/v1/models/{ref}/predict", "200")
    before = samples(service).get(key, 0)
    service.predict(quick_model, rows=ROWS)
    service.http.get("/no/such/path")
    after = samples(service)
    assert after[key] == before + 1
    assert after[("cate_workers",)] == 1 and after[("cate_jobs", "succeeded")] >= 1
    assert not any(quick_model in label or "such" in label for key in after for label in key)


def test_logs_are_json_and_carry_request_and_job_ids(each_service):
    job = each_service.fit(**spec())
    given = each_service.http.get("/v1/jobs", headers={"X-Request-ID": "trace-7"})
    made = each_service.http.get("/v1/jobs/none", headers={"X-Request-ID": "not an id"})
    assert given.headers["x-request-id"] == "trace-7" != made.headers["x-request-id"]
    each_service.call("GET", "/health/live")
    logs = each_service.folder.glob("*.log")
    lines = [
        json.loads(line) for log in logs for line in log.read_text().splitlines() if line[:1] == "{"
    ]
    by_request = {line.get("request_id"): line for line in lines}
    assert by_request["trace-7"]["path"] == "/v1/jobs"
    assert by_request[made.headers["x-request-id"]]["status"] == 404
    assert any(line.get("job") == job["id"] for line in lines)
    assert all(line[:1] == "{" for line in each_service.process.log.read_text().splitlines())


def test_the_api_imports_no_fitting_library():
    script = "import sys, app.main; print({'sklearn', 'lightgbm', 'matplotlib'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_the_compose_file_is_valid_and_exposes_only_the_api():
    command = [program("docker-compose"), "--env-file", os.devnull, "config", "--format", "json"]
    options = {"cwd": ROOT, "capture_output": True, "text": True}
    secrets = {"POSTGRES_PASSWORD": "secret", "CATE_API_KEYS": "key:admin"}
    keyless = subprocess.run(command, env=os.environ | secrets | {"CATE_API_KEYS": ""}, **options)
    assert keyless.returncode and "CATE_API_KEYS" in keyless.stderr
    services = json.loads(subprocess.run(command, env=os.environ | secrets, **options).stdout)[
        "services"
    ]
    assert [name for name, service in services.items() if "ports" in service] == ["api"]
    assert all("healthcheck" in service for service in services.values())
    assert shlex.join(services["worker"]["command"]) == "cate worker"
    assert "\nUSER cate\n" in (ROOT / "Dockerfile").read_text()


def test_compose_passes_on_the_settings_in_its_env_file(tmp_path):
    shutil.copy(ROOT / "docker-compose.yml", tmp_path)
    lines = "POSTGRES_PASSWORD=a CATE_API_KEYS=b CATE_MAX_JOB_MEMORY=3GiB CATE_DATA_DIR=/elsewhere"
    (tmp_path / ".env").write_text(lines.replace(" ", "\n"))
    command = [program("docker-compose"), "config", "--format", "json"]
    services = json.loads(subprocess.check_output(command, cwd=tmp_path))["services"]
    for name, keys in (("api", "b"), ("worker", "")):
        given = services[name]["environment"]
        assert (given["CATE_MAX_JOB_MEMORY"], given["CATE_DATA_DIR"]) == ("3GiB", "/data")
        assert given["CATE_API_KEYS"] == keys


def test_a_worker_announces_the_end_of_each_job(each_service, monkeypatch):
    """As an API process hears it. Polling would hide a lost announcement from any caller."""
    settings = {k: v for k, v in each_service.environment.items() if k.startswith("CATE_")}
    if not settings["CATE_REDIS_URL"]:
        settings[RUNTIME_VARIABLE] = str(next(each_service.folder.glob("cate-*/doorbell")).parent)
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    store, heard = Store(Settings()), []
    launcher = launcher_for(store)
    store.database.close()

    def listen():
        for job_id in launcher.announcements():
            heard.append(job_id)
            if job_id == "stop":
                return

    threading.Thread(target=listen, daemon=True).start()
    until(lambda: launcher.announce("hello") or heard)
    job = each_service.fit(**spec())
    assert until(lambda: job["id"] in heard)
    launcher.announce("stop")

"""No work is lost when the processes and servers of a many-host installation fail."""

import json
import sys
import time
import zlib
from contextlib import contextmanager, nullcontext

import psutil
import psycopg
import pytest
import rq
from rq.serializers import JSONSerializer

from app import examples
from tests.running import until
from tests.services import SLOW, TIMING, new_name, refused, spec
from tests.worker import faults
from tests.worker.faults import assert_one_sound_model, ended, job_process, predicting, read, submit


@pytest.fixture(autouse=True)
def whole(cluster):
    faults.reference(cluster)
    yield
    until(lambda: cluster.health().get("status") == "ok")


@contextmanager
def publishing_held(cluster):
    """Stops a job inside its publishing transaction, with its files stored already."""
    with psycopg.connect(cluster.environment["CATE_DATABASE_URL"]) as connection:
        connection.execute("LOCK TABLE versions IN EXCLUSIVE MODE")
        waiting = "SELECT 1 FROM pg_locks WHERE NOT granted AND relation = 'versions'::regclass"
        yield lambda: until(lambda: connection.execute(waiting).fetchone())


@pytest.mark.parametrize("moment", ["fit", "publish"])
@pytest.mark.parametrize("victim", ["job", "worker", "api", "all"])
def test_kill(cluster, victim, moment):
    api, worker = cluster.process, cluster.worker
    killed = {"job": [], "worker": [worker], "api": [api], "all": [api, worker]}[victim]
    with nullcontext() if api in killed else predicting(cluster):
        with publishing_held(cluster) if moment == "publish" else nullcontext() as reached:
            name = new_name()
            job = submit(cluster, name=name)
            process = job_process(worker)
            if reached:
                reached()
                refused(cluster.http.get(f"/v1/models/{name}"), 404)
            if victim in ("job", "all"):
                process.kill()
            for parent in killed:
                parent.kill(descendants=victim == "all")
            if victim != "api":
                until(lambda: faults.gone(process), 10)
        if worker in killed:
            worker.start()
        if api in killed:
            cluster.start()
        assert_one_sound_model(cluster, job, attempt=1 if victim == "api" else 2)


@pytest.mark.parametrize("fault", ["restarted", "emptied", "outdated"])
def test_redis_loses_the_queue(cluster, fault):
    with predicting(cluster):
        jobs = [submit(cluster), submit(cluster)]
        job_process(cluster.worker)
        if fault == "emptied":
            cluster.redis.client.flushall()
        elif fault == "outdated":
            # As an earlier release leaves it: the entry names a function that has moved.
            [entry] = cluster.redis.client.keys(f"rq:job:{jobs[1]['id']}-*")
            call = json.dumps(["worker.moved.run", None, [jobs[1]["id"]], {}])
            cluster.redis.client.hset(entry, "data", zlib.compress(call.encode()))
        else:
            cluster.redis.kill()
            health = cluster.health()
            assert (health["status"], health["checks"]["queue"]) == ("degraded", False)
            jobs.append(submit(cluster))
            ended(cluster, jobs[0])
            cluster.redis.start()
        for job in jobs:
            assert_one_sound_model(cluster, job, attempt=1)


def test_an_entry_in_redis_can_run_nothing_of_its_own(cluster, tmp_path):
    name = cluster.redis.client.keys("cate:api:*")[0].decode().replace(":api:", "-")
    queue = rq.Queue(name, cluster.redis.client, serializer=JSONSerializer)
    entry = queue.enqueue("os.mkdir", str(tmp_path / "made"), on_success=rq.Callback("os.abort"))
    until(lambda: not cluster.redis.client.exists(entry.key))
    assert_one_sound_model(cluster, submit(cluster), attempt=1)
    assert not (tmp_path / "made").exists() and cluster.worker.running


def test_the_database_is_down_for_longer_than_a_lease(cluster, postgres):
    with predicting(cluster):
        jobs = [submit(cluster), submit(cluster)]
        job_process(cluster.worker)
        postgres.kill()
        try:
            reply = cluster.http.post("/v1/models", json=spec())
            refused(reply, 503, "database")
            assert reply.headers["retry-after"]
            assert cluster.http.get("/health/ready").status_code == 503
            assert cluster.http.get("/v2/health/ready").status_code == 200
            assert "cate_database_up 0" in cluster.http.get("/metrics").text
            time.sleep(TIMING["lease_seconds"] + 0.5)
        finally:
            postgres.start()
        for job in jobs:
            assert_one_sound_model(cluster, job, attempt=1)


def test_the_storage_is_down_for_a_while(cluster, s3):
    with predicting(cluster):
        job = submit(cluster)
        job_process(cluster.worker)
        s3.kill()
        try:
            refused(cluster.http.post("/v1/datasets", content=b"a,b\n1,2\n"), 503, "storage")
            assert cluster.health()["checks"]["storage"] is False
        finally:
            s3.start()
        assert_one_sound_model(cluster, job, attempt=1)


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_full_disk_is_named_and_passes(cluster):
    with predicting(cluster):
        with faults.full_disk(cluster.process, cluster.worker):
            refused(cluster.http.post("/v1/datasets", content=examples.table_text()), 507, "disk")
            job = ended(cluster, submit(cluster))
        assert (job["status"], job["error"]["code"]) == ("failed", "disk_full")
        assert_one_sound_model(cluster, submit(cluster), attempt=1)


def test_cancel_kills_the_process(cluster):
    job = submit(cluster, estimator=SLOW)
    process = job_process(cluster.worker)
    cluster.call("POST", f"/v1/jobs/{job['id']}/cancel")
    until(lambda: faults.gone(process), 2)
    assert read(cluster, job)["status"] == "canceled"


def test_a_job_that_keeps_dying_fails_in_the_end(cluster):
    job = submit(cluster, estimator=SLOW)
    for _ in range(3):
        process = job_process(cluster.worker)
        process.kill()
        process.wait(10)
    job = ended(cluster, job)
    assert (job["status"], job["attempt"], job["error"]["code"]) == ("failed", 3, "job_lost")


def test_a_stalled_attempt_changes_nothing_and_two_workers_share_a_name(cluster):
    job = submit(cluster)
    stalled = job_process(cluster.worker)
    worker = psutil.Process(cluster.worker.pid)
    stalled.suspend()
    worker.suspend()
    second = cluster.add_worker(CATE_DATA_DIR=str(cluster.folder / "second"))
    try:
        before = ended(cluster, job)
        # It wakes without its supervisor, so nothing stops it before it tries to publish.
        stalled.resume()
        until(lambda: faults.gone(stalled))
    finally:
        worker.resume()
    assert read(cluster, job) == before
    assert_one_sound_model(cluster, job, attempt=2)

    until(lambda: cluster.health()["workers"] == 2)
    name = new_name()
    jobs = [submit(cluster, name=name), submit(cluster, name=name)]
    jobs = [ended(cluster, job) for job in jobs]
    assert {job["model"] for job in jobs} == {f"{name}@1", f"{name}@2"}
    assert jobs[1]["started_at"] < jobs[0]["finished_at"]

    # Told to stop, a worker gives its job back and ends cleanly.
    jobs = [submit(cluster, estimator=SLOW), submit(cluster, estimator=SLOW)]
    process = job_process(second)
    second.stop()
    assert second.popen.returncode == 0 and faults.gone(process)
    assert sorted(read(cluster, job)["status"] for job in jobs) == ["queued", "running"]
    for job in jobs:
        cluster.call("POST", f"/v1/jobs/{job['id']}/cancel")


def test_a_worker_with_another_database_refuses_to_start(cluster):
    stranger = cluster.add_worker(CATE_DATABASE_URL="", CATE_DATA_DIR=str(cluster.folder / "other"))
    assert stranger.popen.wait(120) == 2
    assert "does not share the API's database" in stranger.log.read_text()

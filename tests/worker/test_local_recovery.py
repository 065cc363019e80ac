"""No work is lost on one host, with SQLite and no Redis."""

import sqlite3
import sys
from contextlib import closing

import numpy as np
import pytest

from tests.running import until
from tests.services import ROWS, SLOW, make_service, refused, spec, upload_coupons
from tests.worker import faults
from tests.worker.faults import assert_one_sound_model, ended, job_process, predicting, submit


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    with make_service(tmp_path_factory.mktemp("local"), orphan_seconds=2) as service:
        faults.reference(upload_coupons(service))
        yield service


def worker_of(service):
    return next(process for process in service.process.family() if "--parent" in process.cmdline())


def stored(service, job):
    return sorted(path.name for path in service.data_dir.glob(f"files/*/job-{job['id']}-*"))


def test_a_killed_job_and_a_killed_worker_are_replaced(local):
    with predicting(local):
        job, worker = submit(local), worker_of(local)
        process = job_process(worker)
        process.kill()
        process.wait(10)
        process = job_process(worker)
        worker.kill()
        until(lambda: faults.gone(process), 10)
        assert_one_sound_model(local, job, attempt=3)


def test_killing_the_server_in_mid_publish_leaves_no_orphans(local):
    job = submit(local)
    job_process(worker_of(local))
    with closing(sqlite3.connect(local.data_dir / "cate.db", timeout=30)) as database:
        database.execute("BEGIN IMMEDIATE")
        until(lambda: stored(local, job))
        family = local.process.family()
        for process in family:
            if "--parent" in process.cmdline() and process.ppid() != local.process.pid:
                process.kill()
        local.process.kill(descendants=False)
    until(lambda: all(map(faults.gone, family)), 30)
    local.start()
    assert_one_sound_model(local, job, attempt=2)
    until(lambda: stored(local, job) == [f"job-{job['id']}-2"])
    until(lambda: not any((local.data_dir / "scratch").iterdir()))


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_full_disk_under_sqlite_refuses_new_work_and_loses_none(local):
    with predicting(local):
        with faults.full_disk(local.process):
            refused(local.http.post("/v1/datasets", content=b"a,b\n1,2\n"), 507, "disk")
            refused(local.http.post("/v1/models", json=spec()), 503, "space")
        assert_one_sound_model(local, submit(local), attempt=1)


def test_sigterm_keeps_everything_and_limits_stop_a_fit(local):
    job = submit(local, estimator=SLOW)
    job_process(worker_of(local))
    family = local.process.family()
    local.process.stop()
    assert local.process.popen.returncode == 0
    until(lambda: all(map(faults.gone, family)), 10)

    local.process.environment |= {"CATE_MAX_JOB_SECONDS": "4", "CATE_MAX_JOB_MEMORY": "500MiB"}
    local.start()
    before = faults.reference(local)
    assert local.predict(before["model"], rows=ROWS) == before
    with predicting(local):
        job = ended(local, job)
        assert (job["attempt"], job["error"]["code"]) == (2, "job_time_limit")

        # Small as a file, and 640 MB as the numbers of a fit.
        values = np.resize(np.arange(100, dtype=np.int8), 2_000_000)
        columns = {f"x{i}": values for i in range(40)}
        dataset = local.upload(columns | {"y": values, "t": values % 2})
        request = {"name": "big", "dataset": dataset, "outcome": "y", "treatment": "t"}
        job = local.call("POST", "/v1/models", request | {"features": list(columns)})
        assert "CATE_MAX_JOB_MEMORY" in ended(local, job)["error"]["detail"]
        assert local.fit(**spec())["status"] == "succeeded"

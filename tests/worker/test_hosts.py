"""Hosts unlike the usual one: a disk that is really full, no cache folder, no safe fork."""

import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from app import examples
from engine.table.summary import summarize
from store.datasets import DATA_FILE
from store.settings import Settings
from store.store import Store
from tests.running import CATE
from tests.servers import program
from tests.services import make_service, refused, spec
from worker import supervisor
from worker.jobs.kinds import KINDS
from worker.queues.launchers import RUNTIME_VARIABLE


def test_deleting_frees_a_full_disk(tmp_path):
    private = program("unshare"), "--map-root-user", "--mount"
    if subprocess.run([*private, "true"]).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("user namespaces are not allowed")
    mount = 'mkdir data && mount -t tmpfs -o size=16m none data && exec "$@"'
    with make_service(
        tmp_path, workers=0, command=(*private, "sh", "-c", mount, "sh", *CATE)
    ) as own:
        dataset = own.upload(examples.table(50_000), name="coupons")
        job = own.call("POST", "/v1/models", spec())
        with pytest.raises(OSError, match="No space"):
            Path(f"/proc/{own.process.pid}/cwd/data/filler").write_bytes(bytes(2**24))
        refused(own.http.post("/v1/models", json=spec()), 503, "space")
        own.call("POST", f"/v1/jobs/{job['id']}/cancel")
        own.call("DELETE", f"/v1/jobs/{job['id']}")
        own.call("DELETE", f"/v1/datasets/{dataset}")
        own.upload(examples.table(100))


def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    script = (
        "import tempfile, numpy\n"
        "def refuse(**_): raise PermissionError\n"
        "tempfile.TemporaryFile = refuse\n"
        "from app.json.scan import scan\n"
        "print(scan(numpy.frombuffer(b'[[1]]', 'u1'), 9, 1)[3])"
    )
    assert subprocess.check_output([sys.executable, "-c", script]) == b"2\n"


def test_a_job_runs_without_a_fork_as_on_macos(tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor, "START_METHOD", "spawn")
    monkeypatch.setenv(RUNTIME_VARIABLE, str(tmp_path))
    store = Store(Settings(data_dir=tmp_path, database_url=None, storage_url=None, redis_url=None))
    with store.scratch.folder() as folder:
        (table := examples.table(400)).write_parquet(folder / DATA_FILE)
        dataset = store.datasets.add(folder, None, summarize(table).model_dump())
    fields = {key: value for key, value in spec().items() if key not in ("name", "dataset")}
    job = store.jobs.submit("fit", {"name": "m", "dataset": dataset.id, "spec": fields})
    supervisor.Supervisor(store, KINDS).run(job.id)
    assert store.jobs.get(job.id).model == "m@1"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_no_thread_works_in_the_processes_that_fork(service):
    service.fit(**spec())
    children = psutil.Process(service.process.pid).children()
    forking = [
        p
        for p in children
        if {"--parent", "forkserver"} & {*" ".join(p.cmdline()).replace(".", " ").split()}
    ]
    assert len(forking) == 2
    for process in forking:
        others = [thread.id for thread in process.threads() if thread.id != process.pid]
        names = [Path(f"/proc/{process.pid}/task/{each}/comm").read_text() for each in others]
        # polars starts this one on import, and it sleeps unless a query spills to disk.
        assert all(name.startswith("polars-ooc-clea") for name in names), names

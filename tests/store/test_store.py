"""The store's promises, on SQLite with a folder and on PostgreSQL with S3."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from store import tables
from store.errors import Conflict, NotFound, SetupError, Unavailable
from store.leases import Outcome
from store.receipts import Receipt
from store.settings import Settings
from store.store import Store
from store.versions import Draft

LOST = {"detail": "lost"}


@pytest.fixture
def store(places):
    store = Store(Settings(**places, lease_seconds=0.05, orphan_seconds=0.001, max_queued_jobs=9))
    yield store
    store.database.close()


def folder_with_file(store):
    folder = store.settings.data_dir / os.urandom(4).hex()
    folder.mkdir()
    (folder / "file").write_bytes(b"content")
    return folder


def test_the_migrations_make_exactly_the_declared_tables(store):
    with store.database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []


def test_processes_that_start_at_once_make_one_installation(places):
    script = (
        "import alembic.command, store.store as s; settings = s.Settings();"
        "print(flush=True); input(); print(s.Store(settings).installation)"
    )
    variables = {f"CATE_{name.upper()}": str(value or "") for name, value in places.items()}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    command = [sys.executable, "-c", script]
    racers = [subprocess.Popen(command, env=os.environ | variables, **pipes) for _ in range(3)]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        racer.stdin.write(b"\n")
    assert len({racer.communicate()[0] for racer in racers}) == 1
    assert [racer.returncode for racer in racers] == [0, 0, 0]


def test_a_database_from_a_newer_release_is_left_alone(store):
    with store.database.write() as connection:
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(SetupError, match="newer release"):
        Store(store.settings)


def test_races_have_one_winner(store):
    receipt = Receipt("key", "request")
    with ThreadPoolExecutor(6) as pool:
        (job,) = set(pool.map(lambda _: store.jobs.submit("fit", {}, receipt=receipt).id, range(6)))
        assert sum(claim is not None for claim in pool.map(store.leases.claim, [job] * 6)) == 1
        sources = [folder_with_file(store) for _ in range(6)]
        added = pool.map(lambda source: store.models.add(source, Draft("model", "m", {})), sources)
        assert sorted(version.version for version in added) == [1, 2, 3, 4, 5, 6]


def test_only_the_newest_attempt_may_write(store):
    job = store.jobs.submit("fit", {})
    first = store.leases.claim(job.id)
    time.sleep(0.1)
    assert [lost.id for lost in store.leases.recover(LOST)] == [job.id]
    second = store.leases.claim(job.id)
    outcome = Outcome({}, Draft("model", "m", {}))
    assert not store.leases.renew(first, 0.5, "late")
    assert not store.leases.succeed(first, outcome, 1, 1)
    store.leases.fail(first, LOST)
    assert store.leases.succeed(second, outcome, 1, 1)
    assert store.jobs.get(job.id).result == {"model": "m@1"}
    assert store.models.get("m").folder == second.folder != first.folder


def test_a_canceled_job_cannot_publish(store):
    job = store.leases.claim(store.jobs.submit("fit", {}).id)
    store.jobs.cancel(job.id)
    assert not store.leases.succeed(job, Outcome({}, Draft("model", "m", {})), 1, 1)
    assert store.models.list().total == 0


def test_giving_a_job_back_costs_it_no_attempt(store):
    job = store.jobs.submit("fit", {})
    for _ in range(5):
        store.leases.give_back(store.leases.claim(job.id))
    statuses = []
    for _ in range(3):
        store.leases.lose(store.leases.claim(job.id), LOST)
        statuses.append(store.jobs.get(job.id).status)
    assert statuses == ["queued", "queued", "failed"]


def test_the_queue_is_bounded(store):
    for _ in range(9):
        store.jobs.submit("fit", {})
    with pytest.raises(Unavailable, match="CATE_MAX_QUEUED_JOBS"):
        store.jobs.submit("fit", {})


def test_a_pinned_model_stays_and_a_deleted_one_cannot_be_pinned(store):
    policies, draft = store.versions("policy"), Draft("policy", "p", {}, pins="m@1")
    store.models.add(folder_with_file(store), Draft("model", "m", {}))
    policies.add(folder_with_file(store), draft)
    assert [each.ref for each in policies.pinning("m@1")] == ["p@1"]
    assert not policies.pinning("m@2")
    with pytest.raises(Conflict, match="policy p@1"):
        store.models.delete("m@1")
    policies.delete("p@1")
    store.models.delete("m@1")
    assert not store.files.folders()
    with pytest.raises(NotFound, match="m@1"):
        policies.add(folder_with_file(store), draft)


def test_cleaning_removes_only_what_no_row_names(store, tmp_path):
    running = store.leases.claim(store.jobs.submit("fit", {}).id)
    kept = {
        store.datasets.add(folder_with_file(store), None, {}).folder,
        store.models.add(folder_with_file(store), Draft("model", "m", {})).folder,
        running.folder,
    }
    for folder in (running.folder, "orphan"):
        store.files.put(folder_with_file(store), folder)
    time.sleep(0.05)
    storage = store.settings.storage_url or str(tmp_path / "files")
    elsewhere = {"data_dir": tmp_path / "new", "database_url": None, "storage_url": storage}
    assert Store(store.settings.model_copy(update=elsewhere)).clean() == []
    assert Store(store.settings.model_copy(update={"orphan_seconds": 60})).clean() == []
    assert store.clean() == ["orphan"]
    assert set(store.files.folders()) == kept
    with store.files.fetch(running.folder, "file") as path:
        assert path.read_bytes() == b"content"


def test_cleaning_spares_a_scratch_folder_in_use(tmp_path):
    scratch = Store(Settings(data_dir=tmp_path, database_url=None, storage_url=None)).scratch
    with scratch.folder() as used:
        abandoned = used.with_name("abandoned")
        abandoned.mkdir()
        for folder in (used, abandoned):
            os.utime(folder, (0, 0))
        scratch.clean()
        assert used.exists() and not abandoned.exists()

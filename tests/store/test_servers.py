"""Databases and buckets as operators really set them up, and as they really fail."""

import os
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor

import fsspec
import psycopg
import pytest
import redis

from store import host, impatient
from store.errors import Broken, SetupError, Unavailable
from store.leases import Outcome
from store.settings import Settings
from store.storage import bucket, copies
from store.store import Store
from store.versions import Draft
from tests.servers import PgBouncer, Redis
from tests.store.test_store import folder_with_file
from worker.queues.redis_queue import RedisQueue


def on_postgres(tmp_path, url):
    return Store(Settings(data_dir=tmp_path, database_url=url, storage_url=None))


def run_sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(statement)


def check_concurrent_releases(store):
    def release(_):
        job = store.leases.claim(store.jobs.submit("fit", {}).id)
        store.leases.succeed(job, Outcome({}, Draft("model", "m", {"label": "Köln 東京"})), 1, 1)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(release, range(40)))
    newest = store.models.get("m")
    assert (newest.version, newest.record) == (40, {"label": "Köln 東京"})
    store.database.close()


def test_behind_pgbouncer(tmp_path, postgres):
    with PgBouncer(postgres) as bouncer:
        check_concurrent_releases(on_postgres(tmp_path, bouncer.through(postgres.new_database())))


def test_in_sql_ascii_and_under_repeatable_read(tmp_path, postgres):
    url = postgres.new_database("ENCODING SQL_ASCII LOCALE 'C' TEMPLATE template0")
    name = url.rpartition("/")[2]
    run_sql(url, f"ALTER DATABASE {name} SET default_transaction_isolation = 'repeatable read'")
    check_concurrent_releases(on_postgres(tmp_path, url))


def test_a_database_that_cannot_serve_is_refused_by_its_cause(tmp_path, postgres):
    url = postgres.new_database()
    run_sql(url, "CREATE ROLE guest LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    with pytest.raises(SetupError, match="permission denied for schema public"):
        on_postgres(tmp_path, url.replace("cate@", "guest@"))
    with pytest.raises(SetupError, match="LATIN1"):
        on_postgres(
            tmp_path, postgres.new_database("ENCODING LATIN1 LOCALE 'C' TEMPLATE template0")
        )


@pytest.mark.parametrize(
    "table", ["alembic_version AS SELECT '0001' AS version_num", "jobs (x int)"]
)
def test_another_applications_tables_are_named_and_the_remedy_works(tmp_path, postgres, table):
    run_sql(url := postgres.new_database(), f"CREATE TABLE {table}; CREATE SCHEMA own")
    with pytest.raises(SetupError, match=r"another application.*search_path"):
        on_postgres(tmp_path, url)
    check_concurrent_releases(on_postgres(tmp_path, f"{url}?options=-csearch_path%3Down"))


def test_old_servers_are_refused(tmp_path, monkeypatch):
    with Redis() as server:
        store = Store(Settings(data_dir=tmp_path, database_url=None, redis_url=server.url))
        RedisQueue(store).check()
        monkeypatch.setattr(redis.Redis, "info", lambda *_: {"redis_version": "6.0.16"})
        with pytest.raises(SetupError, match=r"6\.0\.16.*6\.2"):
            RedisQueue(store).check()
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(SetupError, match=r"3\.35"):
        Store(store.settings)


def test_frozen_servers_are_given_up_on_and_then_found_again(many_hosts, postgres, s3, monkeypatch):
    monkeypatch.setattr(impatient, "PATIENCE_SECONDS", 1)
    monkeypatch.setattr(bucket, "_PUT_SECONDS", 1)
    monkeypatch.setattr(bucket, "_SLOWEST_BYTES_A_SECOND", 2**30)
    monkeypatch.setitem(bucket._PATIENCE, "read_timeout", 0.5)
    store = Store(Settings(**many_hosts))
    source = folder_with_file(store)
    (source / "file").write_bytes(bytes(2**24))
    calls = [store.jobs.counts, store.files.check, lambda: store.files.put(source, "folder")]
    store.files.check()
    with postgres.frozen(), s3.frozen(), ThreadPoolExecutor() as pool:
        started = list(map(pool.submit, calls))
        assert [type(each.exception(30)) for each in started] == [Unavailable] * 3
    assert store.jobs.counts() == {} and not store.files.entries("none")


def test_rights_under_the_prefix_are_enough_and_a_lack_of_rights_is_final(many_hosts):
    fsspec.config.conf["s3"]["key"] = "prefixed"
    store = Store(Settings(**many_hosts | {"storage_url": "s3://cate/own"}))
    store.files.check()
    dataset = store.datasets.add(folder_with_file(store), None, {})
    with store.files.fetch(dataset.folder, "file") as path:
        assert path.read_bytes() == b"content"
    store.datasets.delete(dataset.id)
    assert store.clean() == [] and not store.files.folders()

    fsspec.config.conf["s3"]["key"] = "reader"
    with pytest.raises(Broken, match="AccessDenied"):
        Store(store.settings).files.put(folder_with_file(store), "folder")
    with pytest.raises(Broken, match="NoSuchBucket"):
        fsspec.config.conf["s3"]["key"] = "test"
        Store(Settings(**many_hosts | {"storage_url": "s3://absent/x"})).files.check()


def test_a_killed_jobs_multipart_upload_is_aborted(many_hosts, s3):
    store = Store(Settings(**many_hosts, orphan_seconds=0.001))
    running = store.leases.claim(store.jobs.submit("fit", {}).id)
    root = f"{many_hosts['storage_url'].removeprefix('s3://cate/')}/{store.installation}"
    for folder in ("job-killed-1", running.folder):
        s3.client.create_multipart_upload(Bucket="cate", Key=f"{root}/{folder}/scores.csv")
    time.sleep(0.05)
    store.clean()
    (left,) = s3.client.list_multipart_uploads(Bucket="cate", Prefix=root)["Uploads"]
    assert running.folder in left["Key"]


def test_a_file_in_s3_is_downloaded_once_and_not_kept_for_ever(many_hosts, monkeypatch):
    store, downloads, get = (
        Store(Settings(**many_hosts, file_cache_bytes=10)),
        [],
        bucket.Bucket.get,
    )
    monkeypatch.setattr(bucket.Bucket, "get", lambda *given: downloads.append(get(*given)))
    first, second = (store.datasets.add(folder_with_file(store), None, {}) for _ in range(2))

    def fetch(dataset):
        with store.files.fetch(dataset.folder, "file") as path:
            assert path.read_bytes() == b"content"
        return len(downloads)

    assert [fetch(each) for each in (first, first, second, second, first)] == [1, 1, 2, 2, 3]
    store.datasets.delete(first.id)
    assert not os.listdir(kept := store.settings.data_dir / "copies")
    fetch(second)
    monkeypatch.setattr(copies, "KEPT_SECONDS", -1)
    store.clean_host()
    assert not os.listdir(kept)


@pytest.mark.parametrize(
    ("groups", "limits"),
    [
        ("0::/", {"memory.max": 900}),
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": 900}),
        ("5:cpu:/\n4:memory:/a\n0::/", {"memory/a/memory.limit_in_bytes": 900}),
        ("4:memory:/docker/id", {"memory/memory.limit_in_bytes": 900}),
    ],
)
def test_the_memory_of_a_control_group(tmp_path, groups, limits):
    files = {f"sys/fs/cgroup/{name}": limit for name, limit in limits.items()}
    for name, content in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert host.usable_memory(tmp_path) == 900

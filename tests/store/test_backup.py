"""`cate backup` and `cate restore`."""

import os
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from store.backup import back_up, restore
from store.errors import SetupError
from store.settings import Settings
from store.store import Store
from store.versions import Draft
from tests.running import CATE
from tests.services import ROWS, make_service, refused, spec, upload_coupons
from tests.store.test_store import folder_with_file
from tests.stored.make import RELEASES


def one_host(folder):
    return Settings(data_dir=folder, database_url=None, storage_url=None)


def test_a_service_that_has_written_since_goes_back_to_its_backup(tmp_path):
    def cate(command):
        environment = os.environ | service.environment
        return subprocess.run(
            [*CATE, command, tmp_path / "b"], env=environment, capture_output=True
        )

    with make_service(tmp_path) as service:
        upload_coupons(service).fit(**spec(name="m"))
        service.call("PUT", "/v1/models/m/aliases/live", {"version": 1})
        before = service.predict("m@live", rows=ROWS), service.model("m")
        assert cate("backup").returncode == 0
        service.fit(**spec(name="m", seed=1))
        service.call("PUT", "/v1/models/m/aliases/live", {"version": 2})
        for path in ("/v1/models/m@1", "/v1/datasets/coupons"):
            service.call("DELETE", path)
        assert b"not empty" in cate("backup").stderr
        assert b"Stop the service" in cate("restore").stderr
        # Killed, so that the write-ahead log still holds all that came after the backup.
        service.process.kill()
        assert (service.data_dir / "cate.db-wal").stat().st_size
        assert cate("restore").returncode == 0
        service.start()
        assert (service.predict("m@live", rows=ROWS), service.model("m")) == before
        refused(service.http.get("/v1/models/m@2"), 404)
        assert service.fit(**spec(name="m"))["model"] == "m@3"


def test_a_backup_moves_between_kinds_of_installation(tmp_path, many_hosts):
    def contents(settings):
        store = Store(settings)
        with store.files.fetch((model := store.models.get("m@live")).folder, "file") as path:
            return model, store.jobs.list(), store.datasets.list(), path.read_bytes()

    source = Store(one_host(tmp_path / "first"))
    source.models.add(folder_with_file(source), Draft("model", "m", {"label": "é", "x": 0.1}))
    source.models.set_alias("m", "live", 1)
    source.datasets.add(folder_with_file(source), "d", {"rows": 1})
    source.leases.claim(source.jobs.submit("fit", {}).id)
    stops = [source.settings, Settings(**many_hosts), one_host(tmp_path / "last")]
    for number in (0, 1):
        assert back_up(stops[number], tmp_path / str(number)) == []
        assert restore(stops[number + 1], tmp_path / str(number)) == []
        assert contents(stops[number + 1]) == contents(source.settings)


def test_an_older_release_is_backed_up_as_it_is_and_restored_over_a_damaged_database(tmp_path):
    shutil.unpack_archive(RELEASES / "format_2.tar.xz", tmp_path / "old", filter="data")
    settings = one_host(tmp_path / "old")
    assert back_up(settings, tmp_path / "backup") == []
    for folder in ("old", "backup"):
        with closing(sqlite3.connect(tmp_path / folder / "cate.db")) as database:
            assert database.execute("SELECT * FROM alembic_version").fetchall() == [("0001",)]
    (tmp_path / "old/cate.db").write_bytes(b"junk" * 2000)
    with pytest.raises(SetupError, match="cate restore"):
        Store(settings)
    assert restore(settings, tmp_path / "backup") == []
    assert Store(settings).models.list().total == 16
    assert next(settings.data_dir.glob("damaged-*/cate.db")).read_bytes() == b"junk" * 2000


def test_damage_is_named_and_the_rest_is_copied(tmp_path):
    store = Store(one_host(tmp_path / "data"))
    sound, harmed, lost = (store.datasets.add(folder_with_file(store), None, {}) for _ in range(3))
    next(tmp_path.glob(f"data/files/*/{harmed.folder}/file")).write_bytes(b"CONTENT")
    store.files.remove(lost.folder)
    damage = " ".join(back_up(store.settings, tmp_path / "backup"))
    assert [each.folder in damage for each in (sound, harmed, lost)] == [False, True, True]
    assert len(restore(one_host(tmp_path / "new"), tmp_path / "backup")) == 2
    assert list(Store(one_host(tmp_path / "new")).files.folders()) == [sound.folder]
    with pytest.raises(SetupError, match="nothing to back up"):
        back_up(one_host(tmp_path / "mistyped"), tmp_path / "other")

"""A backup is a data folder: the records as SQLite, and the files that they name.

It is made and put back through SQL, so it is the same for PostgreSQL and S3.
"""

import fcntl
import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import sqlalchemy as sa

from store import tables
from store.database import Database
from store.errors import Damaged, SetupError
from store.files import Files
from store.scratch import Scratch
from store.settings import Settings
from store.store import Store

RECORDS = "cate.db"
# The folders that must hold files: a policy has none, and a running job none that count.
_FOLDERS = sa.union(
    sa.select(tables.datasets.c.folder),
    sa.select(tables.versions.c.folder).where(tables.versions.c.bytes > 0),
    sa.select(tables.jobs.c.folder).where(tables.jobs.c.status == "succeeded"),
)


@contextmanager
def in_use(settings: Settings, alone: bool = False) -> Iterator[None]:
    """Held by whatever runs on a data folder. A restore holds it alone."""
    try:
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = open(settings.data_dir / "run.lock", "a")  # noqa: SIM115
    except OSError as error:
        raise SetupError(f"The data folder cannot be written: {error}") from error
    with lock:
        try:
            fcntl.flock(lock, (fcntl.LOCK_EX if alone else fcntl.LOCK_SH) | fcntl.LOCK_NB)
        except BlockingIOError:
            remedy = "Stop the service first." if alone else "Wait for the restore to end."
            raise SetupError(f"{settings.data_dir} is in use. {remedy}") from None
        yield


def back_up(settings: Settings, folder: Path) -> list[str]:
    """Copy a service, which may be running and of an older release. Returns what is damaged."""
    source = Database(settings)
    if not (settings.database_url or (settings.data_dir / RECORDS).exists()) or not (
        revision := source.revision()
    ):
        raise SetupError(f"There is nothing to back up in {settings.data_dir} or its database.")
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise SetupError(f"{folder} is not empty. Name a new folder for each backup.")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    scratch = Scratch(folder / "scratch")
    with scratch.folder() as draft:
        records = Database(_folder_at(draft, settings))
        records.migrate(revision)
        files = Files(settings, source.installation(), scratch)
        copies = Files(_folder_at(folder, settings), source.installation(), scratch)
        done: set[str] = set()
        damage: dict[str, str] = {}
        # A folder that cannot be read may just have been deleted: then the next round lacks it.
        while True:
            _copy_records(source, records)
            named = _folders(records)
            found = _copy_files(named - done, files, copies, scratch)
            done |= named
            damage = {name: text for name, text in (damage | found).items() if name in named}
            if not found:
                break
        records.close()
        # Last, so that a backup which was cut short cannot be taken for a whole one.
        (draft / RECORDS).rename(folder / RECORDS)
    shutil.rmtree(folder / "scratch")
    return list(damage.values())


def restore(settings: Settings, folder: Path) -> list[str]:
    """Replace the records with a backup's, and put its files back. Returns what is damaged."""
    if not (folder / RECORDS).is_file() or folder == settings.data_dir:
        raise SetupError(f"{folder} is no backup: it must be another folder, with a {RECORDS}.")
    with in_use(settings, alone=True), Scratch(settings.data_dir / "scratch").folder() as draft:
        for part in folder.glob(f"{RECORDS}*"):
            shutil.copyfile(part, draft / part.name)
        records = Store(_folder_at(draft, settings))
        if not settings.database_url:
            _set_aside_if_damaged(settings.data_dir / RECORDS)
        target = Store(settings)
        # On one host the lock has shown that they are gone, though their leases may last.
        if settings.database_url and target.leases.count_workers():
            raise SetupError("Workers are running on this database. Stop the service first.")
        name, scratch = records.installation, target.scratch
        copies, files = (Files(s, name, scratch) for s in (_folder_at(folder, settings), settings))
        damage = _copy_files(_folders(records.database), copies, files, scratch)
        _keep_numbers(target.database, records.database)
        _copy_records(records.database, target.database)
        for store in (records, target):
            store.database.close()
    return list(damage.values())


def _folder_at(folder: Path, settings: Settings) -> Settings:
    return settings.model_copy(
        update={"data_dir": folder, "database_url": None, "storage_url": None}
    )


def _folders(database: Database) -> set[str]:
    with database.read() as connection:
        return set(filter(None, connection.scalars(_FOLDERS)))


def _copy_records(source: Database, target: Database) -> None:
    """In one transaction. The tables are those that the source has, at whatever revision."""
    with source.snapshot() as reading, target.write() as writing:
        theirs, ours = sa.MetaData(), sa.MetaData()
        ours.reflect(writing, only=lambda name, _: name in tables.metadata.tables)
        theirs.reflect(reading, only=list(ours.tables))
        for table in reversed(ours.sorted_tables):
            writing.execute(table.delete())
        for table in ours.sorted_tables:
            if table.name != tables.workers.name:
                query = theirs.tables[table.name].select().execution_options(yield_per=100)
                for rows in reading.execute(query).mappings().partitions():
                    writing.execute(table.insert(), [*map(dict, rows)])


def _copy_files(
    folders: set[str], source: Files, target: Files, scratch: Scratch
) -> dict[str, str]:
    damage = {}
    for folder in sorted(folders):
        try:
            with scratch.folder() as passing:
                # With no file at all, asking for any tells that the folder is missing.
                for name in source.entries(folder) or ["*"]:
                    with open(passing / name, "wb") as file:
                        file.writelines(source.stream(folder, name)[0])
                target.remove(folder)
                target.put(passing, folder)
        except Damaged as error:
            damage[folder] = error.message
    return damage


def _keep_numbers(now: Database, then: Database) -> None:
    """Callers may have seen the versions made since the backup, so their numbers stay used."""
    with now.read() as reading, then.write() as writing:
        for used in reading.execute(tables.names.select()):
            same = (tables.names.c.kind == used.kind) & (tables.names.c.name == used.name)
            writing.execute(
                tables.names.delete().where(same, tables.names.c.last_version < used.last_version)
            )
            writing.execute(tables.names.insert().prefix_with("OR IGNORE"), used._asdict())


def _set_aside_if_damaged(file: Path) -> None:
    try:
        with closing(sqlite3.connect(file)) as database:
            if database.execute("PRAGMA quick_check").fetchone() == ("ok",):
                return
    except sqlite3.OperationalError:
        return  # Out of reach, which opening it as a store will tell.
    except sqlite3.DatabaseError:
        pass
    # With its log, which SQLite would otherwise play into the new file.
    aside = file.with_name(f"damaged-{time.strftime('%Y%m%d-%H%M%S')}")
    aside.mkdir()
    for part in file.parent.glob(f"{file.name}*"):
        part.rename(aside / part.name)

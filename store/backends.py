"""What differs between SQLite and PostgreSQL."""

import fcntl
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from store.errors import SetupError
from store.settings import Settings

WRITE_LOCK = 0x63617465
# RETURNING came with it.
OLDEST_SQLITE = (3, 35)
RESERVE_BYTES = 2**23


class Sqlite:
    clock = "((julianday('now') - 2440587.5) * 86400.0)"
    begin_write, begin_snapshot = "BEGIN IMMEDIATE", "BEGIN"

    def __init__(self, url: sa.URL, **options: Any) -> None:
        if sqlite3.sqlite_version_info < OLDEST_SQLITE:
            raise SetupError(
                f"This Python has SQLite {sqlite3.sqlite_version}, and 3.35 or later is needed. "
                "Use a newer Python, as `uv python install` gives, or set CATE_DATABASE_URL."
            )
        if not url.database:
            raise SetupError("CATE_DATABASE_URL must name a file, as in sqlite:////data/cate.db.")
        self.file = Path(url.database)
        waiting = {"timeout": 10, "check_same_thread": False}
        self.engine = sa.create_engine(url, connect_args=waiting, **options)
        sa.event.listen(self.engine, "connect", _configure_sqlite)

    def prepare(self, connection: sa.Connection) -> None:
        # SQLite does not wait for its lock when it changes the journal, so we take turns.
        with open(self.file.with_name("start.lock"), "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            connection.exec_driver_sql("PRAGMA journal_mode=WAL")

    @contextmanager
    def room(self) -> Iterator[None]:
        """Deleting a row is a write too. On a full disk it gets the space of a file kept for it."""
        reserve = self.file.with_name(f"{self.file.name}-reserve")
        with suppress(OSError):
            reserve.unlink()
        try:
            yield
        finally:
            with suppress(OSError):
                reserve.write_bytes(bytes(RESERVE_BYTES))


class Postgres:
    clock = "extract(epoch from clock_timestamp())::float8"
    # A process that stalls inside a transaction must not keep the write lock.
    begin_write = (
        "SELECT set_config('idle_in_transaction_session_timeout', '10s', true), "
        f"pg_advisory_xact_lock({WRITE_LOCK})"
    )
    begin_snapshot = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"

    def __init__(self, url: sa.URL, **options: Any) -> None:
        self.engine = sa.create_engine(
            url.set(drivername="postgresql+psycopg"),
            connect_args={
                "connect_timeout": 3,
                "client_encoding": "utf8",
                # PgBouncer may give each transaction to another server process.
                "prepare_threshold": None,
            },
            # Whatever the server's default: a writer must see what was done while it waited.
            isolation_level="READ COMMITTED",
            pool_pre_ping=True,
            **options,
        )
        sa.event.listen(self.engine, "do_connect", _connect_to_postgres)

    def prepare(self, connection: sa.Connection) -> None:
        encoding = connection.exec_driver_sql("SHOW server_encoding").scalar()
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise SetupError(f"The database's encoding is {encoding}. Create one in UTF8.")

    @contextmanager
    def room(self) -> Iterator[None]:
        yield


def backend_for(settings: Settings, **options: Any) -> Sqlite | Postgres:
    if settings.database_url is None:
        return Sqlite(
            sa.URL.create("sqlite", database=str(settings.data_dir / "cate.db")), **options
        )
    scheme = settings.database_url.partition("://")[0].partition("+")[0]
    if scheme not in ("sqlite", "postgres", "postgresql"):
        raise SetupError("CATE_DATABASE_URL must start with postgresql:// or sqlite://.")
    return (Sqlite if scheme == "sqlite" else Postgres)(
        sa.make_url(settings.database_url), **options
    )


def _configure_sqlite(connection: Any, _: Any) -> None:
    connection.isolation_level = None  # We begin our own transactions.
    connection.execute("PRAGMA foreign_keys=ON")
    connection.execute("PRAGMA synchronous=FULL")


def _connect_to_postgres(_: Any, __: Any, arguments: Any, options: Any) -> Any:
    from store.impatient import Connection  # Slow to import.

    return Connection.connect(*arguments, **options)

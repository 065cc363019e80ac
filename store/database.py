"""Connections, transactions and migrations, for SQLite and PostgreSQL alike."""

import fcntl
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import orjson
import sqlalchemy as sa
from sqlalchemy import exc

from store import tables
from store.errors import SetupError, Unavailable
from store.settings import Settings

log = logging.getLogger("cate.store")

MIGRATIONS = Path(__file__).parent / "migrations"
WRITE_LOCK = 0x63617465

SQLITE_OPTIONS = {"timeout": 10, "check_same_thread": False}
POSTGRES_OPTIONS = {"connect_timeout": 3, "tcp_user_timeout": 10_000}
# A process that stalls inside a transaction must not keep the write lock.
POSTGRES_LOCK = (
    "SELECT set_config('idle_in_transaction_session_timeout', '10s', true), "
    f"pg_advisory_xact_lock({WRITE_LOCK})"
)


class Database:
    def __init__(self, settings: Settings) -> None:
        self._folder = settings.data_dir
        url = _url(settings)
        self._sqlite = url.get_backend_name() == "sqlite"
        self._engine = sa.create_engine(
            url,
            connect_args=SQLITE_OPTIONS if self._sqlite else POSTGRES_OPTIONS,
            pool_pre_ping=not self._sqlite,
            pool_timeout=10,
            hide_parameters=True,
            json_serializer=_to_json,
            json_deserializer=orjson.loads,
        )
        if self._sqlite:
            sa.event.listen(self._engine, "connect", _configure_sqlite)
        clock = (
            "((julianday('now') - 2440587.5) * 86400.0)"
            if self._sqlite
            else "extract(epoch from clock_timestamp())::float8"
        )
        self.now = sa.literal_column(clock, sa.Double)

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        try:
            with self._engine.connect() as connection:
                yield connection
        except (exc.OperationalError, exc.InterfaceError, exc.InternalError, exc.TimeoutError) as e:
            log.warning("The database failed: %s", getattr(e, "orig", e))
            raise Unavailable(
                "database_unavailable", "The database is away or out of space. Try again shortly."
            ) from e

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """A transaction that runs alone, so what it has checked still holds when it commits.

        Writes are few and short, and so PostgreSQL too is given SQLite's single writer.
        """
        with self.read() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE" if self._sqlite else POSTGRES_LOCK)
            yield connection
            connection.commit()

    def close(self) -> None:
        """Drop every connection, as a fork requires. The next use opens a new one."""
        self._engine.dispose()

    def migrate(self) -> str:
        """Bring the tables up to date and return the installation's id."""
        if self._sqlite:
            self._use_write_ahead_log()
        known = sorted(path.name.split("_")[0] for path in MIGRATIONS.glob("versions/*.py"))
        found = None
        with self.read() as connection:
            if sa.inspect(connection).has_table("alembic_version"):
                found = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
        if found is not None and found not in known:
            raise SetupError("The database belongs to a newer release. Upgrade cate-service.")
        if found != known[-1]:
            self._upgrade()
        with self.read() as connection:
            return connection.execute(sa.select(tables.installation.c.id)).scalar_one()

    def _upgrade(self) -> None:
        from alembic import command, config  # Slow to import, and seldom needed.

        # Alembic reads the revision again under the lock, so only the first process migrates.
        with self.write() as connection:
            options = config.Config(attributes={"connection": connection})
            options.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
            command.upgrade(options, "head")

    def _use_write_ahead_log(self) -> None:
        # SQLite does not wait for its lock when it changes the journal, so we take turns.
        with open(self._folder / "start.lock", "a") as lock, self.read() as connection:
            fcntl.flock(lock, fcntl.LOCK_EX)
            connection.exec_driver_sql("PRAGMA journal_mode=WAL")


def _url(settings: Settings) -> sa.URL:
    if settings.database_url is None:
        return sa.URL.create("sqlite", database=str(settings.data_dir / "cate.db"))
    scheme = settings.database_url.partition("://")[0].partition("+")[0]
    if scheme not in ("sqlite", "postgres", "postgresql"):
        raise SetupError("CATE_DATABASE_URL must start with postgresql:// or sqlite://.")
    url = sa.make_url(settings.database_url)
    return url if scheme == "sqlite" else url.set(drivername="postgresql+psycopg")


def _configure_sqlite(connection: Any, _: Any) -> None:
    connection.isolation_level = None  # `write` begins its own transactions.
    connection.execute("PRAGMA foreign_keys=ON")
    connection.execute("PRAGMA synchronous=FULL")


def _to_json(value: Any) -> str:
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY).decode()

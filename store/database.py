"""Connections, transactions and migrations, for SQLite and PostgreSQL alike."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import orjson
import sqlalchemy as sa
from sqlalchemy import exc

from store import tables
from store.backends import backend_for
from store.errors import SetupError, Unavailable
from store.settings import Settings

log = logging.getLogger("cate.store")

MIGRATIONS = Path(__file__).parent / "migrations"
REVISIONS = sorted(path.name.split("_")[0] for path in MIGRATIONS.glob("versions/*.py"))
# Another process may migrate for longer than one wait for the lock lasts.
LOCK_TRIES = 60


class Database:
    def __init__(self, settings: Settings) -> None:
        self._backend = backend_for(
            settings,
            pool_timeout=5,
            hide_parameters=True,
            json_serializer=_to_json,
            json_deserializer=orjson.loads,
        )
        self.now = sa.literal_column(self._backend.clock, sa.Double)
        # Goes around a write that frees space, and the removal of its files.
        self.room = self._backend.room

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        try:
            with self._backend.engine.connect() as connection:
                yield connection
        except (exc.OperationalError, exc.InterfaceError, exc.InternalError, exc.TimeoutError) as e:
            log.warning("The database failed: %s", getattr(e, "orig", e))
            raise Unavailable(
                "database_unavailable", "The database is away or out of space. Try again shortly."
            ) from e

    @contextmanager
    def snapshot(self) -> Iterator[sa.Connection]:
        """Every table as it was at one moment. It holds up no writer."""
        with self.read() as connection:
            connection.exec_driver_sql(self._backend.begin_snapshot)
            yield connection

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """A transaction that runs alone, so what it has checked still holds when it commits.

        Writes are few and short, and so PostgreSQL too is given SQLite's single writer.
        """
        with self.read() as connection:
            connection.exec_driver_sql(self._backend.begin_write)
            yield connection
            connection.commit()

    def close(self) -> None:
        """Drop every connection, as a fork requires. The next use opens a new one."""
        self._backend.engine.dispose()

    def revision(self) -> str | None:
        """That of the tables; None if there are none yet."""
        with _explained(), self.snapshot() as connection:
            present, found = set(sa.inspect(connection).get_table_names()), None
            if "alembic_version" in present:
                found = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
        if tables.installation.name not in present and (
            found or present & {*tables.metadata.tables}
        ):
            raise SetupError(
                "The database holds another application's tables. Give cate-service a database of "
                "its own, or a schema of its own with `?options=-csearch_path%3DNAME` in the URL."
            )
        if found not in (None, *REVISIONS):
            raise SetupError("The database belongs to a newer release. Upgrade cate-service.")
        return found

    def migrate(self, revision: str = REVISIONS[-1]) -> None:
        with _explained(), self.room():
            with self.read() as connection:
                self._backend.prepare(connection)
            if self.revision() != revision:
                self._upgrade(revision)

    def installation(self) -> str:
        with _explained(), self.read() as connection:
            return connection.execute(sa.select(tables.installation.c.id)).scalar_one()

    def _upgrade(self, revision: str) -> None:
        from alembic import command, config, script  # Slow to import, and seldom needed.

        options = config.Config()
        options.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        script.ScriptDirectory.from_config(options).get_heads()  # Their imports, before the lock.
        # Alembic reads the revision again under the lock, so only the first process migrates.
        for tries_left in reversed(range(LOCK_TRIES)):
            try:
                with self.write() as connection:
                    options.attributes["connection"] = connection
                    command.upgrade(options, revision)
                return
            except Unavailable:
                if not tries_left:
                    raise
                self.revision()  # Raises if the database is away, and not merely taken.


@contextmanager
def _explained() -> Iterator[None]:
    """Such as a missing right, or a file that is no database."""
    try:
        yield
    except exc.DatabaseError as error:
        cause = str(error.orig).partition("\n")[0]
        raise SetupError(
            f"The database cannot be used: {cause}. The service must be able to create, read and "
            "write tables in it. `cate restore` replaces a damaged one."
        ) from error


def _to_json(value: Any) -> str:
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY).decode()

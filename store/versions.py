"""Things that have a name, numbered versions and aliases: models and policies."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from engine.core.errors import InputError
from engine.table.wording import near_match
from store import receipts
from store.database import Database
from store.errors import Conflict, NotFound
from store.files import Files
from store.names import MAX_VERSION, MOST_COMPARED, NAME_RULE, is_name, new_id
from store.paging import Page, page
from store.tables import aliases, names, versions

MODEL, POLICY = "model", "policy"
MODEL_FILE = "model.safetensors"


@dataclass(frozen=True)
class Draft:
    """A version that has no number yet."""

    kind: str
    name: str
    # What a GET shows of it, as JSON values.
    record: dict[str, Any]
    dataset: str | None = None
    # A model version (`name@3`) that cannot be deleted while this exists.
    pins: str | None = None


@dataclass(frozen=True)
class Version:
    kind: str
    name: str
    version: int
    folder: str
    bytes: int
    record: dict[str, Any]
    dataset: str | None
    job: str | None
    pins: str | None
    created_at: float

    @property
    def ref(self) -> str:
        return f"{self.name}@{self.version}"


class Versions:
    """All the versions of one kind. A `ref` is `name` (the newest), `name@3` or `name@alias`."""

    def __init__(self, database: Database, files: Files, kind: str) -> None:
        self._database = database
        self._files = files
        self.kind = kind

    def get(self, ref: str) -> Version:
        with self._database.read() as connection:
            return find(connection, self.kind, ref)

    def list(self, limit: int = 100, offset: int = 0, name: str | None = None) -> Page[Version]:
        query = sa.select(versions).where(versions.c.kind == self.kind)
        if name is not None:
            query = query.where(versions.c.name == name if is_name(name) else sa.false())
        query = query.order_by(versions.c.created_at.desc(), versions.c.version.desc())
        with self._database.read() as connection:
            return page(connection, query, Version, limit, offset)

    def pinning(self, model: str) -> tuple[Version, ...]:
        """Those that depend on a model's `name@version`, oldest first."""
        query = sa.select(versions).where(versions.c.kind == self.kind, versions.c.pins == model)
        with self._database.read() as connection:
            rows = connection.execute(query.order_by(versions.c.created_at, versions.c.version))
            return tuple(Version(**row) for row in rows.mappings())

    def add(self, source: Path, draft: Draft, receipt: receipts.Receipt | None = None) -> Version:
        """Store a scratch folder as a new version, outside any job."""
        folder = f"{self.kind}-{new_id()}"
        size = self._files.put(source, folder)
        with self._database.write() as connection:

            def insert() -> str:
                return publish(self._database, connection, draft, folder, size)

            ref = receipts.once(self._database, connection, receipt, insert)
            version = find(connection, self.kind, ref)
        if version.folder != folder:
            self._files.remove(folder)
        return version

    def delete(self, ref: str, every_version: bool = False) -> tuple[Version, ...]:
        """Returns those that are gone."""
        with self._database.room():
            doomed = self._forget(ref, every_version)
            for version in doomed:
                self._files.remove(version.folder)
        return doomed

    def _forget(self, ref: str, every_version: bool) -> tuple[Version, ...]:
        name, _, tag = ref.partition("@")
        with self._database.write() as connection:
            try:
                doomed = [find(connection, self.kind, ref)]
            except NotFound:
                # Unless an alias has that name, `latest` is the newest version.
                doomed = [find(connection, self.kind, ref.removesuffix("@latest"))]
            if bool(tag) == every_version:
                raise InputError(
                    "version_needed",
                    f"Name one version, as in {doomed[0].ref}, or give the name alone with "
                    "?all=true to delete every version.",
                )
            if every_version:
                rows = connection.execute(sa.select(versions).where(*_named(self.kind, name)))
                doomed = [Version(**row) for row in rows.mappings()]
            for version in doomed:
                _check_unused(connection, version)
                numbered = versions.c.version == version.version
                connection.execute(versions.delete().where(*_named(self.kind, name), numbered))
                receipts.forget(connection, version.ref)
        return tuple(doomed)

    def aliases(self) -> dict[str, tuple[str, ...]]:
        """The aliases of each version that has any, by its `ref`."""
        query = sa.select(aliases).where(aliases.c.kind == self.kind).order_by(aliases.c.alias)
        found: dict[str, tuple[str, ...]] = {}
        with self._database.read() as connection:
            for row in connection.execute(query):
                ref = f"{row.name}@{row.version}"
                found[ref] = (*found.get(ref, ()), row.alias)
        return found

    def set_alias(self, name: str, alias: str, version: int) -> None:
        if not is_name(alias) or alias.isdigit():
            raise InputError(
                "bad_alias", f"The alias {alias!r} must be {NAME_RULE}, and not all digits."
            )
        with self._database.write() as connection:
            find(connection, self.kind, f"{name}@{version}")
            connection.execute(aliases.delete().where(*_aliased(self.kind, name, alias)))
            connection.execute(
                aliases.insert().values(kind=self.kind, name=name, alias=alias, version=version)
            )

    def delete_alias(self, name: str, alias: str) -> None:
        with self._database.room(), self._database.write() as connection:
            removal = aliases.delete().where(*_aliased(self.kind, name, alias))
            if not (is_name(name) and is_name(alias) and connection.execute(removal).rowcount):
                raise NotFound(f"The {self.kind} {name!r} has no alias {alias!r}.")


def find(connection: sa.Connection, kind: str, ref: str) -> Version:
    name, at, tag = ref.partition("@")
    if is_name(name) and (not at or is_name(tag)):
        query = sa.select(versions).where(*_named(kind, name))
        if tag.isdigit():
            query = query.where(versions.c.version == min(int(tag), MAX_VERSION))
        elif tag:
            target = sa.select(aliases.c.version).where(*_aliased(kind, name, tag))
            query = query.where(versions.c.version == target.scalar_subquery())
        newest = query.order_by(versions.c.version.desc()).limit(1)
        if row := connection.execute(newest).mappings().first():
            return Version(**row)
    raise NotFound(f"There is no {kind} {ref!r}.{_hint(connection, kind, name)}")


def _hint(connection: sa.Connection, kind: str, name: str) -> str:
    newest = sa.select(sa.func.max(versions.c.version)).where(*_named(kind, name))
    if is_name(name) and (number := connection.scalar(newest)):
        return f" It has no such version or alias. The newest is {name}@{number}."
    known = sa.select(versions.c.name).where(versions.c.kind == kind).distinct()
    return near_match(name, connection.scalars(known.limit(MOST_COMPARED))) or (
        " Check its name, and that the job which makes it has succeeded."
    )


def publish(
    database: Database,
    connection: sa.Connection,
    draft: Draft,
    folder: str,
    size: int,
    job: str | None = None,
) -> str:
    """Give a stored folder the next version number, in the caller's transaction."""
    if draft.pins:
        find(connection, MODEL, draft.pins)
    number = connection.scalar(
        names.update()
        .where(names.c.kind == draft.kind, names.c.name == draft.name)
        .values(last_version=names.c.last_version + 1)
        .returning(names.c.last_version)
    )
    if number is None:
        number = 1
        connection.execute(names.insert().values(kind=draft.kind, name=draft.name, last_version=1))
    connection.execute(
        versions.insert().values(
            **asdict(draft),
            version=number,
            folder=folder,
            bytes=size,
            job=job,
            created_at=database.now,
        )
    )
    return f"{draft.name}@{number}"


def _named(kind: str, name: str) -> tuple[Any, ...]:
    return versions.c.kind == kind, versions.c.name == name


def _aliased(kind: str, name: str, alias: str) -> tuple[Any, ...]:
    return aliases.c.kind == kind, aliases.c.name == name, aliases.c.alias == alias


def _check_unused(connection: sa.Connection, version: Version) -> None:
    pointing = sa.select(aliases.c.alias).where(
        aliases.c.kind == version.kind,
        aliases.c.name == version.name,
        aliases.c.version == version.version,
    )
    if alias := connection.scalar(pointing):
        raise Conflict(
            "alias_in_use",
            f"The alias {alias!r} points at {version.ref}. Move or delete the alias first.",
        )
    pinning = sa.select(versions).where(versions.c.pins == version.ref)
    if version.kind == MODEL and (user := connection.execute(pinning).first()):
        raise Conflict(
            "model_in_use",
            f"The {user.kind} {user.name}@{user.version} depends on {version.ref}. "
            f"Delete the {user.kind} first.",
        )

"""The versions of each name taken together, as the home page lists them."""

from contextlib import suppress
from dataclasses import dataclass

import sqlalchemy as sa

from store.database import Database
from store.errors import NotFound
from store.paging import Page, containing, page
from store.tables import aliases, versions
from store.versions import Version, find


@dataclass(frozen=True)
class Family:
    name: str
    newest: Version
    # Falling.
    numbers: list[int]
    aliases: dict[str, int]


def families(database: Database, kind: str, limit: int, offset: int, search: str) -> Page[Family]:
    """Those whose name or an alias holds `search`. Names with an alias come first, being in use."""
    own, named = versions.c.kind == kind, sa.select(aliases.c.name).where(aliases.c.kind == kind)
    aliased = versions.c.name.in_(named.where(containing(aliases.c.alias, search)))
    query = (
        sa.select(versions.c.name)
        .where(own, containing(versions.c.name, search) | aliased)
        .group_by(versions.c.name)
        .order_by(versions.c.name.in_(named).desc(), sa.func.max(versions.c.created_at).desc())
    )
    with database.read() as connection:

        def family(name: str) -> Family:
            numbers = sa.select(versions.c.version).where(own, versions.c.name == name)
            pointing = sa.select(aliases.c.alias, aliases.c.version).where(aliases.c.kind == kind)
            return Family(
                name,
                find(connection, kind, name),
                sorted(connection.scalars(numbers), reverse=True),
                dict(
                    sorted(map(tuple, connection.execute(pointing.where(aliases.c.name == name))))
                ),
            )

        names, found = page(connection, query, dict, limit, offset), []
        for row in names.items:
            with suppress(NotFound):  # It has just been deleted.
                found.append(family(row["name"]))
        return Page(found, names.total)

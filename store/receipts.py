"""What each `Idempotency-Key` has made, so that a retried request makes nothing new."""

from collections.abc import Callable
from dataclasses import dataclass

import sqlalchemy as sa

from engine.core.errors import InputError
from store.database import Database
from store.tables import receipts


@dataclass(frozen=True)
class Receipt:
    key: str
    # A digest of the request, to tell a retry from another request with the same key.
    fingerprint: str


def made(connection: sa.Connection, receipt: Receipt) -> str | None:
    """The id of what the key made when it was first used."""
    earlier = connection.execute(sa.select(receipts).where(receipts.c.key == receipt.key)).first()
    if earlier and earlier.fingerprint != receipt.fingerprint:
        raise InputError(
            "idempotency_key_reused",
            "This Idempotency-Key was used for a different request. Give each request its own.",
        )
    return earlier.made if earlier else None


def once(
    database: Database, connection: sa.Connection, receipt: Receipt | None, make: Callable[[], str]
) -> str:
    """The id that `make` returns, or the one that it returned when the key was first used."""
    if receipt is None:
        return make()
    if (found := made(connection, receipt)) is None:
        found = make()
        connection.execute(
            receipts.insert().values(
                key=receipt.key,
                fingerprint=receipt.fingerprint,
                made=found,
                created_at=database.now,
            )
        )
    return found


def forget(connection: sa.Connection, made: str) -> None:
    """Let the key of something that was deleted make it again."""
    connection.execute(receipts.delete().where(receipts.c.made == made))


def expire(database: Database, seconds: float) -> None:
    with database.write() as connection:
        connection.execute(receipts.delete().where(receipts.c.created_at < database.now - seconds))

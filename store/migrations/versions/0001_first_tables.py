"""The first tables. A migration's file name starts with its revision."""

import uuid

from alembic import op
from sqlalchemy import JSON, BigInteger, Column, Double, ForeignKeyConstraint, Integer, String

revision = "0001"
down_revision = None


def upgrade() -> None:
    installation = op.create_table("installation", Column("id", String, primary_key=True))
    op.bulk_insert(installation, [{"id": uuid.uuid4().hex[:12]}])
    op.create_table(
        "datasets",
        Column("id", String, primary_key=True),
        Column("name", String, index=True),
        Column("folder", String, nullable=False),
        Column("bytes", BigInteger, nullable=False),
        Column("summary", JSON, nullable=False),
        Column("created_at", Double, nullable=False, index=True),
    )
    op.create_table(
        "jobs",
        Column("id", String, primary_key=True),
        Column("kind", String, nullable=False),
        Column("request", JSON, nullable=False),
        Column("dataset", String),
        Column("status", String, nullable=False, index=True),
        Column("progress", Double, nullable=False),
        Column("stage", String, nullable=False),
        Column("attempt", Integer, nullable=False),
        Column("losses", Integer, nullable=False),
        Column("lease_until", Double),
        Column("folder", String),
        Column("model", String),
        Column("result", JSON),
        Column("error", JSON),
        Column("peak_memory", BigInteger),
        Column("created_at", Double, nullable=False, index=True),
        Column("started_at", Double),
        Column("finished_at", Double),
    )
    op.create_table(
        "names",
        Column("kind", String, primary_key=True),
        Column("name", String, primary_key=True),
        Column("last_version", Integer, nullable=False),
    )
    op.create_table(
        "versions",
        Column("kind", String, primary_key=True),
        Column("name", String, primary_key=True),
        Column("version", Integer, primary_key=True),
        Column("folder", String, nullable=False),
        Column("bytes", BigInteger, nullable=False),
        Column("record", JSON, nullable=False),
        Column("dataset", String),
        Column("job", String),
        Column("pins", String, index=True),
        Column("created_at", Double, nullable=False),
    )
    op.create_table(
        "aliases",
        Column("kind", String, primary_key=True),
        Column("name", String, primary_key=True),
        Column("alias", String, primary_key=True),
        Column("version", Integer, nullable=False),
        ForeignKeyConstraint(
            ["kind", "name", "version"], ["versions.kind", "versions.name", "versions.version"]
        ),
    )
    op.create_table(
        "receipts",
        Column("key", String, primary_key=True),
        Column("fingerprint", String, nullable=False),
        Column("made", String, nullable=False),
        Column("created_at", Double, nullable=False),
    )
    op.create_table(
        "workers",
        Column("id", String, primary_key=True),
        Column("lease_until", Double, nullable=False),
    )

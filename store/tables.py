"""The SQL tables. A change here needs a new file in `migrations/versions`.

Times are seconds since 1970 on the database's clock, so hosts need not agree on the time.
A `folder` names the row's files in `store.files`.
"""

from sqlalchemy import (
    JSON,
    BigInteger,
    Column,
    Double,
    ForeignKeyConstraint,
    Integer,
    MetaData,
    String,
    Table,
)

metadata = MetaData()

# The statuses of a job that has not ended.
UNFINISHED = ("queued", "running")

# One row: the identity of this database.
installation = Table("installation", metadata, Column("id", String, primary_key=True))

datasets = Table(
    "datasets",
    metadata,
    Column("id", String, primary_key=True),
    Column("name", String, index=True),
    Column("folder", String, nullable=False),
    Column("bytes", BigInteger, nullable=False),
    Column("summary", JSON, nullable=False),
    Column("created_at", Double, nullable=False, index=True),
)

jobs = Table(
    "jobs",
    metadata,
    Column("id", String, primary_key=True),
    Column("kind", String, nullable=False),
    Column("request", JSON, nullable=False),
    Column("dataset", String),
    Column("status", String, nullable=False, index=True),
    Column("progress", Double, nullable=False),
    Column("stage", String, nullable=False),
    # Rises with each claim. Only the holder of the newest number may write to the row.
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

# Outlives the versions, so that a number is never given twice.
names = Table(
    "names",
    metadata,
    Column("kind", String, primary_key=True),
    Column("name", String, primary_key=True),
    Column("last_version", Integer, nullable=False),
)

versions = Table(
    "versions",
    metadata,
    Column("kind", String, primary_key=True),
    Column("name", String, primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("folder", String, nullable=False),
    Column("bytes", BigInteger, nullable=False),
    Column("record", JSON, nullable=False),
    Column("dataset", String),
    Column("job", String),
    # The model version, as `name@3`, that this one cannot work without.
    Column("pins", String, index=True),
    Column("created_at", Double, nullable=False),
)

aliases = Table(
    "aliases",
    metadata,
    Column("kind", String, primary_key=True),
    Column("name", String, primary_key=True),
    Column("alias", String, primary_key=True),
    Column("version", Integer, nullable=False),
    ForeignKeyConstraint(
        ["kind", "name", "version"], ["versions.kind", "versions.name", "versions.version"]
    ),
)

receipts = Table(
    "receipts",
    metadata,
    Column("key", String, primary_key=True),
    Column("fingerprint", String, nullable=False),
    Column("made", String, nullable=False),
    Column("created_at", Double, nullable=False),
)

workers = Table(
    "workers",
    metadata,
    Column("id", String, primary_key=True),
    Column("lease_until", Double, nullable=False),
)

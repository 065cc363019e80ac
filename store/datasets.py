"""Uploaded tables, each kept as one Parquet file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from engine.table.wording import near_match
from store import receipts
from store.database import Database
from store.errors import Conflict, NotFound
from store.files import Files
from store.names import MOST_COMPARED, is_name, new_id
from store.paging import Page, containing, page
from store.tables import UNFINISHED, datasets, jobs

DATA_FILE = "data.parquet"
NEWEST_FIRST = sa.select(datasets).order_by(datasets.c.created_at.desc(), datasets.c.id)


@dataclass(frozen=True)
class Dataset:
    id: str
    name: str | None
    folder: str
    bytes: int
    # The engine's `TableSummary` as JSON values.
    summary: dict[str, Any]
    created_at: float

    @property
    def column_names(self) -> list[str]:
        return [column["name"] for column in self.summary["columns"]]


class Datasets:
    def __init__(self, database: Database, files: Files) -> None:
        self._database = database
        self._files = files

    def add(
        self,
        source: Path,
        name: str | None,
        summary: dict[str, Any],
        receipt: receipts.Receipt | None = None,
    ) -> Dataset:
        """Store a scratch folder that holds `DATA_FILE`."""
        new = new_id()
        folder = f"dataset-{new}"
        values = {"id": new, "name": name, "folder": folder, "summary": summary}
        size = self._files.put(source, folder)
        with self._database.write() as connection:

            def insert() -> str:
                now = self._database.now
                connection.execute(datasets.insert().values(**values, bytes=size, created_at=now))
                return new

            dataset = find(connection, receipts.once(self._database, connection, receipt, insert))
        if dataset.id != new:
            self._files.remove(folder)
        return dataset

    def get(self, ref: str) -> Dataset:
        """The dataset with this id, or the newest with this name."""
        with self._database.read() as connection:
            return find(connection, ref)

    def list(self, limit: int = 100, offset: int = 0, search: str = "") -> Page[Dataset]:
        query = NEWEST_FIRST.where(containing(datasets.c.name, search))
        with self._database.read() as connection:
            return page(connection, query, Dataset, limit, offset)

    def delete(self, ref: str) -> None:
        with self._database.room():
            self._files.remove(self._forget(ref).folder)

    def _forget(self, ref: str) -> Dataset:
        with self._database.write() as connection:
            dataset = find(connection, ref)
            users = sa.select(jobs.c.id).where(
                jobs.c.dataset == dataset.id, jobs.c.status.in_(UNFINISHED)
            )
            if job := connection.scalar(users):
                raise Conflict(
                    "dataset_in_use",
                    f"Job {job} needs dataset {ref}. Wait for the job or cancel it.",
                )
            connection.execute(datasets.delete().where(datasets.c.id == dataset.id))
            receipts.forget(connection, dataset.id)
        return dataset


def find(connection: sa.Connection, ref: str) -> Dataset:
    for column in (datasets.c.id, datasets.c.name) if is_name(ref) else ():
        if row := connection.execute(NEWEST_FIRST.where(column == ref).limit(1)).mappings().first():
            return Dataset(**row)
    named = sa.select(datasets.c.name).where(datasets.c.name.is_not(None)).distinct()
    hint = near_match(ref, connection.scalars(named.limit(MOST_COMPARED)))
    raise NotFound(f"There is no dataset {ref!r}.{hint} GET /v1/datasets lists them.")

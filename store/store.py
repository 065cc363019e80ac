"""Everything that the service keeps, behind one object."""

from contextlib import suppress

import sqlalchemy as sa

from store import receipts, tables
from store.database import Database
from store.datasets import Datasets
from store.errors import NotFound, SetupError
from store.files import Files
from store.jobs import Jobs
from store.leases import Leases
from store.scratch import Scratch
from store.settings import Settings
from store.versions import MODEL, POLICY, Versions


class Store:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        try:
            settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.scratch = Scratch(settings.data_dir / "scratch")
        except OSError as error:
            raise SetupError(f"The data folder cannot be written: {error}") from error
        self.database = Database(settings)
        self.installation = self.database.migrate()
        self.files = Files(settings, self.installation, self.scratch)
        self.datasets = Datasets(self.database, self.files)
        self.jobs = Jobs(self.database, self.files, settings.max_queued_jobs)
        self.leases = Leases(self.database, settings)
        self.models = self.versions(MODEL)
        self.policies = self.versions(POLICY)

    def versions(self, kind: str) -> Versions:
        return Versions(self.database, self.files, kind)

    def clean(self) -> list[str]:
        """Remove what crashes have left behind. Returns the stored folders that were removed."""
        self.scratch.clean()
        receipts.expire(self.database, self.settings.idempotency_seconds)
        stored = self.files.folders()
        # One statement, so that a folder passing from a job to a version is seen in one of them.
        owners = (tables.datasets, tables.jobs, tables.versions)
        with self.database.read() as connection:
            named = set(connection.scalars(sa.union(*(sa.select(t.c.folder) for t in owners))))
        removed = []
        for folder in set(stored) - named:
            with suppress(NotFound):
                # An upload's folder is written a moment before its row.
                if self.files.age(folder) > self.settings.orphan_seconds:
                    self.files.remove(folder)
                    removed.append(folder)
        return removed

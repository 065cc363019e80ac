"""Everything that the service keeps, behind one object."""

import time
from typing import Any

import sqlalchemy as sa

from store import receipts, tables
from store.database import Database
from store.datasets import Datasets
from store.errors import SetupError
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
        self.database.migrate()
        self.installation = self.database.installation()
        self.files = Files(settings, self.installation, self.scratch)
        self.datasets = Datasets(self.database, self.files)
        self.jobs = Jobs(self.database, self.files, settings.max_queued_jobs)
        self.leases = Leases(self.database, settings)
        self.models = self.versions(MODEL)
        self.policies = self.versions(POLICY)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process opens the store for itself."""
        return Store, (self.settings,)

    def versions(self, kind: str) -> Versions:
        return Versions(self.database, self.files, kind)

    def made_for(self, receipt: receipts.Receipt | None) -> str | None:
        """What a retry gets, unchecked: the things that the request named may be gone by now."""
        if receipt is None:
            return None
        with self.database.read() as connection:
            return receipts.made(connection, receipt)

    def clean_host(self) -> None:
        """Remove what nobody needs from this host's disk."""
        self.scratch.clean()
        self.files.trim_copies()

    def clean(self) -> list[str]:
        """Remove what crashes have left behind. Returns the stored folders that were removed."""
        receipts.expire(self.database, self.settings.idempotency_seconds)
        # An upload's folder is written a moment before its row.
        before = time.time() - self.settings.orphan_seconds
        stored = self.files.folders()
        # One statement, so that a folder passing from a job to a version is seen in one of them.
        owners = (tables.datasets, tables.jobs, tables.versions)
        with self.database.read() as connection:
            named = set(connection.scalars(sa.union(*(sa.select(t.c.folder) for t in owners))))
        orphans = [folder for folder, at in stored.items() if folder not in named and at < before]
        for folder in orphans:
            self.files.remove(folder)
        self.files.abort_uploads(before, named)
        return orphans

"""What a job's function is given, and how one attempt runs inside its process."""

import resource
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TypeVar

import polars as pl

from engine.model.model import Model
from store.contents import model_of, read_columns
from store.datasets import DATA_FILE
from store.errors import Unavailable
from store.jobs import Job
from store.leases import Outcome
from store.problems import problem_for
from store.store import Store
from store.versions import Version
from worker.child import Send

Result = TypeVar("Result")
RETRY_SECONDS = 0.5


def patiently(action: Callable[[], Result]) -> Result:
    """Wait out an outage rather than lose the work done. The job's time limit ends the wait."""
    while True:
        try:
            return action()
        except Unavailable:
            time.sleep(RETRY_SECONDS)


class Attempt:
    def __init__(self, store: Store, job: Job, scratch: Path, send: Send) -> None:
        self.store = store
        self.job = job
        self.request = job.request
        self.threads = store.settings.threads
        # Files written here are stored when the job succeeds.
        self.output = scratch / "output"
        self._send = send
        self._fetched = ExitStack()

    def progress(self, share: float, stage: str) -> None:
        self._send(("progress", float(share), stage))

    def file(self, folder: str, name: str) -> Path:
        """A stored file, as a local path that is good until the job ends."""
        return patiently(lambda: self._fetched.enter_context(self.store.files.fetch(folder, name)))

    def dataset_file(self, dataset: str) -> Path:
        return self.file(patiently(partial(self.store.datasets.get, dataset)).folder, DATA_FILE)

    def frame(self, dataset: str, columns: list[str]) -> pl.DataFrame:
        return read_columns(self.dataset_file(dataset), columns)

    def version(self, kind: str, ref: str) -> Version:
        return patiently(partial(self.store.versions(kind).get, ref))

    def model(self, version: Version) -> Model:
        return model_of(version, self.file)

    def run(self, work: Callable[["Attempt"], Outcome]) -> None:
        """Do the work, store its files and publish it; or record why it failed."""
        job, store = self.job, self.store
        assert job.folder
        try:
            with self._fetched:
                self.output.mkdir()
                outcome = work(self)
            self.progress(0.99, "publishing")
            size = patiently(partial(store.files.put, self.output, job.folder))
            patiently(partial(store.leases.succeed, job, outcome, size, _peak_memory()))
        except Unavailable:
            return  # Ending without a word counts as a lost attempt, which is tried again.
        except BaseException as error:  # A panic in a Rust library is no `Exception`.
            store.files.remove(job.folder)
            self._send(("failed", problem_for(error)))
        else:
            self._send(("done",))


def _peak_memory() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit

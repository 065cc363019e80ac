"""Reaching a model's dataset and files from a route."""

from contextlib import ExitStack, suppress

from store.datasets import Dataset
from store.errors import NotFound
from store.store import Store
from store.versions import Version
from worker.judging import Fetch


def fetcher(store: Store, stack: ExitStack) -> Fetch:
    """Its paths are good until the stack closes."""
    return lambda folder, name: stack.enter_context(store.files.fetch(folder, name))


def training_dataset(store: Store, version: Version) -> Dataset | None:
    """None for an imported model, and once the dataset has been deleted."""
    with suppress(NotFound):
        if (
            version.dataset
            and (dataset := store.datasets.get(version.dataset)).id == version.dataset
        ):
            return dataset
    return None


def column_names(dataset: Dataset) -> list[str]:
    return [column["name"] for column in dataset.summary["columns"]]

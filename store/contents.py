"""Opening stored datasets, models, evidence and policies, for jobs and routes alike."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import polars as pl

from engine.core.errors import InputError
from engine.decisions.policy import Policy
from engine.evidence import file as evidence
from engine.evidence.file import Evidence
from engine.model.file import load, serialized
from engine.model.model import Model
from engine.model.rare_labels import sealed_as
from store.datasets import Dataset
from store.errors import Conflict, Damaged, NotFound
from store.files import CHUNK_BYTES
from store.store import Store
from store.versions import MODEL_FILE, Version

# From a stored folder and a name to a local path, and from a kind and a ref to a version.
Fetch = Callable[[str, str], Path]
Find = Callable[[str, str], Version]


def fetcher(store: Store, stack: ExitStack) -> Fetch:
    """Its paths are good until the stack closes."""
    return lambda folder, name: stack.enter_context(store.files.fetch(folder, name))


def training_dataset(store: Store, version: Version) -> Dataset | None:
    """None for an imported model, and once the dataset has been deleted."""
    with suppress(NotFound):
        dataset = store.datasets.get(version.dataset or "")
        # A later upload may have taken the deleted one's id as its name.
        if dataset.id == version.dataset:
            return dataset
    return None


def read_columns(file: Path, names: Sequence[str], most: int | None = None) -> pl.DataFrame:
    """The first `most` rows of a dataset's file. Neither path nor names are read as patterns."""
    table = pl.scan_parquet(file, glob=False).slice(0, most)
    try:
        return table.select(pl.selectors.by_name(names)).collect()
    except (pl.exceptions.ComputeError, pl.exceptions.PanicException) as error:
        raise Damaged(file.parent.name, file.name) from error


def model_of(version: Version, fetch: Fetch) -> Model:
    return sealed_as(_as_stored(version, fetch), version.record)


def exported(store: Store, version: Version) -> tuple[Iterator[bytes], int]:
    """A model's file in chunks, and its size. One that shows rare labels is written anew."""
    with ExitStack() as stack:
        model = _as_stored(version, fetcher(store, stack))
    if (sealed := sealed_as(model, version.record)) is model:
        return store.files.stream(version.folder, MODEL_FILE)
    file = serialized(sealed)
    return iter(partial(io.BytesIO(file).read, CHUNK_BYTES), b""), len(file)


def _as_stored(version: Version, fetch: Fetch) -> Model:
    try:
        return load(fetch(version.folder, MODEL_FILE))
    except InputError as error:
        newer = error.code == "model_format"
        state = "of a newer release than this process" if newer else "damaged"
        raise Damaged(version.folder, MODEL_FILE, state) from error


def policy_of(version: Version) -> Policy:
    return Policy.model_validate(version.record["definition"])


def evidence_of(version: Version, fetch: Fetch) -> Evidence | None:
    return None if version.dataset is None else Evidence(fetch(version.folder, evidence.FILE))


def no_training_rows(version: Version, what: str) -> Conflict:
    cause = "it was imported" if version.dataset is None else "its dataset has been deleted"
    return Conflict(
        "no_training_rows",
        f"{what} needs the rows that {version.ref} was fitted on, but {cause}. Upload the data "
        "and fit it again.",
    )

"""Routes for uploaded tables."""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

from fastapi import Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from app.body import read_body
from app.reading import capped, convert_upload
from app.service import Shared
from app.uploads import file_body, receive_files
from app.web.prefix import link
from app.web.retries import IdempotencyKey, receipt_for
from app.web.routing import CLEAN_UP, json_router
from app.web.schemas import TOUR, Limit, Listing, Name, Notice, Offset, in_path
from engine.core.errors import InputError
from engine.table.files.archives import Part
from engine.table.options import ReadOptions
from engine.table.summary import ColumnSummary
from store.datasets import DATA_FILE, Dataset
from store.receipts import Receipt
from store.sources import fetch_parts
from store.store import Store

router = json_router()

DatasetRef = Annotated[str, in_path("A dataset's id, or a name for its newest upload.", TOUR)]


class UploadOptions(ReadOptions):
    model_config = ConfigDict(extra="forbid")

    name: Name | None = Field(
        None,
        description="Stands for the id wherever one is asked for, until a newer upload takes it.",
    )
    source: str | None = Field(
        None,
        max_length=2048,
        description="In place of a file: a folder of parts, under a prefix in CATE_SOURCE_URLS.",
    )


class DatasetEntry(BaseModel):
    id: str
    name: str | None
    rows: int
    parts: int = Field(1, description="The files that it was read from.")
    bytes: int = Field(description="Its size as stored.")
    created_at: datetime


class DatasetView(DatasetEntry):
    columns: list[ColumnSummary]
    warnings: list[Notice]
    preview: list[dict[str, Any]] = Field(description="The first rows, as they were read.")


def stored_upload(
    store: Store,
    parts: list[Part],
    options: ReadOptions,
    name: str | None,
    receipt: Receipt | None = None,
) -> Dataset:
    """From files in a scratch folder of their own."""
    converted, kept = (parts[0].path.with_name(each) for each in (DATA_FILE, "kept"))
    summary = capped(store.settings, convert_upload, parts, converted, options)
    kept.mkdir()
    converted.rename(kept / DATA_FILE)
    for part in parts:
        part.path.unlink()
    return store.datasets.add(kept, name, summary, receipt)


def _fields(dataset: Dataset) -> dict[str, Any]:
    return vars(dataset) | dataset.summary


@router.post("/v1/datasets", tags=["Datasets"], status_code=201, openapi_extra=file_body())
async def upload_dataset(
    request: Request,
    response: Response,
    service: Shared,
    options: Annotated[UploadOptions, Query()],
    key: IdempotencyKey = None,
) -> DatasetView:
    """Store a table: CSV, TSV, Parquet, Arrow, xlsx, JSON or JSON Lines, plain or gzipped.

    Send the file as the multipart field `file`, or as the body with any Content-Type. A table in
    parts may come as several such fields, as a zip or tar, or from a `source`. The other options
    are only for a file that can be read in two ways. The tour goes on without an upload.
    """
    reading = ReadOptions(**options.model_dump(exclude={"name", "source"}, exclude_unset=True))

    def store(parts: list[Part], scratch: Path) -> Dataset:
        receipt = receipt_for(request, key, [part.path for part in parts])
        if made := service.store.made_for(receipt):
            return service.store.datasets.get(made)
        parts = parts or fetch_parts(service.settings, str(options.source), scratch)
        return stored_upload(service.store, parts, reading, options.name, receipt)

    service.uploads.hold(request)
    with service.store.scratch.folder() as scratch:
        parts = [] if options.source is not None else await receive_files(request, scratch)
        if not parts and (
            await read_body(request, 1024, "an upload with `source`")
        ).strip() not in (b"", b"{}"):
            raise InputError(
                "unused_option",
                "With `source`, send no body, or only `{}`. Options go in the query.",
            )
        dataset = await service.read(store, parts, scratch)
    response.headers["Location"] = link(request, f"/v1/datasets/{dataset.id}")
    return DatasetView.model_validate(_fields(dataset))


@router.get("/v1/datasets", tags=["Datasets"])
def list_datasets(service: Shared, limit: Limit = 100, offset: Offset = 0) -> Listing[DatasetEntry]:
    """Datasets, newest first."""
    page = service.store.datasets.list(limit, offset)
    items = [DatasetEntry.model_validate(_fields(dataset)) for dataset in page.items]
    return Listing(items=items, total=page.total, limit=limit, offset=offset)


@router.get("/v1/datasets/{id}", tags=["Datasets"])
def get_dataset(service: Shared, id: DatasetRef) -> DatasetView:
    """A dataset's columns and first rows."""
    return DatasetView.model_validate(_fields(service.store.datasets.get(id)))


@router.delete("/v1/datasets/{id}", tags=[CLEAN_UP], status_code=204)
def delete_dataset(service: Shared, id: DatasetRef) -> None:
    """Delete a dataset that no unfinished job needs. Models fitted on it go on predicting."""
    service.store.datasets.delete(id)

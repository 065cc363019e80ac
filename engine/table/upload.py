"""Turn an uploaded file into clean Parquet."""

from pathlib import Path

import polars as pl
from pydantic import BaseModel

from engine.errors import InputError
from engine.limits import Limits
from engine.table.summary import TableSummary, summarize


class ReadOptions(BaseModel):
    header: bool | None = None


def convert(
    source: Path, target: Path, options: ReadOptions, limits: Limits | None = None
) -> TableSummary:
    try:
        if source.read_bytes()[:4] == b"PAR1":
            frame = pl.read_parquet(source)
        else:
            frame = pl.read_csv(
                source,
                infer_schema_length=None,
                null_values="NA",
                has_header=options.header is not False,
            )
    except pl.exceptions.PolarsError as error:
        raise InputError("unreadable_file", str(error)) from error
    frame.write_parquet(target)
    return summarize(frame)

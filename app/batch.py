"""Requests that bring rows to a model: reading them, and choosing where the work runs.

The rows never pass through pydantic. Small requests are answered on the event loop, where a thread
would cost more than the work; large ones in a thread, so that they hold up nobody.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import orjson
import polars as pl
from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field, ValidationError

from app import metrics
from app.body import parse_json, read_body
from app.service import service_of
from app.tables import TABLE_TYPES, read_table
from app.unpacking import check_rows, is_table
from app.web.routing import binary, schema_of
from app.web.schemas import Strict, example
from engine.core.arrays import Floats
from engine.core.errors import InputError, Notice
from engine.model.model import Model
from store.errors import TooLarge
from store.settings import Settings

Options = TypeVar("Options", bound=BaseModel)
# Rows, columns or a table, as the caller sent them.
Data = list[Any] | dict[str, Any] | pl.DataFrame
Cell = float | str | bool | None

INLINE_BYTES = 2**15
INLINE_MICROSECONDS = 2_000


class Rows(Strict):
    """The base of such a request's options. These two fields only describe the rows."""

    rows: list[dict[str, Any]] | None = Field(
        None, description="One object per row. Features bind by name; other keys are ignored."
    )
    columns: dict[str, list[Cell]] | None = Field(
        None, description="In place of `rows`: one list per feature."
    )


@dataclass(frozen=True)
class Batch:
    data: Data
    features: Floats
    warnings: list[Notice]
    threads: int

    def column(self, name: str) -> list[Any] | pl.Series:
        """A column as it was sent, whether or not it is a feature."""
        with suppress(KeyError, TypeError, pl.exceptions.ColumnNotFoundError):
            data = self.data
            values = [row[name] for row in data] if isinstance(data, list) else data[name]
            if isinstance(values, list | pl.Series) and len(values) == len(self.features):
                return values
        raise InputError("missing_column", f"Every row needs a value of {name!r}.", column=name)


def rows_body(options: type[Rows], sample: dict[str, Any]) -> dict[str, Any]:
    """The `openapi_extra` of a route that calls `answer`."""
    json = {"schema": schema_of(options), "examples": example(sample)}
    body = {
        "required": True,
        "description": "JSON; or an Arrow or Parquet table, with the other fields in the query.",
        "content": {"application/json": json, **binary(*TABLE_TYPES)},
    }
    return {"requestBody": body}


async def answer(
    request: Request,
    model: Model,
    options_type: type[Options],
    reply: Callable[[Batch, Options], Response],
    decode: Callable[[bytes, Settings], tuple[Data, dict[str, Any]]] | None = None,
    extra_cost: Callable[[Options], float] | None = None,
) -> Response:
    """Read the request's rows and options, encode the model's features, and call `reply`.

    `extra_cost` gives the microseconds a row that `reply` spends beyond predicting.
    """
    service = service_of(request)
    settings = service.settings

    def read(body: bytes) -> tuple[Data, Options, int]:
        data, fields = (decode or _decode)(body, settings)
        if request.scope["query_string"]:
            fields = {name: _typed(text) for name, text in request.query_params.items()} | fields
        try:
            return data, options_type.model_validate(fields), _count(data, model, settings)
        except ValidationError as error:
            raise RequestValidationError(error.errors()) from None

    def is_heavy(options: Options, rows: int) -> bool:
        row_cost = model.row_cost + (extra_cost(options) if extra_cost else 0)
        return rows * row_cost > INLINE_MICROSECONDS

    def finish(data: Data, options: Options, rows: int) -> Response:
        threads = settings.threads if is_heavy(options, rows) else 1
        response = reply(Batch(data, *_encode(model, data), threads), options)
        metrics.ROWS.inc(rows)
        return response

    def read_and_finish(body: bytes) -> Response:
        return finish(*read(body))

    if int(request.headers.get("content-length", INLINE_BYTES)) >= INLINE_BYTES:
        with service.batches:
            return await service.compute(read_and_finish, await read_body(request, settings))
    body = await read_body(request, settings)
    # However small a table is, it may unpack to many rows.
    if is_table(body):
        with service.batches:
            return await service.compute(read_and_finish, body)
    data, options, rows = read(body)
    if not is_heavy(options, rows):
        return finish(data, options, rows)
    with service.batches:
        return await service.compute(finish, data, options, rows)


def _decode(body: bytes, settings: Settings) -> tuple[Data, dict[str, Any]]:
    if is_table(body):
        return read_table(settings, body), {}
    fields = parse_json(body, settings)
    if isinstance(fields, dict):
        rows, columns = fields.pop("rows", None), fields.pop("columns", None)
        if isinstance(rows, list) and columns is None:
            return rows, fields
        if isinstance(columns, dict) and rows is None:
            return columns, fields
    raise InputError(
        "invalid_rows",
        'Send an object with either `rows`, as in {"rows": [{"age": 30}]}, or `columns`, as in '
        '{"columns": {"age": [30]}}.',
    )


def _typed(text: str) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return text


def _count(data: Data, model: Model, settings: Settings) -> int:
    if isinstance(data, dict):
        rows = max((len(cells) for cells in data.values() if isinstance(cells, list)), default=0)
    else:
        rows = len(data)
    check_rows(rows, settings)
    if model.max_rows is not None and rows > model.max_rows:
        raise TooLarge(
            "too_many_rows",
            f"This model works row by row, and takes {model.max_rows:,} in a request at most. "
            "Send them in parts, or upload them and use `scores`.",
        )
    return rows


def _encode(model: Model, data: Data) -> tuple[Floats, list[Notice]]:
    if isinstance(data, list):
        return model.schema.encode_rows(data)
    if isinstance(data, dict):
        return model.schema.encode_columns(data)
    return model.schema.encode_frame(data)

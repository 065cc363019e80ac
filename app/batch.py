"""Requests that bring rows to a model: reading them, and choosing where the work runs.

The rows never pass through pydantic. Small requests are answered on the event loop, where a thread
would cost more than the work; large ones in a thread, so that they hold up nobody.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import numpy as np
import orjson
import polars as pl
from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import Field, ValidationError

from app import metrics
from app.body import LARGE_BYTES, read_body
from app.json.reading import ARRAYS, Document, LongArray, LongObject, plain
from app.service import Service, service_of
from app.tables import TABLE_TYPES, read_table
from app.unpacking import check_rows, is_table
from app.web.routing import binary, schema_of
from app.web.schemas import Strict, example
from engine.core.arrays import Floats
from engine.core.errors import InputError, Notice
from engine.model.model import Model
from store.errors import TooLarge
from store.settings import Settings

Options = TypeVar("Options", bound="Rows")
# Rows, columns or a table, as the caller sent them.
Data = list[Any] | LongArray | dict[str, Any] | LongObject | pl.DataFrame
Decode = Callable[[bytearray, Service], tuple[Data, dict[str, Any]]]
Cell = float | str | bool | None

COLUMNS = (*ARRAYS, np.ndarray)
INLINE_MICROSECONDS = 2_000


class Rows(Strict):
    """The base of such a request's options. These two fields only describe the rows."""

    # The options that may hold a list for each row.
    PER_ROW: ClassVar[tuple[str, ...]] = ()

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
    # How many the reply will hold.
    numbers: int

    def column(self, name: str) -> Sequence[Any] | pl.Series:
        """A column as it was sent, whether or not it is a feature."""
        with suppress(KeyError, TypeError, pl.exceptions.ColumnNotFoundError):
            data = self.data
            values = [row[name] for row in data] if isinstance(data, ARRAYS) else data[name]
            if isinstance(values, (*ARRAYS, pl.Series)) and len(values) == len(self.features):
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
    width: Callable[[Options], int],
    decode: Decode | None = None,
    extra_cost: Callable[[Options], float] | None = None,
) -> Response:
    """Read the request's rows and options, encode the model's features, and call `reply`.

    Per row, `width` gives the numbers in the reply, and `extra_cost` the microseconds that
    `reply` spends beyond predicting.
    """
    service = service_of(request)
    settings = service.settings

    def read(body: bytearray) -> tuple[Data, Options, int]:
        data, fields = (decode or _decode)(body, service)
        if request.scope["query_string"]:
            query = request.query_params
            fields = {name: _typed(",".join(query.getlist(name))) for name in query} | fields
        options, rows = _validated(options_type, fields), _count(data, model)
        _check_size(rows, width(options), model, settings)
        return data, options, rows

    def is_heavy(options: Options, rows: int) -> bool:
        row_cost = model.row_cost + (extra_cost(options) if extra_cost else 0)
        return rows * row_cost > INLINE_MICROSECONDS

    def finish(data: Data, options: Options, rows: int) -> Response:
        threads = settings.threads if is_heavy(options, rows) else 1
        batch = Batch(data, *_encode(model, data), threads, rows * width(options))
        response = reply(batch, options)
        metrics.ROWS.inc(rows)
        return response

    limit = settings.max_request_bytes, "CATE_MAX_REQUEST_BYTES"
    body = await read_body(request, *limit, lambda: service.batches.hold(request))
    # However small a table is, it may unpack to many rows.
    if len(body) >= LARGE_BYTES or is_table(body):
        return await service.compute(request, lambda: finish(*read(body)))
    data, options, rows = read(body)
    if is_heavy(options, rows):
        return await service.compute(request, finish, data, options, rows)
    return finish(data, options, rows)


def _decode(body: bytearray, service: Service) -> tuple[Data, dict[str, Any]]:
    if is_table(body):
        return read_table(service.store, body), {}
    if isinstance(root := Document(body, service.settings).root(), dict | LongObject):
        rows, columns = root.get("rows"), root.get("columns")
        fields = {name: root[name] for name in root if name not in ("rows", "columns")}
        if isinstance(rows, ARRAYS) and columns is None:
            return rows, fields
        if isinstance(columns, dict | LongObject) and rows is None:
            return columns, fields
    raise InputError(
        "invalid_rows",
        'Send an object with either `rows`, as in {"rows": [{"age": 30}]}, or `columns`, as in '
        '{"columns": {"age": [30]}}.',
    )


def _validated(options_type: type[Options], fields: dict[str, Any]) -> Options:
    """An option with an entry for each row may be as long as the rows: it is checked in pieces."""
    if not fields:
        return options_type()
    long = {
        name: value
        for name in options_type.PER_ROW
        if isinstance(value := fields.get(name), LongArray) and isinstance(value[0], list)
    }
    short = {name: plain(value) for name, value in fields.items() if name not in long}
    try:
        options = options_type.model_validate(short)
        for name, value in long.items():
            for piece in value.pieces():
                options_type.model_validate(short | {name: [value[0], *piece]})
    except ValidationError as error:
        raise RequestValidationError(error.errors()) from None
    return options.model_copy(update=long) if long else options


def _typed(text: str) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return text


def _count(data: Data, model: Model) -> int:
    if not isinstance(data, dict | LongObject):
        return len(data)
    columns = map(data.get, model.schema.names or data)
    return max((len(cells) for cells in columns if isinstance(cells, COLUMNS)), default=0)


def _check_size(rows: int, width: int, model: Model, settings: Settings) -> None:
    check_rows(rows, settings)
    # Null columns and run lengths take no bytes, so a table may hold more cells than JSON could.
    for most, cause in (
        (model.max_rows or rows, "works row by row"),
        (settings.max_reply_numbers // width, "gives many numbers a row (CATE_MAX_REPLY_NUMBERS)"),
        (
            settings.max_request_bytes // (len(model.schema.features) or 1),
            "has many features (CATE_MAX_REQUEST_BYTES)",
        ),
    ):
        if rows > most:
            raise TooLarge(
                "too_many_rows",
                f"This model {cause}, and takes {most:,} rows in such a request at most. Send them "
                "in parts, or upload them and use `scores`.",
                limit=most,
            )


def _encode(model: Model, data: Data) -> tuple[Floats, list[Notice]]:
    if isinstance(data, ARRAYS):
        return model.schema.encode_rows(data)
    if isinstance(data, pl.DataFrame):
        return model.schema.encode_frame(data)
    return model.schema.encode_columns(data)

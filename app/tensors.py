"""The Open Inference Protocol's tensors, in JSON and in its binary extension."""

import math
from typing import Annotated, Any, Literal

import numpy as np
import polars as pl
from fastapi import Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field, ValidationError
from pydantic_core import from_json

from app.batch import Data
from app.json.reading import ARRAYS, Document, LongArray, LongObject, plain
from app.json.writing import dumps, pieces, rows_reply
from app.unpacking import check_rows
from app.web.downloads import bytes_reply
from engine.core.arrays import Array, Floats
from engine.core.errors import InputError
from engine.model.included import STATISTICS
from engine.table import wording
from store.settings import Settings

HEADER_LENGTH = "Inference-Header-Content-Length"
DTYPES = {
    "BOOL": "?",
    **{f"UINT{8 * size}": f"<u{size}" for size in (1, 2, 4, 8)},
    **{f"INT{8 * size}": f"<i{size}" for size in (1, 2, 4, 8)},
    **{f"FP{8 * size}": f"<f{size}" for size in (2, 4, 8)},
}
# Below this many rows, lists are encoded faster than a table can be built.
TABLE_ROWS = 200

Datatype = Literal[*DTYPES, "BYTES"]  # type: ignore[valid-type]
Count = Annotated[int, Field(ge=0, lt=2**31)]


class InputParameters(BaseModel):
    binary_data_size: Count | None = None


class InputTensor(BaseModel):
    name: str
    shape: list[Count] = Field(min_length=1, max_length=2)
    datatype: Datatype
    parameters: InputParameters | None = None
    data: list[Any] | None = None


class OutputParameters(BaseModel):
    binary_data: bool | None = None


class RequestedOutput(BaseModel):
    name: str
    parameters: OutputParameters | None = None


class InferRequest(BaseModel):
    id: str | None = None
    inputs: list[InputTensor] = Field(
        min_length=1,
        description="One tensor per feature, by name; or a single one of shape [rows, features] "
        "in the order of the model's metadata.",
    )
    outputs: list[RequestedOutput] | None = None
    parameters: dict[str, str | bool | float] | None = Field(
        None,
        description="`level`, `intervals`, `include` (names with commas) and `binary_data_output`.",
    )


def read_request(
    body: bytearray, header_length: str | None, features: list[str], settings: Settings
) -> tuple[InferRequest, Data]:
    if header_length is not None and not (header_length.isdecimal() and len(header_length) < 12):
        raise _invalid(f"{HEADER_LENGTH} must be the length of the body's JSON part.")
    end = len(body) if header_length is None else int(header_length)
    # Not orjson, since Triton's client writes a bare NaN.
    request, listed = _validated(Document(body, settings, from_json).root(end), settings)
    columns: dict[str, Any] = {}
    for tensor, data in zip(request.inputs, listed, strict=True):
        check_rows(tensor.shape[0], settings)
        size = tensor.parameters.binary_data_size if tensor.parameters else None
        values: Any
        if size is None:
            values = _listed(tensor, data)
        else:
            values, end = _unpacked(tensor, memoryview(body)[end : end + size]), end + size
        if len(values) != math.prod(tensor.shape):
            raise _invalid(f"Input {tensor.name!r} has {len(values)} values for {tensor.shape}.")
        if tensor.name in columns:
            raise _invalid(f"Input {tensor.name!r} is given twice.")
        columns |= _columns(tensor, values, features, alone=len(request.inputs) == 1)
    if end != len(body):
        raise _invalid("The inputs' binary_data_size values do not add up to the body's length.")
    return request, _data(columns)


def _validated(root: Any, settings: Settings) -> tuple[InferRequest, list[Any]]:
    """The request, and apart from it each input's `data`, which may be long."""
    listed: list[Any] = []

    def without_data(tensor: Any) -> Any:
        if not isinstance(tensor, dict | LongObject) or not isinstance(tensor.get("data"), ARRAYS):
            listed.append(None)
            return plain(tensor)
        listed.append(tensor["data"])
        return {name: plain(tensor[name]) for name in tensor if name != "data"}

    if isinstance(root, dict | LongObject) and isinstance(inputs := root.get("inputs"), ARRAYS):
        if len(inputs) > settings.max_columns:
            raise _invalid(f"There are more than {settings.max_columns:,} inputs.")
        root = {name: plain(root[name]) for name in root if name != "inputs"}
        root["inputs"] = [without_data(tensor) for tensor in inputs]
    try:
        return InferRequest.model_validate(plain(root)), listed
    except ValidationError as error:
        raise RequestValidationError(error.errors()) from None


def tensor_reply(head: dict[str, Any], asked: InferRequest, arrays: dict[str, Floats]) -> Response:
    """The outputs asked for, each as JSON or as bytes after it. Arrays are (effects, rows)."""
    usually = (asked.parameters or {}).get("binary_data_output") is True
    packed = dict.fromkeys(arrays, usually)
    if asked.outputs:
        own = {out.name: out.parameters and out.parameters.binary_data for out in asked.outputs}
        packed = {name: usually if choice is None else bool(choice) for name, choice in own.items()}
    outputs, raw = [], []
    for name, as_bytes in packed.items():
        if name not in arrays:
            code = "no_intervals" if name in STATISTICS else "unknown_output"
            message = f"There is no output {wording.quoted(name)}. With these parameters there are"
            raise InputError(code, f"{message} {wording.listed(arrays)}.")
        values = arrays[name].T
        output: dict[str, Any] = {"name": name, "datatype": "FP64", "shape": values.shape}
        if as_bytes:
            raw.append(values.astype("<f8", copy=False).ravel().view(np.uint8).data)
            output["parameters"] = {"binary_data_size": len(raw[-1])}
        else:
            output["data"] = values.ravel()
        outputs.append(output)
    head = head | {"outputs": outputs}
    if not raw:
        return rows_reply(head, sum(arrays[name].size for name in packed))
    text = dumps(head) if len(raw) == len(packed) else b"".join(pieces(head))
    return bytes_reply([text, *raw], "application/octet-stream", {HEADER_LENGTH: str(len(text))})


def _listed(tensor: InputTensor, data: list[Any] | LongArray | None) -> Any:
    if data is None:
        raise _invalid(f"Input {tensor.name!r} has neither data nor a binary_data_size.")
    width, nested = math.prod(tensor.shape[1:]), len(data) and isinstance(data[0], list)

    def flat(rows: list[Any]) -> list[Any]:
        if nested and not all(isinstance(row, list) and len(row) == width for row in rows):
            raise _invalid(
                f"The rows of input {tensor.name!r} do not fit the shape {tensor.shape}."
            )
        return [value for row in rows for value in row] if nested else rows

    if isinstance(data, list):
        return flat(data)
    if len(data) > math.prod(tensor.shape) or (width == 1 and not nested):
        return data
    return np.concatenate([_compact(flat(piece)) for piece in data.pieces()])


def _compact(values: list[Any]) -> Array:
    """As floats where that changes nothing, since millions of objects are slow to make and free."""
    if {*map(type, values)} <= {float, int} and -(2**53) < min(values) <= max(values) < 2**53:
        return np.array(values, np.float64)
    return np.fromiter(values, object, len(values))


def _unpacked(tensor: InputTensor, raw: memoryview) -> Array | list[str]:
    try:
        if tensor.datatype != "BYTES":
            values = np.frombuffer(raw, DTYPES[tensor.datatype])
            return values.astype(np.float64) if values.dtype.kind == "f" else values
        texts, end = list[str](), 0
        while end < len(raw) and len(texts) <= math.prod(tensor.shape):
            start = end + 4
            end = start + int.from_bytes(raw[end:start], "little")
            texts.append(str(raw[start:end], "utf-8"))
        if end == len(raw):
            return texts
    except ValueError:
        pass
    raise _invalid(f"The bytes of input {tensor.name!r} are not {tensor.shape} {tensor.datatype}.")


def _columns(tensor: InputTensor, values: Any, features: list[str], alone: bool) -> dict[str, Any]:
    width = math.prod(tensor.shape[1:])
    if alone and tensor.name not in features and tensor.shape[1:] == [len(features)] and features:
        return {name: values[place::width] for place, name in enumerate(features)}
    if width != 1:
        raise _invalid(
            f"Input {tensor.name!r} has the shape {tensor.shape}. Send one tensor of shape [rows] "
            f"per feature, or a single one of shape [rows, {len(features)}]."
        )
    return {tensor.name: values}


def _data(columns: dict[str, Any]) -> Data:
    lengths = {len(values) for values in columns.values()}
    numbers = all(
        getattr(values, "dtype", object) != np.dtype(object) for values in columns.values()
    )
    if numbers and len(lengths) == 1 and min(lengths) >= TABLE_ROWS:
        return pl.DataFrame(columns)
    return columns


def _invalid(message: str) -> InputError:
    return InputError("invalid_tensor", message)

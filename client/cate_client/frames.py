"""To Arrow and back. Neither pandas nor polars is imported unless the caller's frame is one."""

import importlib
from collections.abc import Collection
from types import SimpleNamespace
from typing import Any, TypeVar

import pyarrow as pa

Frame = TypeVar("Frame")


def _library(frame: object) -> str:
    """That of its class, or of one that it derives from."""
    names = [each.__module__.partition(".")[0] for each in type(frame).__mro__]
    return next((name for name in names if name in ("pandas", "polars")), "pyarrow")


def to_arrow(frame: Any, wanted: Collection[str] | None = None) -> pa.Table:
    """Only the columns `wanted`. If one is absent all go, so that the service names the nearest."""
    library = _library(frame)
    if library == "polars":
        frame = frame.lazy().collect()
    names = list(frame.columns if library != "pyarrow" else (frame := pa.table(frame)).column_names)
    if wanted is not None and {*wanted} <= {*map(str, names)}:
        # With no features, some column must still say how many rows there are.
        names = [name for name in names if str(name) in wanted] or names[:1]
    if library == "pandas":
        return pa.Table.from_pandas(frame[names], preserve_index=False).replace_schema_metadata()
    return frame[names].to_arrow() if library == "polars" else frame.select(names)


def like(frame: Frame, table: pa.Table) -> Frame:
    """The table as that kind of frame. From pandas it takes the index, so that it can be joined."""
    found: Any = table
    if (library := _library(frame)) == "polars":
        found = importlib.import_module("polars").DataFrame(table)
    elif library == "pandas":
        found = table.to_pandas().set_axis(frame.index)  # type: ignore[attr-defined]
    return found


def stream(table: pa.Table) -> bytes:
    # Arrow hands over the columns' own buffers, so they are copied once.
    pieces: list[bytes] = []
    sink = SimpleNamespace(write=pieces.append, closed=False)
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return b"".join(pieces)

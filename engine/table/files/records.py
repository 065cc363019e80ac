"""JSON records, JSON Lines and JSON columns."""

import json
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from engine.core.errors import InputError
from engine.core.limits import Limits
from engine.table.files.encoding import undecodable
from engine.table.files.json_stream import JsonStream, repeated_key, too_deep
from engine.table.files.source import Source, check_size, name_columns
from engine.table.options import ReadOptions
from engine.table.wording import quoted

_BATCH_CELLS = 2**19
_RECORDS = r"\[\s*\{"
# An object on a line of its own with another after it, or the start of a flat object.
_LINES = r'\{[^\n]*\}\s*\n\s*\{|\{(?:"(?:[^"\\]|\\.)*+"|[^"\[\]{}])*+\}'


def open_json(path: Path, options: ReadOptions, limits: Limits | None) -> Source:
    def batches() -> Iterator[pl.DataFrame]:
        try:
            with path.open(encoding="utf-8-sig") as file:
                stream = JsonStream(file, limits.max_json_depth if limits else None)
                yield from _Reader(stream, source, options, limits).frames()
        except UnicodeError as error:
            raise undecodable("UTF-8") from error

    source = Source(batches, lambda row: f"record {row + 1}")
    return source


class _Reader:
    def __init__(
        self, stream: JsonStream, source: Source, options: ReadOptions, limits: Limits | None
    ) -> None:
        self.stream, self.source, self.options, self.limits = stream, source, options, limits

    def frames(self) -> Iterator[pl.DataFrame]:
        if self.stream.peek() == "[":
            yield from self._records(self.stream.items())
        elif self.stream.opens(_LINES):
            yield from self._records(self.stream.value() for _ in iter(self.stream.peek, ""))
        else:
            yield from self._document()
        if self.stream.peek():
            raise self.stream.invalid("More follows the end of the table")

    def _document(self, depth: int = 1) -> Iterator[pl.DataFrame]:
        """An object of columns, or one that holds the table beside other members."""
        columns: dict[str, pl.Series] = {}
        index: list[str] | None = None
        scalars: list[str] = []
        found = False
        for key in self.stream.members():
            check_size(self.limits, columns=len(columns) + len(scalars) + 1)
            if key in columns:
                raise repeated_key(key)
            if depth == 1 and self.stream.opens(_RECORDS) and key not in self.options.skip_columns:
                if found:
                    raise _not_a_table("it holds several lists of records")
                found = True
                yield from self._records(self.stream.items())
                continue
            if (
                depth == 1
                and key in ("columns", "data")
                and self.stream.opens(r'\{\s*"[^"]*"\s*:\s*\[')
            ):
                found = True
                yield from self._document(depth + 1)
                continue
            value = self.stream.value()
            self._check_depth([value], depth)
            if key == "data" and "columns" in columns and isinstance(value, list):
                found = True
                yield self._split(columns["columns"].cast(pl.String).fill_null("").to_list(), value)
            elif found or not isinstance(value, list | dict):
                scalars.append(key)
            elif isinstance(value, list):
                columns[key] = self._series(key, value, depth + 1)
            elif _is_flat(value) or key in self.options.skip_columns:
                # pandas writes each column as an object keyed by the row index.
                index = list(value) if index is None else index
                if value.keys() == set(index):
                    columns[key] = self._series(key, [value[row] for row in index], depth + 1)
                else:
                    scalars.append(key)
            else:
                scalars.append(key)
        if found:
            return
        if scalars:
            raise _not_a_table(f"{quoted(scalars[0])} is not a column with a value for each row")
        first = next(iter(columns), "")
        for key, column in columns.items():
            if len(column) != len(columns[first]):
                raise _not_a_table(
                    f"column {quoted(key)} has {len(column):,} values and {quoted(first)} has "
                    f"{len(columns[first]):,}"
                )
        yield self._named(list(columns), list(columns.values()))

    def _split(self, names: list[str], rows: list[Any]) -> pl.DataFrame:
        """Names and rows apart, as pandas writes them with `orient="split"`."""
        check_size(self.limits, len(rows), len(names))
        for position, row in enumerate(rows, 1):
            if not isinstance(row, list) or len(row) != len(names):
                raise _not_a_table(f"row {position} of `data` does not match `columns`")
        columns = [self._series(name, [row[n] for row in rows], 3) for n, name in enumerate(names)]
        return self._named(names, columns)

    def _records(self, records: Iterator[Any]) -> Iterator[pl.DataFrame]:
        keys: dict[str, None] = {}
        batch: list[dict[str, Any]] = []
        for position, record in enumerate(records, 1):
            if not isinstance(record, dict):
                self._check_depth([record], 1)
                raise _not_a_table(f"record {position} is not an object")
            batch.append(record)
            if not record.keys() <= keys.keys():
                keys.update(dict.fromkeys(record))
                check_size(self.limits, columns=len(keys))
            if len(batch) * max(len(keys), 1) >= _BATCH_CELLS:
                yield self._frame(list(keys), batch, position)
                batch = []
        if batch:
            yield self._frame(list(keys), batch, position)

    def _frame(self, keys: list[str], records: list[dict[str, Any]], rows: int) -> pl.DataFrame:
        """`rows` counts the file's records so far."""
        check_size(self.limits, rows=rows)
        columns = [self._series(key, [record.get(key) for record in records], 2) for key in keys]
        return self._named(keys, columns)

    def _named(self, keys: list[str], columns: list[pl.Series]) -> pl.DataFrame:
        names, self.source.unnamed = name_columns(keys, self.options)
        return pl.DataFrame(dict(zip(names, columns, strict=True)))

    def _series(self, key: str, values: Sequence[Any], depth: int) -> pl.Series:
        types = set(map(type, values)) - {type(None)}
        if types & {list, dict}:
            self._check_depth(values, depth)
            if key.strip() not in self.options.skip_columns:
                raise InputError(
                    "unsupported_column",
                    f"Column {quoted(key)} holds lists or objects. Flatten it, or upload with "
                    "`skip_columns` to leave it out.",
                    option="skip_columns",
                )
            return pl.Series([None] * len(values))
        try:
            if types == {int, float}:
                return pl.Series(values, dtype=pl.Float64)
            if len(types) < 2:
                return pl.Series(values, dtype=pl.Int64 if types == {int} else None)
        except (OverflowError, TypeError):
            pass  # Whole numbers too long for a number column are ids.
        texts = [v if v is None or isinstance(v, str) else json.dumps(v) for v in values]
        return pl.Series(texts, dtype=pl.String)

    def _check_depth(self, values: Sequence[Any], depth: int) -> None:
        """`values` stand inside `depth` arrays and objects."""
        while self.limits and (nested := [v for v in values if isinstance(v, list | dict)]):
            depth += 1
            if depth > self.limits.max_json_depth:
                raise too_deep(self.limits.max_json_depth)
            values = [
                *chain.from_iterable(v.values() if isinstance(v, dict) else v for v in nested)
            ]


def _is_flat(members: dict[str, Any]) -> bool:
    return not set(map(type, members.values())) & {list, dict}


def _not_a_table(cause: str) -> InputError:
    return InputError(
        "not_a_table",
        f'The JSON is not a table: {cause}. Send records, [{{"x": 1}}, {{"x": 2}}], or columns, '
        '{"x": [1, 2]}.',
    )

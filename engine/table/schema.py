"""A model's features, bound by name and encoded as one matrix."""

import re
import struct
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, islice, starmap
from operator import itemgetter
from typing import Any

import numpy as np
import polars as pl
from pydantic import BaseModel, ConfigDict

from engine.core.arrays import Bools, Floats, Ints
from engine.core.errors import InputError, Notice
from engine.table.columns import take
from engine.table.feature import Feature
from engine.table.wording import listed, near_match, quoted

Encoded = tuple[Floats, list[Notice]]

_BLOCK_CELLS = 2**19
# Python values are read this many at a time, which holds the GIL for well under a millisecond.
_OBJECTS = 2**13


class FeatureSchema(BaseModel):
    """Each encoder gives a new (rows, features) matrix in C order, and warnings."""

    model_config = ConfigDict(frozen=True)

    features: list[Feature]

    @property
    def names(self) -> list[str]:
        return [feature.name for feature in self.features]

    @property
    def label_counts(self) -> Ints:
        """Per feature, how many label codes it has; 0 for a number."""
        return np.array([feature.codes for feature in self.features], np.int64)

    def encode_rows(self, rows: Collection[Mapping[str, Any]]) -> Encoded:
        """`rows` is passed over once, and only a block of it is held at a time."""
        if not self.features or not len(rows):
            return np.empty((len(rows), len(self.features))), []
        try:
            picked = map(self._pick, rows)
            if len(rows) == 1:
                return self._reviewed(self._read_rows(list(picked)))
            size = _OBJECTS // len(self.features) + 1
            shape = len(rows), len(self.features)
            return self._reviewed(_in_blocks(self._read_rows, picked, np.empty(shape), size))
        except (KeyError, TypeError):
            for position, row in enumerate(rows):
                if not isinstance(row, Mapping):
                    message = f"Row {position} must be an object of feature names and values."
                    raise InputError("invalid_row", message, row=position) from None
                self._require(row, f"Row {position}")
            raise

    def encode_columns(self, columns: Mapping[str, Any]) -> Encoded:
        self._require(columns, "The request")
        # With no features, the other columns still say how many rows are asked for.
        given = {name: columns[name] for name in self.names or columns}
        first = next(iter(given), "")
        for name, values in given.items():
            if isinstance(values, str | bytes) or not isinstance(values, Sequence | np.ndarray):
                message = f"Column {quoted(name)} must be a list of values."
                raise InputError("invalid_column", message, column=name)
            if len(values) != len(given[first]):
                raise InputError(
                    "unequal_columns",
                    f"Column {quoted(name)} has {len(values)} values and {quoted(first)} has "
                    f"{len(given[first])}. Give each one per row.",
                    column=name,
                )
        rows = len(given[first]) if given else 0
        if rows == 1:
            return self.encode_rows([{name: next(_cells(cells)) for name, cells in given.items()}])
        by_feature = np.empty((len(self.features), rows))
        for feature, target in zip(self.features, by_feature, strict=True):
            read_list(feature, given[feature.name], target)
        return self._reviewed(np.ascontiguousarray(by_feature.T))

    def encode_frame(self, frame: pl.DataFrame, rows: Ints | None = None) -> Encoded:
        """All of the table, or some rows in rising order, without a copy of it."""
        self._require(frame.columns, "The table")
        matrix = np.empty((frame.height if rows is None else len(rows), len(self.features)))
        if not matrix.size:
            return matrix, []
        dtypes = dict(zip(frame.columns, frame.dtypes, strict=True))
        plain: dict[int, str] = {}
        for position, feature in enumerate(self.features):
            if not feature.worded and isinstance(dtypes[feature.name], pl.Float64 | pl.Int64):
                plain[position] = feature.name
            else:
                matrix[:, position] = feature.read_column(take(frame[feature.name], rows))
        # Plain numbers go across together, since a column of the matrix is slow to write.
        numbers = frame[list(plain.values())]
        places = list(plain) if len(plain) < len(self.features) else slice(None)
        for start in range(0, len(matrix) if plain else 0, self._block_rows):
            block = slice(start, start + self._block_rows)
            part = numbers[block] if rows is None else take(numbers, rows[block])
            matrix[block, places] = part.to_numpy()
        return self._reviewed(matrix)

    def _read_rows(self, rows: list[tuple[Any, ...]]) -> Floats:
        # Numbers are packed row by row, as is a single row once its labels and dates are read.
        if len(rows) == 1 or not self._worded:
            try:
                return np.frombuffer(self._packed(rows)).reshape(len(rows), -1)
            except struct.error:
                pass  # A null or some text: read column by column.
        columns = zip(self.features, zip(*rows, strict=True), strict=True)
        return np.column_stack([feature.read_values(cells) for feature, cells in columns])

    def _reviewed(self, matrix: Floats) -> Encoded:
        low, high = self._bounds
        unusual: set[int] = set()
        for start in range(0, len(matrix), self._block_rows):
            values = matrix[start : start + self._block_rows]
            usual = (values >= low) & (values <= high)
            if np.count_nonzero(usual) < usual.size:
                usual |= np.isnan(values) & self._had_missing
                unusual.update(np.flatnonzero(~usual.all(axis=0)).tolist())
        notices = []
        for position in sorted(unusual):
            # A column of the matrix is slow to pass over, so it is copied out once.
            column = matrix[:, position].copy()
            notices += self.features[position].review(column)
            matrix[:, position] = column
        return matrix, notices

    def _require(self, given: Collection[str], where: str) -> None:
        given = set(given)
        if absent := [name for name in self.names if name not in given]:
            hint = near_match(absent[0], given.difference(self.names))
            raise InputError(
                "missing_feature",
                f"{where} lacks {listed(absent)}, which the model needs. Send null for a value "
                f"that is unknown.{hint.replace('Did you mean', 'Is it misspelt as')}",
                columns=absent,
            )

    @cached_property
    def _pick(self) -> Callable[[Mapping[str, Any]], tuple[Any, ...]]:
        names = self.names
        return itemgetter(*names) if len(names) > 1 else lambda row: (row[names[0]],)

    def _packed(self, rows: list[tuple[Any, ...]]) -> bytearray:
        if not self._worded:
            return bytearray().join(starmap(self._pack, rows))
        cells = list(rows[0])
        for position, feature in self._worded:
            cells[position] = feature.read_values((cells[position],))[0]
        return bytearray(self._pack(*cells))

    @cached_property
    def _pack(self) -> Callable[..., bytes]:
        """Packs a row of plain numbers, and refuses anything else."""
        return struct.Struct(f"{len(self.features)}d").pack

    @cached_property
    def _worded(self) -> list[tuple[int, Feature]]:
        return [(at, feature) for at, feature in enumerate(self.features) if feature.worded]

    @cached_property
    def _block_rows(self) -> int:
        """So few that temporary copies of them stay small."""
        return _BLOCK_CELLS // (len(self.features) + 1) + 1

    @cached_property
    def _had_missing(self) -> Bools:
        return np.array([feature.had_missing for feature in self.features], bool)

    @cached_property
    def _bounds(self) -> tuple[Floats, Floats]:
        low, high = np.array([feature.bounds for feature in self.features]).reshape(-1, 2).T
        return low.copy(), high.copy()


def read_list(feature: Feature, values: Any, target: Floats) -> Floats:
    """`read_values` of a sequence of any length."""
    return _in_blocks(feature.read_values, _cells(values), target, _OBJECTS)


def _cells(values: Any) -> Iterator[Any]:
    if not isinstance(values, np.ndarray):
        return iter(values)
    starts = range(0, len(values), _OBJECTS)
    return chain.from_iterable(values[start : start + _OBJECTS].tolist() for start in starts)


def _in_blocks(
    read: Callable[[list[Any]], Floats], rows: Iterator[Any], target: Floats, size: int
) -> Floats:
    for start in range(0, len(target), size):
        block = list(islice(rows, size))
        try:
            target[start : start + size] = read(block)
        except InputError as error:
            if (row := error.details.get("row")) is None:
                raise
            # The reader counted from the start of the block.
            message = re.sub(rf"\b([Rr]ow) {row}\b", rf"\1 {start + row}", error.message, count=1)
            raise InputError(error.code, message, **error.details | {"row": start + row}) from None
    return target

"""A model's features, bound by name and encoded as one matrix."""

import struct
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import starmap
from operator import itemgetter
from typing import Any

import numpy as np
import polars as pl
from pydantic import BaseModel, ConfigDict

from engine.arrays import Floats, Ints
from engine.errors import InputError, Notice
from engine.table.feature import Feature
from engine.table.wording import listed, near_match, quoted

Encoded = tuple[Floats, list[Notice]]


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

    def encode_rows(self, rows: Sequence[Mapping[str, Any]]) -> Encoded:
        if not self.features or not rows:
            return np.empty((len(rows), len(self.features))), []
        try:
            cells = list(map(self._pick, rows))
        except (KeyError, TypeError):
            for position, row in enumerate(rows):
                if not isinstance(row, Mapping):
                    message = f"Row {position} must be an object of feature names and values."
                    raise InputError("invalid_row", message, row=position) from None
                self._require(row, f"Row {position}")
            raise
        # Numbers are packed row by row, and so is a single row once its labels and dates are read.
        if len(rows) == 1 or not self._worded:
            try:
                packed = self._pack_one(cells[0]) if self._worded else self._pack_all(cells)
            except struct.error:
                pass  # A null or some text: read column by column.
            else:
                return self._reviewed(np.frombuffer(packed).reshape(len(rows), -1))
        return self._encode(Feature.read_values, list(zip(*cells, strict=True)), len(rows))

    def encode_columns(self, columns: Mapping[str, Sequence[Any]]) -> Encoded:
        self._require(columns, "The request")
        # With no features, the other columns still say how many rows are asked for.
        names = self.names or list(columns)
        for name in names:
            if not isinstance(columns[name], list | tuple):
                message = f"Column {quoted(name)} must be a list of values."
                raise InputError("invalid_column", message, column=name)
            if len(columns[name]) != len(columns[names[0]]):
                raise InputError(
                    "unequal_columns",
                    f"Column {quoted(name)} has {len(columns[name])} values and "
                    f"{quoted(names[0])} has {len(columns[names[0]])}. Give each one per row.",
                    column=name,
                )
        rows = len(columns[names[0]]) if names else 0
        return self._encode(Feature.read_values, [columns[name] for name in self.names], rows)

    def encode_frame(self, frame: pl.DataFrame) -> Encoded:
        self._require(frame.columns, "The table")
        return self._encode(Feature.read_column, [frame[name] for name in self.names], frame.height)

    def _encode(
        self, read: Callable[[Feature, Any], Floats], columns: list[Any], rows: int
    ) -> Encoded:
        matrix = np.empty((rows, len(self.features)))
        if rows:
            for position, feature in enumerate(self.features):
                matrix[:, position] = read(feature, columns[position])
        return self._reviewed(matrix)

    def _reviewed(self, matrix: Floats) -> Encoded:
        low, high = self._bounds
        usual = (matrix >= low) & (matrix <= high)
        if np.count_nonzero(usual) == usual.size:
            return matrix, []
        notices = []
        for position in np.flatnonzero(~usual.all(axis=0)):
            notices += self.features[position].review(matrix[:, position])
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

    def _pack_all(self, cells: Iterable[Sequence[Any]]) -> bytearray:
        return bytearray().join(starmap(self._pack, cells))

    def _pack_one(self, cells: Sequence[Any]) -> bytearray:
        row = list(cells)
        for position, feature in self._worded:
            row[position] = feature.read_values((row[position],))[0]
        return self._pack_all([row])

    @cached_property
    def _pack(self) -> Callable[..., bytes]:
        """Packs a row of plain numbers, and refuses anything else."""
        return struct.Struct(f"{len(self.features)}d").pack

    @cached_property
    def _worded(self) -> list[tuple[int, Feature]]:
        """The features whose values are not their own encoding."""
        return [
            (position, feature)
            for position, feature in enumerate(self.features)
            if feature.labels is not None or feature.type == "date"
        ]

    @cached_property
    def _bounds(self) -> tuple[Floats, Floats]:
        low, high = np.array([feature.bounds for feature in self.features]).reshape(-1, 2).T
        return low.copy(), high.copy()

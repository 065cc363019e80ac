"""Tables of outputs, looked up by a row's exact values."""

from functools import cached_property

import numpy as np

from engine.core.arrays import Array, Bools, Floats, Ints
from engine.model.inputs import Inputs, Widths
from engine.model.parts import expect, part, require


def cell_keys(values: Floats) -> Array:
    """One sortable string per row, equal where all values are. A gap equals a gap."""
    padded = np.zeros((len(values), values.shape[1] + 1), "<f8")
    # Adding to zero turns −0 into 0.
    padded[:, 1:] += np.where(np.isnan(values), np.inf, values)
    return padded.view(f"S{8 * padded.shape[1]}")[:, 0]


def _single_keys(values: Floats) -> Array:
    """Only small fractions are rounded: ids and dates must stay apart."""
    rounded = np.abs(values) < 2**10
    return cell_keys(np.where(rounded, np.where(rounded, values, 0).astype(np.float32), values))


@part
class Cells:
    """A row that matches no cell gets NaN."""

    values: Floats  # (cells, columns), in the order of their `cell_keys`
    table: Floats  # (cells, outputs)

    @property
    def outputs(self) -> int:
        return self.table.shape[1]

    @property
    def cost(self) -> float:
        return 0.2

    @cached_property
    def _keys(self) -> list[tuple[Array, Ints]]:
        keys = cell_keys(self.values), _single_keys(self.values)
        return [np.unique(each, return_index=True) for each in keys]

    def __call__(self, inputs: Inputs) -> Floats:
        found, missed = self._find(cell_keys(inputs.values), *self._keys[0])
        if missed.any():
            # Either the training file or the request may have held its numbers in single precision.
            found[missed] = self._find(_single_keys(inputs.values[missed]), *self._keys[1])[0]
        return found

    def _find(self, wanted: Array, keys: Array, rows: Ints) -> tuple[Floats, Bools]:
        place = keys.searchsorted(wanted).clip(max=len(keys) - 1)
        missed = keys[place] != wanted
        return np.where(missed[:, None], np.nan, self.table[rows[place]]), missed

    def check(self, widths: Widths) -> None:
        expect(self.values, np.float64, None, widths.values)
        expect(self.table, np.float64, len(self.values), None)
        require(len(self.values), "no cells")


@part
class ByLabel:
    """A row of the table for each code of one column, and a last one for gaps and new labels."""

    column: int
    table: Floats  # (codes + 1, outputs)

    @property
    def outputs(self) -> int:
        return self.table.shape[1]

    @property
    def cost(self) -> float:
        return 0.02

    def __call__(self, inputs: Inputs) -> Floats:
        return self.table[label_rows(inputs.values[:, self.column], len(self.table) - 1)]

    def check(self, widths: Widths) -> None:
        require(isinstance(self.column, int) and 0 <= self.column < widths.values, "a bad column")
        expect(self.table, np.float64, None, None)
        require(len(self.table), "an empty table")


def label_rows(values: Floats, codes: int) -> Ints:
    return np.fmin(values, codes).astype(np.int64)

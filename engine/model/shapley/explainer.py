"""Each feature's contribution to a row's effects, against the features' independent marginals.

Shapley values add over a sum, so a predictor is taken apart as far as it is linear. Terms and
boosted trees are then exact, and the other pieces are walked.
"""

from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass
from functools import cached_property
from typing import Any

import numpy as np

from engine.core.arrays import Floats, Ints
from engine.core.run import Run
from engine.model.cells import ByLabel, Cells
from engine.model.effects import PerEffect, Replicated
from engine.model.inputs import Inputs
from engine.model.predictors import Affine, Columns, Fixed, Picked, Sum, TreeSum, multiply
from engine.model.shapley.products import Products, of_terms, of_trees
from engine.model.shapley.walks import BLOCK_CELLS, Walks
from engine.model.terms import Terms
from engine.model.trees import Trees, unpack

# Trees with more leaves, such as a random forest's, are walked faster than their leaves are added.
_MOST_LEAVES = 10_000


class Explainer:
    def __init__(
        self,
        parts: list[tuple[Any, Floats]],
        whole: Callable[[Inputs], Floats],
        cost: float,
        background: Inputs,
    ) -> None:
        """`parts` have (outputs, effects) weights. Their sum is `whole`, unless that is clipped.

        With no parts, `whole` is walked. It takes `cost` microseconds a row.
        """
        self._background, self._function, self._cost = background, whole, cost
        self._pieces: list[tuple[Products | Walks, Floats]] = []
        self.base: Any = 0.0
        for each, weights in parts if background.values.size else ():
            self._take_apart(each, weights, np.empty(0))
        if not background.values.size:
            self.base = whole(background)[0]
        elif not parts:
            self._keep(self._walked(True), np.empty(0))
        self.cost = sum(piece.cost for piece, _ in self._pieces)
        self._rows = BLOCK_CELLS // max([64, *(piece.cells for piece, _ in self._pieces)]) + 1

    def __call__(self, inputs: Inputs, estimate: Floats, threads: int = 1) -> Floats:
        """(rows, features, effects), which add up with `base` to the (rows, effects) estimate."""
        found = np.zeros((inputs.rows, len(inputs.labels), estimate.shape[1]))

        def block(start: int) -> None:
            rows = slice(start, start + self._rows)
            own, out = inputs.take(rows), found[rows]
            for piece, fixed in self._pieces:
                piece.add(own.extended(fixed) if len(fixed) else own, out)
            self._close(own, estimate[rows] - self.base, out)

        Run(threads=threads).map(block, range(0, inputs.rows if found.size else 0, self._rows))
        return found

    def _close(self, inputs: Inputs, total: Floats, out: Floats) -> None:
        """A row whose effect was clipped is walked as a whole. What is still left, from rounding
        or from the other base, is shared out by size."""
        gap = total - out.cumsum(axis=1)[:, -1]
        if (clipped := np.abs(gap) > 1e-9 * (np.abs(total) + np.abs(self.base) + 1e-9)).any():
            for row in np.flatnonzero(clipped.any(axis=1)):
                self._clipped.add(inputs.take(slice(row, row + 1)), own := np.zeros(out[:1].shape))
                out[row] = np.where(clipped[row], own[0], out[row])
            gap = total - out.cumsum(axis=1)[:, -1]
        sizes = np.abs(out) + 1e-300
        out += gap[:, None] * (sizes / sizes.cumsum(axis=1)[:, -1:])

    @cached_property
    def _clipped(self) -> Walks:
        return self._walked(False)

    def _walked(self, centred: bool) -> Walks:
        every = np.arange(len(self._background.labels))
        return Walks(self._function, self._cost, every, self._background, centred)

    def _keep(self, piece: Products | Walks, fixed: Floats) -> None:
        self._pieces.append((piece, fixed))
        self.base = self.base + piece.base

    def _take_apart(self, each: Any, weights: Floats, fixed: Floats) -> None:
        """`fixed` has the values of the 0/1 columns that follow the features."""
        if not weights.any():
            self.base = self.base + np.zeros(weights.shape[1])
            return
        background = self._background.extended(fixed)
        match each:
            case Replicated():
                self._take_apart(each.point, weights, fixed)
            case Sum():
                for inner, own in zip(each.parts, each.weights, strict=True):
                    self._take_apart(inner, own[:, None] * weights, fixed)
            case Columns() | PerEffect():
                ends = np.cumsum([getattr(p, "outputs", 0) or p.effects for p in each.parts])  # type: ignore[union-attr]
                for inner, own in zip(each.parts, np.split(weights, ends[:-1]), strict=True):  # type: ignore[assignment]
                    self._take_apart(inner, own, fixed)
            case Affine():
                self.base = self.base + each.bias @ weights
                self._take_apart(each.inner, each.weights @ weights, fixed)
            case Picked():
                gathered = np.zeros((each.inner.outputs, weights.shape[1]))
                np.add.at(gathered, each.columns, weights)
                self._take_apart(each.inner, gathered, fixed)
            case Fixed():
                self._take_apart(each.inner, weights, np.r_[fixed, each.indicators])
            case Terms():
                self._keep(of_terms(each, weights, background), fixed)
            case TreeSum() if each.trees.leaves <= _MOST_LEAVES:
                self._keep(of_trees(each, weights, background), fixed)
            case _:
                matrix, zeros = np.ascontiguousarray(weights), np.zeros(weights.shape[1])

                def function(inputs: Inputs) -> Floats:
                    found = each(inputs) if callable(each) else each.estimate(inputs, False)[0]
                    return multiply(found, matrix, zeros)

                read = np.concatenate([np.empty(0), *_read(each, background)])
                used = np.intersect1d(read, np.arange(len(self._background.labels))).astype(
                    np.int64
                )
                self._keep(Walks(function, each.cost, used, background), fixed)


def _read(each: Any, inputs: Inputs) -> Iterator[Ints | Floats]:
    """The features that a part may read."""
    match each:
        case Affine(inner=Terms() as terms):
            columns = terms.column[each.weights.any(axis=1)].ravel()
            yield columns if terms.views is None else terms.views[0, columns]
        case Trees():
            ahead, column, *_ = unpack(each.nodes)
            columns = np.unique(column[ahead > 0])
            yield inputs.source[columns[columns < len(inputs.source)]]
        case ByLabel():
            yield np.array([each.column])
        case Cells() | Terms():
            yield np.arange(len(inputs.labels))
        case tuple():
            for inner in each:
                yield from _read(inner, inputs)
        case _ if is_dataclass(each):
            yield from _read(tuple(getattr(each, field.name) for field in fields(each)), inputs)

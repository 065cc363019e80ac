"""What a learner is asked to learn, and what it gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.special import expit

from engine.core.arrays import Bools, Floats, Ints
from engine.core.run import Run
from engine.model.inputs import Inputs
from engine.model.predictors import Predictor

# Rows at a time, so that no expansion of all rows is ever in memory.
BLOCK = 8192


@dataclass(frozen=True)
class Task:
    inputs: Inputs
    target: Floats
    weight: Floats  # a row with weight 0 is predicted but not learnt from
    folds: Ints
    binary: bool = False
    # The last columns that indicate arms: a linear learner gives each arm its own slopes.
    indicators: int = 0
    clustered: bool = False
    # The columns to use in each fold's fit, and last in the whole sample's. None: all of them.
    focus: list[list[int]] | None = None

    @cached_property
    def fold_count(self) -> int:
        return int(self.folds.max()) + 1

    @cached_property
    def used(self) -> Ints:
        return np.flatnonzero(self.weight)

    @cached_property
    def mean(self) -> float:
        return float(self.weight @ self.target / self.weight.sum())

    def among(self, rows: Bools | None) -> Ints:
        """The rows to learn from within a mask. A mask that leaves none is ignored."""
        inside = self.used if rows is None else self.used[rows[self.used]]
        return inside if len(inside) else self.used

    def training(self, fold: int) -> Ints:
        return self.among(self.folds != fold)

    def held_out(self, fold: int) -> Ints:
        return self.used[self.folds[self.used] == fold]

    def focus_of(self, fold: int | None) -> list[int] | None:
        return self.focus[-1 if fold is None else fold] if self.focus else None

    def retargeted(self, target: Floats | None) -> "Task":
        return self if target is None else replace(self, target=target)

    def loss(self, predicted: Floats, rows: Ints) -> float:
        """The weighted sum of squared errors; predictions of a 0/1 target are log odds."""
        error = self.target[rows] - (expit(predicted) if self.binary else predicted)
        return float(self.weight[rows] @ error**2)


class Refit(Protocol):
    def __call__(self, rows: Bools | None = None, target: Floats | None = None) -> Predictor:
        """Learn again with the tuned settings, on some rows or for another target."""


@dataclass(frozen=True)
class Tuned:
    """A learner whose settings were chosen by cross-validation."""

    folds: Sequence[Predictor]  # the k-th never saw fold k
    fit: Refit

    def out_of_fold(self, inputs: Inputs, folds: Ints, run: Run) -> Floats:
        found = np.empty((inputs.rows, self.folds[0].outputs))

        def fill(piece: tuple[Predictor, Ints]) -> None:
            found[piece[1]] = predict(piece[0], inputs, piece[1])

        pieces = [
            (predictor, rows)
            for fold, predictor in enumerate(self.folds)
            for rows in np.array_split(np.flatnonzero(folds == fold), run.threads)
        ]
        run.map(fill, pieces)
        return found


def combine(build: Callable[..., Predictor], *learners: Tuned) -> Tuned:
    """The learner whose predictor is `build` of these learners' predictors."""
    return Tuned(
        [build(*alike) for alike in zip(*(each.folds for each in learners), strict=True)],
        lambda rows=None, target=None: build(*(each.fit(rows, target) for each in learners)),
    )


def predict(
    predictor: Predictor, inputs: Inputs, rows: Ints | None = None, where: Bools | None = None
) -> Floats:
    """For all rows or the listed `rows`; or for all rows, with zeros outside the mask `where`."""
    out = np.zeros((inputs.rows if rows is None else len(rows), predictor.outputs))
    if where is not None:
        out[where] = predict(predictor, inputs, np.flatnonzero(where))
        return out
    for start in range(0, len(out), BLOCK):
        block = slice(start, start + BLOCK)
        out[block] = predictor(inputs.take(block if rows is None else rows[block]))
    return out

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
    clusters: Ints | None = None
    # The columns to use in each fold's fit, and last in the whole sample's. None: all of them.
    focus: list[list[int]] | None = None
    # The target is an effect: most columns are expected to do nothing, and some to act in steps.
    sparse: bool = False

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

    def within_folds(self, values: Floats) -> Floats:
        """Less their fold's mean. Folds differ by chance, and that must not pass for a finding."""
        mass = np.bincount(self.folds, self.weight).clip(1e-300)
        return values - (np.bincount(self.folds, self.weight * values) / mass)[self.folds]

    def take(self, rows: Ints) -> "Task":
        clusters = None if self.clusters is None else self.clusters[rows]
        own = self.inputs.take(rows), self.target[rows], self.weight[rows], self.folds[rows]
        return Task(*own, self.binary, self.indicators, clusters, self.focus, self.sparse)

    def around(self, odds: Floats) -> "Task":
        target, weight = quadratic(self.target, self.weight, odds)
        return replace(self, target=target, weight=weight, binary=False)

    def retargeted(self, target: Floats | None) -> "Task":
        return self if target is None else replace(self, target=target)

    def loss(self, predicted: Floats, rows: Ints) -> float:
        """The weighted sum of squared errors; predictions of a 0/1 target are log odds."""
        error = self.target[rows] - (expit(predicted) if self.binary else predicted)
        return float(self.weight[rows] @ error**2)


def quadratic(target: Floats, weight: Floats, odds: Floats) -> tuple[Floats, Floats]:
    """Least squares on this target and weight is a step of Newton's method from the log odds."""
    chance = expit(odds := odds.clip(-12, 12))
    curvature = np.maximum(chance * (1 - chance), 1e-4)
    return odds + (target - chance) / curvature, weight * curvature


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

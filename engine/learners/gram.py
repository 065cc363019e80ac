"""Weighted cross-products of a basis: all that a least-squares fit needs of its rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from engine.arrays import Floats, Ints
from engine.learners.task import BLOCK, Task
from engine.model.predictors import Affine, Predictor
from engine.run import Run

_PIECE = 250_000


@dataclass(frozen=True)
class Gram:
    """Σ weight × v v' for v = (1, terms, target − centre). Sums over disjoint rows add."""

    sums: Floats
    rows: int
    centre: float

    def __add__(self, other: "Gram") -> "Gram":
        return Gram(self.sums + other.sums, self.rows + other.rows, self.centre)

    @cached_property
    def means(self) -> Floats:
        return self.sums[0, 1:] / self.sums[0, 0]

    @cached_property
    def covariance(self) -> Floats:
        """Of (terms, target). A column that is constant but for rounding gets exact zeros."""
        raw = self.sums[1:, 1:] / self.sums[0, 0]
        centred = raw - np.outer(self.means, self.means)
        varies = np.diag(centred) > 1e-12 * np.diag(raw)
        return centred * np.outer(varies, varies)

    @cached_property
    def spread(self) -> Floats:
        return np.sqrt(np.where(np.diag(self.covariance) > 0, np.diag(self.covariance), 1))

    @cached_property
    def correlation(self) -> Floats:
        return self.covariance / np.outer(self.spread, self.spread)

    def unscale(self, standard: Floats) -> Floats:
        """(terms, fits) slopes on the scale of `correlation`, as (1 + terms, fits) coefficients."""
        return self.with_intercept(standard * (self.spread[-1] / self.spread[:-1])[:, None])

    def with_intercept(self, slopes: Floats) -> Floats:
        return np.vstack([self.centre + self.means[-1] - self.means[:-1] @ slopes, slopes])

    def squared_error(self, coefficients: Floats) -> Floats:
        """On these rows, of each column of coefficients."""
        ends = np.ones(coefficients.shape[1])
        residual = np.vstack([self.centre - coefficients[0], -coefficients[1:], ends])
        return np.einsum("ik,ik->k", residual, self.sums @ residual)


def gram(task: Task, basis: Predictor, rows: Ints, around: Floats | None = None) -> Gram:
    """With `around`: of the quadratic that touches the logistic loss at those coefficients."""
    sums = np.zeros((basis.outputs + 2, basis.outputs + 2))
    centre = 0.0
    if around is None:
        centre = float(task.weight @ task.target / task.weight.sum())
    for start in range(0, len(rows), BLOCK // 4):
        some = rows[start : start + BLOCK // 4]
        block = np.empty((len(some), len(sums)))
        block[:, 0], block[:, 1:-1] = 1, basis(task.inputs.take(some))
        target, weight = task.target[some] - centre, task.weight[some]
        if around is not None:
            odds = (block[:, :-1] @ around).clip(-12, 12)
            chance = expit(odds)
            curvature = np.maximum(chance * (1 - chance), 1e-4)
            target, weight = odds + (target - chance) / curvature, weight * curvature
        block[:, -1] = target
        block *= np.sqrt(weight)[:, None]
        sums += block.T @ block
    return Gram(sums, len(rows), centre)


def fold_grams(task: Task, basis: Predictor, run: Run, around: Floats | None = None) -> list[Gram]:
    """One for each fold's own rows. The rows go to the threads in pieces of a fixed size."""
    pieces = [
        (fold, piece)
        for fold, rows in enumerate(map(task.held_out, range(task.fold_count)))
        for piece in np.array_split(rows, 2 + len(rows) // _PIECE if len(rows) > BLOCK // 2 else 1)
    ]
    total: dict[int, Gram] = {}
    found = run.map(lambda piece: gram(task, basis, piece[1], around), pieces)
    for (fold, _), each in zip(pieces, found, strict=True):
        total[fold] = total[fold] + each if fold in total else each
    return list(total.values())


def others(grams: list[Gram], fold: int) -> Gram:
    """The training rows of a fold: all the other folds, or itself if they are empty."""
    rest = [each for index, each in enumerate(grams) if index != fold and each.rows]
    return sum(rest[1:], rest[0]) if rest else grams[fold]


def affine(basis: Predictor, coefficients: Floats) -> Affine:
    return Affine.of(basis, coefficients[1:], coefficients[0])

"""Weighted cross-products of a basis: all that a least-squares fit needs of its rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from engine.core.arrays import Floats, Ints
from engine.core.run import Run
from engine.learners.products import cross_products
from engine.learners.task import Task, quadratic
from engine.model.predictors import Affine, Predictor

_BLOCK = 512
# Rows go to the threads in pieces, whose size must not depend on the number of threads.
_PIECE, _MOST_PIECES = 12_000, 16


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


def gram(task: Task, basis: Predictor, rows: Ints, run: Run, around: Floats | None = None) -> Gram:
    """With `around`: of the quadratic that touches the logistic loss at those coefficients."""
    centre = task.mean if around is None else 0.0

    def blocks(piece: Ints) -> Iterator[tuple[Floats, Floats, Floats]]:
        for some in np.array_split(piece, len(piece) // _BLOCK + 1):
            terms = basis(task.inputs.take(some))
            target, weight = task.target[some] - centre, task.weight[some]
            if around is not None:
                target, weight = quadratic(target, weight, around[0] + terms @ around[1:])
            yield terms, target, weight

    pieces = np.array_split(rows, min(len(rows) // _PIECE + 1, _MOST_PIECES))
    sums = run.map(lambda piece: cross_products(blocks(piece)), pieces)
    return Gram(sum(sums[1:], sums[0]), len(rows), centre)


def fold_grams(task: Task, basis: Predictor, run: Run, around: Floats | None = None) -> list[Gram]:
    """One for each fold's own rows."""
    return run.map(
        lambda fold: gram(task, basis, task.held_out(fold), run, around), range(task.fold_count)
    )


def others(grams: list[Gram], fold: int) -> Gram:
    """The training rows of a fold: all the other folds, or itself if they are empty."""
    rest = [each for index, each in enumerate(grams) if index != fold and each.rows]
    return sum(rest[1:], rest[0]) if rest else grams[fold]


def affine(basis: Predictor, coefficients: Floats) -> Affine:
    return Affine.of(basis, coefficients[1:], coefficients[0])


def independent(gram: Floats, floor: Floats) -> list[int]:
    """The terms whose variance left by the earlier ones is above their floor."""
    left, kept = gram.copy(), []
    for term in range(len(gram)):
        if left[term, term] > floor[term]:
            kept.append(term)
            left -= np.outer(left[:, term] / left[term, term], left[term])
    return kept

"""Proposing interactions of two columns for the smooth model, by score tests."""

from itertools import product

import numpy as np

from engine.core.arrays import Array, Floats
from engine.learners.basis import Profile
from engine.learners.components import PAIRS, Component, Proposal, hinges
from engine.learners.task import Task
from engine.model.terms import EQUALS, LINE, Term

_SCREENED_COLUMNS = 40
_MOST_PAIRS = 10


def promising_pairs(task: Task, known: Profile, residual: Floats, relevance: Floats) -> Proposal:
    """The interactions that best explain the residual.

    Each pair gets a score test on products of its columns' sketches, with a head start for
    columns that matter on their own.
    """
    ranked = np.argsort(-relevance, kind="stable")
    columns = [int(c) for c in ranked if _sketch(known, c, 1)][:_SCREENED_COLUMNS]
    if len(columns) < 2:
        return Proposal([], {})
    weight = task.weight / task.weight.sum()
    sketches = [_sketch(known, column, 2) for column in columns]
    ends = np.cumsum([len(each) for each in sketches])
    starts = np.r_[0, ends[:-1]]
    raw = known.basis([term for each in sketches for term in each])(task.inputs)
    raw = (raw - weight @ raw).T.astype(np.float32, order="C")
    residual = weight * residual
    residual /= np.abs(residual).max() or 1

    def whitened(shape: Array) -> Array:
        """In the order of the terms: the line, then the bend that is left of the hinge."""
        covariance = (shape * weight) @ shape.T + 1e-6 * np.eye(len(shape))
        return np.linalg.inv(np.linalg.cholesky(covariance)).astype(np.float32) @ shape

    basis = np.vstack([whitened(shape) for shape in np.split(raw, ends[:-1])])
    scaled = basis * residual.astype(np.float32)
    squares = (scaled @ basis.T) ** 2 / (scaled**2 @ basis.T**2 + 1e-30)
    evidence = np.maximum(squares - 2, -1)
    score = np.add.reduceat(np.add.reduceat(evidence, starts, axis=0), starts, axis=1)
    score += 3 * np.add.outer(relevance[columns], relevance[columns])
    first, second = np.triu_indices(len(columns), 1)
    # The score is about twice a log Bayes factor, which has to make up for the number of pairs.
    least = max(5, 2 * np.log(len(first)))
    best = [k for k in np.argsort(-score[first, second]) if score[first[k], second[k]] > least]
    pairs = [sorted((columns[first[k]], columns[second[k]])) for k in best[:_MOST_PAIRS]]
    return Proposal([_interaction(known, pair) for pair in pairs], {PAIRS: len(first)})


def _sketch(known: Profile, column: int, knots: int) -> list[Term]:
    """A few terms that catch a column's broad shape."""
    own = (term for term in known.terms[column] if term[0].column == column)
    terms = [term for term in own if term[0].kind in (LINE, EQUALS)][:8]
    return terms + hinges(column, known.knots(column, knots))


def _interaction(known: Profile, pair: list[int]) -> Component:
    """Products of two sketches. Beside a two-valued column, the other can afford more bends."""
    narrow = any(len(_sketch(known, column, 1)) == 1 for column in pair)
    sides = [_sketch(known, column, 7 if narrow else 3) for column in pair]
    return Component(PAIRS, tuple(pair), tuple(a + b for a, b in product(*sides)))

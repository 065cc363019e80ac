"""Absorbing fixed effects: least squares on a level for each code, with no indicator columns.

The normal equations have one unknown per level, and an entry for each pair of levels that share a
row. So they are sparse, and mostly far smaller than the data. Conjugate gradients solve them in a
few steps where alternating projections take many, and in one step for a single fixed effect.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import cg
from scipy.special import expit, logit

from engine.core.arrays import Floats, Ints
from engine.core.errors import InputError
from engine.core.run import Run
from engine.learners.gram import gram
from engine.learners.products import add_to_groups
from engine.learners.task import BLOCK, Task, predict, quadratic
from engine.model.predictors import Affine
from engine.model.terms import Terms

# Of the values' spread: far below any statistical error, and well above rounding.
_TOLERANCE = 1e-10
_MOST_STEPS = 20_000
_NEWTON_STEPS = 15
# In log odds. The quadratic says little about the loss further away.
_LONGEST_STEP = 3.0


class Levels:
    """For fixed weights. A level with no weight gets the overall mean."""

    def __init__(self, codes: Sequence[Ints], weight: Floats) -> None:
        self.codes, self.weight = codes, weight
        starts = np.cumsum([0, *(own.max() + 1 for own in codes)])
        self._places = np.column_stack(codes) + starts[:-1]
        rows = np.arange(0, self._places.size + 1, len(codes))
        roots = np.repeat(np.sqrt(weight), len(codes)), self._places.ravel(), rows
        indicators = scipy.sparse.csr_array(roots, (len(weight), starts[-1]))
        normal = (indicators.T @ indicators).tocsr()
        self._scale = 1 / np.sqrt(np.where(normal.diagonal() > 0, normal.diagonal(), np.inf))
        scaling = scipy.sparse.diags_array(self._scale)
        self._normal = scaling @ normal @ scaling
        self.count = int(starts[-1])

    def fit(self, values: Floats) -> Floats:
        """Per row, the sum of its levels' coefficients."""
        mean = np.average(values, weights=self.weight)
        sums, centred = np.zeros((self.count, 1)), (values - mean)[:, None]
        add_to_groups(self._places, centred, self.weight, sums)
        found = self._solve(sums[:, 0], float(self.weight @ centred[:, 0] ** 2))
        return mean + found[self._places].sum(axis=1)

    def within(self, values: Floats) -> Floats:
        return values - self.fit(values)

    def dual(self, loading: Floats) -> Floats:
        """Per row, the factor on its weighted value in Σ loading × fit."""
        sums = np.zeros((self.count, 1))
        add_to_groups(self._places, loading[:, None], np.ones(len(loading)), sums)
        found = self._solve(sums[:, 0], float(np.sum((sums[:, 0] * self._scale) ** 2)))
        return found[self._places].sum(axis=1)

    def fit_beside(self, task: Task, basis: Terms, run: Run) -> tuple[Floats, Floats]:
        """The levels' and a basis's parts in a joint regression of the task's target on both."""
        whole = gram(replace(task, weight=self.weight), basis, task.used, run)
        sums, total = np.zeros((self.count, basis.outputs + 1)), whole.sums[0, 0]
        for start in range(0, task.inputs.rows, BLOCK):
            rows = slice(start, start + BLOCK)
            values = np.c_[basis(task.inputs.take(rows)), task.target[rows] - whole.centre]
            add_to_groups(self._places[rows], values - whole.means, self.weight[rows], sums)
        # A constant column has a variance of exactly 0, and so must have no sums.
        sums *= np.diag(whole.covariance) > 0
        sizes = total * whole.spread**2
        solved = run.map(lambda each: self._solve(*each), zip(sums.T, sizes, strict=True))
        within = whole.correlation - np.array(solved) @ sums / np.sqrt(np.outer(sizes, sizes))
        # One row's worth of ridge leaves to the levels what does not vary within them.
        ridge = np.eye(basis.outputs) / len(task.used)
        slopes = whole.unscale(np.linalg.solve(within[:-1, :-1] + ridge, within[:-1, -1:]))[1:]
        terms = predict(Affine.of(basis, slopes), task.inputs)[:, 0]
        return self.fit(task.target - terms), terms

    def chances(self, target: Floats, index: Floats) -> Floats:
        """A logistic regression of a 0/1 target on the levels and on a rising line in `index`."""
        odds = np.full(len(target), logit(np.average(target, weights=self.weight)))
        for _ in range(_NEWTON_STEPS):
            working, weight = quadratic(target, self.weight, odds)
            moved = (near := Levels(self.codes, weight)).within(index)
            slope = max(float(weight @ (moved * working)), 0) / (weight @ moved**2 + 1e-9)
            step = (near.fit(working) + slope * moved - odds).clip(-_LONGEST_STEP, _LONGEST_STEP)
            odds += step
            if np.average(step**2, weights=weight) < 1e-6:
                break
        return expit(odds)

    def _solve(self, sums: Floats, squares: float) -> Floats:
        """`squares` is the weighted sum of squares of the values that gave these level sums."""
        enough = _TOLERANCE * np.sqrt(squares)
        found, failed = cg(
            self._normal, sums * self._scale, rtol=0, atol=enough, maxiter=_MOST_STEPS
        )
        if failed:
            raise InputError(
                "fixed_effects_unsolved",
                "The fixed effects share too few rows to be told apart. Use fewer or coarser ones.",
            )
        return found * self._scale

"""A sparse sum of lines, curves and pairwise interactions, averaged over its posterior."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from engine.core.arrays import Bools, Floats
from engine.core.run import Run
from engine.learners import gibbs
from engine.learners.basis import profile
from engine.learners.components import (
    ARM_LINES,
    CURVES,
    LABELS,
    LINES,
    PAIRS,
    Component,
    main_components,
    promising_pairs,
)
from engine.learners.gram import Gram, affine, fold_grams, gram, others
from engine.learners.task import Task, Tuned
from engine.model.predictors import Affine, Predictor
from engine.model.terms import Terms

# A curve or interaction less likely than this is dropped from later fits, which makes them cheap.
_UNLIKELY = 0.03
# A refit on part of the rows is noisier than a short run of the sampler.
_REFIT_SWEEPS = 50
_MAIN = (LINES, CURVES, LABELS)
_SIMPLER = {CURVES: (LINES,), ARM_LINES: _MAIN, PAIRS: _MAIN}
# Per kind of component, the prior odds against its being present.
_ABSENT = {LINES: 1.0, CURVES: 2.0, LABELS: 1.0, PAIRS: 2.0, ARM_LINES: 1.0}


@dataclass(frozen=True)
class Posterior:
    mean: Affine
    # Components of the posterior's spread: their squares add up to its variance.
    spread: Affine
    present: Floats  # per component
    relevance: Floats  # per column: the probability of its likeliest component
    coefficients: Floats


class Structure:
    """A set of components, ready to be fitted on any of the task's rows."""

    def __init__(
        self,
        task: Task,
        components: list[Component],
        grams: Callable[[Terms], list[Gram]],
        pairs_considered: int = 0,
    ) -> None:
        self.task, self.components, self._considered = task, components, pairs_considered
        terms = [term for each in components for term in each.terms]
        self.basis = Terms.of(terms, profile(task.inputs).bounded())
        self.grams = grams(self.basis)
        self.whole = sum(self.grams[1:], self.grams[0])
        ends = np.cumsum([len(each.terms) for each in components], dtype=int)
        self._spans = [
            np.arange(end - len(each.terms), end)
            for each, end in zip(components, ends, strict=True)
        ]
        blocks = [self._prior(index) for index in range(len(components))]
        self._mixing = np.hstack([np.empty((len(terms), 0)), *blocks])
        self._starts = np.cumsum([0] + [block.shape[1] for block in blocks])

    def fit(
        self, sums: Gram, redundancy: float, seed: int, sweeps: int = gibbs.SWEEPS
    ) -> Posterior:
        """`redundancy` is how many rows are worth one independent row."""
        rotation = self._mixing.copy()
        spread = sums.covariance[:-1, :-1] @ rotation
        # The sampler wants each component as uncorrelated terms of unit variance on these rows.
        for own in map(slice, self._starts[:-1], self._starts[1:]):
            if own.stop - own.start > 1:
                axes = np.linalg.eigh(rotation[:, own].T @ spread[:, own])[1]
                rotation[:, own], spread[:, own] = rotation[:, own] @ axes, spread[:, own] @ axes
        sizes = np.einsum("ij,ij->j", rotation, spread)
        keep = sizes > 1e-6
        rotation, spread = (each[:, keep] / np.sqrt(sizes[keep]) for each in (rotation, spread))
        kinds = np.array([each.kind for each in self.components], np.int64)
        absent = np.array([_ABSENT[kind] for kind in range(len(_ABSENT))])
        absent[PAIRS] += max(self._considered - np.sum(kinds == PAIRS), 0)
        scale = np.sqrt(sums.covariance[-1, -1])
        problem = gibbs.Regression(
            rotation.T @ spread,
            rotation.T @ sums.covariance[:-1, -1] / (scale or 1),
            sizes[keep],
            np.cumsum([0, *keep])[self._starts],
            kinds,
            absent,
            max(sums.rows / redundancy, 2.0),
        )
        mean, draws, present = gibbs.sample(problem, seed, sweeps)
        slopes = scale * rotation @ np.column_stack([mean, (draws - mean).T / np.sqrt(len(draws))])
        coefficients = np.vstack([-sums.means[:-1] @ slopes, slopes])
        coefficients[0, 0] += sums.centre + sums.means[-1]
        relevance = np.zeros(len(self.task.inputs.labels))
        for side in (0, -1):
            columns = np.array([each.columns[side] for each in self.components], int)
            np.maximum.at(relevance, columns, present)
        point, doubt = (affine(self.basis, part) for part in np.hsplit(coefficients, [1]))
        return Posterior(point, doubt, present, relevance, coefficients[:, :1])

    def likely(self, present: Floats, needed: Iterable[Component] = ()) -> list[int]:
        """The components worth keeping. Curves stay with the interactions built on them."""
        likely = [c for c, p in zip(self.components, present, strict=True) if p > _UNLIKELY]
        paired = {k for each in (*likely, *needed) if each.kind == PAIRS for k in each.columns}
        return [
            index
            for index, each in enumerate(self.components)
            if present[index] > _UNLIKELY
            or each.kind not in (CURVES, PAIRS)
            or (each.kind == CURVES and each.columns[0] in paired)
        ]

    def only(self, kept: list[int]) -> "Structure":
        """With these components, and no new pass over the rows."""
        terms = [term + 1 for index in kept for term in self._spans[index]]
        inside = np.ix_([0, *terms, -1], [0, *terms, -1])
        grams = [replace(each, sums=each.sums[inside]) for each in self.grams]
        components = [self.components[index] for index in kept]
        return Structure(self.task, components, lambda _: grams, self._considered)

    def _prior(self, index: int) -> Floats:
        """(terms, k): a component as k independent normals that together have variance 1.

        What its columns' simpler components can express is taken out first. Otherwise they would
        compete for it, and the sampler would mix slowly.
        """
        own, span, covariance = self.components[index], self._spans[index], self.whole.covariance
        mixing = np.eye(len(span)) if own.prior is None else own.prior
        before = np.sum(mixing * (covariance[np.ix_(span, span)] @ mixing))
        if simpler := _SIMPLER.get(own.kind):
            parents = [
                other_span
                for other, other_span in zip(self.components, self._spans, strict=True)
                if other.columns[0] in own.columns and other.kind in simpler
            ]
            below = np.concatenate(parents)
            # The ridge keeps a bend that holds next to none of these rows from exploding.
            inner = covariance[np.ix_(below, below)] + 1e-3 * np.eye(len(below))
            overlap = np.linalg.solve(inner, covariance[np.ix_(below, span)] @ mixing)
            span, mixing = np.concatenate([span, below]), np.vstack([mixing, -overlap])
        left = np.sum(mixing * (covariance[np.ix_(span, span)] @ mixing))
        block = np.zeros((self.basis.outputs, mixing.shape[1]))
        # Likewise, what these rows hardly show must not be magnified for the rows of another arm.
        block[span] = mixing / np.sqrt(max(left, 0.01 * before, 1e-3))
        return block


@dataclass(frozen=True)
class Smooth(Tuned):
    # For each fold's fit and then the whole sample's: how surely each column matters.
    relevance: list[Floats]


def tune(task: Task, run: Run) -> Smooth:
    """The list of components is a tuned setting; which of them are present, each fold decides."""
    structure, redundancy, seed = _choose(task, run)
    present = structure.fit(structure.whole, redundancy, seed).present
    structure = structure.only(structure.likely(present))
    sums = [*(others(structure.grams, fold) for fold in range(task.fold_count)), structure.whole]
    *by_fold, whole = run.map(lambda each: structure.fit(each, redundancy, seed), sums)

    def fit(rows: Bools | None = None, target: Floats | None = None) -> Predictor:
        if rows is None and target is None:
            return whole.mean
        own = gram(task.retargeted(target), structure.basis, task.among(rows), run)
        return structure.fit(own, redundancy, seed, _REFIT_SWEEPS).mean

    relevance = [each.relevance for each in (*by_fold, whole)]
    return Smooth([each.mean for each in by_fold], fit, relevance)


def posterior(task: Task, run: Run) -> Posterior:
    """One fit on all rows, for when no held-out prediction is needed."""
    structure, redundancy, seed = _choose(task, run)
    return structure.fit(structure.whole, redundancy, seed)


def _choose(task: Task, run: Run) -> tuple[Structure, float, int]:
    """Fit the main components, drop the unlikely curves, and add the likely interactions."""
    seed = int(run.random("smooth").integers(2**32))

    def grams(basis: Terms) -> list[Gram]:
        return fold_grams(task, basis, run)

    main = Structure(task, main_components(task), grams)
    redundancy = _redundancy(main, seed, run)
    first = main.fit(main.whole, redundancy, seed)
    pairs, considered = promising_pairs(task, first.mean, first.relevance, run)
    kept = [main.components[index] for index in main.likely(first.present, pairs)]
    return Structure(task, kept + pairs, grams, considered), redundancy, seed


def _redundancy(main: Structure, seed: int, run: Run) -> float:
    """How many rows are worth one: from the weights, and for clusters by cross-validation."""
    task, grams = main.task, main.grams
    weight = task.weight[task.used]
    squares = weight * (task.target[task.used] - main.whole.centre) ** 2
    uneven = max(1.0, weight @ squares / (weight.mean() * squares.sum() + 1e-300))
    if not task.clustered:
        return uneven

    def error(redundancy: float) -> float:
        fits = (main.fit(others(grams, k), redundancy, seed) for k in range(len(grams)))
        pairs = zip(grams, fits, strict=True)
        return sum(held.squared_error(fit.coefficients)[0] for held, fit in pairs)

    choices = [uneven * factor for factor in (1, 4, 16, 64)]
    return choices[np.argmin(run.map(error, choices))]

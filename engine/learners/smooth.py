"""A sparse sum of lines, curves and pairwise interactions, averaged over its posterior."""

from dataclasses import dataclass

import numpy as np

from engine.arrays import Bools, Floats, Ints
from engine.learners import gibbs
from engine.learners.basis import profile
from engine.learners.components import (
    ARM_LINES,
    CURVES,
    LINES,
    PAIRS,
    Component,
    main_components,
    promising_pairs,
)
from engine.learners.gram import Gram, affine, gram, others
from engine.learners.task import Task, Tuned
from engine.model.predictors import Affine, Predictor
from engine.model.terms import Terms
from engine.run import Run

# A curve or interaction less likely than this is dropped from later fits, which makes them cheap.
_UNLIKELY = 0.03


@dataclass(frozen=True)
class Posterior:
    mean: Affine
    # Components of the posterior's spread: their squares add up to its variance.
    spread: Affine
    present: Floats  # per component
    relevance: Floats  # per column: the probability of its likeliest component
    coefficients: Floats


class Structure:
    """A set of components, ready to be fitted on any rows."""

    def __init__(self, task: Task, components: list[Component], pairs_considered: int = 0) -> None:
        self.task, self.components, self._considered = task, components, pairs_considered
        terms = [term for each in components for term in each.terms]
        self.basis = Terms.of(terms, profile(task.inputs).bounded())
        ends = np.cumsum([len(each.terms) for each in components], dtype=int)
        self._spans = [
            np.arange(end - len(each.terms), end)
            for each, end in zip(components, ends, strict=True)
        ]

    def fit(self, sums: Gram, redundancy: float, seed: int) -> Posterior:
        """`redundancy` is how many rows are worth one independent row."""
        blocks = [self._whiten(index, sums.covariance) for index in range(len(self.components))]
        rotation = np.hstack([np.empty((self.basis.outputs, 0)), *(block for block, _ in blocks)])
        kinds = np.array([each.kind for each in self.components], np.int64)
        absent = np.array([1.0, 2.0, 1.0, 2.0, 1.0])
        absent[PAIRS] += max(self._considered - np.sum(kinds == PAIRS), 0)
        scale = sums.spread[-1]
        problem = gibbs.Problem(
            rotation.T @ sums.covariance[:-1, :-1] @ rotation,
            rotation.T @ sums.covariance[:-1, -1] / scale,
            np.concatenate([np.empty(0), *(shape for _, shape in blocks)]),
            np.cumsum([0] + [len(shape) for _, shape in blocks]),
            kinds,
            absent,
            max(sums.rows / redundancy, 2.0),
        )
        mean, draws, present = gibbs.sample(problem, seed)
        slopes = scale * rotation @ np.column_stack([mean, (draws - mean).T / np.sqrt(len(draws))])
        coefficients = np.vstack([-sums.means[:-1] @ slopes, slopes])
        coefficients[0, 0] += sums.centre + sums.means[-1]
        relevance = np.zeros(len(self.task.inputs.labels))
        for each, chance in zip(self.components, present, strict=True):
            np.maximum.at(relevance, list(each.columns), chance)
        point, spread = (affine(self.basis, part) for part in np.hsplit(coefficients, [1]))
        return Posterior(point, spread, present, relevance, coefficients[:, :1])

    def _whiten(self, index: int, covariance: Floats) -> tuple[Floats, Floats]:
        """A component as uncorrelated mixtures of terms, and their shares of its prior variance.

        What its columns' simpler components can express is taken out first. Otherwise they would
        compete for it, and the sampler would mix slowly.
        """
        own, span = self.components[index], self._spans[index]
        simpler = {CURVES: (LINES,), ARM_LINES: (0, 1, 2), PAIRS: (0, 1, 2)}.get(own.kind, ())
        mixing = np.eye(len(span)) if own.prior is None else own.prior
        parents = [
            other_span
            for other, other_span in zip(self.components, self._spans, strict=True)
            if simpler and other.columns[0] in own.columns and other.kind in simpler
        ]
        if parents:
            below = np.concatenate(parents)
            inner = covariance[np.ix_(below, below)]
            inner[np.diag_indices(len(below))] += 1e-9 * np.diag(inner) + 1e-12
            overlap = np.linalg.solve(inner, covariance[np.ix_(below, span)] @ mixing)
            span, mixing = np.concatenate([span, below]), np.vstack([mixing, -overlap])
        sizes, axes = np.linalg.eigh(mixing.T @ covariance[np.ix_(span, span)] @ mixing)
        keep = sizes > max(1e-5 * sizes[-1], 1e-9)
        block = np.zeros((self.basis.outputs, keep.sum()))
        block[span] = mixing @ axes[:, keep] / np.sqrt(sizes[keep])
        return block, sizes[keep] / sizes[keep].sum()


@dataclass(frozen=True)
class Smooth(Tuned):
    # For each fold's fit and then the whole sample's: how surely each column matters.
    relevance: list[Floats]


def tune(task: Task, run: Run) -> Smooth:
    """Each fold chooses its own components, so that held-out errors are honest."""
    seed = int(run.random("smooth").integers(2**32))
    main = Structure(task, main_components(task))
    folds = range(task.fold_count)
    grams = run.map(lambda fold: gram(task, main.basis, task.held_out(fold)), folds)
    redundancy = _redundancy(main, grams, seed, run)

    def refined(fold: int) -> tuple[Structure, Posterior]:
        whole = fold == task.fold_count
        sums = sum(grams[1:], grams[0]) if whole else others(grams, fold)
        return _refine(main, sums, task.used if whole else task.training(fold), redundancy, seed)

    *by_fold, (structure, whole) = run.map(refined, range(task.fold_count + 1))

    def fit(rows: Bools | None = None, target: Floats | None = None) -> Predictor:
        if rows is None and target is None:
            return whole.mean
        sums = gram(task.retargeted(target), structure.basis, task.among(rows))
        return structure.fit(sums, redundancy, seed).mean

    posteriors = [posterior for _, posterior in by_fold]
    relevance = [each.relevance for each in (*posteriors, whole)]
    return Smooth([each.mean for each in posteriors], fit, relevance)


def posterior(task: Task, run: Run) -> Posterior:
    """One fit on all rows, for when no held-out prediction is needed."""
    seed = int(run.random("smooth").integers(2**32))
    main = Structure(task, main_components(task))
    grams = run.map(lambda k: gram(task, main.basis, task.held_out(k)), range(task.fold_count))
    redundancy = _redundancy(main, grams, seed, run)
    return _refine(main, sum(grams[1:], grams[0]), task.used, redundancy, seed)[1]


def _refine(
    main: Structure, sums: Gram, rows: Ints, redundancy: float, seed: int
) -> tuple[Structure, Posterior]:
    """Fit the main components, drop the unlikely curves, add likely interactions, and fit again."""
    task, first = main.task, main.fit(sums, redundancy, seed)
    pairs, considered = promising_pairs(task, rows, first.mean, first.relevance)
    paired = {column for each in pairs for column in each.columns}
    kept = [
        each
        for each, chance in zip(main.components, first.present, strict=True)
        if each.kind != CURVES or chance > _UNLIKELY or each.columns[0] in paired
    ]
    structure = Structure(task, kept + pairs, considered)
    return structure, structure.fit(gram(task, structure.basis, rows), redundancy, seed)


def _redundancy(main: Structure, grams: list[Gram], seed: int, run: Run) -> float:
    """How many rows are worth one: from the weights, and for clusters by cross-validation."""
    task = main.task
    weight = task.weight[task.used]
    squares = weight * (task.target[task.used] - grams[0].centre) ** 2
    uneven = max(1.0, weight @ squares / (weight.mean() * squares.sum() + 1e-300))
    if not task.clustered:
        return uneven

    def error(redundancy: float) -> float:
        fits = (main.fit(others(grams, k), redundancy, seed) for k in range(len(grams)))
        return sum(
            held.squared_error(fit.coefficients)[0] for held, fit in zip(grams, fits, strict=True)
        )

    choices = [uneven * factor for factor in (1, 4, 16, 64)]
    return choices[np.argmin(run.map(error, choices))]

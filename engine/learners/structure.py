"""A set of the smooth model's components, ready to be fitted on any of a task's rows."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from engine.core.arrays import Floats
from engine.core.run import Run
from engine.learners import gibbs
from engine.learners.basis import profile
from engine.learners.components import ARM_LINES, BOXES, CURVES, LABELS, LINES, PAIRS, Component
from engine.learners.gram import Gram, affine, fold_grams, others
from engine.learners.products import add_to_groups
from engine.learners.random_effects import shifts
from engine.learners.task import Task
from engine.model.predictors import Affine

_MAIN = (LINES, CURVES, LABELS)
_SIMPLER = {CURVES: (LINES,), ARM_LINES: _MAIN, PAIRS: _MAIN}
# The variance of a flag that one row in twenty has. A rarer term gets no wider a prior than that.
_RARE = 0.05
# A term's noise is measured over this many batches of rows or clusters: to about a tenth.
_BATCHES = 251
_BLOCK = 2048


@dataclass(frozen=True)
class Posterior:
    mean: Affine
    # Components of the posterior's spread: their squares add up to its variance.
    spread: Affine
    present: dict[Component, float]
    relevance: Floats  # per column: the probability of its likeliest component


class Noise(NamedTuple):
    """How the terms' products with the residual vary, in units of one row's variance."""

    batches: Floats  # (batches, terms): their squares add up to that
    least: float  # what uneven weights alone give


class Structure:
    def __init__(
        self, task: Task, components: Sequence[Component], rivals: dict[int, float], run: Run
    ) -> None:
        """`rivals` counts, per kind, those that its components were picked from."""
        self.task, self.components, self._run = task, components, run
        self.basis = profile(task.inputs, True).basis([t for c in components for t in c.terms])
        self.grams = fold_grams(task, self.basis, run)
        self.whole = sum(self.grams[1:], self.grams[0])
        ends = np.cumsum([len(each.terms) for each in components], dtype=int)
        self._spans = np.split(np.arange(self.basis.outputs), ends[:-1])
        self._blocks = [self._prior(index) for index in range(len(components))]
        self._absent = np.ones(BOXES + 1)
        self._absent[[CURVES, PAIRS]] = 2
        if task.sparse:
            # About one of each is expected, however many columns there are.
            self._absent[list(_MAIN)] = self._absent[list(_MAIN)].clip(len(task.inputs.labels))
        self._absent[list(rivals)] += list(rivals.values())

    def training(self, fold: int | None) -> Gram:
        return self.whole if fold is None else others(self.grams, fold)

    def noise(self, residual: Floats) -> Noise:
        """A term may rest on a few wild rows, or on few clusters.

        The first shows in its own sandwich. For the second, each cluster is taken to have a shift.
        """
        task, rows = self.task, self.task.used
        residual = residual - np.average(residual, weights=task.weight)
        pulls = [(np.arange(len(residual)) % _BATCHES, task.weight * residual)]
        if task.clusters is not None:
            count = task.clusters.max() + 1
            spread = np.sqrt(shifts(task.clusters, count, residual, task.weight).between)
            signed = self._run.random("signs").choice([-spread, spread], count)[task.clusters]
            pulls.append((_BATCHES + task.clusters % _BATCHES, task.weight * signed))
        sums = np.zeros((len(pulls) * _BATCHES, self.basis.outputs))
        for some in np.array_split(rows, len(rows) // _BLOCK + 1):
            terms = self.basis(task.inputs.take(some))
            for batch, pull in pulls:
                add_to_groups(batch[some, None], terms, pull[some], sums)
        for batch, pull in pulls:
            sums -= np.outer(np.bincount(batch, pull, len(sums)), self.whole.means[:-1])
        unit, pull = task.weight @ residual**2 * task.weight[rows].mean() + 1e-300, pulls[0][1]
        return Noise(sums / np.sqrt(unit), max(1.0, pull @ pull / unit))

    def fit(
        self,
        sums: Gram,
        noise: Noise,
        among: Collection[Component] | None = None,
        sweeps: int = gibbs.SWEEPS,
    ) -> Posterior:
        chosen = [k for k, each in enumerate(self.components) if among is None or each in among]
        components, blocks = [self.components[k] for k in chosen], [self._blocks[k] for k in chosen]
        rotation = np.hstack([np.empty((self.basis.outputs, 0)), *blocks])
        starts = np.cumsum([0] + [block.shape[1] for block in blocks])
        spread = sums.covariance[:-1, :-1] @ rotation
        # The sampler wants each component as uncorrelated terms of unit variance on these rows.
        for own in map(slice, starts[:-1], starts[1:]):
            if own.stop - own.start > 1:
                axes = np.linalg.eigh(rotation[:, own].T @ spread[:, own])[1]
                rotation[:, own], spread[:, own] = rotation[:, own] @ axes, spread[:, own] @ axes
        sizes = np.einsum("ij,ij->j", rotation, spread)
        keep = sizes > 1e-6
        rotation, spread = (each[:, keep] / np.sqrt(sizes[keep]) for each in (rotation, spread))
        scale = np.sqrt(sums.covariance[-1, -1])
        problem = gibbs.Regression(
            rotation.T @ spread,
            rotation.T @ sums.covariance[:-1, -1] / (scale or 1),
            sizes[keep],
            np.cumsum([0, *keep])[starts],
            np.array([each.kind for each in components], np.int64),
            self._absent,
            max(sums.rows, 2.0),
            np.sum((noise.batches @ rotation) ** 2, axis=0).clip(noise.least),
        )
        seed = int(self._run.random("smooth").integers(2**32))
        mean, draws, present = gibbs.sample(problem, seed, sweeps)
        slopes = scale * rotation @ np.column_stack([mean, (draws - mean).T / np.sqrt(len(draws))])
        coefficients = np.vstack([-sums.means[:-1] @ slopes, slopes])
        coefficients[0, 0] += sums.centre + sums.means[-1]
        relevance = np.zeros(len(self.task.inputs.labels))
        for side in (0, -1):
            np.maximum.at(relevance, np.array([c.columns[side] for c in components], int), present)
        point, doubt = (affine(self.basis, part) for part in np.hsplit(coefficients, [1]))
        return Posterior(point, doubt, dict(zip(components, present, strict=True)), relevance)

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
                if other.columns[0] in own.columns
                and other.kind in simpler
                and other.terms[0][0].column in own.columns
            ]
            below = np.concatenate(parents)
            # The ridge keeps a bend that holds next to none of these rows from exploding.
            inner = covariance[np.ix_(below, below)] + 1e-3 * np.eye(len(below))
            overlap = np.linalg.solve(inner, covariance[np.ix_(below, span)] @ mixing)
            span, mixing = np.concatenate([span, below]), np.vstack([mixing, -overlap])
        left = np.sum(mixing * (covariance[np.ix_(span, span)] @ mixing))
        block = np.zeros((self.basis.outputs, mixing.shape[1]))
        # Likewise, what these rows hardly show must not be magnified for the rows of another arm.
        least = max(0.01 * before, 1e-3 if own.kind == CURVES else _RARE)
        block[span] = mixing / np.sqrt(max(left, least))
        return block

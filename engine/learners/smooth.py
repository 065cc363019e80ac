"""A sparse sum of lines, curves, steps and interactions, averaged over its posterior.

Each fold drops and proposes components from its own training rows alone.
"""

from dataclasses import dataclass

import numpy as np

from engine.core.arrays import Bools, Floats
from engine.core.run import Run
from engine.learners import linear
from engine.learners.basis import profile
from engine.learners.components import CURVES, Component, Proposal, main_components
from engine.learners.gram import gram
from engine.learners.pairs import promising_pairs
from engine.learners.rules import promising_rules
from engine.learners.structure import Noise, Posterior, Structure
from engine.learners.task import Task, Tuned, predict
from engine.model.links import shortened
from engine.model.predictors import Predictor

# A curve less likely than this is dropped from later fits, which makes them cheap.
_UNLIKELY = 0.03
# Enough for a screen, or for a refit on part of the rows, which is noisier than the sampler.
_FEW_SWEEPS = 50
_SCREENED_ROWS = 30_000
_NEWTON_STEPS = 6


@dataclass(frozen=True)
class Smooth(Tuned):
    # For each fold's fit and then the whole sample's: how surely each column matters.
    relevance: list[Floats]


def tune(task: Task, run: Run) -> Smooth:
    """Predictors of a 0/1 target give log odds."""
    structure, noise, odds, chosen = _choose(task, [*range(task.fold_count), None], run)
    fits = run.map(
        lambda fold: structure.fit(structure.training(fold), noise, chosen[fold]), chosen
    )

    def fit(rows: Bools | None = None, target: Floats | None = None) -> Predictor:
        if rows is None and target is None:
            return fits[-1].mean
        own = task.retargeted(target)
        own = own if odds is None else own.around(odds)
        sums = gram(own, structure.basis, task.among(rows), run)
        return structure.fit(sums, noise, chosen[None], _FEW_SWEEPS).mean

    return Smooth([each.mean for each in fits[:-1]], fit, [each.relevance for each in fits])


def posterior(task: Task, run: Run) -> Posterior:
    """One fit on all rows, for when no held-out prediction is needed."""
    structure, noise, *_ = _choose(task, [None], run)
    return structure.fit(structure.whole, noise)


def _choose(
    task: Task, folds: list[int | None], run: Run
) -> tuple[Structure, Noise, Floats | None, dict[int | None, set[Component]]]:
    """The structure that holds every fold's components, and which are whose.

    A 0/1 target is fitted on the quadratic around the log odds of all rows. A fold's fit is then a
    step of Newton's method on its own rows, which forgets where it began to the second order.
    """
    odds = linear.pilot(task, run) if task.binary else None
    near = task if odds is None else task.around(odds)
    main = Structure(near, main_components(task), {}, run)
    noise, fitted = _noise(main, np.zeros(len(task.target)) if odds is None else odds)
    proposals = run.map(lambda fold: _propose(main, noise, fold), folds)
    every = list(dict.fromkeys(each for own in proposals for each in own.components))
    chosen = {fold: set(own.components) for fold, own in zip(folds, proposals, strict=True)}
    for _ in range(_NEWTON_STEPS):
        structure = Structure(near, every, proposals[-1].rivals, run)
        if odds is None and task.clusters is None:
            return structure, structure.noise(near.target - fitted), odds, chosen
        noise, fitted = _noise(structure, fitted)
        if odds is None or np.average((fitted - odds) ** 2, weights=near.weight) < 0.01:
            break
        odds = fitted = odds + shortened(fitted - odds)
        near = task.around(odds)
    return structure, noise, odds, chosen


def _noise(structure: Structure, fitted: Floats) -> tuple[Noise, Floats]:
    """The terms' noise and the fit of all rows, each from the other.

    What a fit leaves unexplained of a cluster's level counts as noise, so clusters take more turns.
    """
    task = structure.task
    for _ in range(1 if task.clusters is None else 2):
        noise = structure.noise(task.target - fitted)
        found = structure.fit(structure.whole, noise, sweeps=_FEW_SWEEPS)
        fitted = predict(found.mean, task.inputs)[:, 0]
    return noise, fitted


def _propose(main: Structure, noise: Noise, fold: int | None) -> Proposal:
    """The main components but for unlikely curves, and what promises to add to them."""
    first = main.fit(main.training(fold), noise, sweeps=_FEW_SWEEPS)
    known = profile(main.task.inputs, tamed=True)
    rows = main.task.used if fold is None else main.task.training(fold)
    task = main.task.take(rows[:: len(rows) // _SCREENED_ROWS + 1])
    residual = task.target - predict(first.mean, task.inputs)[:, 0]
    pairs = promising_pairs(task, known, residual, first.relevance)
    paired = [column for each in pairs.components for column in each.columns]
    rules = Proposal([], {})
    if task.sparse:
        relevance = first.relevance.copy()
        relevance[paired] = 1
        rules = promising_rules(task, known, relevance)
    kept = [
        each
        for each, present in first.present.items()
        if present > _UNLIKELY or each.kind != CURVES or each.columns[0] in paired
    ]
    return Proposal(kept + pairs.components + rules.components, pairs.rivals | rules.rivals)

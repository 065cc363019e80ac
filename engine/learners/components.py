"""The pieces of a smooth model: lines, curves, labels, and interactions of two columns."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from engine.core.arrays import Array, Floats
from engine.core.run import Run
from engine.learners.basis import Profile, profile
from engine.learners.task import Task, predict
from engine.model.predictors import Predictor
from engine.model.terms import ABOVE, BELOW, EQUALS, LINE, Factor, Term, Terms

LINES, CURVES, LABELS, PAIRS, ARM_LINES = range(5)

_CURVE_BUDGET = 240
# The commonest labels get terms. The boosting that follows this model takes the others.
_LABEL_BUDGET = 300
# The percentiles at which curves bend: the first set that the budget allows.
_BENDS = ([2, 8, 18, 28, 39, 50, 61, 72, 82, 92, 98], [5, 23, 41, 59, 77, 95], [12, 50, 88], [50])
_SCREENED_ROWS = 30_000
_SCREENED_COLUMNS = 40
_MOST_PAIRS = 10


@dataclass(frozen=True)
class Component:
    kind: int
    columns: tuple[int, ...]
    terms: list[Term]
    # (terms, k): its coefficients are this times k independent normals. None: the identity.
    prior: Floats | None = None


def main_components(task: Task) -> list[Component]:
    known = profile(task.inputs)
    curved = sum(each is not None for each in known.percentiles)
    bends = next((each for each in _BENDS if len(each) * curved <= _CURVE_BUDGET), [])
    most_labels = max(8, _LABEL_BUDGET // max(1, int(np.count_nonzero(task.inputs.labels))))
    found = []
    for column, terms in enumerate(known.terms):
        if task.inputs.labels[column] and terms:
            gaps = [term for term in terms[most_labels:] if term[0].kind != EQUALS]
            found.append(Component(LABELS, (column,), terms[:most_labels] + gaps))
            continue
        found += [Component(LINES, (column,), [term]) for term in terms]
        if bends and (percentiles := known.percentiles[column]) is not None:
            found += _curve(column, percentiles, bends)
    first_arm = len(known.terms) - task.indicators
    lines = [each for each in found if each.columns[0] < first_arm and each.kind != CURVES]
    arms = [each for each in found if each.columns[0] >= first_arm]
    if len(arms) * sum(len(each.terms) for each in lines) <= _CURVE_BUDGET:
        found += [
            Component(ARM_LINES, a.columns + b.columns, [t + b.terms[0] for t in a.terms])
            for a, b in product(lines, arms)
        ]
    return found


def _hinges(column: int, knots: Floats) -> list[Term]:
    return [(Factor(column, ABOVE if at >= 0 else BELOW, at),) for at in knots]


def _curve(column: int, percentiles: Floats, bends: list[int]) -> list[Component]:
    """A broken line whose values at the knots are cosines of falling amplitude.

    The cosines run over a blend of rank and value, so a long tail takes up part of the room only.
    """
    places = np.unique(percentiles[[0, *bends, 100]])
    if len(places) < 3:
        return []
    ranks = np.searchsorted(percentiles, places) + np.searchsorted(percentiles, places, "right")
    position = sum((each - each[0]) / np.ptp(each) for each in (ranks, places)) / 2
    waves = np.arange(1, len(places))
    values = np.cos(np.pi * np.outer(position, waves)) * np.maximum(waves, 2) ** -1.5
    slopes = np.diff(values, axis=0) / np.diff(places)[:, None]
    # Each hinge carries the change of slope at its knot; the line is a component of its own.
    return [Component(CURVES, (column,), _hinges(column, places[1:-1]), np.diff(slopes, axis=0))]


def _sketch(known: Profile, column: int, knots: int) -> list[Term]:
    """A few terms that catch a column's broad shape."""
    terms = [term for term in known.terms[column] if term[0].kind in (LINE, EQUALS)][:8]
    return terms + _hinges(column, known.knots(column, knots))


def promising_pairs(
    task: Task, fitted: Predictor, relevance: Floats, run: Run
) -> tuple[list[Component], int]:
    """The interactions that best explain what `fitted` leaves, and how many were considered.

    Each pair gets a score test on products of its columns' sketches, with a head start for
    columns that matter on their own.
    """
    known = profile(task.inputs)
    ranked = np.argsort(-relevance, kind="stable")
    columns = [int(c) for c in ranked if _sketch(known, c, 1)][:_SCREENED_COLUMNS]
    if len(columns) < 2:
        return [], 0
    rows = task.used[:: len(task.used) // _SCREENED_ROWS + 1]
    weight = task.weight[rows] / task.weight[rows].sum()
    inputs = task.inputs.take(rows)
    sketches = [_sketch(known, column, 2) for column in columns]
    ends = np.cumsum([len(each) for each in sketches])
    starts = np.r_[0, ends[:-1]]
    terms = Terms.of([term for each in sketches for term in each], known.bounded())
    predicted, raw = run.each(lambda: predict(fitted, inputs), lambda: terms(inputs))
    residual = weight * (task.target[rows] - predicted[:, 0])
    residual /= np.abs(residual).max() or 1
    raw -= weight @ raw

    def whitened(own: slice) -> Array:
        """In the order of the terms: the line, then the bend that is left of the hinge."""
        shape = raw[:, own].T.copy()
        covariance = (shape * weight) @ shape.T + 1e-6 * np.eye(len(shape))
        return (np.linalg.inv(np.linalg.cholesky(covariance)) @ shape).astype(np.float32)

    basis = np.vstack(run.map(whitened, map(slice, starts, ends)))
    scaled = basis * residual.astype(np.float32)
    sums, spread = run.each(lambda: scaled @ basis.T, lambda: scaled**2 @ basis.T**2)
    squares = sums**2 / (spread + 1e-30)
    evidence = np.maximum(squares - 2, -1)
    score = np.add.reduceat(np.add.reduceat(evidence, starts, axis=0), starts, axis=1)
    score += 3 * np.add.outer(relevance[columns], relevance[columns])
    first, second = np.triu_indices(len(columns), 1)
    best = [k for k in np.argsort(-score[first, second]) if score[first[k], second[k]] > 5]
    pairs = [(columns[first[k]], columns[second[k]]) for k in best[:_MOST_PAIRS]]
    return [_interaction(known, pair) for pair in pairs], len(first)


def _interaction(known: Profile, pair: tuple[int, int]) -> Component:
    """Products of two sketches. Beside a two-valued column, the other can afford more bends."""
    narrow = any(len(_sketch(known, column, 1)) == 1 for column in pair)
    sides = [_sketch(known, column, 7 if narrow else 3) for column in pair]
    terms = [a + b for a, b in product(*sides)]
    return Component(PAIRS, pair, terms)

"""The pieces of a smooth model: lines, curves, labels, and interactions of two columns."""

from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

import numpy as np

from engine.core.arrays import Floats
from engine.learners.basis import profile
from engine.learners.task import Task
from engine.model.terms import ABOVE, BELOW, EQUALS, Factor, Term

# The last four are single terms: see `engine.learners.rules`.
LINES, CURVES, LABELS, PAIRS, ARM_LINES, STEPS, PRODUCTS, SLOPES, BOXES = range(9)

_CURVE_BUDGET = 240
# The commonest labels get terms. The boosting that follows this model takes the others.
_LABEL_BUDGET = 300
# The percentiles at which curves bend: the first set that the budget allows.
_BENDS = ([2, 8, 18, 28, 39, 50, 61, 72, 82, 92, 98], [5, 23, 41, 59, 77, 95], [12, 50, 88], [50])


@dataclass(frozen=True)
class Component:
    kind: int
    columns: tuple[int, ...]
    terms: tuple[Term, ...]
    # (terms, k): its coefficients are this times k independent normals. None: the identity.
    prior: Floats | None = field(default=None, compare=False)


class Proposal(NamedTuple):
    components: list[Component]
    # Per kind, how many its components were picked from.
    rivals: dict[int, float]


def main_components(task: Task) -> list[Component]:
    known = profile(task.inputs, tamed=True)
    curved = sum(each is not None for each in known.percentiles)
    bends = next((each for each in _BENDS if len(each) * curved <= _CURVE_BUDGET), [])
    most_labels = max(8, _LABEL_BUDGET // max(1, int(np.count_nonzero(task.inputs.labels))))
    found = []
    for column, terms in enumerate(known.terms):
        if task.inputs.labels[column] and terms:
            gaps = [term for term in terms[most_labels:] if term[0].kind != EQUALS]
            found.append(Component(LABELS, (column,), (*terms[:most_labels], *gaps)))
            continue
        found += [Component(LINES, (column,), (term,)) for term in terms]
        if bends and (percentiles := known.percentiles[column]) is not None:
            found += _curve(column, percentiles, bends)
    first_arm = len(known.terms) - task.indicators
    lines = [each for each in found if each.columns[0] < first_arm and each.kind != CURVES]
    arms = [each for each in found if each.columns[0] >= first_arm]
    if len(arms) * sum(len(each.terms) for each in lines) <= _CURVE_BUDGET:
        found += [
            Component(ARM_LINES, a.columns + b.columns, tuple(t + b.terms[0] for t in a.terms))
            for a, b in product(lines, arms)
        ]
    return found


def hinges(column: int, knots: Floats) -> list[Term]:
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
    terms = tuple(hinges(column, places[1:-1]))
    return [Component(CURVES, (column,), terms, np.diff(slopes, axis=0))]

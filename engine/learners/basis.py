"""Choosing the terms that linear learners work on."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from engine.core.arrays import Floats
from engine.learners.taming import LEAST_ROWS, View, tame
from engine.model.inputs import Inputs
from engine.model.terms import ABOVE, BELOW, EQUALS, LINE, MISSING, Factor, Term, Terms

# The Gram matrix costs rows × terms², so bends and products are rationed.
_TERM_BUDGET = 200
_LABEL_BUDGET = 1000
_PROFILE_ROWS = 50_000


@dataclass(frozen=True)
class Profile:
    """Each column's spread, and the terms that describe it as a line or as labels."""

    scaling: Floats  # see `Terms`; values are kept within the training range
    views: Floats | None
    terms: list[list[Term]]
    # Per column, percentiles 0 to 100 in standard deviations; None unless it has 3 or more values.
    percentiles: list[Floats | None]

    def basis(self, terms: Sequence[Term], bounded: bool = True) -> Terms:
        """Beyond the training range a line may carry on, but a curve would run away."""
        scaling = self.scaling.copy()
        if not bounded and self.views is None:
            scaling[2:] = [[-np.inf], [np.inf]]
        return Terms.of(terms, scaling, self.views)

    def knots(self, column: int, count: int) -> Floats:
        """Up to `count` distinct inner quantiles."""
        known = self.percentiles[column]
        if known is None or not count:
            return np.empty(0)
        places = np.unique(known[np.linspace(0, 100, count + 2)[1:-1].round().astype(int)])
        return places[(places > known[0]) & (places < known[-1])]


def profile(inputs: Inputs, tamed: bool = False) -> Profile:
    """Of the columns as they are, or as `engine.learners.taming` has them."""
    if (key := f"profile {tamed}") not in inputs.shared:
        inputs.shared[key] = _profile(inputs, tamed)
    return inputs.shared[key]


def _profile(inputs: Inputs, tamed: bool) -> Profile:
    width = len(inputs.labels)
    views = [(index, View(0.0, 1.0, -np.inf, np.inf)) for index in range(width)]
    terms: list[list[Term]] = [[] for _ in range(width)]
    percentiles: list[Floats | None] = [None] * width
    # Codes run from the most frequent label down, so a cap drops the rarest.
    most_labels = max(8, _LABEL_BUDGET // max(1, int(np.count_nonzero(inputs.labels))))
    least = LEAST_ROWS if tamed else 1
    for index, labels in enumerate(inputs.labels):
        column = inputs.values[:, index].copy()
        present = column[~np.isnan(column)]
        if not len(present):
            continue
        low, high = present.min(), present.max()
        if labels and high > low:
            codes = range(min(labels, most_labels))
            terms[index] = [(Factor(index, EQUALS, code),) for code in codes]
        elif high > low:
            ordered = np.sort(present[:: len(present) // _PROFILE_ROWS + 1])
            own = tame(ordered) if tamed else [View(present.mean(), present.std(), low, high)]
            if own:
                places = index, *range(len(views), len(views) + len(own) - 1)
                terms[index] = [(Factor(place, LINE),) for place in places]
                views[index], first = (index, own[0]), own[0]
                views += [(index, view) for view in own[1:]]
                if ((ordered > first.low) & (ordered < first.high)).any():
                    at = (np.arange(101) * (len(ordered) - 1) + 50) // 100
                    percentiles[index] = first(ordered[at])
        if len(column) - len(present) >= least:
            terms[index].append((Factor(index, MISSING),))
    table = np.array([[*view[:4], source, *view[4:]] for source, view in views]).reshape(-1, 7).T
    return Profile(table[:4].copy(), table[4:].copy() if tamed else None, terms, percentiles)


def tamed_lines(inputs: Inputs, columns: list[int] | None = None) -> Terms:
    known = profile(inputs, tamed=True)
    chosen = range(len(known.terms)) if columns is None else columns
    return known.basis([term for column in chosen for term in known.terms[column]])


def additive_terms(
    inputs: Inputs,
    knots: int,
    indicators: int = 0,
    absorbed: Collection[int] = (),
    tamed: bool = False,
) -> Terms:
    """Lines with up to `knots` bends each, and the lines again for each trailing indicator.

    The `absorbed` columns need no terms of their own.
    """
    known = profile(inputs, tamed)
    plain = len(known.terms) - indicators
    lines = [term for column in known.terms[:plain] for term in column]
    arms = [term for column in known.terms[plain:] for term in column]
    terms = [term for term in lines if term[0].column not in absorbed] + arms
    if len(lines) * len(arms) <= 2 * _TERM_BUDGET:
        terms += [line + arm for arm in arms for line in lines]
    curved = sum(each is not None for each in known.percentiles)
    knots = min(knots, max(_TERM_BUDGET - len(terms), _TERM_BUDGET // 2) // max(1, curved))
    for column in range(plain):
        # Bends open outwards, which keeps them far from collinear with the line.
        places = known.knots(column, knots)
        terms += [(Factor(column, ABOVE if at >= 0 else BELOW, at),) for at in places]
    return known.basis(terms, bounded=knots > 0)

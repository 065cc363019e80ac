"""Choosing the terms that linear learners work on."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from engine.core.arrays import Floats
from engine.model.inputs import Inputs
from engine.model.terms import ABOVE, BELOW, EQUALS, LINE, MISSING, Factor, Term, Terms

# The Gram matrix costs rows × terms², so bends and products are rationed.
_TERM_BUDGET = 200
_LABEL_BUDGET = 1000
_PROFILE_ROWS = 50_000


@dataclass(frozen=True)
class Profile:
    """Each column's spread, and the terms that describe it as a line or as labels."""

    scaling: Floats  # see `Terms`; unbounded
    extremes: Floats  # (2, columns)
    terms: list[list[Term]]
    # Per column, percentiles 0 to 100 in standard deviations; None unless it has 3 or more values.
    percentiles: list[Floats | None]

    def bounded(self) -> Floats:
        """Scaling that holds values within the training range, so that no curve runs away."""
        return np.vstack([self.scaling[:2], self.extremes])

    def knots(self, column: int, count: int) -> Floats:
        """Up to `count` distinct inner quantiles."""
        known = self.percentiles[column]
        if known is None or not count:
            return np.empty(0)
        places = np.unique(known[np.linspace(0, 100, count + 2)[1:-1].round().astype(int)])
        return places[(places > known[0]) & (places < known[-1])]


def profile(inputs: Inputs) -> Profile:
    if "profile" not in inputs.shared:
        inputs.shared["profile"] = _profile(inputs)
    return inputs.shared["profile"]


def _profile(inputs: Inputs) -> Profile:
    width = len(inputs.labels)
    scaling = np.tile([[0.0], [1.0], [-np.inf], [np.inf]], width)
    extremes = scaling[2:].copy()
    terms: list[list[Term]] = [[] for _ in range(width)]
    percentiles: list[Floats | None] = [None] * width
    # Codes run from the most frequent label down, so a cap drops the rarest.
    most_labels = max(8, _LABEL_BUDGET // max(1, int(np.count_nonzero(inputs.labels))))
    for index, labels in enumerate(inputs.labels):
        column = inputs.values[:, index].copy()
        present = column[~np.isnan(column)]
        if not len(present):
            continue
        extremes[:, index] = low, high = present.min(), present.max()
        if labels and high > low:
            codes = range(min(labels, most_labels))
            terms[index] = [(Factor(index, EQUALS, code),) for code in codes]
        elif high > low:
            scaling[:2, index] = mean, spread = present.mean(), present.std()
            terms[index] = [(Factor(index, LINE),)]
            ordered = np.sort(present[:: len(present) // _PROFILE_ROWS + 1])
            if ((ordered > low) & (ordered < high)).any():
                places = (np.arange(101) * (len(ordered) - 1) + 50) // 100
                percentiles[index] = (ordered[places] - mean) / spread
        if len(present) < len(column):
            terms[index].append((Factor(index, MISSING),))
    return Profile(scaling, extremes, terms, percentiles)


def linear_terms(inputs: Inputs, columns: list[int] | None = None, bounded: bool = False) -> Terms:
    known = profile(inputs)
    chosen = range(len(known.terms)) if columns is None else columns
    terms = [term for column in chosen for term in known.terms[column]]
    return Terms.of(terms, known.bounded() if bounded else known.scaling)


def additive_terms(
    inputs: Inputs, knots: int, indicators: int = 0, absorbed: Collection[int] = ()
) -> Terms:
    """Lines with up to `knots` bends each, and the lines again for each trailing indicator.

    The `absorbed` columns need no terms of their own.
    """
    known = profile(inputs)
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
    return Terms.of(terms, known.bounded() if knots else known.scaling)

"""The terms of dml's effect, and their coefficients in the data's own units."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from engine.core.arrays import Bools, Floats
from engine.core.errors import Notice, notice
from engine.designs.design import Design
from engine.estimators.steps.partition import enough
from engine.learners.basis import profile
from engine.learners.gram import gram, independent
from engine.model.terms import ABOVE, BELOW, EQUALS, LINE, MISSING, Factor, Term, Terms
from engine.spec.conflicts import check_coefficients
from engine.spec.options import DML
from engine.table.conditions import written
from engine.table.feature import Feature
from engine.table.wording import listed

# A term of a handful of rows fits them exactly, and its sandwich error would be near zero.
_ROWS_PER_SIDE = 10
_COLLINEAR = 1e-10


@dataclass(frozen=True)
class Basis:
    terms: list[Term]
    scaling: Floats
    features: Sequence[Feature]
    warnings: list[Notice]

    @property
    def predictor(self) -> Terms:
        return Terms.of(self.terms, self.scaling)

    def in_own_units(self) -> tuple[list[str], Floats]:
        """Names, and the matrix that takes coefficients to theirs, with products multiplied out."""
        mean, spread = self.scaling[:2]
        rows: dict[Term, Floats] = defaultdict(lambda: np.zeros(len(self.terms)))
        for index, term in enumerate(self.terms):
            choices = []
            for factor in term:
                unit = 1 / spread[factor.column] if factor.kind in (LINE, ABOVE, BELOW) else 1.0
                centring = [((), -mean[factor.column] * unit)] if factor.kind == LINE else []
                choices.append([((factor,), unit), *centring])
            for picked in itertools.product(*choices):
                product = tuple(factor for factors, _ in picked for factor in factors)
                rows[product][index] += np.prod([size for _, size in picked])
        return [self.name(term) for term in rows], np.array(list(rows.values()))

    def name(self, term: Term) -> str:
        powers = [(self._name(factor), len(list(run))) for factor, run in itertools.groupby(term)]
        return " * ".join(f"{name}^{n}" if n > 1 else name for name, n in powers) or "intercept"

    def _name(self, factor: Factor) -> str:
        feature = self.features[factor.column]
        if factor.kind == EQUALS:
            return f"{feature.name} = {written(feature, factor.knot)}"
        if factor.kind in (ABOVE, BELOW):
            mean, spread = self.scaling[:2, factor.column]
            ends = feature.name, written(feature, mean + factor.knot * spread, 6)
            return "max({} - {}, 0)".format(*ends[:: 1 if factor.kind == ABOVE else -1])
        return f"{feature.name} is missing" if factor.kind == MISSING else feature.name


def choose_basis(design: Design, options: DML) -> Basis:
    """An intercept, the numbers' terms, and a shift for each label or gap with enough rows."""
    sample, known = design.sample, profile(design.fitter.features)
    features = design.fitter.columns[: design.sample.feature_count]
    terms: list[Term] = [()]
    pooled = []
    if options.basis != "constant":
        side = design.sides()
        rare = [k for k, own in enumerate(sample.features.T) if _is_rare(design, side, k, own)]
        numbers = _number_terms(design, options)
        terms += [term for term in numbers if all(each.column not in rare for each in term)]
        found = design.fitter.run.map(partial(_shifts, design, side), range(len(features)))
        for feature, (shifts, complete) in zip(features, found, strict=True):
            terms += shifts
            pooled += [] if complete and features.index(feature) not in rare else [feature.name]
    check_coefficients(len(terms) * sample.effects, sample.rows)
    scaling = known.basis([], bounded=options.power > 1).scaling
    whole = Basis(terms, scaling, features, [])
    kept = _independent(design, whole.predictor)
    warnings = []
    if pooled:
        message = (
            f"Some values or gaps of {listed(pooled)} have too few rows or clusters for a term of "
            "their own. They get the effect of the rows that have no term."
        )
        warnings.append(notice("terms_pooled", message, columns=pooled))
    if dropped := [whole.name(term) for term in itertools.compress(terms, ~kept)]:
        message = (
            f"The terms {listed(dropped)} follow from earlier ones and were left out. Effects hold "
            "only for rows whose features are tied in the same way."
        )
        warnings.append(notice("collinear_terms", message, count=len(dropped)))
    return Basis(list(itertools.compress(terms, kept)), scaling, features, warnings)


def _number_terms(design: Design, options: DML) -> Iterator[Term]:
    known = profile(design.fitter.features)
    lines = [term[0] for column in known.terms for term in column if term[0].kind == LINE]
    for power in range(1, options.power + 1):
        products = itertools.combinations_with_replacement(lines, power)
        for term in products if options.basis == "polynomial" else [(f,) * power for f in lines]:
            # A power of a two-valued number is the number again.
            if all(term.count(f) == 1 or known.percentiles[f.column] is not None for f in term):
                yield term
    for column, _, _ in lines:
        # Truncated powers that open outwards stay far from collinear with the plain ones.
        for knot in known.knots(column, options.knot_count):
            yield (Factor(column, ABOVE if knot >= 0 else BELOW, knot),) * options.power


def _is_rare(design: Design, side: Bools, column: int, values: Floats) -> bool:
    """Whether a number is one value in all but a handful of rows, as a rare flag is."""
    if design.sample.labels[column] or not len(known := values[~np.isnan(values)]):
        return False
    others = np.flatnonzero(np.abs(values - np.median(known)) > 0)
    few = 0 < len(others) < len(known) / 10
    return few and not enough(side, design.sample.clusters, others, _ROWS_PER_SIDE)


def _shifts(design: Design, side: Bools, column: int) -> tuple[list[Term], bool]:
    """A column's 0/1 terms, and whether every label and gap could be told apart."""
    sample = design.sample
    values = design.fitter.features.values[:, column].copy()
    labels = [Factor(column, EQUALS, code) for code in range(sample.labels[column])]
    shifts: list[Term] = []
    rest, wanted = np.ones(sample.rows, bool), 0
    for factor in [*labels, Factor(column, MISSING)]:
        rows = np.flatnonzero(values == factor.knot if factor.kind == EQUALS else np.isnan(values))
        wanted += bool(len(rows))
        if enough(side, sample.clusters, rows, _ROWS_PER_SIDE):
            shifts.append((factor,))
            rest[rows] = False
    complete = len(shifts) == wanted or len(labels) == wanted == 1
    # The intercept stands for the rows with no term; if they are few, for the commonest label too.
    alone = enough(side, sample.clusters, np.flatnonzero(rest), _ROWS_PER_SIDE)
    return shifts[0 if alone else 1 :], complete


def _independent(design: Design, terms: Terms) -> Bools:
    """Per term, whether the terms before it leave some of it unexplained."""
    task = replace(design.fitter.task(design.sample.outcome), inputs=design.fitter.features)
    task = replace(task, weight=np.ones(design.sample.rows))
    sums = gram(task, terms, task.used, design.fitter.run).sums[1:-1, 1:-1]
    return np.isin(np.arange(len(sums)), independent(sums, _COLLINEAR * np.diag(sums)))

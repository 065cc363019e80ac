"""Double machine learning (Chernozhukov et al. 2018), with the effect τ(x) = β · ψ(x).

β solves Σ w (Z̃ ⊗ ψ) (Ỹ − β · T̃ ⊗ ψ) = 0, where Z̃ is the instrument's residual or else T̃ itself.
With arms and confounders that would weight effects by Var(T | covariates), so there each arm's
doubly robust score is regressed on ψ instead. A constant basis is always the first form.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg

from engine.core.arrays import Bools, Floats, Ints
from engine.core.errors import InputError, Notice, notice
from engine.core.run import Run
from engine.designs.choose import cross_fit
from engine.designs.design import Design, variance_weighted
from engine.designs.fitter import Fitter
from engine.designs.residuals import Residuals
from engine.estimators.steps.dml_basis import Basis, choose_basis
from engine.estimators.steps.estimate import Estimate, within_levels
from engine.estimators.steps.partition import Report
from engine.learners.task import BLOCK, predict
from engine.model.effects import Replicated
from engine.model.predictors import Affine
from engine.model.terms import Terms
from engine.spec.options import DML

_SINGULAR = 1e-13
_CLUSTERS_PER_TERM = 4


def fit(design: Design, options: DML, replicates: int | None, run: Run) -> Estimate:
    sample, basis = design.sample, choose_basis(design, options)
    terms = basis.predictor
    fits, spreads = [], []
    out_of_fold = np.empty(sample.treatment.shape)
    for repeat in range(options.repeats):
        part = run.stage("solving", repeat / options.repeats, (repeat + 1) / options.repeats)
        own = _refolded(design, repeat)
        own = own if options.basis == "constant" else within_levels(own, part)
        design = design if repeat else own
        equations = _equations(own, terms, options)
        solved = [equation.solve(replicates, part) for equation in equations]
        fits.append(np.concatenate([each.coefficients for each in solved]))
        spreads.append(np.concatenate([each.covariances for each in solved]))
        if not repeat:
            for fold, others in enumerate(np.hstack([each.without_fold for each in solved])):
                rows = np.flatnonzero(design.fitter.folds == fold)
                out_of_fold[rows] = predict(
                    Affine.of(terms, others.T), design.fitter.features, rows
                )
    # The spread between repeats is error that one choice of folds would have hidden.
    coefficients = np.mean(fits, axis=0)
    between = np.einsum("rki,rkj->kij", fits - coefficients, fits - coefficients) / len(fits)
    roots = np.array([_root(each) for each in np.mean(spreads, axis=0) + between])
    draws = Affine.of(terms, roots.transpose(1, 2, 0).reshape(terms.outputs, -1))
    report, (names, to_units) = Report(design, replicates), basis.in_own_units()
    table = [
        {"treatment": treatment, "term": name, **report.numbers(value, error, name == "intercept")}
        for treatment, slopes, root in zip(sample.effect_names, coefficients, roots, strict=True)
        for name, value, error in zip(
            names, to_units @ slopes, np.linalg.norm(to_units @ root, axis=1), strict=True
        )
    ]
    return Estimate(
        Replicated(Affine.of(terms, coefficients.T), None if replicates == 0 else draws, True),
        out_of_fold,
        report.method,
        {"coefficients": table},
        [*basis.warnings, *_warnings(design, options, basis)],
        report.freedom,
        smooths=False,
        design=design,
    )


@dataclass(frozen=True)
class _Solution:
    coefficients: Floats  # (effects, terms)
    covariances: Floats  # (effects, terms, terms)
    without_fold: Floats  # (folds, effects, terms)


@dataclass(frozen=True)
class _Equation:
    fitter: Fitter
    terms: Terms
    residuals: Residuals

    def solve(self, replicates: int | None, run: Run) -> _Solution:
        folds, shape = self.fitter.folds, (self.residuals.treatment.shape[1], self.terms.outputs)
        by_fold = run.silent().map(
            lambda fold: self._sums(np.flatnonzero(folds == fold)), range(folds.max() + 1)
        )
        total = np.sum(by_fold, axis=0)
        # Each unknown on its own scale, so that no unit decides what counts as singular.
        left = np.abs(total[:, :-1]).max(axis=1, keepdims=True) + np.finfo(float).tiny
        right = np.abs(total[:, :-1] / left).max(axis=0) + np.finfo(float).tiny
        scaled = total[:, :-1] / left / right
        if np.linalg.cond(scaled) * _SINGULAR > 1:
            raise InputError(
                "collinear_terms",
                "The treatment does not vary enough to tell dml's terms apart. Choose a simpler "
                "basis or fewer features.",
            )
        inverse = np.linalg.inv(scaled) / left.T / right[:, None]
        found = inverse @ total[:, -1]

        def moved(sums: Floats) -> Floats:
            """The solution on some rows. What they cannot determine stays where it is."""
            gap = (sums[:, -1] - sums[:, :-1] @ found) / left[:, 0]
            matrix = sums[:, :-1] / left / right
            step = scipy.linalg.lstsq(matrix, gap, _SINGULAR, lapack_driver="gelsy")[0]
            return found + step / right

        def half(rows: Bools) -> Floats:
            return moved(self._sums(np.flatnonzero(rows)))

        spread = np.zeros(inverse.shape)
        if replicates:
            halves = self.fitter.on_halves([half] * replicates, run)
            spread = np.atleast_2d(np.cov(halves, rowvar=False))
            spread *= self.fitter.sample.sampling.inflation
        elif replicates is None:
            spread = self._sandwich(found, inverse)
        return _Solution(
            found.reshape(shape),
            np.einsum("kikj->kij", spread.reshape(*shape, *shape)),
            np.reshape([moved(total - part) for part in by_fold], (-1, *shape)),
        )

    def _blocks(self, rows: Ints) -> Iterator[tuple[Ints, Floats, Floats]]:
        """Some of the rows, their weighted Z̃ ⊗ ψ, and their T̃ ⊗ ψ."""
        own = self.residuals
        instrument = own.treatment if own.instrument is None else own.instrument
        for some in np.array_split(rows, len(rows) // BLOCK + 1):
            terms = self.terms(self.fitter.features.take(some))[:, None, :]
            weighted = own.weight[some, None] * instrument[some]
            left, right = weighted[:, :, None] * terms, own.treatment[some, :, None] * terms
            yield some, left.reshape(len(some), -1), right.reshape(len(some), -1)

    def _sums(self, rows: Ints) -> Floats:
        """[A | b] over these rows."""
        sums = np.zeros(self.residuals.treatment.shape[1] * self.terms.outputs + np.arange(2))
        for some, left, right in self._blocks(rows):
            sums[:, :-1] += left.T @ right
            sums[:, -1] += self.residuals.outcome[some] @ left
        return sums

    def _sandwich(self, coefficients: Floats, inverse: Floats) -> Floats:
        """Rows are summed a block at a time, so that no (rows, unknowns) array is ever made."""
        sampling, size = self.fitter.sample.sampling, len(coefficients)
        cell, cells = sampling.cells if sampling.clusters.size else (None, None)
        sums = np.zeros((cells.rows if cells else size, size))
        for some, left, right in self._blocks(np.arange(sampling.rows)):
            noise = self.residuals.outcome[some] - right @ coefficients
            influence = left * noise[:, None] @ inverse.T
            if cell is None:
                sums += sampling.take(some).covariance_of_sums(influence)
            else:
                np.add.at(sums, cell[some], influence)
        spread = cells.covariance_of_sums(sums, textbook=True) if cells else sums
        return spread * (sampling.rows - 1) / (sampling.rows - size)


def _equations(design: Design, terms: Terms, options: DML) -> list[_Equation]:
    parts = [design.partially_linear()] if options.basis == "constant" else design.regressions()
    return [_Equation(design.fitter, terms, residuals) for residuals in parts]


def _refolded(design: Design, repeat: int) -> Design:
    if not repeat:
        return design
    fitter, count = design.fitter, int(design.fitter.folds.max()) + 1
    folds = design.sample.units.folds(count, fitter.run.random("folds", repeat))
    return cross_fit(replace(fitter, folds=folds, kept={}), fitter.run)


def _root(matrix: Floats) -> Floats:
    """R with R R' = matrix."""
    spread = np.sqrt(np.diag(matrix).clip(np.finfo(float).tiny))
    sizes, axes = np.linalg.eigh(matrix / spread / spread[:, None])
    return spread[:, None] * axes * np.sqrt(sizes.clip(0))


def _warnings(design: Design, options: DML, basis: Basis) -> list[Notice]:
    sample, found = design.sample, design.caveats()
    if options.basis == "constant":
        found = [] if design.evenly_varied else [variance_weighted("This one effect gives")]
    clusters = sample.sampling.cluster_dof + 1
    if len(basis.terms) * _CLUSTERS_PER_TERM > clusters:
        message = (
            f"{len(basis.terms)} terms rest on {clusters:.0f} clusters, so intervals may be too "
            "narrow. Choose a simpler basis or fewer features."
        )
        found.append(notice("few_clusters", message, count=int(clusters)))
    return found

"""From a table and a spec to a model: the steps that every estimator shares."""

import importlib
import math
from dataclasses import dataclass

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from engine.arrays import Floats
from engine.estimators.estimate import Estimate
from engine.inference.averages import average_effects
from engine.inference.sandwich import degrees_of_freedom
from engine.inference.scores import effect_scores
from engine.model.model import Model
from engine.nuisance import Nuisances
from engine.prepare import Prepared, prepare
from engine.resolve import resolve
from engine.run import Progress, Run
from engine.spec import ModelSpec
from engine.table.summary import summarize


@dataclass(frozen=True)
class Fit:
    """A model, with the out-of-fold rows that evidence about it comes from."""

    model: Model
    prepared: Prepared
    nuisances: Nuisances
    scores: Floats
    out_of_fold: Floats


def fit(
    frame: pl.DataFrame, spec: ModelSpec, threads: int = 1, progress: Progress | None = None
) -> Fit:
    run = Run(spec.seed, threads, progress)
    run.stage("reading the data", 0, 0.05)
    spec = resolve(spec, summarize(frame.select(c for c in spec.columns() if c in frame.columns)))
    prepared = prepare(frame, spec)
    # A threaded BLAS would fight the fit's own threads, and round differently by their number.
    with threadpool_limits(1):
        return _fit(prepared, spec, run)


def _fit(prepared: Prepared, spec: ModelSpec, run: Run) -> Fit:
    sample, options, replicates = prepared.sample, spec.estimator, spec.bootstrap.replicates
    nuisances = Nuisances(sample, run, options.learners, options.folds)
    run.stage("learning the treatment", 0.05, 0.15)
    _ = nuisances.treatment_residual
    run.stage("learning the outcome", 0.15, 0.3)
    _ = nuisances.outcome_residual
    estimator = importlib.import_module(f"engine.estimators.{options.type}")
    estimate: Estimate = estimator.fit(
        nuisances, options, replicates, run.stage("learning the effects", 0.3, 0.95)
    )
    run.stage("averaging and checking", 0.95, 1)
    scores = effect_scores(nuisances, estimate.out_of_fold)
    averages = average_effects(nuisances, scores, spec.estimand or "ate", prepared.arms)
    freedom = min(degrees_of_freedom(sample.clusters), estimate.degrees_of_freedom)
    model = Model(
        spec=spec,
        schema=prepared.schema,
        arms=prepared.arms,
        max_rows=estimate.max_rows,
        effects=estimate.effects or [{"treatment": name} for name in sample.effect_names],
        binning=nuisances.binning,
        predictor=estimate.predictor,
        interval_method=None if replicates == 0 else estimate.interval_method,
        degrees_of_freedom=freedom if math.isfinite(freedom) else None,
        bounds=(-1, 1) if sample.binary_outcome and sample.arm is not None else None,
        average_effects=averages.entries,
        diagnostics=averages.diagnostics,
        details=estimate.details,
        warnings=[*prepared.warnings, *estimate.warnings, *averages.warnings],
    )
    return Fit(model, prepared, nuisances, scores, estimate.out_of_fold)


def warm_up() -> None:
    """Compile or load the kernels. It leaves no thread running, so a fork may follow."""
    from engine.estimators import causal_forest
    from engine.estimators.options import CausalForest
    from engine.learners.export import export
    from engine.model import warm
    from engine.sample import Sample

    warm.warm_up()
    export(None, 0, 1.0, 0.0)
    values = np.random.default_rng(0).normal(size=(64, 3))
    sample = Sample(
        covariates=values[:, :1].copy(),
        labels=np.zeros(1, np.int64),
        feature_count=1,
        outcome=values[:, 1],
        treatment=values[:, 2:],
        effect_names=("treatment",),
        arm=None,
        weight=np.ones(64),
        clusters=np.empty((64, 0), np.int64),
    )
    nuisances = Nuisances(sample, Run())
    nuisances.outcome_residual, nuisances.treatment_residual = sample.outcome, sample.treatment
    causal_forest.fit(nuisances, CausalForest(trees=4, min_leaf=2), None, Run())
